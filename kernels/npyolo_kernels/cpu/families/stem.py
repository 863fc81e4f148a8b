"""The first convolution, straight from the caller's planes or bytes.

With three channels a tap is too short for `conv`'s inner loop. So a chunk copies its few input rows
into scratch, with the padding, and one loop runs over all the weights of a filter, each with the offset
of its input. The picture as a whole is never converted, transposed or padded.

A filter of integers takes four bytes at once, so one instruction does a whole pixel. With fewer than four channels it
also reads the start of the next pixel, but multiplies that by weights of 0.
"""

from itertools import product
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from npyolo_kernels import steps
from npyolo_kernels.cpu.calls import Call, Pointer, Scratch, for_integers, kernel, outline, slot
from npyolo_kernels.cpu.families.epilogue import Epilogue, epilogue, epilogue_of, prefetch_outputs
from npyolo_kernels.cpu.families.levels import Scaling, to_rounded
from npyolo_kernels.cpu.families.lowering import Lowering
from npyolo_kernels.cpu.families.maps import FLOATS_A_LINE, PIXELS_AHEAD, Axis, Map, axes, flops_of, pixels
from npyolo_kernels.cpu.families.sparse import marks_of, next_run
from npyolo_kernels.cpu.families.weights import Weights, finished, first_sums, in_panels
from npyolo_kernels.cpu.target import Shape, best_tile
from npyolo_kernels.steps import pieces, round_up

if TYPE_CHECKING:
    from npyolo_kernels.cpu.compiling.dialect import (
        fma,
        full,
        load,
        masked_load,
        outer,
        prefetch,
        spaced,
        store,
        to_levels,
    )

BLOCK = 2  # Output rows in a chunk, whose input rows fit the first-level cache.


class Stem(NamedTuple):
    planes: Pointer  # The source is either this,
    picture: Pointer  # or this, if `plane` is 0.
    plane: int
    height: int
    width: int
    channels: int
    epilogue: Epilogue
    marks: Map
    down: Axis
    across: Axis
    weights: Weights
    rounding: Scaling  # From planes to levels.
    offsets: Pointer  # For each weight of a filter, where its input lies in `staged` from the window's corner.
    depth: int  # How many there are.
    staged: Pointer  # The chunk's input rows, each `line` pixels long.
    line: int
    pixel: int  # From one staged pixel to the next,
    row: int  # and from one row to the next.
    sums: Pointer


def lower(step: steps.Convolve, src: steps.Planes | steps.Picture, plan: Lowering) -> Call:
    integers, scratch, (down, across), channels = step.filter.scale is not None, Scratch(), axes(step), src.channels
    tile = best_tile(step.dst.channels, tiles := plan.target.narrow_tiles(integers))
    reach = round_up(step.dst.width, tile.rows) * across.stride + across.size * across.dilation
    line = round_up(max(reach, across.padding + src.width), FLOATS_A_LINE)
    first, plane = (src.offset, src.plane) if isinstance(src, steps.Planes) else (0, 0)
    pixel = channels if not plane else 4 if integers else 1
    row = line * max(pixel, channels)
    in_pixel = [0] if integers else [c * line if plane else channels - 1 - c for c in range(channels)]
    offsets = [
        i * down.dilation * row + j * across.dilation * pixel + offset
        for i, j, offset in product(range(down.size), range(across.size), in_pixel)
    ]
    height = (BLOCK - 1) * down.stride + (down.size - 1) * down.dilation + 1
    arguments = Stem(
        planes=slot(src.slot, "float32", first),
        picture=slot(src.slot, "uint8"),
        plane=plane,
        height=src.height,
        width=src.width,
        channels=channels,
        epilogue=epilogue_of(step, plan),
        marks=marks_of(step),
        down=down,
        across=across,
        weights=in_panels(step, tile, plan, backwards=integers),  # The bytes lie as B, G, R.
        rounding=to_rounded(src.grid if integers else None, plan),
        offsets=plan.constant(np.array(offsets, np.int64)),
        depth=len(offsets),
        staged=scratch.take(height * row + steps.LINE, "uint8" if integers else "float32"),
        line=line,
        pixel=pixel,
        row=row,
        sums=scratch.take(tile.rows * tile.width, tile.dtype),
    )
    return Call(stem, tile, arguments, pieces(step.dst.height, BLOCK), scratch.size, flops_of(step), tiles)


@outline
def clear(vector: Shape, out: Pointer, count: int) -> None:
    for v in range(pieces(count, vector.lanes)):
        store(out + v * vector.lanes, 0, full(vector, 0.0))


@outline
def stage_row(vector: Shape, a: Stem, y: int, out: Pointer) -> None:
    """Copy row y of the source into `out` as floats, between its padding. Its layout is kept.

    A store may run over by up to a vector. That is harmless, because what lies there is written next.
    """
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


@for_integers(stage_row, 3)
@outline
def stage_levels(vector: Shape, a: Stem, y: int, out: Pointer) -> None:
    """Bytes are copied. Planes are rounded, and interleaved as a picture's bytes are, four to a pixel."""
    lanes, left, width = vector.lanes, a.across.padding, a.width if 0 <= y < a.height else 0
    if a.plane:
        pack_pixels(vector, a, a.planes, 0, out, left)
        pack_pixels(vector, a, a.planes + y * a.width, width, out + 4 * left, a.line - left)
        return
    count, picture, dst = width * a.channels, a.picture + y * a.width * a.channels, out + left * a.channels
    for v in range(pieces(a.row, 4 * lanes)):
        store(out + v * 4 * lanes, 0, full(vector, 0))
    whole = count - count % (4 * lanes)
    for v in range(pieces(whole, 4 * lanes)):
        store(dst + v * 4 * lanes, 0, load(vector.bytes, picture + v * 4 * lanes, 0))
    for i in range(whole, count):
        dst[i] = picture[i]


def pack_pixels(vector: Shape, a: Stem, src: Pointer, width: int, out: Pointer, count: int) -> None:
    """`count` pixels, of which those past `width` are padding."""
    for v in range(pieces(count, vector.lanes)):
        x, pixel = v * vector.lanes, full(vector, 0)
        for c in range(a.channels):
            values = masked_load(vector.floats, src + (c * a.plane + x), width - x)
            rounded = fma(values, a.rounding.factor[c], a.rounding.offset[c])
            pixel = pixel * 256 + to_levels(rounded, out, a.epilogue.clipping)
        store(out + 4 * x, 0, pixel)


def prefetch_input(a: Stem, y: int, x: int, count: int) -> None:
    """Prefetch the next chunk's rows of the planes, at the pace at which `count` output pixels use such rows up."""
    area = a.down.stride * a.across.stride
    for c in range(a.channels):
        later = a.planes + (c * a.plane + y * a.down.stride * a.width + x * area)
        for line in range(pieces(count * area, FLOATS_A_LINE)):
            prefetch(later + line * FLOATS_A_LINE)


def stem_tile(tile: Shape, a: Stem, staged: Pointer, y: int, x: int) -> None:
    """All channels of the output pixels from (y, x) on. `staged` is where that row's windows start."""
    dst, column, step, stride = a.epilogue.dst, tile.column.floats, a.across.stride * a.pixel, tile.width * tile.dot
    corners = spaced(tile, staged + x * step, step, tile.rows)
    for panel in range(pieces(dst.channels, tile.width)):
        weights = a.weights.data + panel * a.depth * stride
        sums = first_sums(weights, tile, a.weights, panel * tile.width)
        for k in range(a.depth):
            sums = outer(tile, sums, corners + a.offsets[k], weights + k * stride)
        store(a.sums, tile.width, sums)
        for v in range(pieces(min(tile.width, dst.channels - panel * tile.width), tile.lanes)):
            n, out = panel * tile.width + v * tile.lanes, pixels(tile, dst, y, x)
            values = finished(load(tile.column, a.sums + v * tile.lanes, tile.width), column, a.weights, n)
            prefetch_outputs(a.epilogue, out, out, n, PIXELS_AHEAD)
            epilogue(column, values, a.epilogue, out, out, n)


@kernel
def stem(tile: Shape, a: Stem, chunk: int) -> None:
    """`BLOCK` rows of the output. Their input rows are staged when the first pixel is wanted."""
    dst, vector, top, is_staged = a.epilogue.dst, tile.vector.floats, chunk * BLOCK, False
    height = min(BLOCK, dst.height - top)
    for y in range(top, top + height):
        start, stop = next_run(vector, a.marks, y, 0, dst.width)
        if start < stop and not is_staged:
            for i in range((height - 1) * a.down.stride + (a.down.size - 1) * a.down.dilation + 1):
                stage_row(tile.vector, a, top * a.down.stride - a.down.padding + i, a.staged + i * a.row)
            is_staged = True
        while start < stop:
            for t in range(divmod(start, tile.rows)[0], pieces(stop, tile.rows)):
                if a.plane:
                    prefetch_input(a, y + BLOCK, t * tile.rows, tile.rows)
                stem_tile(tile, a, a.staged + (y - top) * a.down.stride * a.row, y, t * tile.rows)
            start, stop = next_run(vector, a.marks, y, min(pieces(stop, tile.rows) * tile.rows, dst.width), dst.width)
