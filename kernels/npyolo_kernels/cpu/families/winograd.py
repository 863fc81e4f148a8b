"""3x3 convolution with fewer multiplications: Winograd's algorithm, for the schemes of `schemes`.

The output is cut into square patches. A chunk takes a block of patches through three stages that stay
in the cache:

    inputs[point, patch, c] = BT d B     for the input patch d of each channel c
    sums[point]             = inputs[point] @ weights[point]     one matrix product for each point
    output patch            = AT sums A  for each output channel

The weights, G g GT, are packed as (panel, point, c, tile width). Every value of a patch takes part in
all of its outputs, so a NaN spreads over the patch.

With bytes, the transformed inputs and weights are 16-bit integers, and the result is exactly the direct one.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from npyolo_kernels import steps
from npyolo_kernels.cpu.calls import Call, Pointer, Scratch, for_integers, outline
from npyolo_kernels.cpu.families.conv import is_worth_widening, multiply, padding_of
from npyolo_kernels.cpu.families.epilogue import Epilogue, epilogue, epilogue_of
from npyolo_kernels.cpu.families.maps import FLOATS_A_LINE, Map, Tile, at, map_of, pixels
from npyolo_kernels.cpu.families.panels import Weights, Work, cut, depth_of, finished, panels, share
from npyolo_kernels.cpu.families.winograd_weights import Form, family, pack, spaced_out, transform_row, wide_panel
from npyolo_kernels.cpu.lowering import Lowering
from npyolo_kernels.cpu.schemes import SCHEMES, Product, Scheme
from npyolo_kernels.cpu.target import Shape, Target, best_tile
from npyolo_kernels.steps import ITEM_BYTES, pieces, round_up

if TYPE_CHECKING:
    from npyolo_kernels.cpu.dialect import (
        a_line,
        address,
        full,
        listed,
        load,
        masked_load,
        masked_store,
        mix,
        prefetch,
        spaced,
        store,
    )

PATCHES_AHEAD = 2  # How far ahead the maps are prefetched.
# The input channels and output pixels from which a scheme beats direct convolution, by the instruction for bytes.
# It multiplies 16-bit integers, at half the rate of a dot product of bytes, or on Arm at a quarter.
PAYS_FROM = {
    ("vnni", "i4"): (64, 400),
    ("pmaddwd", "i4"): (8, 80),
    ("pmaddwd", "i4s2"): (16, 400),
    ("smull", "i4"): (8, 80),
}


class Winograd(NamedTuple):
    src: Map
    epilogue: Epilogue
    weights: Weights
    zeros: Pointer  # One pixel of padding.
    work: Work
    channels: int  # The source's, as the weights are packed,
    depth: int  # and in whole vectors.
    inputs: Pointer  # (points, block, depth)
    step: int  # From one point to the next.
    sums: Pointer  # (points, block, tile width)
    last_sums: Pointer  # The same, over `inputs` from one point before it.
    sums_step: int
    staged: Pointer
    staged_sums: Pointer
    edge: Pointer  # A patch as it would lie in the source,
    places: Pointer  # and the address of each of its pixels.
    lean: int  # Whether the weights are still to be transformed. That takes
    factors: Pointer  # G,
    wide: Pointer  # one panel that is widened,
    row: Pointer  # and one row of points.


def lower(step: steps.Convolve, src: steps.View, scheme: Scheme, plan: Lowering) -> list[Call]:
    scratch, tiles = Scratch(), plan.target.tiles(winograd=True, integers=scheme.multiple > 1)
    tile, points = best_tile(step.dst.channels, tiles), scheme.patch**2
    line, item = (form := Form(scheme, tile)).inputs, ITEM_BYTES[form.inputs.dtype]
    # A small block stays in the second-level cache. Large weights do not, and a longer block reads them less.
    products, lean = points * src.channels * step.dst.channels, is_lean(step, scheme, plan)
    block = 40 if lean else 10 if products < 80_000 else 20 if products < 500_000 else 30
    work, calls = cut(step, scheme.side, block, tile, plan)
    depth = round_up(src.channels, line.lanes)
    # An odd number of cache lines from one point to the next keeps them off the same cache sets.
    point = round_up(work.block * max(depth * item // 4, tile.width), 2 * FLOATS_A_LINE) + FLOATS_A_LINE
    last_sums, inputs = scratch.take(point, tile.dtype), scratch.take(points * point * 4 // item, line.dtype)
    staged = scratch.take(points * line.lanes, line.dtype)
    forms, size = family(scheme, *tiles), lean * spaced_out(depth_of(step.filter) * tile.width)
    weights = panels(step, tile, plan, halves=True, gain=scheme.gain) if lean else pack(step, form, forms, plan)
    row = Winograd(
        *(map_of(src), epilogue_of(step, plan), weights, padding_of(src, plan), work),
        *(depth_of(step.filter), depth, inputs, point * 4 // item),
        *(scratch.take(points * point if work.panels > 1 else 0, tile.dtype), last_sums, point),
        *(staged, staged._replace(dtype=tile.dtype), scratch.take(points * line.lanes, src.dtype)),
        *(scratch.take(points, "int64"), lean, plan.constant(scheme.factors)),
        wide=scratch.take(9 * size, line.dtype),
        row=scratch.take(scheme.patch * size, line.dtype),
    )
    flops = 2 * products * pieces(step.dst.height, scheme.side) * pieces(step.dst.width, scheme.side)
    return [*calls, Call(winograd, form, row, work.blocks * work.shares, scratch.size, flops, forms)]


def is_lean(step: steps.Convolve, scheme: Scheme, plan: Lowering) -> bool:
    """Whether to transform the weights for each picture anew, which gives the same bits from an eighth of the memory.

    For a few patches that is quicker than reading them. A board's memory is slow and small, so a bundle goes further.
    """
    patches, library = pieces(step.dst.height, scheme.side) * pieces(step.dst.width, scheme.side), plan.library
    if library.is_prebuilt:
        return patches <= 30 or step.only is not None
    return patches * plan.group.pictures <= 5


def has_exact_schemes(target: Target) -> bool:
    return any(instruction == target.tiles(integers=True)[0].instruction for instruction, _ in PAYS_FROM)


def fastest(step: steps.Convolve, plan: Lowering) -> str:
    """For a filter of integers: the best algorithm on this target, of those that are exact."""
    direct = "widened" if is_worth_widening(step, plan) else "direct"
    (channels, *window), pixels = step.filter.shape[1:], step.dst.height * step.dst.width
    if (*window, *step.padding, *step.dilation) != (3, 3, 1, 1, 1, 1) or step.addend:
        return direct
    scheme = SCHEMES["i4" if step.stride == (1, 1) else "i4s2"]
    least = PAYS_FROM.get((plan.target.tiles(integers=True)[0].instruction, scheme.name))
    if plan.library.is_prebuilt and plan.target.features:  # Transforming as it goes would lose what little it gains.
        return direct
    pays = least and channels >= least[0] and pixels >= least[1] and step.stride == (scheme.stride,) * 2
    return scheme.name if pays and _fits(step.filter, scheme) else direct


def _fits(filter: steps.Filter, scheme: Scheme) -> bool:
    """Whether no picture can make a result too large for 32 bits."""
    most = (2**31 - 1) // scheme.gain // 255
    if 9 * filter.shape[1] * 127 <= most:
        return True
    weight = np.asarray(filter.load()[0]).reshape(filter.shape[0], -1)
    twice = np.abs(weight).sum(axis=1, dtype=np.int32) + np.abs(weight.sum(axis=1, dtype=np.int32))
    return bool(twice.max() <= 2 * most)


def corner(scheme: Scheme, a: Winograd, index: int) -> tuple[int, int]:
    """The first output pixel of the index-th patch to do."""
    i, j = divmod(a.work.chosen[1 + index] if a.work.sparse else index, pieces(a.epilogue.dst.width, scheme.side))
    return i * scheme.side, j * scheme.side


def mix_rows(line: Shape, matrix: Product, src: Pointer, row: int, step: int, out: Pointer) -> None:
    """Apply the matrix along each row of a square of vectors. The result lies transposed in `out`."""
    for i in range(line.rows):
        store(out + i * line.lanes, line.rows * line.lanes, mix(matrix, load(line, src + i * row, step)))


def locate_patch(size: int, a: Winograd, y: int, x: int) -> None:
    """List the address of each pixel of a patch, which is that of the padding outside the map."""
    src = a.src
    for i in range(size):
        width = src.width if 0 <= y + i < src.height else 0
        for j in range(size):
            is_inside = (x + j >= 0) & (x + j < width)
            a.places[i * size + j] = address(at(src, y + i, x + j)) if is_inside else address(a.zeros)


def stage_patch(line: Shape, a: Winograd, c: int, count: int) -> None:
    """Copy `count` channels of a patch at the edge, or of any patch if they are its last and fill no vector."""
    size, lanes = line.rows, line.lanes
    for i in range(size):
        seen = masked_load(line, listed(line, a.places + i * size, a.src.data) + c, count)
        masked_store(spaced(line, a.edge + i * size * lanes, lanes, size), lanes, seen)


@outline
def transform_inputs(line: Shape, scheme: Scheme, a: Winograd, first: int, count: int) -> None:
    """Past its last channel, a map of bytes may be read: whatever lies there is a number, and is not used."""
    src, size, lanes, step = a.src, line.rows, line.lanes, scheme.side * scheme.stride
    for patch in range(count):
        top, left = corner(scheme, a, first + patch)
        y, x = top * scheme.stride - 1, left * scheme.stride - 1
        inside = (y >= 0) & (x >= 0) & (y + size <= src.height) & (x + size <= src.width)
        is_ragged = src.channels % lanes != 0 and scheme.multiple == 1
        if not inside or is_ragged:
            locate_patch(size, a, y, x)
        for v in range(pieces(src.channels, lanes)):
            c = v * lanes
            for i in range(size if c % a_line(src.data) == 0 else 0):
                prefetch(spaced(line, at(src, y + i, x + PATCHES_AHEAD * step) + c, src.pixel, size))
            square, row, pixel = at(src, y, x) + c, src.row, src.pixel
            if not inside or (is_ragged and c + lanes > src.channels):
                stage_patch(line, a, c, src.channels - c if is_ragged else lanes)
                square, row, pixel = a.edge, size * lanes, lanes
            mix_rows(line, scheme.inputs, square, row, pixel, a.staged)
            for j in range(size):
                out = a.inputs + (j * a.step + patch * a.depth + c)
                store(out, size * a.step, mix(scheme.inputs, load(line, a.staged + j * size * lanes, lanes)))


def multiply_patches(
    tile: Shape,
    a: Winograd,
    inputs: Pointer,
    first: int,
    count: int,
    weights: Pointer,
    ahead: Pointer,
    pace: int,
    out: Pointer,
) -> None:
    x = spaced(tile, inputs + first * a.depth, a.depth, count - first)
    store(out + first * tile.width, tile.width, multiply(tile, full(tile, 0), x, weights, a.channels, ahead, pace))


@outline
def multiply_points(
    tile: Shape, a: Winograd, start: int, stop: int, count: int, weights: Pointer, sums: Pointer
) -> None:
    """The first few tiles may be short, if that leaves fewer rows idle in the last."""
    channels, tiles, spared = a.channels, pieces(count, tile.rows), tile.rows - tile.short.rows
    short = min(divmod(tiles * tile.rows - count, max(spared, 1))[0], tiles) if spared else 0
    pace = pieces(tile.width, tiles)
    for point in range(start, stop):
        inputs, out = a.inputs + point * a.step, sums + point * a.sums_step
        ahead = weights + (spaced_out(channels * tile.width) if a.lean else channels * tile.width)
        for t in range(tiles):
            first, later = t * tile.rows - min(t, short) * spared, ahead + t * channels * pace
            if t < short:
                multiply_patches(tile.short, a, inputs, first, count, weights, later, pace, out)
            else:
                multiply_patches(tile, a, inputs, first, count, weights, later, pace, out)
        weights = ahead


def results(sums: Tile, column: Shape, scheme: Scheme, weights: Weights, channel: int) -> Tile:
    return sums + load(column.vector, weights.bias + channel, 0)


@for_integers(results)
def exact_results(sums: Tile, column: Shape, scheme: Scheme, weights: Weights, channel: int) -> Tile:
    return finished(sums * scheme.inverse, column, weights, channel)


@outline
def transform_outputs(
    line: Shape,
    column: Shape,
    scheme: Scheme,
    a: Winograd,
    first: int,
    count: int,
    channel: int,
    width: int,
    sums: Pointer,
) -> None:
    e, size, lanes = a.epilogue, line.rows, line.lanes
    for patch in range(count):
        y, x = corner(scheme, a, first + patch)
        dst, residual = pixels(column, e.dst, y, x), pixels(column, e.residual, y, x)
        for v in range(pieces(min(width, e.dst.channels - channel), lanes)):
            n, square = channel + v * lanes, sums + (patch * width + v * lanes)
            mix_rows(line, scheme.outputs, square, a.sums_step, size * a.sums_step, a.staged_sums)
            for i in range(min(scheme.side, e.dst.height - y)):
                row = mix(scheme.outputs, load(line, a.staged_sums + i * size * lanes, lanes))
                out, shortcut = dst + i * e.dst.row, residual + i * e.residual.row
                epilogue(
                    column, results(row, column, scheme, a.weights, n), e, out, shortcut, n, PATCHES_AHEAD * scheme.side
                )


def winograd(form: Form, a: Winograd, chunk: int) -> None:
    """One block of patches times one share of the panels."""
    scheme, tile, line, column = form.scheme, form.tile, form.line, form.column
    dst, side, size = a.epilogue.dst, scheme.patch, a.channels * tile.width
    first, count, first_panel = share(a.work, pieces(dst.height, scheme.side) * pieces(dst.width, scheme.side), chunk)
    if count <= 0:
        return
    transform_inputs(form.inputs, scheme, a, first, count)
    last_panel = min(first_panel + a.work.panels, pieces(dst.channels, tile.width)) - 1
    for panel in range(first_panel, last_panel + 1):
        # The last panel writes each point's sums over the inputs of the point before, which are still in the cache.
        sums = a.last_sums if panel == last_panel else a.sums
        if a.lean:
            data, narrow = a.weights.data + (panel * 9 * size >> a.weights.narrow), a.weights.narrow
            filter, tap = wide_panel(tile, data, a.weights.scale + panel * tile.width, narrow, size, a.wide)
            for i in range(side):
                transform_row(form.taps, scheme, a.factors + 3 * i, filter, tap, size, a.row, spaced_out(size))
                multiply_points(tile, a, i * side, (i + 1) * side, count, a.row, sums)
        else:
            multiply_points(tile, a, 0, side * side, count, a.weights.data + panel * side * side * size, sums)
        transform_outputs(line, column, scheme, a, first, count, panel * tile.width, tile.width, sums)
