"""Self-attention: two matrix products with a softmax between them, for a few queries at a time."""

import math
from typing import TYPE_CHECKING, NamedTuple

from npyolo_kernels import steps
from npyolo_kernels.cpu.calls import Call, Pointer, Scratch, kernel
from npyolo_kernels.cpu.families.activations import exp
from npyolo_kernels.cpu.families.conv import multiply
from npyolo_kernels.cpu.families.lowering import Lowering
from npyolo_kernels.cpu.families.maps import Map, Tile, map_of
from npyolo_kernels.cpu.target import Shape
from npyolo_kernels.steps import pieces, round_up

if TYPE_CHECKING:
    from npyolo_kernels.cpu.compiling.dialect import full, load, outer, prefetch, spaced, store, where_less

BLOCK = 48  # Pixels whose values are mixed at a time.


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
    if tile.rows == 6:  # 4x3 has as many sums as 6x2, and its rows divide a head's 32 or 64 values evenly.
        tile = plan.target.shape(4, 3)
    count, value_dim = step.src.height * step.src.width, step.dst.channels // step.heads
    staged = scratch.take(max(step.key_dim, round_up(value_dim, tile.rows)) * tile.width)
    weights = scratch.take(round_up(count, tile.rows) * tile.width)
    row = Attend(
        src=map_of(step.src),
        dst=map_of(step.dst),
        heads=step.heads,
        key_dim=step.key_dim,
        scale=float(step.scale),
        staged=staged,
        weights=weights,
    )
    flops = 2 * step.heads * count**2 * (step.key_dim + value_dim)
    return Call(attend, tile, row, step.heads * pieces(count, tile.width), scratch.size, flops)


@kernel
def attend(tile: Shape, a: Attend, chunk: int) -> None:
    """One head, for as many pixels as the tile is wide. Their queries lie across the lanes, like output channels."""
    src, count, width = a.src, a.src.height * a.src.width, tile.width
    head, block = divmod(chunk, pieces(count, width))
    first, value_dim = block * width, divmod(a.dst.channels, a.heads)[0]
    queries = src.data + head * (2 * a.key_dim + value_dim)
    for p in range(width):
        query = queries + min(first + p, count - 1) * src.pixel
        for d in range(a.key_dim):
            a.staged[d * width + p] = query[d] * a.scale
    largest = score(tile, a, queries + a.key_dim, count)
    total = mix_values(tile, a, queries + 2 * a.key_dim, value_dim, count, largest)
    for d in range(value_dim):
        store(a.staged + d * width, 0, load(tile.row, a.staged + d * width, 0) / total)
    for p in range(min(width, count - first)):
        out = a.dst.data + ((first + p) * a.dst.pixel + head * value_dim)
        for d in range(value_dim):
            out[d] = a.staged[d * width + p]


def score(tile: Shape, a: Attend, keys: Pointer, count: int) -> Tile:
    """weights = keys . the staged queries. It returns each query's largest score."""
    largest, pixel = full(tile.row, -math.inf), a.src.pixel
    for t in range(pieces(count, tile.rows)):
        some = spaced(tile, keys + t * tile.rows * pixel, pixel, count - t * tile.rows)
        scores = a.weights + t * tile.rows * tile.width
        store(scores, tile.width, multiply(tile, full(tile, 0.0), some, a.staged, a.key_dim, a.staged, 0))
        for r in range(tile.rows):
            x = load(tile.row, scores + r * tile.width, 0)
            largest = where_less(largest, x, x, largest)
    return largest


def mix_values(tile: Shape, a: Attend, values: Pointer, value_dim: int, count: int, largest: Tile) -> Tile:
    """staged = the sum of the values, each times exp(its score - the largest). It returns the sum of those weights.

    It takes BLOCK pixels at a time, whose weights and values stay in the first-level cache. Summing each block by
    itself also keeps the rounding small.
    """
    width, pixel, total = tile.width, a.src.pixel, full(tile.row, 0.0)
    for t in range(pieces(value_dim, tile.rows)):
        store(a.staged + t * tile.rows * width, width, full(tile, 0.0))
    for block in range(pieces(count, BLOCK)):
        weights, some_values = a.weights + block * BLOCK * width, values + block * BLOCK * pixel
        pixels, subtotal = min(BLOCK, count - block * BLOCK), full(tile.row, 0.0)
        for j in range(pixels):
            prefetch(some_values + j * pixel)
            weight = exp(load(tile.row, weights + j * width, 0) - largest)
            store(weights + j * width, 0, weight)
            subtotal += weight
        total += subtotal
        for t in range(pieces(value_dim, tile.rows)):
            some, sums = spaced(tile, some_values + t * tile.rows, 1, value_dim - t * tile.rows), full(tile, 0.0)
            for j in range(pixels):
                sums = outer(tile, sums, some + j * pixel, weights + j * width)
            out = a.staged + t * tile.rows * width
            store(out, width, sums + load(tile, out, width))
    return total
