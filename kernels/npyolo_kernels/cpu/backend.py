"""The CPU as a `steps.Backend`, with the two kernels that run outside a plan."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npyolo_kernels import steps
from npyolo_kernels.cpu.calls import Call
from npyolo_kernels.cpu.families import (
    attention,
    conv,
    copy,
    depthwise,
    marks,
    nms,
    pool,
    product,
    resize,
    shuffle,
    softmax,
    stem,
    transpose,
    wide,
    winograd,
)
from npyolo_kernels.cpu.library import Library, load_library
from npyolo_kernels.cpu.lowering import Lowering
from npyolo_kernels.cpu.packing import Packer
from npyolo_kernels.cpu.schemes import SCHEMES
from npyolo_kernels.cpu.table import Table, Workspaces
from npyolo_kernels.cpu.target import Target
from npyolo_kernels.system import SETUP

LOWER: dict[type, Callable[[Any, Lowering], Call]] = {
    steps.Depthwise: lambda step, plan: (wide if wide.suits(step) else depthwise).lower(step, plan),
    steps.Pool: pool.lower,
    steps.Mean: pool.lower_mean,
    steps.Copy: copy.lower,
    steps.Multiply: product.lower,
    steps.Largest: pool.lower_largest,
    steps.Shuffle: shuffle.lower,
    steps.Softmax: softmax.lower,
    steps.Attend: attention.lower,
    steps.Mark: marks.lower,
    steps.Load: transpose.lower_load,
    steps.Store: transpose.lower_store,
}


def calls_for(step: steps.Step, plan: Lowering) -> Iterator[Call]:
    if not isinstance(step, steps.Convolve):
        yield LOWER[type(step)](step, plan)
    elif isinstance(step.src, steps.View):
        scheme = winograd.fastest(step, plan) if step.algorithm == "fastest" else SCHEMES.get(step.algorithm)
        yield from winograd.lower(step, step.src, scheme, plan) if scheme else conv.lower(step, step.src, plan)
    else:
        yield stem.lower(step, step.src, plan)


class CpuBackend:
    """Owns the packed weights and the memory of one model. Kernels are loaded when first needed."""

    def __init__(self, threads: int = 1, target: Target | None = None, library: Library | None = None) -> None:
        self.threads, self._target, self._library = threads, target, library
        self._packer, self._arenas, self._small_spaces = Packer(), Workspaces(), Workspaces()

    @property
    def library(self) -> Library:
        self._library = self._library or load_library(self._target)
        return self._library

    def prepare(self, listed: Sequence[steps.Step], arena: int) -> Table:
        with SETUP:
            plan = Lowering(self.library, self._packer, self.threads, arena)
            calls = [call for step in listed for call in calls_for(step, plan)]
            self._packer.fill(self.threads)
            return Table(self.library, calls, plan.arena, self.threads, self._arenas, plan.owned)

    def call(self, call: Call, *arrays: NDArray[Any]) -> None:
        """Run one kernel on the caller's arrays, which are its slots."""
        table = Table(self.library, [call], 0, min(self.threads, call.chunks), self._small_spaces)
        table.run([array[None] for array in arrays], [])

    def resize(self, picture: NDArray[np.uint8], out: NDArray[np.uint8]) -> None:
        """`reference.resize`."""
        resize.run(self.call, picture, out)

    def suppress(self, boxes: steps.Floats, groups: NDArray[Any], iou: float, limit: int) -> NDArray[np.intp]:
        """`reference.suppress`."""
        return nms.run(self.call, boxes, groups, iou, limit)
