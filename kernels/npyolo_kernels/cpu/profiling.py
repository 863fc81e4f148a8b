"""The time that each call of a plan takes, and the yardsticks for it: what one core of this machine can do at best."""

import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from npyolo_kernels.cpu.backend import CpuBackend
from npyolo_kernels.cpu.calls import Call, Pointer, slot
from npyolo_kernels.cpu.families.conv import multiply
from npyolo_kernels.cpu.running.memory import aligned
from npyolo_kernels.cpu.running.program import Arrays, Batch, Program
from npyolo_kernels.cpu.target import Shape

if TYPE_CHECKING:
    from npyolo_kernels.cpu.compiling.dialect import full, spaced, store

RUNS = 150  # Of about a millisecond each: long enough to outlast a neighbour's burst, or a slow clock's ramp.


def call_seconds(program: Program, arrays: Arrays) -> list[float]:
    """Run one picture a call at a time, in order so that the caches are as they would be, and time each call."""
    table = program.table
    space = program.spaces.take(program.space)

    def timed(headers: range) -> float:
        start = time.perf_counter()
        Batch(table, program.threads, space, arrays, headers=headers).share()
        return time.perf_counter() - start

    found = [timed(range(i, i + 1)) - timed(range(i, i)) for i in range(len(table.calls))]  # Less Python's own time.
    program.spaces.free.append(space)
    return found


def best_seconds(work: Callable[[], object], repeats: int) -> float:
    """The shortest of several runs, since whatever disturbs a run only makes it longer."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


class Peak(NamedTuple):
    repeats: int
    inputs: Pointer
    packed: Pointer
    sums: Pointer


def peak(tile: Shape, a: Peak, chunk: int) -> None:
    """A kernel of the inner loop alone, on 64 channels that stay in the cache. No bundle needs it."""
    sums = full(tile, 0)
    for _ in range(a.repeats):
        sums = multiply(tile, sums, spaced(tile, a.inputs, 64, tile.rows), a.packed, 64, a.packed, 0)
    store(a.sums, tile.width, sums)


def peak_flops(backend: CpuBackend | None = None, dtype: str = "float32") -> float:
    """Operations a second of the convolution's inner loop for that type of weights, in the first-level cache."""
    backend, repeats = backend or CpuBackend(), 10_000
    tile = backend.library.target.tiles(winograd=dtype == "int16", integers=dtype != "float32")[0]
    zeros = aligned(64 * max(tile.rows, tile.width), "float32")
    zeros[:] = 0
    row = Peak(repeats, slot(0, dtype.replace("int8", "uint8")), slot(0, dtype), slot(0, tile.dtype))
    seconds = best_seconds(partial(backend.call, Call(peak, tile, row, 1), zeros), RUNS)
    return 2 * repeats * 64 * tile.rows * tile.width / seconds


def copy_bandwidth(size: int = 4_000_000) -> float:
    """Bytes read and written a second by a plain copy of `size` bytes. The default is a large feature map."""
    src, dst = np.ones(size, np.uint8), np.ones(size, np.uint8)
    return 2 * size / best_seconds(lambda: np.copyto(dst, src), RUNS)
