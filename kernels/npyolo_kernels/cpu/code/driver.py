"""The loop that walks a plan's table, on any number of threads at once.

A step is cut into chunks, numbered through the whole plan. Each thread has its own run of them, the same
part of the picture in every step, so it finds its inputs in its own cache. When that is done it helps with
the others' runs. A step starts once all earlier chunks are finished. No thread waits for another to arrive,
so one that the system has put aside holds nobody up unless it is inside a chunk.

The first counter holds how many chunks are finished. Then each thread's run has one: its next chunk.
"""

from typing import Any

from llvmlite import ir
from numba import types

from npyolo_kernels.cpu.arguments import COUNTER, END_CHUNK, FIRST_CHUNK, HEADER, KERNEL, PATIENCE, ROW, Ints
from npyolo_kernels.cpu.code.language import INTS, divide, inline, intrinsic, most, pieces
from npyolo_kernels.cpu.code.simd import llvm

INT = types.int64


@intrinsic
def read(_: Any, counter: Any) -> Any:
    return INT(INTS), lambda c, b, s, a: b.load_atomic(a[0], "acquire", 8)


@intrinsic
def bump(_: Any, counter: Any) -> Any:
    return INT(INTS), lambda c, b, s, a: b.atomic_rmw("add", a[0], ir.IntType(64)(1), "acq_rel")


@intrinsic
def swap(_: Any, counter: Any, old: Any, new: Any) -> Any:
    """Set the counter to `new` if it still is `old`, and say whether it was."""
    return types.boolean(INTS, INT, INT), lambda c, b, s, a: b.extract_value(b.cmpxchg(*a, "acq_rel", "acquire"), 1)


@intrinsic
def relax(_: Any, machine: Any) -> Any:
    """Idle for some tens of cycles, and leave the core to its other hardware thread."""

    def emit(context: Any, b: ir.IRBuilder, signature: Any, a: Any) -> None:
        if machine.value == "x86_64":
            llvm(b, "x86.sse2.pause", ir.VoidType())
        else:
            llvm(b, "aarch64.isb", ir.VoidType(), ir.IntType(32)(15))

    return types.void(machine), emit


@intrinsic
def run(_: Any, kernel: Any, row: Any, regions: Any, chunk: Any) -> Any:
    def emit(context: Any, b: ir.IRBuilder, signature: Any, a: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in a[1:]])
        b.call(b.inttoptr(a[0], kind.as_pointer()), a[1:])

    return types.void(INT, INTS, INTS, INT), emit


@inline
def claim(counter: Ints, start: int, stop: int) -> int:
    """The next chunk from `start` to `stop` that nobody has taken, or -1."""
    while True:
        seen: int = read(counter)
        chunk: int = most(seen, start)
        if chunk >= stop:
            return -1
        if swap(counter, seen, chunk + 1):
            return chunk


def drive(
    machine: str, table: Ints, steps: int, regions: Ints, counters: Ints, thread: int, threads: int, patience: int
) -> int:
    """Work until the steps are done (1), or until there has long been nothing to claim (0).

    The first wait lasts `patience` turns. A thread that comes back from sleep brings little, and earns
    the full amount by finding work.
    """
    idle = PATIENCE - patience
    for step in range(steps):
        header = table + step * HEADER
        first, end = header[FIRST_CHUNK], header[END_CHUNK]
        for offset in range(threads if read(counters) < end else 0):
            owner = divide(thread + offset, threads)[1]
            start = first + pieces((end - first) * owner, threads)
            stop = first + pieces((end - first) * (owner + 1), threads)
            while True:
                chunk = claim(counters + (1 + owner) * COUNTER, start, stop)
                if chunk < 0:
                    break
                run(header[KERNEL], table + header[ROW], regions, chunk - first)
                bump(counters)
                idle = 0
        while read(counters) < end:
            idle += 1
            if idle > PATIENCE:
                return 0
            relax(machine)
    return 1
