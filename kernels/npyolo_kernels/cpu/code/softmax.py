"""Softmax, and attention on top of it.

Each lane holds a softmax of its own, and the loop runs along it. So no lane ever needs its neighbours.
"""

import math

from npyolo_kernels.cpu import arguments
from npyolo_kernels.cpu.arguments import Floats
from npyolo_kernels.cpu.code.activations import exp
from npyolo_kernels.cpu.code.conv import multiply
from npyolo_kernels.cpu.code.language import divide, inline, least, pieces
from npyolo_kernels.cpu.code.maps import at
from npyolo_kernels.cpu.code.memory import gather, load, scatter, spaced, store
from npyolo_kernels.cpu.code.simd import Tile, full, outer, where_less
from npyolo_kernels.cpu.target import Shape


@inline
def exponentials(row: Shape, values: Floats, count: int) -> Tile:
    """Replace `count` rows by exp(row - the largest), which cannot overflow, and return their sum.

    The sum is Kahan's: `lost` carries what rounding took from it, so that its error does not grow with the count.
    """
    largest = full(row, -math.inf)
    for i in range(count):
        x = load(row, values + i * row.width, 0)
        largest = where_less(largest, x, x, largest)
    total = lost = full(row, 0.0)
    for i in range(count):
        x = exp(load(row, values + i * row.width, 0) - largest)
        store(values + i * row.width, 0, x)
        grown = total + (x + lost)
        total, lost = grown, (x + lost) - (grown - total)
    return total


def softmax(vector: Shape, a: arguments.Softmax, chunk: int) -> None:
    """Along the width, for one row and one vector of channels. A NaN or +inf makes all of its softmax NaN."""
    y, v = divide(chunk, pieces(a.src.channels, vector.lanes))
    c, lanes = v * vector.lanes, vector.lanes
    for x in range(a.src.width):
        store(a.staged + x * lanes, 0, gather(vector, at(a.src, y, x) + c, a.src.channels - c))
    total = exponentials(vector, a.staged, a.src.width)
    for x in range(a.src.width):
        out = at(a.dst, y, x) + c
        scatter(out, a.src.channels - c, load(vector, a.staged + x * lanes, 0) / total)


def attend(tile: Shape, a: arguments.Attend, chunk: int) -> None:
    """One head, for as many pixels as the tile is wide. Their queries lie across the lanes, like output channels."""
    src, count, width = a.src, a.src.height * a.src.width, tile.width
    block, head = divide(chunk, a.heads)
    first, value_dim = block * width, divide(a.dst.channels, a.heads)[0]
    queries = src.data + head * (2 * a.key_dim + value_dim)
    keys, values = queries + a.key_dim, queries + 2 * a.key_dim
    for p in range(width):
        for d in range(a.key_dim):
            a.staged[d * width + p] = queries[least(first + p, count - 1) * src.pixel + d]
    for t in range(pieces(count, tile.rows)):
        some = spaced(tile, keys + t * tile.rows * src.pixel, src.pixel, count - t * tile.rows)
        scores = multiply(tile, full(tile, 0.0), some, a.staged, a.key_dim, a.staged, 0)
        store(a.weights + t * tile.rows * width, width, scores * a.scale)
    total = exponentials(tile.row, a.weights, count)
    for t in range(pieces(value_dim, tile.rows)):
        some = spaced(tile, values + t * tile.rows, 1, value_dim - t * tile.rows)
        sums = full(tile, 0.0)
        for j in range(count):
            sums = outer(sums, some + j * src.pixel, a.weights + j * width)
        store(a.staged + t * tile.rows * width, width, sums / total)
    for p in range(least(width, count - first)):
        for d in range(value_dim):
            a.dst.data[(first + p) * a.dst.pixel + head * value_dim + d] = a.staged[d * width + p]
