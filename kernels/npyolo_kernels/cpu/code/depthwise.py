"""Depthwise convolution. Each channel has its own filter, so the work is elementwise, with no matrix product."""

from npyolo_kernels.cpu import arguments
from npyolo_kernels.cpu.code.language import inline, pieces
from npyolo_kernels.cpu.code.maps import PIXELS_AHEAD, at, finish, pixels
from npyolo_kernels.cpu.code.memory import gather, load, spaced
from npyolo_kernels.cpu.code.simd import Tile, fma, full
from npyolo_kernels.cpu.target import Shape


@inline
def window_sums(column: Shape, a: arguments.Depthwise, y: int, x: int, c: int) -> Tile:
    """One vector of channels for the pixels from (y, x) on. A tap must be inside for all of them or for none."""
    src, down, across = a.src, a.down, a.across
    weights = a.weights + c * down.size * across.size
    sums = full(column, load(column.vector, a.bias + c, 0))
    for i in range(down.size):
        src_y = y * down.stride + i * down.dilation - down.padding
        for j in range(across.size if 0 <= src_y < src.height else 0):
            src_x = x * across.stride + j * across.dilation - across.padding
            if 0 <= src_x < src.width:
                seen = spaced(column, at(src, src_y, src_x) + c, across.stride * src.pixel, column.rows)
                weight = load(column.vector, weights + (i * across.size + j) * column.lanes, 0)
                sums = fma(gather(column, seen, src.channels - c), weight, sums)
    return sums


@inline
def convolve_pixels(column: Shape, a: arguments.Depthwise, y: int, x: int) -> None:
    dst, after = pixels(column, a.end.dst, y, x), pixels(column, a.end.after, y, x)
    for v in range(pieces(a.src.channels, column.lanes)):
        finish(
            column, window_sums(column, a, y, x, v * column.lanes), a.end, dst, after, v * column.lanes, PIXELS_AHEAD
        )


def depthwise(column: Shape, a: arguments.Depthwise, y: int) -> None:
    """Row y of the output: several pixels at a time where their windows are inside, and singly at the sides."""
    across, x = a.across, 0
    while x < a.end.dst.width:
        left = x * across.stride - across.padding
        right = left + (column.rows - 1) * across.stride + (across.size - 1) * across.dilation
        if left >= 0 and right < a.src.width and x + column.rows <= a.end.dst.width:
            convolve_pixels(column, a, y, x)
            x += column.rows
        else:
            convolve_pixels(column.vector, a, y, x)
            x += 1
