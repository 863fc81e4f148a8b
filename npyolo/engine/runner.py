"""Runs requests on one device, from any number of threads. Every array that it returns is the caller's."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from npyolo.arrays import Array, Pair
from npyolo.engine.requests import MOST_CLIPPED, Request, for_head, for_maps
from npyolo.graph.network import Head
from npyolo.graph.ops import Conv, Op, in_order
from npyolo_kernels.cpu.backend import CpuBackend
from npyolo_kernels.devices import backend_for
from npyolo_kernels.packed import Packed
from npyolo_kernels.steps import Backend, Program

if TYPE_CHECKING:  # A bundle's first picture needs none of these.
    from npyolo.engine.passes.place import Plan
    from npyolo.engine.planner import Planner
    from npyolo.engine.reference import Functions
    from npyolo.engine.rescue import Rescue

PLANS = 32  # Kept for each model. A plan is a few kilobytes, and takes a few milliseconds to make again.


@dataclass(frozen=True, eq=False)
class Prepared:
    request: Request
    program: Program
    plan: Plan | None  # The reference has none, nor has a table that was made at export.
    rescue: Callable[[], Prepared] | None = None  # The same with float32 maps, for a picture that bytes do not fit.

    def arrays(self, count: int, dtype: Any = np.float32) -> list[Array]:
        """What the program writes to, for so many pictures."""
        counters = [np.zeros((count, len(self.request.rounded)), np.int64)] if self.request.rounded else []
        return [*(np.empty((count, *shape), dtype) for shape in self.request.shapes), *counters]

    def run(self, *inputs: Array) -> tuple[list[Array], Array]:
        """The results as they come, and for each picture the share of each rounded map that was clipped."""
        outputs = self.arrays(len(inputs[0]), np.float64 if any(x.dtype == np.float64 for x in inputs) else np.float32)
        self.program.run(inputs, outputs)
        if not self.request.rounded:
            return outputs, np.empty((len(inputs[0]), 0))
        return outputs[:-1], outputs[-1] / list(self.request.rounded.values())

    def __call__(self, *inputs: Array) -> list[Array]:
        outputs, clipped = self.run(*inputs)
        if self.rescue and len(again := np.flatnonzero(clipped.max(axis=1) > MOST_CLIPPED)):
            for output, better in zip(outputs, self.rescue()(*(x[again] for x in inputs)), strict=True):
                output[again] = better
        return outputs


class Runner:
    """With a backend it plans. Without one it is the NumPy reference, in which `ops` replaces functions by name.

    `whole` is the last ops of the network. A part of it is planned as it would be in the whole.
    A picture that a quantised network clips too much is run again with float32 maps.
    `checksum` is that of the model's file, by which a bundle knows the tables that were made for it.
    """

    def __init__(
        self,
        backend: Backend | None = None,
        whole: Iterable[Op] = (),
        ops: Functions | None = None,
        checksum: int | None = None,
    ) -> None:
        if backend and ops:
            raise ValueError('ops= replaces functions of the NumPy reference, so it needs device="numpy"')
        if ops:
            from npyolo.engine.reference import checked_functions

            ops = checked_functions(ops)
        self.backend, self.ops = backend, ops or {}
        self._maker = _Maker(backend, tuple(whole), self.ops, checksum)
        self.prepare = lru_cache(PLANS)(partial(self._maker.prepare, True))

    def bare(self) -> Runner:
        """One that never runs a picture again: for looking at what int8 itself does."""
        twin = copy(self)
        twin.prepare = lru_cache(PLANS)(partial(self._maker.prepare, False))
        return twin

    @staticmethod
    def on(
        device: object,
        whole: Iterable[Op],
        threads: int | None = None,
        ops: Functions | None = None,
        checksum: int | None = None,
    ) -> Runner:
        return Runner(backend_for(device, threads), whole, ops, checksum)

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


@dataclass(frozen=True, eq=False)
class _Maker:
    """Makes a runner's programs. It is apart from their cache, so that no cycle keeps a model's memory."""

    backend: Backend | None
    whole: tuple[Op, ...]
    ops: Functions
    checksum: int | None

    @cached_property
    def planner(self) -> Planner:
        from npyolo.engine.planner import Planner

        return Planner(self.whole)

    @cached_property
    def rescue(self) -> Rescue:
        from npyolo.engine.rescue import Rescue

        return Rescue(self.whole)

    def prepare(self, rescues: bool, make: Callable[..., Request], *details: Any) -> Prepared:
        request = make(*details)
        again = cache(lambda: self._in_floats(request)) if rescues and request.rounded else None
        if table := self._stored(request):
            return Prepared(request, table, None, again)
        return Prepared(request, *self._program(request, self.planner), again)

    def _stored(self, request: Request) -> Program | None:
        def planned() -> Any:
            return self._program(request, self.planner)[0]

        if not (self.checksum and isinstance(self.backend, CpuBackend) and self.backend.library.is_prebuilt):
            return None
        return self.backend.stored(request.name(self.checksum), filters_of(self.whole), planned)

    def _in_floats(self, request: Request) -> Prepared:
        request = self.rescue(request)
        return Prepared(request, *self._program(request, self.rescue.planner))

    def _program(self, request: Request, planner: Planner) -> tuple[Program, Plan | None]:
        if self.backend:
            plan = planner.plan(request)
            return self.backend.prepare(plan.steps, plan.arena), plan
        from npyolo.engine.reference import Interpreter

        return Interpreter(request, self.ops), None


def filters_of(whole: Iterable[Op]) -> list[Array]:
    """The weights that a stored table may refer to, in the order in which it counts them."""
    weights = [op.weight for op in in_order(whole) if isinstance(op, Conv)]
    return [weight for weight in weights if isinstance(weight, Packed) or weight.dtype == np.float16]
