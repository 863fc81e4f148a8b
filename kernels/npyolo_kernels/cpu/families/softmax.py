"""Softmax.

Each lane holds a softmax of its own, and the loop runs along it. So no lane ever needs its neighbours.
"""

import math
from typing import TYPE_CHECKING, NamedTuple

from npyolo_kernels import steps
from npyolo_kernels.cpu.calls import Call, Pointer, Scratch, kernel
from npyolo_kernels.cpu.families.activations import exp
from npyolo_kernels.cpu.families.lowering import Lowering
from npyolo_kernels.cpu.families.maps import Map, Tile, at, map_of
from npyolo_kernels.cpu.target import Shape, Target
from npyolo_kernels.steps import pieces, round_up

if TYPE_CHECKING:
    from npyolo_kernels.cpu.compiling.dialect import (
        full,
        load,
        masked_load,
        masked_store,
        prefetch,
        spaced,
        store,
        transpose,
        where_less,
    )

CHUNK = 16384  # About so many values make a chunk.
TOGETHER = 4  # Vectors that are summed side by side, since within one sum each addition waits for the one before.


class Form(NamedTuple):
    square: Shape
    group: Shape

    def __str__(self) -> str:
        return str(self.square)


class Softmax(NamedTuple):
    src: Map
    dst: Map
    turned: bool  # Whether the lanes take rows, because there is one channel and a row's values lie side by side.
    vectors: int  # In all.
    groups: int  # Of TOGETHER vectors, in a chunk.
    staged: Pointer  # One group for each column of src.
    totals: Pointer


def lower(step: steps.Softmax, plan: Lowering) -> Call:
    return between(map_of(step.src), map_of(step.dst), plan.target)


def between(src: Map, dst: Map, target: Target) -> Call:
    """The call for any two maps: in the arena, or in the caller's arrays."""
    scratch, lanes, turned = Scratch(), target.lanes, src.pixel == dst.pixel == 1
    vectors = pieces(src.height, lanes) if turned else src.height * pieces(src.channels, lanes)
    form = Form(target.shape(lanes, 1), target.shape(1, TOGETHER))
    groups, staged = pieces(CHUNK, src.width * form.group.width), round_up(src.width, lanes) * form.group.width
    row = Softmax(
        src=src,
        dst=dst,
        turned=turned,
        vectors=vectors,
        groups=groups,
        staged=scratch.take(staged),
        totals=scratch.take(form.group.width),
    )
    return Call(softmax, form, row, pieces(vectors, groups * TOGETHER), scratch.size)


def exponentials(row: Shape, values: Pointer, count: int) -> Tile:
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


def gather(square: Shape, a: Softmax, index: int, staged: Pointer) -> None:
    """Stage one vector for each column: of channels, or else of rows, which are transposed."""
    src, lanes, step = a.src, square.lanes, TOGETHER * square.lanes
    if a.turned:
        rows = spaced(square, at(src, index * lanes, 0), src.row, src.height - index * lanes)
        for t in range(pieces(src.width, lanes)):
            x = t * lanes
            store(staged + x * step, step, transpose(masked_load(square, rows + x, src.width - x)))
    else:
        y, v = divmod(index, pieces(src.channels, lanes))
        for x in range(src.width):
            pixel = at(src, y, x) + v * lanes
            prefetch(pixel + step)
            store(staged + x * step, 0, masked_load(square.vector, pixel, src.channels - v * lanes))


def scatter(square: Shape, a: Softmax, index: int, staged: Pointer, total: Tile) -> None:
    """The inverse of `gather`, which also divides by the total."""
    dst, lanes, step = a.dst, square.lanes, TOGETHER * square.lanes
    if a.turned:
        rows = spaced(square, at(dst, index * lanes, 0), dst.row, dst.height - index * lanes)
        for t in range(pieces(dst.width, lanes)):
            x = t * lanes
            masked_store(rows + x, dst.width - x, transpose(load(square, staged + x * step, step) / total))
    else:
        y, v = divmod(index, pieces(dst.channels, lanes))
        for x in range(dst.width):
            pixel = at(dst, y, x) + v * lanes
            prefetch(pixel + step)
            masked_store(pixel, dst.channels - v * lanes, load(square.vector, staged + x * step, 0) / total)


@kernel
def softmax(form: Form, a: Softmax, chunk: int) -> None:
    """Along the width. A NaN or +inf makes all of its softmax NaN. The last vector fills up the last group."""
    lanes = form.square.lanes
    for group in range(chunk * a.groups, min((chunk + 1) * a.groups, pieces(a.vectors, TOGETHER))):
        first = group * TOGETHER
        for i in range(TOGETHER):
            gather(form.square, a, min(first + i, a.vectors - 1), a.staged + i * lanes)
        store(a.totals, 0, exponentials(form.group, a.staged, a.src.width))
        for i in range(min(TOGETHER, a.vectors - first)):
            scatter(form.square, a, first + i, a.staged + i * lanes, load(form.square.vector, a.totals + i * lanes, 0))
