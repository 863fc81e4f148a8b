"""Weights, rearranged into the order in which a kernel reads them."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from numpy.typing import NDArray

from npyolo_kernels.cpu.table import aligned
from npyolo_kernels.cpu.threads import for_each

Arrays = list[NDArray[Any]]


class Packer:
    """A model's packed weights. Each filter is packed once for each layout that a plan asks for."""

    def __init__(self) -> None:
        self._known: dict[Hashable, Arrays] = {}
        self._unfilled: dict[Hashable, Callable[..., None]] = {}

    def reserve(self, key: Hashable, sizes: Sequence[tuple[int, str]], fill: Callable[..., None]) -> Arrays:
        """Arrays of those lengths and types, which `fill` will be given."""
        if key not in self._known:
            self._unfilled[key] = fill
            self._known[key] = [aligned(*size) for size in sizes]
        return self._known[key]

    def fill(self, threads: int) -> None:
        """Pack all that is reserved. It is most of a first call's time, and NumPy lets threads share it."""
        keys = sorted(self._unfilled.keys() & self._known.keys(), key=lambda key: -self._known[key][0].nbytes)
        for_each(lambda key: self._unfilled[key](*self._known[key]), keys, threads)
        self._unfilled.clear()
