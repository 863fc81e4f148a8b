"""Convolution on an NVIDIA GPU, one idea a rung: python kernels/study/conv_cuda.py [--small]

Each rung computes a 3x3 convolution with padding 1, from x (H, W, C) and w (9 * C, K) to y (H * W, K).
That is a matrix product, y = patches @ w, where row p of `patches` is the window around pixel p. No rung
stores that matrix: `patch` works out where its elements are.

Without a GPU, the rungs are checked in Numba's simulator on a tiny shape, and nothing is timed.
"""

import os
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from ladder import Array, Limit, Run, Rung, blank, climb, seconds, wants_small
from npyolo_kernels import reference, steps
from npyolo_kernels.cuda import backend
from npyolo_kernels.steps import pieces


def has_gpu() -> bool:
    from cuda.bindings import driver

    try:
        return bool(driver.cuInit(0) == (driver.CUresult.CUDA_SUCCESS,))
    except RuntimeError:  # There is no driver.
        return False


if not find_spec("numba_cuda"):
    raise SystemExit('this ladder needs the extra npyolo[cuda]: pip install "numba-cuda[cu13]" "numpy<2.5"')
if __name__ == "__main__" and not has_gpu():
    os.environ["NUMBA_ENABLE_CUDASIM"] = "1"  # Numba reads this when it is imported.

from numba import cuda  # noqa: E402

SIMULATED = cuda.config.ENABLE_CUDASIM
REPEATS = 1 if SIMULATED else 20  # Launches in a row, which hide the wait for the first.
SIDE = 16  # A block is SIDE x SIDE threads.
EACH = 4  # In rung 3, a thread has EACH x EACH outputs,
TILE = SIDE * EACH  # and a block has TILE x TILE.
ZERO = np.float32(0)  # A plain 0.0 is a float64, in which most GPUs are 32 or 64 times slower.


@cuda.jit(device=True, inline="always")
def patch(x: Array, pixel: int, depth: int) -> np.float32:
    """patches[pixel, depth], which is zero in the padding and beyond the matrix."""
    height, width, channels = x.shape
    tap = depth // channels
    row, column = pixel // width + tap // 3 - 1, pixel % width + tap % 3 - 1
    inside = tap < 9 and 0 <= row < height and 0 <= column < width
    return x[row, column, depth % channels] if inside else ZERO


@cuda.jit(device=True, inline="always")
def weight(w: Array, depth: int, k: int) -> np.float32:
    return w[depth, k] if depth < w.shape[0] and k < w.shape[1] else ZERO


@cuda.jit
def thread_per_output(x: Array, w: Array, y: Array) -> None:
    """Rung 1. Each multiply-add waits for two reads of global memory.

    Neighbouring threads (x) take neighbouring channels, so that their reads of w merge into one.
    """
    k, pixel = cuda.grid(2)
    if pixel < y.shape[0] and k < y.shape[1]:
        total = ZERO
        for depth in range(w.shape[0]):
            total += patch(x, pixel, depth) * w[depth, k]
        y[pixel, k] = total


@cuda.jit
def shared_memory(x: Array, w: Array, y: Array) -> None:
    """Rung 2. A block's threads fetch one value each of both matrices, and each value is then used 16 times."""
    patches = cuda.shared.array((SIDE, SIDE), np.float32)
    weights = cuda.shared.array((SIDE, SIDE), np.float32)
    across, down = cuda.threadIdx.x, cuda.threadIdx.y
    k, pixel = cuda.grid(2)
    total = ZERO
    for first in range(0, w.shape[0], SIDE):
        patches[down, across] = patch(x, pixel, first + across)
        weights[down, across] = weight(w, first + down, k)
        cuda.syncthreads()  # All have written,
        for depth in range(SIDE):
            total += patches[down, depth] * weights[depth, across]
        cuda.syncthreads()  # and all have read.
    if pixel < y.shape[0] and k < y.shape[1]:
        y[pixel, k] = total


@cuda.jit
def register_tile(x: Array, w: Array, y: Array) -> None:
    """Rung 3. Rung 2 reads shared memory twice for a multiply-add. With 4 x 4 sums a thread, 8 reads feed 16."""
    patches = cuda.shared.array((TILE, SIDE), np.float32)
    weights = cuda.shared.array((SIDE, TILE), np.float32)
    sums = cuda.local.array((EACH, EACH), np.float32)  # Its loops unroll, so it lives in registers.
    across, down = cuda.threadIdx.x, cuda.threadIdx.y
    k, pixel = cuda.blockIdx.x * TILE + across, cuda.blockIdx.y * TILE + down
    for i in range(EACH):
        for j in range(EACH):
            sums[i, j] = ZERO
    for first in range(0, w.shape[0], SIDE):
        for i in range(EACH):
            patches[down + i * SIDE, across] = patch(x, pixel + i * SIDE, first + across)
            weights[down, across + i * SIDE] = weight(w, first + down, k + i * SIDE)
        cuda.syncthreads()
        for depth in range(SIDE):
            for i in range(EACH):
                for j in range(EACH):
                    sums[i, j] += patches[down + i * SIDE, depth] * weights[depth, across + j * SIDE]
        cuda.syncthreads()
    for i in range(EACH):
        for j in range(EACH):
            if pixel + i * SIDE < y.shape[0] and k + j * SIDE < y.shape[1]:
                y[pixel + i * SIDE, k + j * SIDE] = sums[i, j]


def repeated(launch: Callable[..., None], *arrays: Array) -> Run:
    """Launch REPEATS times on arrays that are already on the GPU, and leave the last of them there as the result."""
    on_gpu = [cuda.to_device(array) for array in arrays]

    def run() -> Any:
        for _ in range(REPEATS):
            launch(*on_gpu)
        cuda.synchronize()
        return on_gpu[-1]

    return run


def launched(kernel: Any, tile: int, x: Array, w: Array) -> Run:
    """A block of threads for each tile x tile outputs."""
    y = blank(x.shape[0] * x.shape[1], w.shape[1])
    return repeated(kernel[(pieces(y.shape[1], tile), pieces(len(y), tile)), (SIDE, SIDE)], x, w, y)


def shipped_kernel(x: Array, w: Array) -> Run:
    """Rung 4, npyolo_kernels/cuda/convolve.py: 16-byte reads, no division in the loop, and fetching ahead."""
    (height, width, channels), outputs = x.shape, w.shape[1]
    weights = to_torch_order(w)
    src, dst = steps.View.dense(0, *x.shape), steps.View.dense(x.nbytes, height, width, outputs)
    filters = steps.Filter(weights.shape, lambda: (weights, np.zeros(outputs, np.float32)))
    load = steps.Load(steps.Planes(0, height, width, channels, height * width), src)
    convolve = steps.Convolve(src, dst, filters, padding=(1, 1))
    store = steps.Store(dst, steps.Planes(1, height, width, outputs, height * width))
    y = blank(outputs, height * width)
    gpu, arena = backend(), dst.end
    gpu.prepare([load, convolve, store], arena).run([x.transpose(2, 0, 1)[None].copy()], [y[None]])
    alone = gpu.prepare([convolve] * REPEATS, arena)  # Timed without the transfers. Any values take the same time.

    def run() -> Array:
        alone.run([], [np.empty((1, 0), np.float32)])
        return y.T

    return run


def to_torch_order(w: Array) -> Array:
    return w.reshape(3, 3, -1, w.shape[1]).transpose(3, 2, 0, 1)


CHAIN = 4096


@cuda.jit
def arithmetic_alone(values: Array) -> None:
    """The limit: CHAIN times four multiply-adds that wait for no memory."""
    a = values[cuda.grid(1)]
    b, c, d, factor = a + a, a * a, -a, values[0]
    for _ in range(CHAIN // 16):
        for _ in range(16):
            a, b, c, d = a * factor + factor, b * factor + factor, c * factor + factor, d * factor + factor
    values[cuda.grid(1)] = a + b + c + d


def arithmetic_limit(flops: int) -> Limit:
    values = np.zeros(8192 * 256, np.float32)
    peak = REPEATS * 8 * CHAIN * values.size / seconds(repeated(arithmetic_alone[8192, 256], values))
    return Limit(f"{peak / 1e12:.1f} TFLOP/s", flops / peak)


RUNGS = [
    Rung("a thread per output", partial(launched, thread_per_output, SIDE)),
    Rung("shared memory", partial(launched, shared_memory, SIDE)),
    Rung("the register tile", partial(launched, register_tile, TILE)),
    Rung("the shipped kernel", shipped_kernel),
]


def exact(x: Array, w: Array) -> Array:
    return reference.conv2d(x.transpose(2, 0, 1)[None], to_torch_order(w), padding=(1, 1)).reshape(w.shape[1], -1).T


def case(height: int, width: int, channels: int, filters: int) -> list[Array]:
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, np.float32) for shape in ((height, width, channels), (9 * channels, filters))]


def main() -> None:
    cases = [case(3, 6, 2, 3)] + ([] if wants_small(__doc__) or SIMULATED else [case(320, 320, 64, 64)])
    x, w = cases[-1]
    place = "in Numba's simulator, with no GPU" if SIMULATED else "on the GPU"
    title = "3x3 convolution from {}x{}x{} to {} channels, {}".format(*x.shape, w.shape[1], place)
    limit = None if SIMULATED else arithmetic_limit(2 * w.size * x.shape[0] * x.shape[1])
    climb(title, RUNGS, exact, cases, limit, jobs=REPEATS)


if __name__ == "__main__":
    main()
