"""Convolution on an NVIDIA GPU, one idea a rung: python kernels/study/conv_cuda.py [--small]

Each rung computes a 3x3 convolution with padding 1, from x (H, W, C) and w (9 * C, K) to y (H * W, K).
That is a matrix product, y = patches @ w, where row p of `patches` is the window around pixel p. No rung
stores that matrix: `patch` works out where its elements are.

Without a GPU, the rungs are checked in Numba's simulator on a tiny shape, and nothing is timed.
"""

import argparse
import os
import time
from functools import cache, partial
from importlib.util import find_spec

import numpy as np

from npyolo_kernels import conv2d, steps
from npyolo_kernels.cuda import backend


def has_gpu():
    from cuda.bindings import driver

    try:
        return driver.cuInit(0) == (driver.CUresult.CUDA_SUCCESS,)
    except RuntimeError:  # There is no driver.
        return False


if not find_spec("numba_cuda"):
    raise SystemExit('this ladder needs the cuda extra: pip install "npyolo[cuda]"')
if __name__ == "__main__" and not has_gpu():
    os.environ["NUMBA_ENABLE_CUDASIM"] = "1"  # Numba reads this when it is imported.

from numba import cuda  # noqa: E402

SIDE = 16  # A block is SIDE x SIDE threads.
EACH = 4  # In rung 3, a thread has EACH x EACH outputs,
TILE = SIDE * EACH  # and a block has TILE x TILE.
ZERO = np.float32(0)  # A plain 0.0 is a float64, in which most GPUs are 32 or 64 times slower.


@cuda.jit(device=True, inline="always")
def patch(x, pixel, depth):
    """patches[pixel, depth], which is zero in the padding and beyond the matrix."""
    height, width, channels = x.shape
    tap = depth // channels
    row, column = pixel // width + tap // 3 - 1, pixel % width + tap % 3 - 1
    inside = tap < 9 and 0 <= row < height and 0 <= column < width
    return x[row, column, depth % channels] if inside else ZERO


@cuda.jit(device=True, inline="always")
def weight(w, depth, k):
    return w[depth, k] if depth < w.shape[0] and k < w.shape[1] else ZERO


@cuda.jit
def thread_per_output(x, w, y):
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
def shared_memory(x, w, y):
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
def register_tile(x, w, y):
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


def own_rung(kernel, tile, x, w):
    """The kernel's result, and a function that runs it some times with the arrays already on the GPU."""
    pixels, channels = x.shape[0] * x.shape[1], w.shape[1]
    arrays = cuda.to_device(x), cuda.to_device(w), cuda.to_device(np.full((pixels, channels), np.nan, np.float32))
    launch = kernel[(-(-channels // tile), -(-pixels // tile)), (SIDE, SIDE)]
    launch(*arrays)
    return arrays[2].copy_to_host(), partial(repeat, launch, arrays)


def repeat(launch, arrays, times):
    for _ in range(times):
        launch(*arrays)
    cuda.synchronize()


def shipped_rung(x, w):
    """Rung 4, npyolo_kernels/cuda/convolve.py: 16-byte reads, no division in the loop, and fetching ahead."""
    (height, width, channels), outputs = x.shape, w.shape[1]
    weights = to_torch_order(w)
    src, dst = steps.View.dense(0, *x.shape), steps.View.dense(x.size, height, width, outputs)
    filters = steps.Filter(weights.shape, lambda: (weights, np.zeros(outputs, np.float32)))
    load = steps.Load(steps.Planes(0, height, width, channels, height * width), src)
    convolve = steps.Convolve(src, dst, filters, padding=(1, 1))
    store = steps.Store(dst, steps.Planes(1, height, width, outputs, height * width))
    y = np.empty((1, outputs, height * width), np.float32)
    gpu, arena = backend(), x.size + y.size
    gpu.prepare([load, convolve, store], arena).run([x.transpose(2, 0, 1)[None].copy()], [y])
    alone = cache(lambda times: gpu.prepare([convolve] * times, arena))  # Any values take the same time.
    return y[0].T, lambda times: alone(times).run([], [np.empty((1, 0), np.float32)])


def to_torch_order(w):
    return w.reshape(3, 3, -1, w.shape[1]).transpose(3, 2, 0, 1)


CHAIN = 4096


@cuda.jit
def arithmetic_alone(values):
    """The limit: CHAIN times four multiply-adds that wait for no memory."""
    a = values[cuda.grid(1)]
    b, c, d, factor = a + a, a * a, -a, values[0]
    for _ in range(CHAIN // 16):
        for _ in range(16):
            a, b, c, d = a * factor + factor, b * factor + factor, c * factor + factor, d * factor + factor
    values[cuda.grid(1)] = a + b + c + d


def seconds(run):
    run(20)
    start = time.perf_counter()
    run(20)
    return (time.perf_counter() - start) / 20


def peak_flops():
    values = cuda.to_device(np.zeros(8192 * 256, np.float32))
    return 8 * CHAIN * values.size / seconds(partial(repeat, arithmetic_alone[8192, 256], [values]))


RUNGS = {
    "a thread per output": partial(own_rung, thread_per_output, SIDE),
    "shared memory": partial(own_rung, shared_memory, SIDE),
    "the register tile": partial(own_rung, register_tile, TILE),
    "the shipped kernel": shipped_rung,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--small", action="store_true", help="check a tiny shape, and time nothing")
    small = parser.parse_args().small or cuda.config.ENABLE_CUDASIM
    height, width, channels, outputs = (3, 6, 2, 3) if small else (320, 320, 64, 64)
    rng = np.random.default_rng(0)
    x, w = (rng.standard_normal(shape, np.float32) for shape in ((height, width, channels), (9 * channels, outputs)))
    exact = conv2d(x.transpose(2, 0, 1)[None].astype(np.float64), to_torch_order(w), padding=1, device="numpy")
    exact = exact.reshape(outputs, -1).T
    flops, peak = 2 * w.size * height * width, None if small else peak_flops()
    place = "Numba's simulator, with no GPU" if cuda.config.ENABLE_CUDASIM else "the GPU"
    print(f"3x3 convolution of {height}x{width}x{channels} to {outputs} channels, on {place}")
    for number, (name, rung) in enumerate(RUNGS.items(), 1):
        y, run = rung(x, w)
        error = np.abs(y - exact).max() / np.abs(exact).max()
        if not error < 2e-5:
            raise SystemExit(f"{name} is wrong: its error is {error:.1e}")
        line = f"{number}. {name:20} error {error:.0e}"
        if peak:
            taken = seconds(run)
            line += f" {1000 * taken:8.3f} ms {flops / taken / peak:5.0%} of the measured {peak / 1e12:.1f} TFLOP/s"
        print(line)


if __name__ == "__main__":
    main()
