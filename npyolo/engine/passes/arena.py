"""Gives every map a place in one block of memory, so that Slice and Concat move no data."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import prod

from npyolo.arrays import Pair
from npyolo.graph.ops import Concat, Op, Slice
from npyolo_kernels.steps import LINE, View, round_up


@dataclass(eq=False)
class Layout:
    views: dict[Op, View]
    copies: dict[Op, list[tuple[Op, int]]]  # For a Concat: the inputs that live elsewhere, and their first channel.
    size: int


def lay_out(ops: list[Op], sizes: dict[Op, Pair], kept: Iterable[Op] = ()) -> Layout:
    """Place the maps of `ops`, which are in running order. Maps that are never alive together share memory.

    The `kept` maps share theirs with no other, so that they are still there for the next run.
    """
    homes, copies = _homes(ops)
    lifetimes: dict[Op, Pair] = {}
    for time, op in enumerate(ops):
        for used in (op, *op.inputs):
            owner = homes[used][0]
            lifetimes[owner] = lifetimes.get(owner, (time, time))[0], time
    lifetimes |= {homes[op][0]: (0, len(ops)) for op in kept}
    lengths = {op: round_up(prod(sizes[op]) * op.channels * (1 if op.grid else 4), LINE) for op in lifetimes}
    offsets = _first_fit(lengths, lifetimes)
    views = {
        op: View.dense(offsets[owner], *sizes[owner], owner.channels, owner.grid).part(start, op.channels)
        for op, (owner, start) in homes.items()
    }
    spare = LINE * any(op.grid for op in ops)  # Kernels read a map of bytes in whole vectors.
    return Layout(views, copies, max(offsets[op] + lengths[op] for op in offsets) + spare)


def _homes(ops: list[Op]) -> tuple[dict[Op, tuple[Op, int]], dict[Op, list[tuple[Op, int]]]]:
    """For each map, the op that owns its buffer, and its first channel there."""
    homes: dict[Op, tuple[Op, int]] = {}
    copies: dict[Op, list[tuple[Op, int]]] = {}
    for op in reversed(ops):  # Backwards, so that a Concat is placed before its inputs are placed inside it.
        owner, first = homes.setdefault(op, (op, 0))
        if isinstance(op, Concat):
            start, copies[op] = 0, []
            for part in op.inputs:
                if part in homes or isinstance(part, Slice) or bool(part.grid) != bool(op.grid):
                    copies[op].append((part, start))
                else:
                    homes[part] = owner, first + start
                start += part.channels
    for op in ops:
        if isinstance(op, Slice):
            owner, first = homes[op.inputs[0]]
            homes[op] = owner, first + op.start
    return homes, copies


def _first_fit(lengths: dict[Op, int], lifetimes: dict[Op, Pair]) -> dict[Op, int]:
    """Largest first, each buffer takes the lowest gap that is free for its whole life."""
    offsets: dict[Op, int] = {}
    for op in sorted(lengths, key=lengths.__getitem__, reverse=True):
        born, dies = lifetimes[op]
        rivals = [other for other in offsets if lifetimes[other][0] <= dies and born <= lifetimes[other][1]]
        offset = 0
        for other in sorted(rivals, key=offsets.__getitem__):
            if offset + lengths[op] <= offsets[other]:
                break
            offset = max(offset, offsets[other] + lengths[other])
        offsets[op] = offset
    return offsets
