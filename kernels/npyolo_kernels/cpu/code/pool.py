"""Max-pooling and the mean over a map."""

import math

from npyolo_kernels.cpu import arguments
from npyolo_kernels.cpu.code.language import pieces
from npyolo_kernels.cpu.code.maps import at, pixels
from npyolo_kernels.cpu.code.memory import gather, load, scatter, store
from npyolo_kernels.cpu.code.simd import full, maximum
from npyolo_kernels.cpu.target import Shape


def max_pool(column: Shape, a: arguments.Pool, y: int) -> None:
    """Row y of dst = the largest value of each window of src.

    A maximum separates: first down each column into scratch, then across, which takes 2k steps instead of k * k.
    Padding is minus infinity: zero would be wrong, because SiLU's outputs go below it. A NaN in a window gives NaN.
    """
    src, down, across, lanes = a.src, a.down, a.across, column.lanes
    reach = (a.dst.width + column.rows) * across.stride + across.size * across.dilation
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
                    best = maximum(best, gather(column, seen, src.channels - c))
            store(a.staged + (across.padding + t * column.rows) * lanes, lanes, best)
        for x in range(across.padding + src.width, reach):
            store(a.staged + x * lanes, 0, full(column.vector, -math.inf))
        for t in range(pieces(a.dst.width, column.rows)):
            best = full(column, -math.inf)
            for j in range(across.size):
                first = a.staged + (t * column.rows * across.stride + j * across.dilation) * lanes
                best = maximum(best, load(column, first, across.stride * lanes))
            scatter(pixels(column, a.dst, y, t * column.rows) + c, src.channels - c, best)


def mean(vector: Shape, a: arguments.Mean, chunk: int) -> None:
    """One vector of channels. Each row is summed by itself, which keeps rounding small on a large map."""
    src, c = a.src, chunk * vector.lanes
    total = full(vector, 0.0)
    for y in range(src.height):
        row = full(vector, 0.0)
        for x in range(src.width):
            row += gather(vector, at(src, y, x) + c, src.channels - c)
        total += row
    scatter(a.dst.data + c, src.channels - c, total / (src.height * src.width))
