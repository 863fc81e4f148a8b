"""The grid for a range, and the int8 filter for a grid."""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from npyolo.arrays import Array
from npyolo.graph.levels import by_output, by_weight
from npyolo.graph.ops import Conv, ConvTranspose
from npyolo.quantize.ranges import Range
from npyolo_kernels.grid import Grid

EVENNESS = 0.2  # 0 gives each channel its own step, and 1 gives all that of the widest.
FINEST = 0.005  # The kernels' SiLU for bytes is good to 0.0032.
Filtering = TypeVar("Filtering", Conv, ConvTranspose)


def grid_for(found: Range, is_silu: bool) -> Grid:
    """Narrow channels are widened a little: steps fold into the next filter, whose weights share one scale."""
    low = np.minimum(found.low, 0)
    span = np.maximum(found.high, 0) - low
    span = np.maximum(span, max(span.max() / 1000, 1e-6))
    step = span ** (1 - EVENNESS) * span.max() ** EVENNESS / 255
    step = np.maximum(step, FINEST if is_silu else 0).astype(np.float32)
    return Grid(step, np.ceil(-low / step).clip(0, 255).astype(np.uint8))


def int8_filter(op: Filtering, grid: Grid, means: Array) -> Filtering:
    """The op for an input on that grid. What rounding would add to an output on average comes off its bias."""
    is_conv, weight = isinstance(op, Conv), op.weight * by_weight(op, grid.step)
    scale = (np.abs(weight).max((1, 2, 3) if is_conv else (0, 2, 3)) / 127).clip(1e-30)
    exact = weight / by_output(op, scale)
    whole = _rounded_evenly(exact) if is_conv else np.rint(exact)
    errors = (exact - whole) * by_weight(op, (means / grid.step).astype(np.float32))
    owed = scale * (errors.sum((1, 2, 3)) if is_conv else errors.sum(0).mean((1, 2)))
    bias = owed if op.bias is None else owed + op.bias
    return replace(op, weight=whole.astype(np.int8), bias=bias.astype(np.float32), scale=scale.astype(np.float32))


def _rounded_evenly(exact: Array) -> Array:
    """Whole numbers whose errors sum to about 0 in each window. Maps are smooth, so those errors then cancel."""
    whole = np.rint(exact).reshape(exact.shape[0] * exact.shape[1], -1)
    errors = exact.reshape(whole.shape) - whole
    owed = np.rint(errors.sum(1))
    while len(rows := np.flatnonzero(owed)):  # The weight that was nearest to going the other way does so.
        sign = np.sign(owed[rows])
        nearest = rows, (errors[rows] * sign[:, None]).argmax(1)
        whole[nearest] += sign
        errors[nearest] -= sign
        owed[rows] -= sign
    return np.asarray(whole.clip(-127, 127).reshape(exact.shape))
