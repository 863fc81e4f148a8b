"""The CPU as a `steps.Backend`, with the kernels that run outside a plan."""

import sys
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npyolo_kernels import steps
from npyolo_kernels.cpu.calls import ALONE, Call, Group
from npyolo_kernels.cpu.choice import calls_for
from npyolo_kernels.cpu.families import resize
from npyolo_kernels.cpu.families.lowering import Lowering
from npyolo_kernels.cpu.running.library import Library
from npyolo_kernels.cpu.running.memory import PackedWeights, Workspaces
from npyolo_kernels.cpu.running.program import Program, run_alone
from npyolo_kernels.cpu.running.table import Table
from npyolo_kernels.cpu.target import Target, host_target
from npyolo_kernels.system import SETUP


class CpuBackend:
    """Owns the packed weights and the memory of one model. Kernels are loaded when first needed."""

    def __init__(self, threads: int = 1, target: Target | None = None, library: Library | None = None) -> None:
        self.threads, self._target, self._library = threads, target, library
        self._weights, self._arenas, self._small_spaces = PackedWeights(), Workspaces(), Workspaces()

    @property
    def library(self) -> Library:
        self._library = self._library or load_library(self._target)
        return self._library

    def prepare(self, listed: Sequence[steps.Step], arena: int) -> Program:
        table = self._table(listed, arena, ALONE)
        # In a group, one picture's alarm would stop the others too. A Python step takes one picture.
        for_group = cache(partial(self._table, listed, arena)) if table.alarm is None and not table.in_python else None
        return Program(table, self.threads, self._arenas, for_group)

    def _table(self, listed: Sequence[steps.Step], arena: int, group: Group) -> Table:
        with SETUP:
            plan = Lowering(self.library, self._weights, self.threads, arena, group)
            calls = [call for step in listed for call in calls_for(step, plan)]
            self._weights.fill_all(self.threads)
            return Table(self.library, calls, plan.arena, group, plan.owned, plan.alarm)

    def call(self, call: Call, *arrays: NDArray[Any]) -> None:
        """Run one kernel on the caller's arrays, which are its slots."""
        if self.threads == 1 or call.chunks <= 2:
            return run_alone(self.library, call, arrays)
        program = Program(Table(self.library, [call]), min(self.threads, call.chunks), self._small_spaces)
        program.run([array[None] for array in arrays], [])

    def resize(self, picture: NDArray[np.uint8], out: NDArray[np.uint8]) -> None:
        """`reference.resize`."""
        resize.run(self.call, picture, out)

    def resample(self, picture: NDArray[np.uint8], resized: steps.Pair, size: steps.Pair) -> NDArray[np.uint8]:
        """`reference.resample`."""
        return resize.run_resample(self.call, picture, resized, size)


def load_library(target: Target | None = None) -> Library:
    """The kernels for a target; by default, for this machine. They are loaded once, and never unloaded."""
    with SETUP:
        return _prebuilt() or _compiled(target or host_target())


@cache
def _prebuilt() -> Library | None:
    from npyolo_kernels.cpu.running import prebuilt  # In a bundle, this import checks that no file was replaced.

    return prebuilt.load() if prebuilt.is_bundle() else None


@cache
def _compiled(target: Target) -> Library:
    try:
        from npyolo_kernels.cpu.compiling import jit
    except OSError as error:
        hint = ": install Microsoft's Visual C++ Redistributable" if sys.platform == "win32" else ""
        raise OSError(f"cannot load LLVM ({str(error).splitlines()[0]}){hint}") from error
    return jit.load(target)
