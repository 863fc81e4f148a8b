"""What one core of this machine can do at best, measured: the yardsticks of a profile."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np

from npyolo_kernels.cpu.backend import CpuBackend
from npyolo_kernels.cpu.calls import Call, slot
from npyolo_kernels.cpu.families.conv import Peak, peak
from npyolo_kernels.cpu.table import aligned

RUNS = 150  # Of about a millisecond each: long enough to outlast a neighbour's burst, or a slow clock's ramp.


def best_seconds(work: Callable[[], object], repeats: int) -> float:
    """The shortest of several runs, since whatever disturbs a run only makes it longer."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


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
