"""The loop that walks a plan's table, on any number of threads at once.

A step is cut into chunks, numbered through the whole plan. A thread claims the next chunk only once
every earlier step is finished. No thread waits for another to arrive, so one that the system has put
aside holds nobody up unless it is inside a chunk.
"""

from typing import Any

from llvmlite import ir
from numba import types

from npyolo_kernels.cpu.arguments import CLAIMED, END_CHUNK, FINISHED, FIRST_CHUNK, HEADER, KERNEL, PATIENCE, ROW, Ints
from npyolo_kernels.cpu.code.language import INTS, intrinsic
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


def drive(machine: str, table: Ints, steps: int, regions: Ints, counters: Ints, patience: int) -> int:
    """Work until the steps are done (1), or until there has long been nothing to claim (0).

    The first wait lasts `patience` turns. A thread that comes back from sleep brings little, and earns
    the full amount by finding work.
    """
    step, idle = 0, PATIENCE - patience
    while step < steps:
        header = table + step * HEADER
        if read(counters + FINISHED) >= header[END_CHUNK]:
            step += 1
            continue
        chunk = read(counters + CLAIMED)
        if chunk >= header[END_CHUNK]:
            idle += 1
            if idle > PATIENCE:
                return 0
            relax(machine)
        elif swap(counters + CLAIMED, chunk, chunk + 1):
            run(header[KERNEL], table + header[ROW], regions, chunk - header[FIRST_CHUNK])
            bump(counters + FINISHED)
            idle = 0
    return 1
