"""What each channel of each map is likely to hold, known without any picture.

BatchNorm remembers it: in training, its output had the mean `bias` and the deviation `|weight|`.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from npyolo.arrays import Array
from npyolo.graph import ops
from npyolo.graph.levels import by_weight
from npyolo.graph.ops import Op
from npyolo_kernels.reference import activate

Z = np.linspace(-1, 1, 201, dtype=np.float32)
EXTREMES = np.array([-np.inf, -1.5, -1.28, -1.19, -0.75, np.inf], np.float32)  # The ends, and activations' dips.
CORRELATED = 2  # Neighbouring inputs move together, so a sum of them spreads more than chance would have it.


class Range(NamedTuple):
    low: Array
    high: Array
    mean: Array
    deviation: Array


def guess_ranges(listed: Iterable[Op], picture: Range, sigmas: float) -> dict[Op, Range]:
    """For ops in running order. Tails are taken to end `sigmas` deviations out. What cannot be told is left out."""
    known: dict[Op, Range] = {}
    guesses: dict[Op, int] = {}  # Convolutions since the last BatchNorm. Through a second, the guess runs wild.
    for op in listed:
        guesses[op] = max(map(guesses.__getitem__, op.inputs), default=0) + isinstance(op, ops.Conv | ops.ConvTranspose)
        if isinstance(op, ops.Input):
            known[op] = picture
        elif isinstance(op, ops.BatchNorm):
            known[op] = _normal(op.bias.astype(np.float32), np.abs(op.weight.astype(np.float32)), sigmas)
            guesses[op] = 0
        elif guesses[op] <= 1 and set(op.inputs) <= known.keys():
            known |= {op: found} if (found := _range(op, [known[x] for x in op.inputs], sigmas)) else {}
    return known


def _normal(mean: Array, deviation: Array, sigmas: float) -> Range:
    return Range(mean - sigmas * deviation, mean + sigmas * deviation, mean, deviation)


def _range(op: Op, given: list[Range], sigmas: float) -> Range | None:
    x = given[0]
    match op:
        case ops.Conv() | ops.ConvTranspose():
            weight = op.weight.astype(np.float32)
            terms = weight * by_weight(op, x.mean), np.square(weight * by_weight(op, x.deviation))
            mean, variance = (t.sum((1, 2, 3)) if isinstance(op, ops.Conv) else t.sum(0).mean((1, 2)) for t in terms)
            return _normal(mean + (0 if op.bias is None else op.bias), CORRELATED * np.sqrt(variance), sigmas)
        case ops.Activate():
            ends = np.clip(EXTREMES, x.low[:, None], x.high[:, None])
            reached = activate(ends[None], op.function)[0]
            usual = activate((x.mean[:, None] + 5 * Z * x.deviation[:, None])[None], op.function)[0]
            chances = np.exp(-0.5 * (5 * Z) ** 2)
            mean, square = (np.average(values, 1, chances) for values in (usual, usual**2))
            return Range(reached.min(1), reached.max(1), mean, np.sqrt(np.maximum(square - mean**2, 0)))
        case ops.Add():
            y = given[1]  # Both terms are often at an activation's floor, but seldom far out in their tails together.
            low = np.maximum(x.low + y.low, -np.hypot(x.low, y.low) - 0.5)
            return Range(low, np.hypot(x.high, y.high), x.mean + y.mean, np.hypot(x.deviation, y.deviation))
        case ops.Attention():  # A weighted mean of the values.
            return Range(*(part.reshape(op.heads, -1)[:, 2 * op.key_dim :].ravel() for part in x))
        case ops.Slice():
            return Range(*(part[op.start : op.start + op.channels] for part in x))
        case ops.Concat() | ops.MaxPool() | ops.Upsample() | ops.AvgPool():
            return Range(*map(np.concatenate, zip(*given, strict=True)))
    return None
