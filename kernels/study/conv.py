"""Convolution, one idea a rung: python kernels/study/conv.py [--small]

Each rung computes one Conv block of YOLOv8: a 3x3 convolution with padding 1, a bias, and SiLU. It takes
x (C, H, W), w (K, C, 3, 3) and bias (K,), and gives (K, H, W). The limit is one core's arithmetic, and a rung's
share counts the multiply-adds of rung 1. Winograd does fewer than those, and so can pass 100%.
"""

import os

if __name__ == "__main__":  # Rung 2 gets one core, like its neighbours. BLAS reads these when NumPy is imported.
    os.environ.update(OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1", VECLIB_MAXIMUM_THREADS="1")

import numpy as np
from numba import njit

from ladder import Array, Limit, Run, Rung, blank, climb, shipped, wants_small
from npyolo_kernels import reference
from npyolo_kernels.activations import Activation
from npyolo_kernels.cpu.profiling import peak_flops
from npyolo_kernels.cpu.schemes import toom_cook
from npyolo_kernels.steps import Convolve, Filter, View, round_up
from npyolo_kernels.system import default_threads
from silu import silu
from vector import WIDTH, fma, load, store, zeros

ROWS = 4  # Pixels in a register tile.
THREADS = default_threads()


def finish(sums: Array, bias: Array) -> Array:
    """Bias and SiLU as passes of their own over (K, H, W), until rung 7."""
    return reference.silu(sums + bias[:, None, None])


@njit
def six_loops(x: Array, w: Array, out: Array) -> Array:
    channels, height, width = x.shape
    for k in range(len(w)):
        for row in range(height):
            for column in range(width):
                total = np.float32(0)
                for c in range(channels):
                    for i in range(3):
                        for j in range(3):
                            if 0 <= row + i - 1 < height and 0 <= column + j - 1 < width:
                                total += w[k, c, i, j] * x[c, row + i - 1, column + j - 1]
                out[k, row, column] = total
    return out


def nested_loops(x: Array, w: Array, bias: Array) -> Run:
    """Rung 1. The definition: an output is a window of all the channels, times a filter, summed.

    Even compiled it is slow. Each addition waits for the one before it, and uses one lane of one unit.
    """
    out = blank(len(w), *x.shape[1:])
    return lambda: finish(six_loops(x, w, out), bias)


def im2col(x: Array) -> Array:
    """(C * 9, H * W): a column for each pixel, which holds its window."""
    channels, height, width = x.shape
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1)])
    taps = [padded[:, i : i + height, j : j + width] for i in range(3) for j in range(3)]
    return np.stack(taps, axis=1).reshape(channels * 9, height * width)


def numpy_product(x: Array, w: Array, bias: Array) -> Run:
    """Rung 2. Every filter times every window is a matrix product, and NumPy has a very good one.

    The price is a matrix nine times as large as x. Rungs 3 to 5 find out what NumPy's product does.
    """
    return lambda: finish((w.reshape(len(w), -1) @ im2col(x)).reshape(-1, *x.shape[1:]), bias)


@njit(fastmath={"contract"})
def product(a: Array, b: Array, out: Array) -> Array:
    for i in range(len(a)):
        out[i] = 0
        for k in range(len(b)):
            number = a[i, k]
            for j in range(b.shape[1]):
                out[i, j] += number * b[k, j]
    return out


def own_product(x: Array, w: Array, bias: Array) -> Run:
    """Rung 3. Our own product. Its inner loop runs along a row, on sums that do not wait for one another.

    So the compiler uses whole vectors. But each filter reads the whole im2col matrix, which fits no fast cache.
    """
    out = blank(len(w), x[0].size)
    return lambda: finish(product(w.reshape(len(w), -1), im2col(x), out).reshape(-1, *x.shape[1:]), bias)


def im2row(x: Array, out: Array) -> Array:
    """(H * W, 9 * C) from (H, W, C): a row for each pixel. Each tap is now a run of adjacent values."""
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(1, 1), (1, 1), (0, 0)]), (3, 3), axis=(0, 1))
    out[: len(x) * x.shape[1]].reshape(*x.shape[:2], 3, 3, -1)[...] = windows.transpose(0, 1, 3, 4, 2)
    return out


def turned(x: Array, w: Array) -> tuple[Array, Array]:
    """x as (H, W, C) and w as (9 * C, K). This is not timed, since a network's maps stay channels last."""
    return x.transpose(1, 2, 0).copy(), w.transpose(2, 3, 1, 0).copy().reshape(-1, len(w))


def channels_last(x: Array, w: Array, bias: Array) -> Run:
    """Rung 4. NHWC: the same product, transposed. Now the large matrix is read once, and the weights many times.

    They are small enough to stay in the cache. That gains little yet, because each multiply-add still loads its
    sum and stores it again, but all the later rungs build on this layout.
    """
    (x, w), pixels = turned(x, w), x[0].size
    rows, out = blank(pixels, len(w)), blank(pixels, len(bias))
    return lambda: finish(product(im2row(x, rows), w, out).T.reshape(-1, *x.shape[:2]), bias)


def grown(array: Array, *units: int) -> Array:
    """The array with zeros after it, up to whole units along each axis, so that no tile is ragged."""
    out = blank(*map(round_up, array.shape, units))
    out[...] = np.pad(array, [(0, new - old) for new, old in zip(out.shape, array.shape, strict=True)])
    return out


@njit
def tiled_product(a: Array, b: Array, out: Array) -> Array:
    for i in range(0, len(a), ROWS):
        for j in range(0, b.shape[1], WIDTH):
            s0 = s1 = s2 = s3 = zeros()
            for k in range(len(b)):
                weights = load(b, k, j)
                s0, s1 = fma(a[i, k], weights, s0), fma(a[i + 1, k], weights, s1)
                s2, s3 = fma(a[i + 2, k], weights, s2), fma(a[i + 3, k], weights, s3)
            for r, sums in enumerate((s0, s1, s2, s3)):
                store(out, i + r, j, sums)
    return out


def register_tile(x: Array, w: Array, bias: Array) -> Run:
    """Rung 5. Keep a tile of 4 x WIDTH sums in registers from the first multiply-add to the last.

    With AVX-512, 8 loads now feed 16 multiply-adds, and nothing is stored. Those 16 sums are independent, which
    keeps both multiply-add units busy although each result takes four cycles.
    """
    (x, w), pixels = turned(x, w), x[0].size
    w, rows = grown(w, 1, WIDTH), blank(round_up(pixels, ROWS), len(w))
    out = blank(len(rows), w.shape[1])

    def run() -> Array:
        tiled_product(im2row(x, rows), w, out)
        return finish(out[:pixels, : len(bias)].T.reshape(-1, *x.shape[:2]), bias)

    return run


@njit
def convolve_row(x: Array, w: Array, row: int, out: Array) -> None:
    """`tiled_product` for one row of pixels. Only where it finds a[i, k] has changed."""
    channels = x.shape[2]
    for column in range(0, len(out), ROWS):
        for k in range(0, w.shape[1], WIDTH):
            s0 = s1 = s2 = s3 = zeros()
            for tap in range(9):
                i, j = row + tap // 3, column + tap % 3
                for c in range(channels):
                    weights = load(w, tap * channels + c, k)
                    s0, s1 = fma(x[i, j, c], weights, s0), fma(x[i, j + 1, c], weights, s1)
                    s2, s3 = fma(x[i, j + 2, c], weights, s2), fma(x[i, j + 3, c], weights, s3)
            for r, sums in enumerate((s0, s1, s2, s3)):
                store(out, column + r, k, sums)


def bordered(x: Array, down: int, across: int) -> Array:
    """(H, W, C) inside a border of zeros, with room for whole tiles of down x across pixels."""
    return np.pad(x, [(1, 1 + -len(x) % down), (1, 1 + -x.shape[1] % across), (0, 0)])


def in_whole_tiles(x: Array, w: Array) -> tuple[Array, Array, Array]:
    """x, w and room for the output, as `convolve_row` wants them."""
    x, w = turned(x, w)
    return x, grown(w, 1, WIDTH), blank(len(x), round_up(x.shape[1], ROWS), round_up(w.shape[1], WIDTH))


def in_place(x: Array, w: Array, bias: Array) -> Run:
    """Rung 6. Every value of the im2col matrix is a value of x. Read it there, and never build the matrix."""
    (x, w, out), width = in_whole_tiles(x, w), x.shape[2]

    def run() -> Array:
        padded = bordered(x, 1, ROWS)
        for row in range(len(x)):
            convolve_row(padded, w, row, out[row])
        return finish(out[:, :width, : len(bias)].transpose(2, 0, 1), bias)

    return run


@njit(error_model="numpy")
def activate(sums: Array, bias: Array) -> None:
    for pixel in range(len(sums)):
        for k in range(len(bias)):
            sums[pixel, k] = silu(sums[pixel, k] + bias[k])


def fused(x: Array, w: Array, bias: Array) -> Run:
    """Rung 7. `finish` is five passes over memory. Do it to each row while that is still in the nearest cache."""
    (x, w, out), width = in_whole_tiles(x, w), x.shape[2]

    def run() -> Array:
        padded = bordered(x, 1, ROWS)
        for row in range(len(x)):
            convolve_row(padded, w, row, out[row])
            activate(out[row], bias)
        return out[:, :width, : len(bias)].transpose(2, 0, 1)

    return run


# Winograd's three matrices for 4 outputs of 6 inputs. kron(m, m) applies m both down and across a flattened patch.
BT, G, AT = (np.kron(m, m).astype(np.float32, "C") for m in toom_cook((0, 1, -1, 0.5, -2), taps=3))


def winograd(x: Array, w: Array, bias: Array) -> Run:
    """Rung 8. The arithmetic units are busy, so do less arithmetic: 4x4 outputs = AT @ ((G @ filter) * (BT @ patch)).

    For a 6x6 patch, `*` is 36 multiplications where the definition has 16 * 9 = 144. Summed over the channels
    it becomes 36 matrix products. G is applied once, BT once for all filters, and AT once for all channels.
    """
    x, w = turned(x, w)
    w = grown((G @ w.reshape(9, -1)).reshape(36, -1, len(bias)), 1, WIDTH, WIDTH)
    x, (height, width, _) = grown(x, 1, 1, WIDTH), x.shape
    out = blank(round_up(height, 4), round_up(width, 4 * ROWS), w.shape[2])

    def run() -> Array:
        padded = bordered(x, 4, 4 * ROWS)
        for row in range(0, height, 4):
            winograd_row(padded[row : row + 6], BT, w, AT, bias, out[row : row + 4])
        return out[:height, :width, : len(bias)].transpose(2, 0, 1)

    return run


@njit
def winograd_row(x: Array, bt: Array, w: Array, at: Array, bias: Array, out: Array) -> None:
    """From six rows of x to four of the output. All three stages are rung 5's product."""
    patches, channels, filters = out.shape[1] // 4, x.shape[2], out.shape[2]
    inputs, spread = np.empty((36, channels), np.float32), np.empty((patches, 36, channels), np.float32)
    outputs, sums = np.empty((16, filters), np.float32), np.empty((patches, 36, filters), np.float32)
    for patch in range(patches):
        for point in range(36):
            for c in range(0, channels, WIDTH):
                store(inputs, point, c, load(x[point // 6], 4 * patch + point % 6, c))
        tiled_product(bt, inputs, spread[patch])
    for point in range(36):
        tiled_product(spread[:, point], w[point], sums[:, point])
    for patch in range(patches):
        tiled_product(at, sums[patch], outputs)
        activate(outputs, bias)
        for pixel in range(16):
            for k in range(0, filters, WIDTH):
                store(out[pixel // 4], 4 * patch + pixel % 4, k, load(outputs, pixel, k))


def shipped_kernel(x: Array, w: Array, bias: Array, threads: int = 1) -> Run:
    """Rung 9, cpu/families/winograd.py. Its transforms go down and then across, and skip the matrices' zeros.

    It also has larger patches on large maps, a larger tile, prefetching, and no padded copy of x.
    """
    channels, height, width = x.shape
    src, dst = View.dense(0, height, width, channels), View.dense(x.nbytes, height, width, len(w))
    filter, silu = Filter(w.shape, lambda: (w, bias)), Activation("silu")
    step = Convolve(src, dst, filter, padding=(1, 1), activation=silu, algorithm="f6" if height >= 60 else "f4")
    run = shipped([step], x.transpose(1, 2, 0), dst, threads)
    return lambda: run().transpose(2, 0, 1)


def threaded(x: Array, w: Array, bias: Array) -> Run:
    """Rung 10, cpu/running/driver.py. Blocks of patches share no output, so each thread claims the next free one.

    They meet on two atomic counters, in native code without the GIL. The share is of all their cores' limit.
    """
    return shipped_kernel(x, w, bias, THREADS)


RUNGS = [
    Rung("nested loops", nested_loops),
    Rung("im2col and NumPy's product", numpy_product),
    Rung("im2col and a product in Numba", own_product),
    Rung("channels last (NHWC)", channels_last),
    Rung("the register tile", register_tile),
    Rung("im2col read in place", in_place),
    Rung("fused bias and SiLU", fused),
    Rung("Winograd", winograd),
    Rung("the shipped kernel", shipped_kernel),
    Rung(f"threads: {THREADS}", threaded, cores=THREADS),
]


def exact(x: Array, w: Array, bias: Array) -> Array:
    return finish(reference.conv2d(x[None], w, padding=(1, 1))[0], bias)


def case(height: int, width: int, channels: int, filters: int) -> list[Array]:
    shapes = (channels, height, width), (filters, channels, 3, 3), (filters,)
    rng = np.random.default_rng(0)
    x, w, bias = (rng.standard_normal(shape, np.float32) for shape in shapes)
    return [x, w / (9 * channels) ** 0.5, bias]


def main() -> None:
    cases = [case(7, 19, 9, 67)] + ([] if wants_small(__doc__) else [case(80, 80, 64, 64)])
    (x, w, _), peak = cases[-1], peak_flops()
    title = "3x3 convolution, bias and SiLU, from {1}x{2}x{0} to {3} channels".format(*x.shape, len(w))
    climb(title, RUNGS, exact, cases, Limit(f"{peak / 1e9:.0f} GFLOP/s a core", 2 * w.size * x[0].size / peak))


if __name__ == "__main__":
    main()
