"""A plan as a table of integers, and the running of it."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npyolo_kernels.cpu import driver
from npyolo_kernels.cpu.calls import Call, flatten
from npyolo_kernels.cpu.library import Library
from npyolo_kernels.cpu.threads import offer
from npyolo_kernels.steps import ITEM_BYTES, LINE, round_up

NAP = 5e-5  # Seconds that a thread sleeps when it has spun in vain.


def aligned(count: int, dtype: str = "uint8") -> NDArray[Any]:
    """Uninitialised memory that starts on a cache line."""
    raw = np.empty(count * ITEM_BYTES[dtype] + LINE, np.uint8)
    start = -raw.ctypes.data % LINE
    return raw[start : start + len(raw) - LINE].view(dtype)


class Workspaces:
    """Memory for calls. A call takes a block and gives it back, since fresh pages cost as much as a layer."""

    def __init__(self) -> None:
        self.free: deque[NDArray[Any]] = deque()

    def take(self, size: int) -> NDArray[Any]:
        try:
            block = self.free.pop()
        except IndexError:
            return aligned(size)
        return block if size <= len(block) <= max(8 * size, 1 << 26) else aligned(size)


class Table:
    """Implements `steps.Program`. `owned` keeps alive the arrays whose addresses stand in the rows."""

    def __init__(
        self,
        library: Library,
        calls: Sequence[Call],
        arena: int,
        threads: int,
        spaces: Workspaces,
        owned: object = None,
    ) -> None:
        self.library, self.calls, self.threads, self.spaces, self.owned = library, calls, threads, spaces, owned
        self.successor: Callable[[], Table] | None = None  # Gives the same bits sooner, but takes a while to make.
        self._has_run = False
        self.arena = round_up(arena, LINE)
        self.scratch = round_up(max((call.scratch for call in calls), default=0), LINE)
        headers: list[int] = []
        fields: list[int] = []
        chunks = 0
        for call in calls:
            row, dtypes = driver.HEADER * len(calls) + len(fields), list[str]()
            flatten(call.row, fields, dtypes)
            headers += library.address(call, tuple(dtypes)), row, chunks, chunks + call.chunks
            chunks += call.chunks
        self.integers = np.array(headers + fields, np.int64)

    def run(self, inputs: Sequence[NDArray[Any]], outputs: Sequence[NDArray[Any]]) -> None:
        if self.successor and self._has_run:
            return self.successor().run(inputs, outputs)
        self._has_run = True
        space = self.spaces.take(self.arena + self.threads * self.scratch)
        for items in zip(*inputs, *outputs, strict=True):
            self.run_on(space, items, range(len(self.calls)))
        self.spaces.free.append(space)  # Not after an interrupt: a worker may still be writing to it.

    def run_on(self, space: NDArray[Any], arrays: Sequence[NDArray[Any]], steps: range) -> None:
        """Run some of the steps for one picture. The arena is the start of `space`, and scratch the rest."""
        start, slots = space.ctypes.data, [array.ctypes.data for array in arrays]
        scratch = (start + self.arena + thread * self.scratch for thread in range(self.threads))
        regions = np.array([[0, start, own, *slots] for own in scratch], np.int64)
        done = sum(call.chunks for call in self.calls[: steps.start])
        counters = np.full((1 + self.threads) * driver.COUNTER, done, np.int64)
        work = partial(self._work, steps.stop, regions, counters, (space, arrays))
        offer([partial(work, thread) for thread in range(1, self.threads)])
        work(0)

    def _work(
        self, stop: int, regions: NDArray[np.int64], counters: NDArray[np.int64], alive: object, thread: int
    ) -> None:
        """A worker that comes late finds its counters at the end, and touches nothing else."""
        plan = self.integers.ctypes.data, stop, regions[thread].ctypes.data, counters.ctypes.data
        patience = driver.PATIENCE
        while not self.library.drive(*plan, thread, self.threads, patience):
            time.sleep(NAP)
            patience = driver.PATIENCE // 100

    def seconds(self, arrays: Sequence[NDArray[Any]]) -> list[float]:
        """Run one picture a call at a time, in order so that the caches are as they would be, and time each."""
        space = self.spaces.take(self.arena + self.threads * self.scratch)

        def timed(steps: range) -> float:
            start = time.perf_counter()
            self.run_on(space, arrays, steps)
            return time.perf_counter() - start

        found = [timed(range(i, i + 1)) - timed(range(i, i)) for i in range(len(self.calls))]
        self.spaces.free.append(space)
        return found
