"""3x3 convolution with fewer multiplications: Winograd's algorithm, for the schemes of `schemes`.

The output is cut into square patches. A chunk takes a block of patches through three stages that stay
in the cache:

    inputs[point, patch, c] = BT d B     for the input patch d of each channel c
    sums[point]             = inputs[point] @ weights[point]     one matrix product for each point
    output patch            = AT sums A  for each output channel

The weights, G g GT, are packed as (panel, point, c, tile width). Every value of a patch takes part in
all of its outputs, so a NaN spreads over the patch.
"""

from itertools import product
from typing import TYPE_CHECKING, NamedTuple

from npyolo_kernels import steps
from npyolo_kernels.cpu.calls import Address, Call, Pointer, Scratch, outline, slot
from npyolo_kernels.cpu.families.conv import multiply
from npyolo_kernels.cpu.families.epilogue import Epilogue, epilogue, epilogue_of
from npyolo_kernels.cpu.families.maps import FLOATS_A_LINE, Map, at, map_of, pixels
from npyolo_kernels.cpu.families.panels import Work, cut, fill_panels, share
from npyolo_kernels.cpu.lowering import Lowering
from npyolo_kernels.cpu.schemes import SCHEMES, Product, Scheme
from npyolo_kernels.cpu.table import Table, Workspaces, aligned
from npyolo_kernels.cpu.target import Shape, best_tile
from npyolo_kernels.steps import pieces, round_up

if TYPE_CHECKING:
    from npyolo_kernels.cpu.dialect import full, load, masked_load, mix, prefetch, spaced, store

PATCHES_AHEAD = 2  # How far ahead the maps are prefetched.


class Form(NamedTuple):
    scheme: Scheme
    tile: Shape

    @property
    def line(self) -> Shape:
        """A side of an input patch."""
        return self.tile.vector._replace(rows=self.scheme.patch)

    @property
    def column(self) -> Shape:
        """A side of an output patch."""
        return self.tile.vector._replace(rows=self.scheme.side)

    def __str__(self) -> str:
        return f"{self.scheme.name}_{self.tile}"


class Winograd(NamedTuple):
    src: Map
    epilogue: Epilogue
    weights: Pointer
    bias: Pointer
    work: Work
    depth: int  # src.channels, rounded up to whole vectors.
    step: int  # From one point to the next, in the two that follow.
    inputs: Pointer  # (points, block, depth), with room for one more point before it.
    sums: Pointer  # (points, block, tile width)
    staged: Pointer


def lower(step: steps.Convolve, src: steps.View, plan: Lowering) -> list[Call]:
    scratch, tiles, scheme = Scratch(), plan.target.tiles(winograd=True), SCHEMES[step.algorithm]
    tile, points = best_tile(step.dst.channels, tiles), scheme.patch**2
    # A small block stays in the second-level cache. Large weights do not, and a longer block reads them less.
    products = points * src.channels * step.dst.channels
    work, calls = cut(step, scheme.side, 10 if products < 80_000 else 20 if products < 500_000 else 30, tile, plan)
    depth = round_up(src.channels, tile.lanes)
    # An odd number of cache lines from one point to the next keeps them off the same cache sets.
    point = round_up(work.block * max(depth, tile.width), 2 * FLOATS_A_LINE) + FLOATS_A_LINE
    scratch.take(point)
    weights, bias = pack(step.filter, Form(scheme, tile), plan)
    row = Winograd(
        *(map_of(src), epilogue_of(step), weights, bias, work, depth, point),
        inputs=scratch.take(points * point),
        sums=scratch.take(points * point if work.panels > 1 else 0),
        staged=scratch.take(2 * points * tile.lanes),
    )
    flops = 2 * products * pieces(step.dst.height, scheme.side) * pieces(step.dst.width, scheme.side)
    family = [Form(*pair) for pair in product(SCHEMES.values(), tiles)]
    return [*calls, Call(winograd, Form(scheme, tile), row, work.blocks * work.shares, scratch.size, flops, family)]


def corner(scheme: Scheme, a: Winograd, index: int) -> tuple[int, int]:
    """The first output pixel of the index-th patch to do."""
    i, j = divmod(a.work.chosen[1 + index] if a.work.sparse else index, pieces(a.epilogue.dst.width, scheme.side))
    return i * scheme.side, j * scheme.side


def mix_rows(line: Shape, matrix: Product, src: Pointer, row: int, step: int, out: Pointer) -> None:
    """Apply the matrix along each row of a square of vectors. The result lies transposed in `out`."""
    for i in range(line.rows):
        store(out + i * line.lanes, line.rows * line.lanes, mix(matrix, load(line, src + i * row, step)))


def stage_patch(line: Shape, src: Map, y: int, x: int, c: int, out: Pointer) -> None:
    """Copy what exists of a patch at the edge, or of its last channels, onto zeros."""
    size, lanes = line.rows, line.lanes
    for i in range(size):
        store(out + i * size * lanes, lanes, full(line, 0.0))
    for i in range(max(-y, 0), min(size, src.height - y)):
        for j in range(max(-x, 0), min(size, src.width - x)):
            pixel = at(src, y + i, x + j) + c
            store(out + (i * size + j) * lanes, 0, masked_load(line.vector, pixel, src.channels - c))


@outline
def transform_inputs(line: Shape, scheme: Scheme, a: Winograd, first: int, count: int) -> None:
    src, size, lanes, step = a.src, line.rows, line.lanes, scheme.side * scheme.stride
    half, edge = a.staged, a.staged + size * size * lanes
    for patch in range(count):
        top, left = corner(scheme, a, first + patch)
        y, x = top * scheme.stride - 1, left * scheme.stride - 1
        inside = (y >= 0) & (x >= 0) & (y + size <= src.height) & (x + size <= src.width)
        for v in range(pieces(src.channels, lanes)):
            c = v * lanes
            for i in range(size if c % FLOATS_A_LINE == 0 else 0):
                prefetch(spaced(line, at(src, y + i, x + PATCHES_AHEAD * step) + c, src.pixel, size))
            square, row, pixel = at(src, y, x) + c, src.row, src.pixel
            if not inside or c + lanes > src.channels:
                stage_patch(line, src, y, x, c, edge)
                square, row, pixel = edge, size * lanes, lanes
            mix_rows(line, scheme.inputs, square, row, pixel, half)
            for j in range(size):
                out = a.inputs + (j * a.step + patch * a.depth + c)
                store(out, size * a.step, mix(scheme.inputs, load(line, half + j * size * lanes, lanes)))


@outline
def multiply_points(tile: Shape, a: Winograd, points: int, count: int, weights: Pointer, sums: Pointer) -> None:
    channels, tiles = a.src.channels, pieces(count, tile.rows)
    pace = pieces(tile.width, tiles)
    for point in range(points):
        inputs, out = a.inputs + point * a.step, sums + point * a.step
        ahead = weights + channels * tile.width
        for t in range(tiles):
            x = spaced(tile, inputs + t * tile.rows * a.depth, a.depth, count - t * tile.rows)
            products = multiply(tile, full(tile, 0.0), x, weights, channels, ahead + t * channels * pace, pace)
            store(out + t * tile.rows * tile.width, tile.width, products)
        weights = ahead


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
            mix_rows(line, scheme.outputs, square, a.step, size * a.step, a.staged)
            bias = load(line.vector, a.bias + n, 0)
            for i in range(min(scheme.side, e.dst.height - y)):
                row = mix(scheme.outputs, load(line, a.staged + i * size * lanes, lanes)) + bias
                out, shortcut = dst + i * e.dst.row, residual + i * e.residual.row
                epilogue(column, row, e, out, shortcut, n, PATCHES_AHEAD * scheme.side)


def winograd(form: Form, a: Winograd, chunk: int) -> None:
    """One block of patches times one share of the panels."""
    scheme, tile, line, column = form.scheme, form.tile, form.line, form.column
    dst, points = a.epilogue.dst, scheme.patch * scheme.patch
    first, count, first_panel = share(a.work, pieces(dst.height, scheme.side) * pieces(dst.width, scheme.side), chunk)
    if count <= 0:
        return
    transform_inputs(line, scheme, a, first, count)
    last_panel = min(first_panel + a.work.panels, pieces(dst.channels, tile.width)) - 1
    for panel in range(first_panel, last_panel + 1):
        # The last panel writes each point's sums over the inputs of the point before, which are still in the cache.
        sums = a.inputs + -a.step if panel == last_panel else a.sums
        multiply_points(tile, a, points, count, a.weights + panel * points * a.src.channels * tile.width, sums)
        transform_outputs(line, column, scheme, a, first, count, panel * tile.width, tile.width, sums)


class WinogradWeights(NamedTuple):
    src: Pointer  # (panels, 9, size)
    dst: Pointer  # (panels, points, size)
    size: int
    staged: Pointer


def pack(filter: steps.Filter, form: Form, plan: Lowering) -> list[Address]:
    """The transformed weights, and the bias."""
    (scheme, tile), scratch, taps = form, Scratch(), plan.target.shape(3, 1)
    outputs, channels = round_up(filter.shape[0], tile.width), filter.shape[1]
    row = WinogradWeights(slot(0), slot(1), channels * tile.width, scratch.take(3 * scheme.patch * tile.lanes))
    family = [Form(other, taps) for other in SCHEMES.values()]
    call = Call(transform_weights, Form(scheme, taps), row, outputs // tile.width, scratch.size, 0, family)
    table = Table(plan.library, [call], 0, 1, Workspaces())

    def fill(weights: steps.Floats, bias: steps.Floats) -> None:
        fill_panels(filter, tile.width, direct := aligned(outputs * channels * 9, "float32"), bias)
        table.run([direct[None]], [weights[None]])

    return plan.packed((filter, form), [(outputs * channels * scheme.patch**2, "float32"), (outputs, "float32")], fill)


def transform_weights(form: Form, a: WinogradWeights, chunk: int) -> None:
    """G g GT for one panel of weights that are packed for direct convolution."""
    scheme, taps = form.scheme, form.tile
    size, lanes = scheme.patch, taps.lanes
    src, dst = a.src + chunk * 9 * a.size, a.dst + chunk * size * size * a.size
    for v in range(pieces(a.size, lanes)):
        mix_rows(taps, scheme.weights, src + v * lanes, 3 * a.size, a.size, a.staged)
        for j in range(size):
            out = dst + (j * a.size + v * lanes)
            store(out, size * a.size, mix(scheme.weights, load(taps, a.staged + j * 3 * lanes, lanes)))
