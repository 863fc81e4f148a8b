"""Runs requests on one device, from any number of threads. Every array that it returns is the caller's."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache, partial
from typing import Any, cast

import numpy as np

from npyolo.arrays import Array, Pair
from npyolo.engine.passes.place import Plan
from npyolo.engine.planner import Planner
from npyolo.engine.reference import Functions, Interpreter
from npyolo.engine.replacing import Replacer, checked_functions
from npyolo.engine.requests import Request, for_head, for_maps
from npyolo.graph.levels import float_twins
from npyolo.graph.network import Head
from npyolo.graph.ops import Op, Python, in_order
from npyolo_kernels.cpu.backend import CpuBackend
from npyolo_kernels.devices import backend_for, device_name
from npyolo_kernels.steps import Backend, Program

PLANS = 32  # Kept for each model. A plan is a few kilobytes, and takes a few milliseconds to make again.


@dataclass(eq=False)
class Prepared:
    """A request that is ready to run on one device."""

    request: Request
    program: Program
    plan: Plan | None  # The reference has none.
    in_floats: "Callable[[], Prepared] | None" = None  # The same with float32 maps, for a picture that int8 clips.

    def arrays(self, count: int, dtype: Any = np.float32) -> list[Array]:
        """What the program writes to, for so many pictures."""
        counters = [np.zeros((count, 1 + len(self.request.clips)), np.int64)] if self.request.clips else []
        return [*(np.empty((count, *shape), dtype) for shape in self.request.shapes), *counters]

    def compute(self, *inputs: Array) -> list[Array]:
        """The results. Where int8 raises its alarm for a picture, it stops there, and float32 maps take over."""
        arrays = self.arrays(len(inputs[0]), np.float64 if any(x.dtype == np.float64 for x in inputs) else np.float32)
        self.program.run(inputs, arrays)
        outputs = arrays[: len(self.request.shapes)]
        if self.in_floats and len(again := np.flatnonzero(arrays[-1][:, 0])):
            for output, better in zip(outputs, self.in_floats().compute(*(x[again] for x in inputs)), strict=True):
                output[again] = better
        return outputs

    def clipping(self, *inputs: Array) -> tuple[Array, dict[Op, Array]]:
        """For each picture in int8: whether it raises the alarm, and the share of each rounded map that it clips."""
        self.program.run(inputs, arrays := self.arrays(len(inputs[0])))
        counts = arrays[-1] if self.request.clips else np.zeros((len(inputs[0]), 1))
        sizes = enumerate(self.request.rounded.items(), 1)
        return counts[:, 0] != 0, {
            op: counts[:, i] / (op.channels * height * width) for i, (op, (height, width)) in sizes
        }


class Runner:
    """With a backend it plans. Without one it is the NumPy reference. `ops` has a user's functions for some ops.

    `whole` is the last ops of the network. A part of it is planned as it would be in the whole.
    A picture that a quantised network clips harmfully gets float32 maps instead.
    """

    def __init__(self, backend: Backend | None = None, whole: Iterable[Op] = (), ops: Functions | None = None) -> None:
        whole = tuple(whole)
        self.backend, self.ops = backend, checked_functions(ops or {}, whole)
        self._preparer = Preparer(backend, whole, self.ops)
        self.prepare = lru_cache(PLANS)(self._preparer.guarded)

    def bare(self) -> "Runner":
        """A runner that never turns to float32 maps, whatever is clipped. It shows what int8 itself does."""
        twin = copy(self)
        twin.prepare = lru_cache(PLANS)(self._preparer.bare)
        return twin

    @staticmethod
    def on(device: object, whole: Iterable[Op], threads: int | None = None, ops: Functions | None = None) -> "Runner":
        whole = tuple(whole)
        if device_name(device).startswith("cuda"):
            for name in ["ops="] if ops else (op.name for op in in_order(whole) if isinstance(op, Python)):
                raise ValueError(f'{name} calls a Python function, which CUDA cannot do: use device="cpu"')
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
        return prepared.compute(*arrays), prepared.request

    def _checked(self, op: Op, x: Array) -> Array:
        """The array in the type that the device computes in. Only the reference can keep float64."""
        if x.ndim != 4 or x.shape[1] != op.channels or 0 in x.shape[2:]:
            raise ValueError(f"{op.name} takes an array of shape (N, {op.channels}, H, W), not {x.shape}")
        return x if x.dtype == np.float64 and not self.backend else np.require(x, np.float32, ["C", "A", "E"])


class Preparer:
    """Plans requests for a runner.

    The runner's cache holds these methods. If they were the runner's own, that cycle would keep a model's memory
    until the garbage collector came by.
    """

    def __init__(self, backend: Backend | None, whole: tuple[Op, ...], ops: Functions) -> None:
        self._backend, self._whole, self._replace, self._planner = backend, whole, Replacer(ops), Planner(whole)

    def bare(self, make: Callable[..., Request], *details: Any) -> Prepared:
        return self._prepared(make(*details), self._planner)

    def guarded(self, make: Callable[..., Request], *details: Any) -> Prepared:
        request = replace(make(*details), stops=True)
        in_floats = cache(partial(self._in_floats, request)) if request.clips else None
        return replace(self._prepared(request, self._planner), in_floats=in_floats)

    def _prepared(self, request: Request, planner: Planner) -> Prepared:
        with_own = self._replace(request)
        if not self._backend:
            return Prepared(request, Interpreter(with_own), None)
        if request.is_held:
            from npyolo.engine.fixed.plans import HeldPlans

            *_, graph = planner.graphs(with_own)
            return Prepared(request, HeldPlans(graph, with_own, cast(CpuBackend, self._backend)), None)
        plan = planner.plan(with_own)
        return Prepared(request, self._backend.prepare(plan.steps, plan.arena), plan)

    @cached_property
    def _float_network(self) -> tuple[dict[Op, Op], Planner]:
        """Each op's twin with the same weights and a float32 map, and their planner. Few models ever need them."""
        warnings.warn(
            "a picture's values did not fit this int8 model's ranges, so it was run again with float32 maps, as "
            "any such picture will be. That is right, but slower: quantize with data= (--data) to cure it",
            stacklevel=1,
        )
        twins = float_twins(in_order(self._whole))
        return twins, Planner(twins[op] for op in self._whole)

    def _in_floats(self, request: Request) -> Prepared:
        known, planner = self._float_network
        new: dict[Op, Any] = float_twins(in_order(request.outputs, request.feeds), known)
        feeds = {new[op]: array for op, array in request.feeds.items()}
        return self._prepared(replace(request, feeds=feeds, outputs=tuple(new[op] for op in request.outputs)), planner)
