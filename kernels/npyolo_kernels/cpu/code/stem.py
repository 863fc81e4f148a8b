"""The first convolution, straight from the caller's planes or bytes.

With three channels a tap is too short for `conv`'s inner loop. So a chunk copies its few input rows
into scratch, with the padding, and one loop runs over all the weights of a filter, each with the offset
of its input. The picture as a whole is never converted, transposed or padded.
"""

from npyolo_kernels.cpu import arguments
from npyolo_kernels.cpu.arguments import Floats
from npyolo_kernels.cpu.code.language import inline, least, outline, pieces
from npyolo_kernels.cpu.code.maps import PIXELS_AHEAD, finish, pixels
from npyolo_kernels.cpu.code.memory import gather, load, load_bytes, prefetch, spaced, store
from npyolo_kernels.cpu.code.simd import full, outer
from npyolo_kernels.cpu.target import Shape
from npyolo_kernels.steps import LINE


@outline
def clear(vector: Shape, out: Floats, count: int) -> None:
    for v in range(pieces(count, vector.lanes)):
        store(out + v * vector.lanes, 0, full(vector, 0.0))


@outline
def stage_row(vector: Shape, a: arguments.Stem, y: int, out: Floats) -> None:
    """Planes stay planes, and bytes stay interleaved. Stores may run a vector over, into what is written next."""
    lanes, left = vector.lanes, a.across.padding
    if not 0 <= y < a.height:
        clear(vector, out, a.line * a.channels)
    elif a.plane:
        for c in range(a.channels):
            src, dst = a.planes + (c * a.plane + y * a.width), out + c * a.line
            clear(vector, dst, left)
            for v in range(pieces(a.width, lanes)):
                store(dst + (left + v * lanes), 0, gather(vector, src + v * lanes, a.width - v * lanes))
            clear(vector, dst + (left + a.width), a.line - left - a.width)
    else:
        count = a.width * a.channels
        picture, dst = a.picture + y * count, out + left * a.channels
        clear(vector, out, left * a.channels)
        whole = count - count % lanes
        for v in range(pieces(whole, lanes)):
            store(dst + v * lanes, 0, load_bytes(vector, picture + v * lanes) / 255.0)
        for i in range(whole, count):
            dst[i] = picture[i] / 255
        clear(vector, dst + count, (a.line - left - a.width) * a.channels)


@inline
def prefetch_input(a: arguments.Stem, y: int, x: int, count: int) -> None:
    """As much of the planes as `count` output pixels use up, from where output pixel (y, x) is in that order."""
    area = a.down.stride * a.across.stride
    for c in range(a.channels if a.plane else 0):
        later = a.planes + (c * a.plane + y * a.down.stride * a.width + x * area)
        for line in range(pieces(count * area, LINE)):
            prefetch(later + line * LINE)


def stem(tile: Shape, a: arguments.Stem, chunk: int) -> None:
    """`a.block` rows of the output."""
    dst, row = a.end.dst, a.line * a.channels
    top = chunk * a.block
    height = least(a.block, dst.height - top)
    for i in range((height - 1) * a.down.stride + (a.down.size - 1) * a.down.dilation + 1):
        stage_row(tile.vector, a, top * a.down.stride - a.down.padding + i, a.staged + i * row)
    depth = a.down.size * a.across.size * a.channels
    step = a.across.stride * (1 if a.plane else a.channels)
    for y in range(top, top + height):
        for t in range(pieces(dst.width, tile.rows)):
            x = t * tile.rows
            corners = spaced(tile, a.staged + ((y - top) * a.down.stride * row + x * step), step, tile.rows)
            prefetch_input(a, y + a.block, x, tile.rows)
            for panel in range(pieces(dst.channels, tile.width)):
                weights = a.weights + panel * depth * tile.width
                sums = full(tile, load(tile.row, a.bias + panel * tile.width, 0))
                for k in range(depth):
                    sums = outer(sums, corners + a.offsets[k], weights + k * tile.width)
                store(a.sums, tile.width, sums)
                for v in range(pieces(least(tile.width, dst.channels - panel * tile.width), tile.lanes)):
                    column, out = load(tile.column, a.sums + v * tile.lanes, tile.width), pixels(tile, dst, y, x)
                    finish(tile.column, column, a.end, out, out, panel * tile.width + v * tile.lanes, PIXELS_AHEAD)
