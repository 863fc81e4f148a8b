"""3x3 convolution with fewer multiplications: Winograd's algorithm, for the schemes of `schemes`.

The output is cut into square patches. Each value of a transformed patch is called a *point*. A chunk takes a block of
patches through three stages, which all stay in the cache:

    inputs[point, patch, c] = BT d B                             for the input patch d of each channel c
    sums[point]             = inputs[point] @ weights[point]     one matrix product for each point
    output patch            = AT sums A                          for each output channel

BT, G and AT are the scheme's small constant matrices, and B, GT and A their transposes. The products are `conv`'s, with
its tiles and panels. The weights, G g GT for each 3x3 filter g, are packed as (panel, point, c, tile width).
At stride 2 many points have the same weights, and only the `distinct` ones are packed.
Every value of a patch takes part in all of its outputs, so a NaN spreads over the patch.

As in `conv`, the float32 path and `lower` come first. Bytes, sparse pixels and late weights follow.
"""

from functools import cache
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

from npyolo_kernels import steps
from npyolo_kernels.cpu.calls import Call, Pointer, Scratch, for_integers, kernel, outline
from npyolo_kernels.cpu.families.conv import multiply
from npyolo_kernels.cpu.families.epilogue import Epilogue, epilogue, epilogue_of, prefetch_outputs
from npyolo_kernels.cpu.families.lowering import Lowering
from npyolo_kernels.cpu.families.maps import FLOATS_A_LINE, Map, Tile, at, map_of, padding_of, pixels
from npyolo_kernels.cpu.families.weights import Weights, depth_of, finished, in_panels
from npyolo_kernels.cpu.families.winograd_weights import spaced_out, transform_across, transform_down, transformed
from npyolo_kernels.cpu.families.work import Work, cut, share
from npyolo_kernels.cpu.schemes import SCHEMES, Form, Product, Scheme
from npyolo_kernels.cpu.target import Shape, best_tile
from npyolo_kernels.steps import ITEM_BYTES, pieces, round_up

if TYPE_CHECKING:  # The compiler supplies these. `mix(matrix, tile)` is matrix @ tile, for a constant matrix.
    from npyolo_kernels.cpu.compiling.dialect import (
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


class Winograd(NamedTuple):
    src: Map
    weights: Weights
    zeros: Pointer  # One pixel of padding.
    epilogue: Epilogue
    work: Work
    channels: int  # The source's, as the weights are packed.
    depth: int  # The same, rounded up to whole vectors.
    patch: int  # The points in a row of the patch,
    distinct: int  # and how many of them have weights of their own. The rest repeat the last one's.
    # Scratch:
    inputs: Pointer  # (points, block, depth)
    inputs_step: int  # From one point to the next.
    sums: Pointer  # (points, block, tile width)
    last_sums: Pointer  # The same for a chunk's last panel. It starts one point before `inputs`, and overwrites them.
    sums_step: int
    half_inputs: Pointer  # One vector of channels of a patch, transformed along its rows but not yet its columns.
    half_sums: Pointer  # The same memory, used for a half-transformed patch of sums.
    edge: Pointer  # A copy of a patch that crosses the map's edge, with its padding.
    places: Pointer  # The address of each of that patch's pixels.
    # For late weights:
    half_weights: Pointer  # Scratch for one half-transformed panel,
    points: Pointer  # and for one row of its points.


@kernel
def winograd(form: Form, a: Winograd, chunk: int) -> None:
    """One block of patches times some of the panels."""
    scheme, tile, distinct = form.scheme, form.tile, form.scheme.distinct
    first, count, first_panel, end_panel = share(a.work, chunk)
    if count <= 0:
        return
    transform_inputs(form.inputs, scheme, a, first, count)
    size = a.channels * tile.width  # The weights of one point of one panel.
    for panel in range(first_panel, end_panel):
        # The last panel writes each point's sums over the inputs of the point before, which are still in the cache.
        sums = a.last_sums if panel == end_panel - 1 else a.sums
        if a.weights.is_late:
            multiply_late(form, a, panel, count, sums)
        else:
            for i in range(scheme.patch):
                weights = a.weights.data + (panel * distinct + min(i, distinct - 1)) * distinct * size
                multiply_points(tile, a, i, count, weights, size, sums)
        transform_outputs(form.sums, form.outputs, scheme, a, first, count, panel * tile.width, tile.width, sums)


def corner(scheme: Scheme, a: Winograd, index: int) -> tuple[int, int]:
    """The first output pixel of the patch that is number `index` among those to do."""
    patch = sparse_patch(a, index) if a.work.is_sparse else index
    i, j = divmod(patch, pieces(a.epilogue.dst.width, scheme.side))
    return i * scheme.side, j * scheme.side


@outline
def transform_inputs(line: Shape, scheme: Scheme, a: Winograd, first: int, count: int) -> None:
    """BT d B for each patch of the block, one vector of channels at a time. `line` is one side of a patch."""
    src, size, lanes, step = a.src, line.rows, line.lanes, scheme.side * scheme.stride
    is_ragged = ends_in_part_vector(src.data, src.channels, lanes)
    for patch in range(count):
        top, left = corner(scheme, a, first + patch)
        y, x = top * scheme.stride - 1, left * scheme.stride - 1
        is_inside = (y >= 0) & (x >= 0) & (y + size <= src.height) & (x + size <= src.width)
        if not is_inside or is_ragged:
            locate_patch(size, a, y, x)
        for v in range(pieces(src.channels, lanes)):
            c = v * lanes
            if c % a_line(src.data) == 0:
                for i in range(size):
                    prefetch(spaced(line, at(src, y + i, x + PATCHES_AHEAD * step) + c, src.pixel, size))
            square, row, pixel = at(src, y, x) + c, src.row, src.pixel
            if not is_inside or (is_ragged and c + lanes > src.channels):
                copy_patch(line, a, c, src.channels - c if is_ragged else lanes)
                square, row, pixel = a.edge, size * lanes, lanes
            mix_rows(line, scheme.inputs, square, row, pixel, a.half_inputs)
            for j in range(size):
                column = mix(scheme.inputs, load(line, a.half_inputs + j * size * lanes, lanes))
                store(a.inputs + (j * a.inputs_step + patch * a.depth + c), size * a.inputs_step, column)


def ends_in_part_vector(data: Pointer, channels: int, lanes: int) -> bool:
    """Whether the last vector of channels needs a mask: what lies past them may be NaN, or no memory at all."""
    return channels % lanes != 0


def locate_patch(size: int, a: Winograd, y: int, x: int) -> None:
    """List the address of each pixel of the patch at (y, x). Outside the map it is that of the padding."""
    src = a.src
    for i in range(size):
        for j in range(size):
            is_inside = (y + i >= 0) & (y + i < src.height) & (x + j >= 0) & (x + j < src.width)
            a.places[i * size + j] = address(at(src, y + i, x + j)) if is_inside else address(a.zeros)


def copy_patch(line: Shape, a: Winograd, c: int, count: int) -> None:
    """Copy `count` channels, from c on, of the pixels that `locate_patch` has listed."""
    size, lanes = line.rows, line.lanes
    for i in range(size):
        seen = masked_load(line, listed(line, a.places + i * size, a.src.data) + c, count)
        masked_store(spaced(line, a.edge + i * size * lanes, lanes, size), lanes, seen)


def mix_rows(line: Shape, matrix: Product, src: Pointer, row: int, step: int, out: Pointer) -> None:
    """Apply the matrix along each row of a square of vectors. The result lies transposed in `out`."""
    for i in range(line.rows):
        store(out + i * line.lanes, line.rows * line.lanes, mix(matrix, load(line, src + i * row, step)))


@outline
def multiply_points(tile: Shape, a: Winograd, i: int, count: int, weights: Pointer, step: int, sums: Pointer) -> None:
    """The matrix product of each point in row i of the patch, for `count` patches. Their weights are `step` apart.

    If the last tile would have idle rows, some tiles are short ones instead, each of which saves `spared` rows.
    """
    tiles, spared = pieces(count, tile.rows), tile.rows - tile.short.rows
    short = min(divmod(tiles * tile.rows - count, max(spared, 1))[0], tiles) if spared else 0
    pace = pieces(tile.width, tiles)  # Each tile prefetches an equal share of the next point's weights.
    for j in range(a.patch):
        point, first = i * a.patch + j, 0
        for t in range(tiles):
            inputs = a.inputs + (point * a.inputs_step + first * a.depth)
            out, ahead = sums + (point * a.sums_step + first * tile.width), weights + (step + t * a.channels * pace)
            if t < short:
                multiply_patches(tile.short, a, inputs, count - first, weights, ahead, pace, out)
            else:
                multiply_patches(tile, a, inputs, count - first, weights, ahead, pace, out)
            first += tile.short.rows if t < short else tile.rows
        weights += step if j + 1 < a.distinct else 0


def multiply_patches(
    tile: Shape, a: Winograd, inputs: Pointer, count: int, weights: Pointer, ahead: Pointer, pace: int, out: Pointer
) -> None:
    """One tile of one point's product. Each of its rows is a patch, of which `count` are left."""
    x = spaced(tile, inputs, a.depth, count)
    store(out, tile.width, multiply(tile, full(tile, 0), x, weights, a.channels, ahead, pace))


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
    """AT sums A for the `width` output channels from `channel` on. Each row of a patch goes on to the epilogue."""
    e, size, lanes, ahead = a.epilogue, line.rows, line.lanes, PATCHES_AHEAD * scheme.side
    for patch in range(count):
        y, x = corner(scheme, a, first + patch)
        dst, residual = pixels(column, e.dst, y, x), pixels(column, e.residual, y, x)
        for v in range(pieces(min(width, e.dst.channels - channel), lanes)):
            n, square = channel + v * lanes, sums + (patch * width + v * lanes)
            mix_rows(line, scheme.outputs, square, a.sums_step, size * a.sums_step, a.half_sums)
            for i in range(min(scheme.side, e.dst.height - y)):
                row = mix(scheme.outputs, load(line, a.half_sums + i * size * lanes, lanes))
                values = with_bias(row, column, scheme, a.weights, n)
                prefetch_outputs(e, dst + i * e.dst.row, residual + i * e.residual.row, n, ahead)
                epilogue(column, values, e, dst + i * e.dst.row, residual + i * e.residual.row, n)


def with_bias(sums: Tile, column: Shape, scheme: Scheme, weights: Weights, channel: int) -> Tile:
    return sums + load(column.vector, weights.bias + channel, 0)


def lower(step: steps.Convolve, src: steps.View, scheme: Scheme, plan: Lowering, is_late: bool) -> list[Call]:
    tiles = plan.target.tiles(winograd=True, integers=step.filter.scale is not None)
    tile, points, channels = best_tile(step.dst.channels, tiles), scheme.patch**2, depth_of(step.filter)
    form, forms, products = Form(scheme, tile), family(scheme, *tiles), points * src.channels * step.dst.channels
    # A small block stays in the second-level cache. But the larger a block, the less often the weights are fetched.
    block = 50 if is_late else 20 if products < 500_000 else 30
    work, calls_before = cut(step, scheme.side, block, tile, plan)
    if is_late:
        weights = in_panels(step, tile, plan, is_late=True, gain=scheme.gain)._replace(is_late=True)
    else:
        weights = transformed(step, form, forms, plan)

    # Each point gets the same room for its inputs as for its sums, counted here in 32-bit sums. It is an odd number of
    # cache lines: with a power of two, all points would compete for the same few sets of the cache.
    dtype, lanes, scratch = form.inputs.dtype, form.inputs.lanes, Scratch()
    depth, inputs_a_sum = round_up(src.channels, lanes), 4 // ITEM_BYTES[dtype]
    sums_step = round_up(work.block * max(depth // inputs_a_sum, tile.width), 2 * FLOATS_A_LINE) + FLOATS_A_LINE
    last_sums, inputs = scratch.take(sums_step, tile.dtype), scratch.take(points * sums_step * inputs_a_sum, dtype)
    half, late_size = scratch.take(points * lanes, dtype), spaced_out(channels * tile.width) if is_late else 0
    row = Winograd(
        src=map_of(src),
        weights=weights,
        zeros=padding_of(src, plan),
        epilogue=epilogue_of(step, plan),
        work=work,
        channels=channels,
        depth=depth,
        patch=scheme.patch,
        distinct=scheme.distinct,
        inputs=inputs,
        inputs_step=sums_step * inputs_a_sum,
        sums=scratch.take(points * sums_step if work.share > 1 else 0, tile.dtype),
        last_sums=last_sums,
        sums_step=sums_step,
        half_inputs=half,
        half_sums=half._replace(dtype=tile.dtype),
        edge=scratch.take(points * lanes, src.dtype),
        places=scratch.take(points, "int64"),
        half_weights=scratch.take(3 * scheme.distinct * late_size, dtype),
        points=scratch.take(scheme.distinct * late_size, dtype),
    )
    return [*calls_before, Call(winograd, form, row, work.chunks, scratch.size, 2 * products * work.items, forms)]


@cache
def family(scheme: Scheme, *tiles: Shape) -> list[Form]:
    """The forms that are compiled together. F2 is compiled by itself, as only the public `conv2d` uses it."""
    kin = [s for s in SCHEMES.values() if (s.multiple > 1, s.side == 2) == (scheme.multiple > 1, scheme.side == 2)]
    return [Form(*pair) for pair in product(kin, tiles)]


# Bytes. The transformed inputs and weights are 16-bit integers, and nothing is rounded. So the result is exactly that
# of direct convolution, once the scheme's `multiple` is divided out.


@for_integers(ends_in_part_vector)
def bytes_need_no_mask(data: Pointer, channels: int, lanes: int) -> bool:
    """The arena has room past its last map, and any byte that lies past the channels meets a weight of 0."""
    return False


@for_integers(with_bias)
def rescaled_exactly(sums: Tile, column: Shape, scheme: Scheme, weights: Weights, channel: int) -> Tile:
    return finished(sums * scheme.inverse, column, weights, channel)


# Sparse pixels. An earlier call has listed the patches that hold a wanted pixel.


def sparse_patch(a: Winograd, index: int) -> int:
    patch: int = a.work.chosen[index]
    return patch


# Late weights. Early ones are 8 to 14 times as large as the float16 filter that they come from. Where few patches share
# them, making them again from that filter, a row of points at a time, costs about as much as fetching them.


def multiply_late(form: Form, a: Winograd, panel: int, count: int, sums: Pointer) -> None:
    side, size = form.scheme.patch, a.channels * form.tile.width
    transform_down(form, a.weights, panel, size, a.half_weights)
    for i in range(side):
        if i < form.scheme.distinct:
            transform_across(form, a.half_weights, i, size, a.points, spaced_out(size))
        multiply_points(form.tile, a, i, count, a.points, spaced_out(size), sums)
