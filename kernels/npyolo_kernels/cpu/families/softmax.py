"""Softmax.

Each lane holds a softmax of its own, and the loop runs along it. So no lane ever needs its neighbours.
"""

import math
from typing import TYPE_CHECKING, NamedTuple

from npyolo_kernels import steps
from npyolo_kernels.cpu.calls import Call, Pointer, Scratch
from npyolo_kernels.cpu.families.activations import exp
from npyolo_kernels.cpu.families.maps import Map, Tile, at, map_of
from npyolo_kernels.cpu.lowering import Lowering
from npyolo_kernels.cpu.target import Shape
from npyolo_kernels.steps import pieces

if TYPE_CHECKING:
    from npyolo_kernels.cpu.dialect import full, load, masked_load, masked_store, store, where_less


class Softmax(NamedTuple):
    src: Map
    dst: Map
    staged: Pointer  # One vector for each column of src.


def lower(step: steps.Softmax, plan: Lowering) -> Call:
    scratch, src, vector = Scratch(), step.src, plan.target.vector
    row = Softmax(map_of(src), map_of(step.dst), scratch.take(src.width * vector.lanes))
    return Call(softmax, vector, row, src.height * pieces(src.channels, vector.lanes), scratch.size)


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


def softmax(vector: Shape, a: Softmax, chunk: int) -> None:
    """Along the width, for one row and one vector of channels. A NaN or +inf makes all of its softmax NaN."""
    y, v = divmod(chunk, pieces(a.src.channels, vector.lanes))
    c, lanes = v * vector.lanes, vector.lanes
    for x in range(a.src.width):
        store(a.staged + x * lanes, 0, masked_load(vector, at(a.src, y, x) + c, a.src.channels - c))
    total = exponentials(vector, a.staged, a.src.width)
    for x in range(a.src.width):
        out = at(a.dst, y, x) + c
        masked_store(out, a.src.channels - c, load(vector, a.staged + x * lanes, 0) / total)
