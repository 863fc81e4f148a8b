"""3x3 convolution with fewer multiplications: Winograd's algorithm, for the schemes of `schemes`.

The output is cut into square patches. A chunk takes a block of patches through three stages that stay
in the cache:

    spread[point, patch, c] = BT d B     for the input patch d of each channel c
    sums[point]             = spread[point] @ weights[point]     one matrix product for each point
    output patch            = AT sums A  for each output channel

The weights, G g GT, are packed as (panel, point, c, tile width). Every value of a patch takes part in
all of its outputs, so a NaN spreads over the patch.
"""

from npyolo_kernels.cpu import arguments
from npyolo_kernels.cpu.arguments import Floats
from npyolo_kernels.cpu.code.conv import multiply, share
from npyolo_kernels.cpu.code.language import divide, inline, least, most, outline, pieces
from npyolo_kernels.cpu.code.maps import at, finish, pixels
from npyolo_kernels.cpu.code.memory import gather, load, prefetch, spaced, store
from npyolo_kernels.cpu.code.simd import full, mix
from npyolo_kernels.cpu.schemes import Product, Scheme
from npyolo_kernels.cpu.target import Shape
from npyolo_kernels.steps import LINE

PATCHES_AHEAD = 2  # How far ahead the maps are prefetched.


@inline
def corner(scheme: Scheme, a: arguments.Winograd, index: int) -> tuple[int, int]:
    """The first output pixel of the index-th patch to do."""
    i, j = divide(a.work.chosen[1 + index] if a.work.sparse else index, pieces(a.end.dst.width, scheme.side))
    return i * scheme.side, j * scheme.side


@inline
def mix_rows(line: Shape, matrix: Product, src: Floats, row: int, step: int, out: Floats) -> None:
    """Apply the matrix along each row of a square of vectors. The result lies transposed in `out`."""
    for i in range(line.rows):
        store(out + i * line.lanes, line.rows * line.lanes, mix(matrix, load(line, src + i * row, step)))


@inline
def stage_patch(line: Shape, src: arguments.Map, y: int, x: int, c: int, out: Floats) -> None:
    """Copy what exists of a patch at the edge, or of its last channels, onto zeros."""
    size, lanes = line.rows, line.lanes
    for i in range(size):
        store(out + i * size * lanes, lanes, full(line, 0.0))
    for i in range(most(-y, 0), least(size, src.height - y)):
        for j in range(most(-x, 0), least(size, src.width - x)):
            pixel = at(src, y + i, x + j) + c
            store(out + (i * size + j) * lanes, 0, gather(line.vector, pixel, src.channels - c))


@outline
def spread_inputs(line: Shape, scheme: Scheme, a: arguments.Winograd, first: int, count: int) -> None:
    src, size, lanes, step = a.src, line.rows, line.lanes, scheme.side * scheme.stride
    half, edge = a.staged, a.staged + size * size * lanes
    for patch in range(count):
        top, left = corner(scheme, a, first + patch)
        y, x = top * scheme.stride - 1, left * scheme.stride - 1
        inside = (y >= 0) & (x >= 0) & (y + size <= src.height) & (x + size <= src.width)
        for v in range(pieces(src.channels, lanes)):
            c = v * lanes
            for i in range(size if c % LINE == 0 else 0):
                prefetch(spaced(line, at(src, y + i, x + PATCHES_AHEAD * step) + c, src.pixel, size))
            square, row, pixel = at(src, y, x) + c, src.row, src.pixel
            if not inside or c + lanes > src.channels:
                stage_patch(line, src, y, x, c, edge)
                square, row, pixel = edge, size * lanes, lanes
            mix_rows(line, scheme.inputs, square, row, pixel, half)
            for j in range(size):
                out = a.spread + (j * a.step + patch * a.depth + c)
                store(out, size * a.step, mix(scheme.inputs, load(line, half + j * size * lanes, lanes)))


@outline
def multiply_points(tile: Shape, a: arguments.Winograd, points: int, count: int, weights: Floats, sums: Floats) -> None:
    channels, tiles = a.src.channels, pieces(count, tile.rows)
    pace = pieces(tile.width, tiles)
    for point in range(points):
        spread, out = a.spread + point * a.step, sums + point * a.step
        ahead = weights + channels * tile.width
        for t in range(tiles):
            x = spaced(tile, spread + t * tile.rows * a.depth, a.depth, count - t * tile.rows)
            products = multiply(tile, full(tile, 0.0), x, weights, channels, ahead + t * channels * pace, pace)
            store(out + t * tile.rows * tile.width, tile.width, products)
        weights = ahead


@outline
def gather_outputs(
    line: Shape,
    column: Shape,
    scheme: Scheme,
    a: arguments.Winograd,
    first: int,
    count: int,
    channel: int,
    width: int,
    sums: Floats,
) -> None:
    end, size, lanes = a.end, line.rows, line.lanes
    for patch in range(count):
        y, x = corner(scheme, a, first + patch)
        dst, after = pixels(column, end.dst, y, x), pixels(column, end.after, y, x)
        for v in range(pieces(least(width, end.dst.channels - channel), lanes)):
            n, square = channel + v * lanes, sums + (patch * width + v * lanes)
            mix_rows(line, scheme.outputs, square, a.step, size * a.step, a.staged)
            bias = load(line.vector, a.bias + n, 0)
            for i in range(least(scheme.side, end.dst.height - y)):
                row = mix(scheme.outputs, load(line, a.staged + i * size * lanes, lanes)) + bias
                out, residual = dst + i * end.dst.row, after + i * end.after.row
                finish(column, row, end, out, residual, n, PATCHES_AHEAD * scheme.side)


def winograd(tile: Shape, line: Shape, column: Shape, scheme: Scheme, a: arguments.Winograd, chunk: int) -> None:
    """One block of patches times one share of the panels. `line` is a side of an input patch, `column` of an output."""
    dst, points = a.end.dst, scheme.patch * scheme.patch
    first, count, first_panel = share(a.work, pieces(dst.height, scheme.side) * pieces(dst.width, scheme.side), chunk)
    if count <= 0:
        return
    spread_inputs(line, scheme, a, first, count)
    last_panel = least(first_panel + a.work.panels, pieces(dst.channels, tile.width)) - 1
    for panel in range(first_panel, last_panel + 1):
        # The last panel writes each point's sums over the inputs of the point before, which are still in the cache.
        sums = a.spread + -a.step if panel == last_panel else a.sums
        multiply_points(tile, a, points, count, a.weights + panel * points * a.src.channels * tile.width, sums)
        gather_outputs(line, column, scheme, a, first, count, panel * tile.width, tile.width, sums)


def winograd_weights(taps: Shape, scheme: Scheme, a: arguments.WinogradWeights, chunk: int) -> None:
    """G g GT for one panel of weights that are packed for direct convolution."""
    size, lanes = scheme.patch, taps.lanes
    src, dst = a.src + chunk * 9 * a.size, a.dst + chunk * size * size * a.size
    for v in range(pieces(a.size, lanes)):
        mix_rows(taps, scheme.weights, src + v * lanes, 3 * a.size, a.size, a.staged)
        for j in range(size):
            out = dst + (j * a.size + v * lanes)
            store(out, size * a.size, mix(scheme.weights, load(taps, a.staged + j * 3 * lanes, lanes)))
