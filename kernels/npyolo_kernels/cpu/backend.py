"""The CPU as a `steps.Backend`, with the kernels that run outside a plan."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npyolo_kernels import steps
from npyolo_kernels.cpu.calls import Call
from npyolo_kernels.cpu.families import nms, resize
from npyolo_kernels.cpu.library import Library, load_library
from npyolo_kernels.cpu.packing import Packer
from npyolo_kernels.cpu.table import ALONE, Group, Table, Workspaces, run_alone
from npyolo_kernels.cpu.target import Target
from npyolo_kernels.system import SETUP


class CpuBackend:
    """Owns the packed weights and the memory of one model. Kernels are loaded when first needed."""

    def __init__(self, threads: int = 1, target: Target | None = None, library: Library | None = None) -> None:
        self.threads, self._target, self._library = threads, target, library
        self._packer, self._arenas, self._small_spaces = Packer(), Workspaces(), Workspaces()

    @property
    def library(self) -> Library:
        self._library = self._library or load_library(self._target)
        return self._library

    def prepare(self, listed: Sequence[steps.Step], arena: int, group: Group = ALONE) -> Table:
        from npyolo_kernels.cpu.dispatch import calls_for
        from npyolo_kernels.cpu.lowering import Lowering

        with SETUP:
            plan = Lowering(self.library, self._packer, self.threads, arena, group)
            calls = [call for step in listed for call in calls_for(step, plan)]
            self._packer.fill(self.threads)
            table = Table.of(self.library, calls, plan.arena, self.threads, self._arenas, group)
        table.owned, table.together = plan.owned, cache(partial(self.prepare, listed, arena))
        return table

    def call(self, call: Call, *arrays: NDArray[Any]) -> None:
        """Run one kernel on the caller's arrays, which are its slots."""
        if self.threads == 1 or call.chunks <= 2:
            return run_alone(self.library, call, arrays)
        table = Table.of(self.library, [call], 0, min(self.threads, call.chunks), self._small_spaces)
        table.run([array[None] for array in arrays], [])

    def resize(self, picture: NDArray[np.uint8], out: NDArray[np.uint8]) -> None:
        """`reference.resize`."""
        resize.run(self.call, picture, out)

    def resample(self, picture: NDArray[np.uint8], axis: int, first: Any, weights: Any) -> NDArray[np.uint8]:
        """`reference.resample`."""
        return resize.run_resample(self.call, picture, axis, first, weights)

    def suppress(self, boxes: steps.Floats, groups: NDArray[Any], iou: float, limit: int) -> NDArray[np.intp]:
        """`reference.suppress`."""
        return nms.run(self.call, boxes, groups, iou, limit)
