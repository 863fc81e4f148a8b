"""Runs requests on one device, from any number of threads. Every array that it returns is the caller's."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from npyolo.arrays import Array, Pair
from npyolo.engine.passes.place import Plan
from npyolo.engine.planner import Planner
from npyolo.engine.reference import Functions, Interpreter, checked_functions
from npyolo.engine.requests import Request, for_head, for_maps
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

    def __call__(self, *inputs: Array) -> list[Array]:
        dtype = np.float64 if any(x.dtype == np.float64 for x in inputs) else np.float32
        outputs: list[Array] = [np.empty((len(inputs[0]), *shape), dtype) for shape in self.request.shapes]
        self.program.run(inputs, outputs)
        return outputs


class Runner:
    """With a backend it plans. Without one it is the NumPy reference, in which `ops` replaces functions by name.

    `whole` is the last ops of the network. A part of it is planned as it would be in the whole.
    """

    def __init__(self, backend: Backend | None = None, whole: Iterable[Op] = (), ops: Functions | None = None) -> None:
        if backend and ops:
            raise ValueError('ops= replaces functions of the NumPy reference, so it needs device="numpy"')
        self.backend, self.ops = backend, checked_functions(ops or {})
        self.prepare = lru_cache(PLANS)(partial(_prepare, backend, Planner(whole), self.ops))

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
    backend: Backend | None, planner: Planner, ops: Functions, make: Callable[..., Request], *details: Any
) -> Prepared:
    request = make(*details)
    if backend is None:
        return Prepared(request, Interpreter(request, ops), None)
    plan = planner.plan(request)
    return Prepared(request, backend.prepare(plan.steps, plan.arena), plan)
