"""The rule of a fixed camera, in plain NumPy. The kernels answer to this."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from npyolo.arrays import Array, Pair
from npyolo.engine.reference import Interpreter
from npyolo.engine.requests import Hold, Request
from npyolo.graph.ops import Activate, Add, BatchNorm, MaxPool, Op, in_order

SAMPLES = 16  # A map's spread is measured on about so many rows, and as many columns.
EVENNESS = 0.1  # How much of the map's mean variance each channel gets on top of its own, so that none has none.


def held_or_fresh(held: Array, fresh: Array, weights: Array, limits: Array) -> Array:
    """The rule, for maps of (height, width, channels): a pixel is replaced once it has moved by its limit.

    It is measured from the held value and not from the last frame's, so small changes cannot add up unseen.
    """
    moved = np.sqrt(np.mean(np.square((fresh - held) * weights), axis=2))
    return np.where((moved < limits)[..., None], held, fresh)


def weights_for(held: Array, step: Array | float = 1) -> Array:
    """For each channel, one over its spread in this very scene. So a dark or plain scene is held more tightly.

    A map of bytes gives its levels and their `step`, and gets weights for levels.
    """
    sample = held[:: len(held) // SAMPLES + 1, :: held.shape[1] // SAMPLES + 1].reshape(-1, held.shape[2])
    deviation = np.abs(sample - sample.mean(axis=0, dtype=np.float32)).mean(
        axis=0
    )  # A lamp sways this less than squares.
    variance = np.square(1.25 * deviation * step)  # As it would be for a normal distribution.
    return np.asarray(step / np.sqrt(variance + EVENNESS * variance.mean() + 1e-12))


def at_size(cells: Array, size: Pair) -> Array:
    """A coarse map, such as the limits, with the nearest value for each pixel of that size."""
    rows, columns = (np.arange(size[axis]) * cells.shape[axis] // size[axis] for axis in range(2))
    return np.asarray(cells.take(columns, axis=1).take(rows, axis=0))


def dense_ops(outputs: Sequence[Op]) -> list[Op]:
    """The ops that are needed at every pixel. The head's other branches run only near objects, and afresh each time."""
    return in_order(output for output in outputs if len(output.inputs) == 1)


def with_holds(request: Request) -> Request:
    """With a Hold after each activation, sum and pool, unless the planner may fuse that with the next op."""
    listed, dense, readers = (
        in_order(request.outputs, request.feeds),
        set(dense_ops(request.outputs)),
        defaultdict(list),
    )
    for op in listed:
        for source in op.inputs:
            readers[source].append(op)
    new: dict[Op, Any] = {}
    for op in listed:
        new[op] = op if op in request.feeds else op.rewired(new)
        is_fused = len(readers[op]) == 1 and isinstance(readers[op][0], Add | BatchNorm | Activate)
        if isinstance(op, Activate | Add | MaxPool) and op in dense and not is_fused:
            new[op] = Hold(f"{op.name} (held)", (new[op],), op.channels)
    return replace(request, outputs=tuple(new[op] for op in request.outputs), is_held=True)


class ReferenceMaps:
    """One camera's held maps on the NumPy device. It computes every pixel of every op, and then applies the rule."""

    def __init__(self, interpreter: Interpreter) -> None:
        self.work = 1.0  # Here, the mean share of the held maps' pixels that were replaced.
        self._interpreter = interpreter
        self._held: dict[Op, Array] = {}
        self._weights: dict[Op, Array] = {}

    @property
    def bytes(self) -> int:
        return sum(held.nbytes for held in self._held.values())

    def fill(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        def hold(op: Op, fresh: Array) -> Array:
            self._held[op] = fresh[0].transpose(1, 2, 0)
            self._weights[op] = weights_for(self._held[op])
            return fresh

        self._interpreter.run(inputs, outputs, hold)

    def update(self, inputs: Sequence[Array], outputs: Sequence[Array], _: Array, limits: Array) -> None:
        shares: list[float] = []

        def hold(op: Op, fresh: Array) -> Array:
            before, own = self._held[op], at_size(limits, fresh.shape[2:])
            self._held[op] = held_or_fresh(before, fresh[0].transpose(1, 2, 0), self._weights[op], own)
            shares.append((self._held[op] != before).any(axis=2).mean())
            return self._held[op].transpose(2, 0, 1)[None]

        self._interpreter.run(inputs, outputs, hold)
        self.work = float(np.mean(shares or [1]))
