"""What the families share while they turn the steps of one plan into calls."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from numpy.typing import NDArray

from npyolo_kernels.cpu.calls import ABSOLUTE, ARENA, Address
from npyolo_kernels.cpu.library import Library
from npyolo_kernels.cpu.packing import Packer
from npyolo_kernels.cpu.table import ALONE, Group
from npyolo_kernels.steps import LINE, round_up


class Lowering:
    def __init__(self, library: Library, packer: Packer, threads: int, arena: int, group: Group = ALONE) -> None:
        self.library, self.target, self.threads, self._packer = library, library.target, threads, packer
        self.group = group
        self.ignored = Address(ARENA, round_up(arena, LINE), "int64")  # A counter that nobody reads.
        self.arena = self._spare = self.ignored.offset + LINE
        self.owned: list[NDArray[Any]] = []  # The arrays whose addresses stand in the rows.

    def constant(self, array: NDArray[Any]) -> Address:
        self.owned.append(array)
        return Address(ABSOLUTE, array.ctypes.data, array.dtype.type.__name__)

    def packed(self, key: Hashable, sizes: Sequence[tuple[int, str]], fill: Callable[..., None]) -> list[Address]:
        """See `Packer.reserve`."""
        arrays, addresses = self._packer.reserve(key, sizes, fill)
        self.owned += arrays
        return addresses

    def shared(self, count: int) -> Address:
        """Room after the maps for integers that one call leaves for the next."""
        self.arena = max(self.arena, self._spare + 8 * count)
        return Address(ARENA, self._spare, "int64")
