"""Runs requests on one device, from any number of threads. Every array that it returns is the caller's."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from npyolo.arrays import Array, Pair
from npyolo.engine.passes.place import Plan
from npyolo.engine.planner import Planner
from npyolo.engine.reference import Functions, Interpreter, checked_functions
from npyolo.engine.requests import Request, for_head, for_maps
from npyolo.engine.rescue import MOST_CLIPPED, Rescue
from npyolo.graph.network import Head
from npyolo.graph.ops import Op
from npyolo_kernels.devices import backend_for
from npyolo_kernels.record import record
from npyolo_kernels.steps import Backend, Program

PLANS = 32  # Kept for each model. A plan is a few kilobytes, and takes a few milliseconds to make again.


@record
class Prepared:
    request: Request
    program: Program
    plan: Plan | None  # The reference makes none.
    rescue: Callable[[], "Prepared"] | None = None  # The same with float32 maps, for a picture that bytes do not fit.

    def arrays(self, count: int, dtype: Any = np.float32) -> list[Array]:
        """What the program writes to, for so many pictures."""
        counters = [np.zeros((count, len(self.request.rounded)), np.int64)] if self.request.rounded else []
        return [*(np.empty((count, *shape), dtype) for shape in self.request.shapes), *counters]

    def run(self, *inputs: Array) -> tuple[list[Array], Array]:
        """The results as they come, and for each picture the share of each rounded map that was clipped."""
        outputs = self.arrays(len(inputs[0]), np.float64 if any(x.dtype == np.float64 for x in inputs) else np.float32)
        self.program.run(inputs, outputs)
        counts = outputs.pop() if self.request.rounded else np.zeros((len(inputs[0]), 0))
        return outputs, counts / list(self.request.rounded.values())

    def __call__(self, *inputs: Array) -> list[Array]:
        outputs, clipped = self.run(*inputs)
        if self.rescue and len(again := np.flatnonzero(clipped.max(axis=1) > MOST_CLIPPED)):
            for output, better in zip(outputs, self.rescue()(*(x[again] for x in inputs)), strict=True):
                output[again] = better
        return outputs


class Runner:
    """With a backend it plans. Without one it is the NumPy reference, in which `ops` replaces functions by name.

    `whole` is the last ops of the network. A part of it is planned as it would be in the whole.
    Unless `rescues` is False, a picture that a quantised network clips too much is run again with float32 maps.
    """

    def __init__(
        self,
        backend: Backend | None = None,
        whole: Iterable[Op] = (),
        ops: Functions | None = None,
        rescues: bool = True,
    ) -> None:
        if backend and ops:
            raise ValueError('ops= replaces functions of the NumPy reference, so it needs device="numpy"')
        self.backend, self.ops = backend, checked_functions(ops or {})
        self._whole = whole = tuple(whole)
        planner = Planner(whole)
        rescue = Rescue(whole) if rescues else None
        self.prepare = lru_cache(PLANS)(partial(_prepare, backend, planner, self.ops, rescue))

    def bare(self) -> "Runner":
        """One that never runs a picture again: for looking at what int8 itself does."""
        return Runner(self.backend, self._whole, self.ops, rescues=False)

    @staticmethod
    def on(device: object, whole: Iterable[Op], threads: int | None = None, ops: Functions | None = None) -> "Runner":
        return Runner(backend_for(device, threads), whole, ops)

    def prepare_head(self, source: Op, head: Head, size: Pair, sparse: bool) -> Prepared:
        return self.prepare(for_head, ((source, size),), head, sparse)

    def run(self, feeds: Mapping[Op, Array], outputs: Sequence[Op]) -> list[Array]:
        """The NCHW maps of `outputs`, given those of `feeds`, which may be any ops of the graph."""
        return self.ask(for_maps, feeds, tuple(outputs))[0]

    def ask(
        self, make: Callable[..., Request], feeds: Mapping[Op, Array], *details: Any
    ) -> tuple[list[Array], Request]:
        """Run the request that `make` makes of the feeds' sizes and the details."""
        arrays = [self._checked(op, x) for op, x in feeds.items()]
        if len({len(x) for x in arrays}) != 1:
            raise ValueError(f"the inputs must have one batch size, not the shapes {[x.shape for x in arrays]}")
        prepared = self.prepare(make, tuple((op, x.shape[2:]) for op, x in feeds.items()), *details)
        return prepared(*arrays), prepared.request

    def _checked(self, op: Op, x: Array) -> Array:
        """Only the reference computes in float64."""
        if x.ndim != 4 or x.shape[1] != op.channels or 0 in x.shape[2:]:
            raise ValueError(f"{op.name} takes an array of shape (N, {op.channels}, H, W), not {x.shape}")
        return x if x.dtype == np.float64 and not self.backend else np.require(x, np.float32, ["C", "A", "E"])


def _prepare(
    backend: Backend | None,
    planner: Planner,
    ops: Functions,
    rescue: Rescue | None,
    make: Callable[..., Request],
    *details: Any,
) -> Prepared:
    request = make(*details)
    plan = planner.plan(request) if backend else None
    program = backend.prepare(plan.steps, plan.arena) if backend and plan else Interpreter(request, ops)
    if not (rescue and request.rounded):
        return Prepared(request, program, plan)
    return Prepared(
        request, program, plan, cache(lambda: _prepare(backend, rescue.planner, ops, None, rescue, request))
    )
