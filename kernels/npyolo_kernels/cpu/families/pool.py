"""Max-pooling, the mean over a map, and the maximum over its channels."""

import math
from typing import TYPE_CHECKING, NamedTuple

from npyolo_kernels import steps
from npyolo_kernels.cpu.calls import Call, Pointer, Scratch, kernel
from npyolo_kernels.cpu.families.lowering import Lowering
from npyolo_kernels.cpu.families.maps import Axis, Map, at, axes, map_of, pixels
from npyolo_kernels.cpu.target import Shape
from npyolo_kernels.steps import pieces

if TYPE_CHECKING:
    from npyolo_kernels.cpu.compiling.dialect import full, load, masked_load, masked_store, maximum, store


class Pool(NamedTuple):
    src: Map
    dst: Map
    down: Axis
    across: Axis
    reach: int  # How many columns the windows may read, with the padding.
    staged: Pointer  # One vector for each of them.


def lower(step: steps.Pool, plan: Lowering) -> Call:
    scratch, column, (down, across) = Scratch(), plan.target.shape(5, 1), axes(step)
    reach = (step.dst.width + column.rows) * across.stride + across.size * across.dilation
    staged = scratch.take(max(reach, across.padding + step.src.width + column.rows) * column.lanes)
    row = Pool(src=map_of(step.src), dst=map_of(step.dst), down=down, across=across, reach=reach, staged=staged)
    return Call(max_pool, column, row, step.dst.height, scratch.size)


@kernel
def max_pool(column: Shape, a: Pool, y: int) -> None:
    """Row y of dst = the largest value of each window of src.

    A maximum separates: first down each column into scratch, then across, which takes 2k steps instead of k * k.
    Padding is minus infinity: zero would be wrong, because SiLU's outputs go below it. A NaN in a window gives NaN.
    """
    src, down, across, lanes = a.src, a.down, a.across, column.lanes
    for v in range(pieces(src.channels, lanes)):
        c = v * lanes
        for x in range(across.padding):
            store(a.staged + x * lanes, 0, full(column.vector, -math.inf))
        for t in range(pieces(src.width, column.rows)):
            best = full(column, -math.inf)
            for i in range(down.size):
                src_y = y * down.stride + i * down.dilation - down.padding
                if 0 <= src_y < src.height:
                    seen = pixels(column, src, src_y, t * column.rows) + c
                    best = maximum(best, masked_load(column, seen, src.channels - c))
            store(a.staged + (across.padding + t * column.rows) * lanes, lanes, best)
        for x in range(across.padding + src.width, a.reach):
            store(a.staged + x * lanes, 0, full(column.vector, -math.inf))
        for t in range(pieces(a.dst.width, column.rows)):
            best = full(column, -math.inf)
            for j in range(across.size):
                first = a.staged + (t * column.rows * across.stride + j * across.dilation) * lanes
                best = maximum(best, load(column, first, across.stride * lanes))
            masked_store(pixels(column, a.dst, y, t * column.rows) + c, src.channels - c, best)


class Mean(NamedTuple):
    src: Map
    dst: Map


def lower_mean(step: steps.Mean, plan: Lowering) -> Call:
    chunks = pieces(step.src.channels, plan.target.lanes)
    return Call(mean, plan.target.vector, Mean(map_of(step.src), map_of(step.dst)), chunks)


@kernel
def mean(vector: Shape, a: Mean, chunk: int) -> None:
    """One vector of channels. Each row is summed by itself, which keeps rounding small on a large map."""
    src, c = a.src, chunk * vector.lanes
    total = full(vector, 0.0)
    for y in range(src.height):
        row = full(vector, 0.0)
        for x in range(src.width):
            row += masked_load(vector, at(src, y, x) + c, src.channels - c)
        total += row
    masked_store(a.dst.data + c, src.channels - c, total / (src.height * src.width))


class Largest(NamedTuple):
    src: Map
    dst: Map
    staged: Pointer  # One vector.


def lower_largest(step: steps.Largest, plan: Lowering) -> Call:
    scratch = Scratch()
    row = Largest(map_of(step.src), map_of(step.dst), scratch.take(plan.target.lanes))
    return Call(largest, plan.target.vector, row, step.dst.height, scratch.size)


@kernel
def largest(vector: Shape, a: Largest, y: int) -> None:
    """Row y: a pixel's whole vectors first, then their lanes and the channels that are left over."""
    whole, rest = divmod(a.src.channels, vector.lanes)
    for x in range(a.src.width):
        pixel, best = at(a.src, y, x), full(vector, -math.inf)
        for v in range(whole):
            best = maximum(best, load(vector, pixel + v * vector.lanes, 0))
        store(a.staged, 0, best)
        for lane in range(vector.lanes):
            best = maximum(best, a.staged[lane])
        for c in range(rest):
            best = maximum(best, pixel[whole * vector.lanes + c])
        masked_store(at(a.dst, y, x), 1, best)
