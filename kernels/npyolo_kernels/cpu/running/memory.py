"""Memory for the kernels: for the maps of a call, and for a model's packed weights."""

from collections import deque
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npyolo_kernels.cpu.running.threads import for_each
from npyolo_kernels.steps import ITEM_BYTES, LINE, round_up

Arrays = list[NDArray[Any]]
LARGEST_BLOCK = 64 << 20  # Of packed weights. The part that is not yet written takes no memory.


def aligned(count: int, dtype: str = "uint8") -> NDArray[Any]:
    """Uninitialised memory that starts on a cache line."""
    raw = np.empty(count * ITEM_BYTES[dtype] + LINE, np.uint8)
    start = -raw.ctypes.data % LINE
    return raw[start : start + len(raw) - LINE].view(dtype)


class Workspaces:
    """Memory for calls. A call takes a block and gives it back, since touching fresh pages costs as much as a layer."""

    def __init__(self) -> None:
        self.free: deque[NDArray[Any]] = deque()

    def take(self, size: int) -> NDArray[Any]:
        """A free block, unless that is too small, or so large that a small call would keep much memory alive."""
        try:
            block = self.free.pop()
        except IndexError:
            return aligned(size)
        return block if size <= len(block) <= max(8 * size, 1 << 26) else aligned(size)


class PackedWeights:
    """A model's weights as the kernels read them. Each filter is packed once for each layout that a plan asks for.

    They lie end to end in a few large blocks. Linux gives those huge pages, which are quicker to write and to read.
    """

    def __init__(self) -> None:
        self._known: dict[Hashable, Arrays] = {}
        self._unfilled: dict[Hashable, Callable[..., None]] = {}
        self._free, self._taken = aligned(0), 0

    def reserve(self, key: Hashable, sizes: Sequence[tuple[int, str]], fill: Callable[..., None]) -> Arrays:
        """Arrays of those lengths and types. The next call of `fill_all` hands them to `fill`."""
        if key not in self._known:
            self._unfilled[key] = fill
            self._known[key] = [self._take(*size) for size in sizes]
        return self._known[key]

    def _take(self, count: int, dtype: str) -> NDArray[Any]:
        size = round_up(count * ITEM_BYTES[dtype], LINE)
        if size > len(self._free):
            self._free = aligned(max(size, min(8 * self._taken, LARGEST_BLOCK)))
        taken, self._free = self._free[:size], self._free[size:]
        self._taken += size
        return taken.view(dtype)[:count]

    def fill_all(self, threads: int) -> None:
        """Pack all that is reserved, the largest first. This is most of a first call's time, so threads share it."""
        keys = sorted(self._unfilled.keys() & self._known.keys(), key=lambda key: -self._known[key][0].nbytes)
        for_each(lambda key: self._unfilled[key](*self._known[key]), keys, threads)
        self._unfilled.clear()
