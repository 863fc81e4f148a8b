"""What the families share while they lower the steps of one plan, which means turning them into calls of kernels."""

from typing import Any

from numpy.typing import NDArray

from npyolo_kernels.cpu.calls import ABSOLUTE, ARENA, Address, Group
from npyolo_kernels.cpu.running.library import Library
from npyolo_kernels.cpu.running.memory import PackedWeights
from npyolo_kernels.steps import LINE, round_up


class Lowering:
    def __init__(self, library: Library, weights: PackedWeights, threads: int, arena: int, group: Group) -> None:
        self.library, self.target = library, library.target
        self.weights, self.threads, self.group = weights, threads, group
        self.ignored = Address(ARENA, round_up(arena, LINE), "int64")  # Where a kernel writes counts that nobody wants.
        self.arena = self._spare = self.ignored.offset + LINE
        self.owned: list[NDArray[Any]] = []  # The arrays whose addresses stand in the rows.
        self.alarm: int | None = None  # As in `Table`.

    def constant(self, array: NDArray[Any]) -> Address:
        self.owned.append(array)
        return Address(ABSOLUTE, array.ctypes.data, array.dtype.type.__name__)

    def handover(self, count: int) -> Address:
        """Room after the maps for integers that one call leaves for the next. Every such pair reuses that room."""
        self.arena = max(self.arena, self._spare + 8 * count)
        return Address(ARENA, self._spare, "int64")
