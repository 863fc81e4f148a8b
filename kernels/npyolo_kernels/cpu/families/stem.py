"""The first convolution, straight from the caller's planes or bytes.

With three channels a tap is too short for `conv`'s inner loop. So a chunk copies its few input rows
into scratch, with the padding, and one loop runs over all the weights of a filter, each with the offset
of its input. The picture as a whole is never converted, transposed or padded.
"""

from itertools import product
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from npyolo_kernels import steps
from npyolo_kernels.cpu.calls import Call, Pointer, Scratch, outline, slot
from npyolo_kernels.cpu.families.epilogue import Epilogue, epilogue, epilogue_of
from npyolo_kernels.cpu.families.maps import FLOATS_A_LINE, PIXELS_AHEAD, Axis, axes, flops_of, pixels
from npyolo_kernels.cpu.families.panels import panels
from npyolo_kernels.cpu.lowering import Lowering
from npyolo_kernels.cpu.target import Shape, best_tile
from npyolo_kernels.steps import pieces, round_up

if TYPE_CHECKING:
    from npyolo_kernels.cpu.dialect import full, load, masked_load, outer, prefetch, spaced, store

BLOCK = 2  # Output rows in a chunk, whose input rows fit the first-level cache.


class Stem(NamedTuple):
    planes: Pointer  # The source is either this,
    picture: Pointer  # or this, if `plane` is 0.
    plane: int
    height: int
    width: int
    channels: int
    epilogue: Epilogue
    down: Axis
    across: Axis
    weights: Pointer
    bias: Pointer
    offsets: Pointer  # For each weight of a filter, where its input lies in `staged` from the window's corner.
    staged: Pointer  # The chunk's input rows, each `line` floats for every channel.
    line: int
    sums: Pointer


def lower(step: steps.Convolve, src: steps.Planes | steps.Picture, plan: Lowering) -> Call:
    scratch, tiles, (down, across), channels = Scratch(), plan.target.narrow_tiles, axes(step), src.channels
    tile = best_tile(step.dst.channels, tiles)
    reach = round_up(step.dst.width, tile.rows) * across.stride + across.size * across.dilation
    line = round_up(max(reach, across.padding + src.width), FLOATS_A_LINE)
    first, plane = (src.offset, src.plane) if isinstance(src, steps.Planes) else (0, 0)
    offsets = [
        i * down.dilation * line * channels + (c * line + x if plane else x * channels + channels - 1 - c)
        for i, x, c in product(range(down.size), across.dilation * np.arange(across.size), range(channels))
    ]
    height = (BLOCK - 1) * down.stride + (down.size - 1) * down.dilation + 1
    weights, bias = panels(step.filter, tile.width, plan)
    row = Stem(
        *(slot(src.slot, "float32", first), slot(src.slot, "uint8"), plane, src.height, src.width, channels),
        *(epilogue_of(step), down, across, weights, bias, plan.constant(np.array(offsets, np.int64))),
        staged=scratch.take(height * line * channels + FLOATS_A_LINE),
        line=line,
        sums=scratch.take(tile.rows * tile.width),
    )
    return Call(stem, tile, row, pieces(step.dst.height, BLOCK), scratch.size, flops_of(step), tiles)


@outline
def clear(vector: Shape, out: Pointer, count: int) -> None:
    for v in range(pieces(count, vector.lanes)):
        store(out + v * vector.lanes, 0, full(vector, 0.0))


@outline
def stage_row(vector: Shape, a: Stem, y: int, out: Pointer) -> None:
    """Planes stay planes, and bytes stay interleaved. Stores may run a vector over, into what is written next."""
    lanes, left = vector.lanes, a.across.padding
    if not 0 <= y < a.height:
        clear(vector, out, a.line * a.channels)
    elif a.plane:
        for c in range(a.channels):
            src, dst = a.planes + (c * a.plane + y * a.width), out + c * a.line
            clear(vector, dst, left)
            for v in range(pieces(a.width, lanes)):
                store(dst + (left + v * lanes), 0, masked_load(vector, src + v * lanes, a.width - v * lanes))
            clear(vector, dst + (left + a.width), a.line - left - a.width)
    else:
        count = a.width * a.channels
        picture, dst = a.picture + y * count, out + left * a.channels
        clear(vector, out, left * a.channels)
        whole = count - count % lanes
        for v in range(pieces(whole, lanes)):
            store(dst + v * lanes, 0, load(vector, picture + v * lanes, 0) / 255.0)
        for i in range(whole, count):
            dst[i] = picture[i] / 255
        clear(vector, dst + count, (a.line - left - a.width) * a.channels)


def prefetch_input(a: Stem, y: int, x: int, count: int) -> None:
    """As much of the planes as `count` output pixels use up, from where output pixel (y, x) is in that order."""
    area = a.down.stride * a.across.stride
    for c in range(a.channels if a.plane else 0):
        later = a.planes + (c * a.plane + y * a.down.stride * a.width + x * area)
        for line in range(pieces(count * area, FLOATS_A_LINE)):
            prefetch(later + line * FLOATS_A_LINE)


def stem(tile: Shape, a: Stem, chunk: int) -> None:
    """`BLOCK` rows of the output."""
    dst, row = a.epilogue.dst, a.line * a.channels
    top = chunk * BLOCK
    height = min(BLOCK, dst.height - top)
    for i in range((height - 1) * a.down.stride + (a.down.size - 1) * a.down.dilation + 1):
        stage_row(tile.vector, a, top * a.down.stride - a.down.padding + i, a.staged + i * row)
    depth = a.down.size * a.across.size * a.channels
    step = a.across.stride * (1 if a.plane else a.channels)
    for y in range(top, top + height):
        for t in range(pieces(dst.width, tile.rows)):
            x = t * tile.rows
            corners = spaced(tile, a.staged + ((y - top) * a.down.stride * row + x * step), step, tile.rows)
            prefetch_input(a, y + BLOCK, x, tile.rows)
            for panel in range(pieces(dst.channels, tile.width)):
                weights = a.weights + panel * depth * tile.width
                sums = full(tile, load(tile.row, a.bias + panel * tile.width, 0))
                for k in range(depth):
                    sums = outer(tile, sums, corners + a.offsets[k], weights + k * tile.width)
                store(a.sums, tile.width, sums)
                for v in range(pieces(min(tile.width, dst.channels - panel * tile.width), tile.lanes)):
                    column, out = load(tile.column, a.sums + v * tile.lanes, tile.width), pixels(tile, dst, y, x)
                    epilogue(
                        tile.column, column, a.epilogue, out, out, panel * tile.width + v * tile.lanes, PIXELS_AHEAD
                    )
