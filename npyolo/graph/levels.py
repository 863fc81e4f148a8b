"""Between a filter of integers, which multiplies levels, and one of floats, which multiplies values."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from npyolo.arrays import Array
from npyolo.graph.ops import Conv, ConvTranspose, Op


def by_weight(op: Conv | ConvTranspose, vector: Array) -> Array:
    """A number for each input channel, in a shape that broadcasts against the op's weight."""
    if isinstance(op, ConvTranspose):
        return vector[:, None, None, None]
    each = vector.reshape(op.groups, -1, 1, 1)
    return each if op.groups == 1 else np.repeat(each, op.channels // op.groups, axis=0)


def by_output(op: Conv | ConvTranspose, vector: Array) -> Array:
    """The same for a number for each output channel."""
    return vector[:, None, None] if isinstance(op, ConvTranspose) else vector[:, None, None, None]


def with_float_map(op: Op, new: Mapping[Op, Op]) -> Op:
    """The op on those new inputs, with the same rounded weights but no rounding of maps."""
    plain = replace(op, inputs=tuple(new[source] for source in op.inputs), grid=None)
    if isinstance(op, Conv | ConvTranspose) and op.scale is not None and (grid := op.inputs[0].grid):
        weight = op.weight * by_output(op, op.scale) / by_weight(op, grid.step)
        return replace(plain, weight=weight, scale=None)  # type: ignore[call-arg]
    return plain


def float_twins(listed: Iterable[Op], known: Mapping[Op, Op] = {}) -> dict[Op, Op]:
    """`with_float_map` for ops in running order, beside those that are `known` already."""
    new = dict(known)
    for op in listed:
        new[op] = new.get(op) or with_float_map(op, new)
    return new
