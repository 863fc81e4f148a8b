"""int8, one idea a rung: python kernels/study/int8.py [--small]

The job is one 3x3 convolution on a map whose channels differ in range, as a network's do. The first table is about
accuracy: each rung rounds more cleverly. The second is about speed: each rung gives the last one's result again.
"""

import numpy as np
from numba import njit
from numpy.lib.stride_tricks import sliding_window_view

from ladder import Array, Limit, Run, Rung, climb, print_head, print_row, shipped, wants_small
from npyolo.graph.ops import Conv, Input
from npyolo.parity.report import decibels, noise
from npyolo.quantize.ranges import Range
from npyolo.quantize.rounding import grid_for, int8_filter
from npyolo_kernels import reference
from npyolo_kernels.cpu.profiling import peak_flops
from npyolo_kernels.grid import Grid
from npyolo_kernels.steps import LINE, Convolve, Filter, View, round_up


def convolve(x: Array, weight: Array) -> Array:
    return reference.conv2d(x, weight.astype(x.dtype), None, (1, 1), (1, 1))


def symmetric(values: Array, axes: tuple[int, ...] | None = None) -> Array:
    """To the nearest of 255 values around zero, with one step for all of `axes`."""
    step = np.abs(values).max(axes, keepdims=True) / 127
    return np.asarray(np.rint(values / step) * step)


def one_step(x: Array, weight: Array) -> Array:
    """Rung 1. One step for each tensor. SiLU gives nothing below -0.28, so half of the levels are wasted."""
    return convolve(symmetric(x), symmetric(weight))


def zero_point(x: Array, weight: Array) -> Array:
    """Rung 2. A zero point slides the levels over to where the values are. Each filter gets its own scale too."""
    step = np.ptp(x) / 255
    return convolve(np.rint(x / step) * step, symmetric(weight, (1, 2, 3)))


def channel_grid(x: Array) -> tuple[Grid, Range]:
    seen = Range(*(f(x, axis=(0, 2, 3)) for f in (np.min, np.max, np.mean, np.std)))
    return grid_for(seen, is_silu=False), seen


def step_for_each_channel(x: Array, weight: Array) -> Array:
    """Rung 3. A sum needs one unit for all terms, so the channels' steps go into the filter before it is rounded."""
    grid, _ = channel_grid(x)
    centred = grid.levels(x)[0] - grid.zero[:, None, None].astype(x.dtype)
    return convolve(centred, symmetric(weight * grid.step[:, None, None], (1, 2, 3)))


def quantised(x: Array, weight: Array) -> tuple[Array, Grid, Array, Array, Array]:
    """The levels (H, W, C) and their grid, and the int8 weights, scales and bias, as `quantize` makes them."""
    grid, seen = channel_grid(x.astype(np.float32))
    op = Conv("conv", (Input("x", (), x.shape[1]),), len(weight), weight.astype(np.float32))
    op = int8_filter(op, grid, seen.mean)
    assert op.scale is not None and op.bias is not None
    return grid.levels(x.astype(np.float32))[0][0].transpose(1, 2, 0).copy(), grid, op.weight, op.scale, op.bias


def errors_that_cancel(x: Array, weight: Array) -> Array:
    """Rung 4. Neighbouring pixels are alike, so each 3x3 is rounded to keep its sum. The bias takes the mean error."""
    levels, grid, whole, scale, bias = quantised(x, weight)
    sums = convolve((levels - grid.zero.astype(np.float64)).transpose(2, 0, 1)[None], whole)
    return np.asarray(sums * scale[:, None, None] + bias[:, None, None])


def padded(levels: Array, grid: Grid) -> Array:
    """Zero is the level of the zero point, not the byte 0."""
    around = np.broadcast_to(grid.zero, (levels.shape[0] + 2, levels.shape[1] + 2, len(grid.zero))).copy()
    around[1:-1, 1:-1] = levels
    return around


def in_numpy(x: Array, weight: Array) -> Run:
    """Rung 5. Plain integers. sum(w * (level - zero)) = sum(w * level) - sum(w * zero), and the last is a constant."""
    levels, grid, whole, scale, bias = quantised(x, weight)
    bias = bias - scale * (whole.sum((2, 3)) @ grid.zero)
    windows = sliding_window_view(padded(levels, grid), (3, 3), (0, 1))
    return lambda: np.tensordot(windows.astype(np.int32), whole.astype(np.int32), ((2, 3, 4), (1, 2, 3))) * scale + bias


@njit(error_model="numpy")
def dot_products(levels: Array, weight: Array, scale: Array, bias: Array, out: Array) -> Array:
    for y, x, n in np.ndindex(out.shape):
        total = np.int32(0)
        for i in range(3):
            row, taps = levels[y + i, x : x + 3].ravel(), weight[n, i].ravel()
            for k in range(row.size):
                total = np.int32(total + np.int32(row[k]) * np.int32(taps[k]))
        out[y, x, n] = total * scale[n] + bias[n]
    return out


def compiled(x: Array, weight: Array) -> Run:
    """Rung 6. Channels last, so that the compiler can use vectors. Each weight is still loaded for only one product."""
    levels, grid, whole, scale, bias = quantised(x, weight)
    bias, out = bias - scale * (whole.sum((2, 3)) @ grid.zero), np.empty((*levels.shape[:2], len(whole)), np.float32)
    arguments = padded(levels, grid), whole.transpose(0, 2, 3, 1).copy(), scale, bias, out
    return lambda: dot_products(*arguments)


def shipped_kernel(x: Array, weight: Array, algorithm: str = "direct") -> Run:
    """Rung 7, cpu/families/conv.py: float32's register tile, with four bytes in each lane where one float was."""
    levels, grid, whole, scale, bias = quantised(x, weight)
    src = View.dense(0, x.shape[2], x.shape[3], x.shape[1], grid)
    dst = View.dense(round_up(src.end + LINE, LINE), src.height, src.width, len(whole))
    step = Convolve(src, dst, Filter(whole.shape, lambda: (whole, bias), scale), padding=(1, 1), algorithm=algorithm)
    return shipped([step], levels, dst)


def winograd(x: Array, weight: Array) -> Run:
    """Rung 8. F(4,3) in 16-bit integers: a quarter of the multiplications, and exactly the same sums."""
    return shipped_kernel(x, weight, "i4")


ROUNDINGS = {
    "one step for each tensor": one_step,
    "a zero point": zero_point,
    "a step for each channel": step_for_each_channel,
    "errors that cancel": errors_that_cancel,
}
RUNGS = [
    Rung("NumPy's integers", in_numpy),
    Rung("a compiled loop", compiled),
    Rung("the shipped kernel", shipped_kernel),
    Rung("exact Winograd", winograd),
]


def case(side: int, channels: int, filters: int) -> list[Array]:
    """A smooth map after SiLU. A filter has learnt to weigh its narrow channels up."""
    rng = np.random.default_rng(0)
    blur = sliding_window_view(rng.standard_normal((1, channels, side + 3, side + 3)), (4, 4), (2, 3)).sum((4, 5)) / 4
    widths = np.exp(rng.normal(0.5, 0.8, (channels, 1, 1)))
    weight = rng.standard_normal((filters, channels, 3, 3)) / widths
    return [reference.silu(blur * widths).astype(np.float32), weight.astype(np.float32)]


def channels_last(x: Array, weight: Array) -> Array:
    return np.asarray(errors_that_cancel(x, weight)[0].transpose(1, 2, 0))


def main() -> None:
    cases = [case(7, 19, 21)] + ([] if wants_small(__doc__) else [case(40, 64, 64)])
    x, weight = cases[-1]
    print_head(f"Rounding a 3x3 convolution on {'x'.join(map(str, x.shape[1:]))}", "Rung", "Signal/noise")
    for number, (name, rounding) in enumerate(ROUNDINGS.items(), 1):
        print_row(f"{number}. {name}", f"{decibels(noise(rounding(x, weight), convolve(x, weight))):.1f} dB")
    limit = Limit("the peak for bytes", 2 * weight.size * x[0, 0].size / peak_flops(dtype="int8"))
    climb("\nComputing rung 4", RUNGS, channels_last, cases, limit, first=len(ROUNDINGS) + 1)


if __name__ == "__main__":
    main()
