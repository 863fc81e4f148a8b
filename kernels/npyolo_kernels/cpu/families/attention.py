"""Self-attention: two matrix products with a softmax between them, for a few queries at a time."""

from typing import TYPE_CHECKING, NamedTuple

from npyolo_kernels import steps
from npyolo_kernels.cpu.calls import Call, Pointer, Scratch
from npyolo_kernels.cpu.families.conv import multiply
from npyolo_kernels.cpu.families.maps import Map, map_of
from npyolo_kernels.cpu.families.softmax import exponentials
from npyolo_kernels.cpu.lowering import Lowering
from npyolo_kernels.cpu.target import Shape
from npyolo_kernels.steps import pieces, round_up

if TYPE_CHECKING:
    from npyolo_kernels.cpu.dialect import full, outer, spaced, store


class Attend(NamedTuple):
    src: Map
    dst: Map
    heads: int
    key_dim: int
    scale: float
    staged: Pointer  # (a head's queries or its outputs, tile width)
    weights: Pointer  # (pixels, tile width)


def lower(step: steps.Attend, plan: Lowering) -> Call:
    scratch, tile = Scratch(), plan.target.narrow_tiles()[0]
    count, value_dim = step.src.height * step.src.width, step.dst.channels // step.heads
    staged = scratch.take(max(step.key_dim, round_up(value_dim, tile.rows)) * tile.width)
    weights = scratch.take(round_up(count, tile.rows) * tile.width)
    row = Attend(map_of(step.src), map_of(step.dst), step.heads, step.key_dim, float(step.scale), staged, weights)
    flops = 2 * step.heads * count**2 * (step.key_dim + value_dim)
    return Call(attend, tile, row, step.heads * pieces(count, tile.width), scratch.size, flops)


def attend(tile: Shape, a: Attend, chunk: int) -> None:
    """One head, for as many pixels as the tile is wide. Their queries lie across the lanes, like output channels."""
    src, count, width = a.src, a.src.height * a.src.width, tile.width
    block, head = divmod(chunk, a.heads)
    first, value_dim = block * width, divmod(a.dst.channels, a.heads)[0]
    queries = src.data + head * (2 * a.key_dim + value_dim)
    keys, values = queries + a.key_dim, queries + 2 * a.key_dim
    for p in range(width):
        for d in range(a.key_dim):
            a.staged[d * width + p] = queries[min(first + p, count - 1) * src.pixel + d]
    for t in range(pieces(count, tile.rows)):
        some = spaced(tile, keys + t * tile.rows * src.pixel, src.pixel, count - t * tile.rows)
        scores = multiply(tile, full(tile, 0.0), some, a.staged, a.key_dim, a.staged, 0)
        store(a.weights + t * tile.rows * width, width, scores * a.scale)
    total = exponentials(tile.row, a.weights, count)
    for t in range(pieces(value_dim, tile.rows)):
        some = spaced(tile, values + t * tile.rows, 1, value_dim - t * tile.rows)
        sums = full(tile, 0.0)
        for j in range(count):
            sums = outer(tile, sums, some + j * src.pixel, a.weights + j * width)
        store(a.staged + t * tile.rows * width, width, sums / total)
    for p in range(min(width, count - first)):
        for d in range(value_dim):
            a.dst.data[(first + p) * a.dst.pixel + head * value_dim + d] = a.staged[d * width + p]
