"""Weights, rearranged into the order in which a kernel reads them."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from numpy.typing import NDArray

from npyolo_kernels.cpu.calls import ABSOLUTE, Address
from npyolo_kernels.cpu.table import aligned
from npyolo_kernels.cpu.threads import for_each
from npyolo_kernels.steps import ITEM_BYTES, LINE, round_up

Arrays = list[NDArray[Any]]
BLOCK = 64 << 20  # The most that is set aside beyond what is asked for. It costs nothing until it is written.


class Packer:
    """A model's packed weights. Each filter is packed once for each layout that a plan asks for.

    They lie end to end in a few blocks, which Linux gives huge pages. So they are quicker to write and to read.
    """

    def __init__(self) -> None:
        self._known: dict[Hashable, tuple[Arrays, list[Address]]] = {}
        self._unfilled: dict[Hashable, Callable[..., None]] = {}
        self._free, self._address, self._taken = aligned(0), 0, 0

    def reserve(
        self, key: Hashable, sizes: Sequence[tuple[int, str]], fill: Callable[..., None]
    ) -> tuple[Arrays, list[Address]]:
        """Arrays of those lengths and types, which `fill` will be given, and their addresses."""
        if key not in self._known:
            taken = [self._take(*size) for size in sizes]
            self._unfilled[key] = fill
            self._known[key] = [array for array, _ in taken], [address for _, address in taken]
        return self._known[key]

    def _take(self, count: int, dtype: str) -> tuple[NDArray[Any], Address]:
        size = round_up(count * ITEM_BYTES[dtype], LINE)
        if size > len(self._free):
            block = aligned(max(size, min(8 * self._taken, BLOCK)))
            self._free, self._address = block, block.ctypes.data  # Together, so that Ctrl-C cannot part them.
        taken = self._free[:size].view(dtype)[:count], Address(ABSOLUTE, self._address, dtype)
        self._free, self._address, self._taken = self._free[size:], self._address + size, self._taken + size
        return taken

    def fill(self, threads: int) -> None:
        """Pack all that is reserved. It is most of a first call's time, and NumPy lets threads share it."""
        keys = sorted(self._unfilled.keys() & self._known.keys(), key=lambda key: -self._known[key][0][0].nbytes)
        for_each(lambda key: self._unfilled[key](*self._known[key][0]), keys, threads)
        self._unfilled.clear()
