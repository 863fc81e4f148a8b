"""A plan as a table of integers, and the running of it."""

import time
from array import array
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from npyolo_kernels.cpu import driver
from npyolo_kernels.cpu.calls import Call, flatten
from npyolo_kernels.cpu.library import Library
from npyolo_kernels.cpu.threads import give_way, offer
from npyolo_kernels.steps import ITEM_BYTES, LINE, round_up

NAP = 5e-5  # Seconds that a thread sleeps when it has spun in vain.
GROUPS, GROUP_BYTES = (16, 8, 4, 2), 6 << 20  # The sizes of a group of pictures, and the most that their arenas take.
SPARE_BYTES = 256 << 20  # For the arenas with which threads each take a picture of their own.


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


class Group(NamedTuple):
    """Small pictures that take each step together, so that its weights are read once for all."""

    pictures: int
    stride: int  # Bytes from one's arena to the next.


ALONE = Group(1, 0)
Sizes = tuple[int, int, int, Group]  # A table's steps, and its bytes of arena and of each thread's scratch.


class Table:
    """Implements `steps.Program`. `integers` has a header for each of its `steps`, and then the rows."""

    calls: Sequence[Call] = ()  # Those that it was made from,
    owned: Sequence[NDArray[Any]] = ()  # and the arrays whose addresses stand in the rows.
    together: "Callable[[Group], Table] | None" = None  # Gives the same bits for a group.

    def __init__(
        self, library: Library, integers: NDArray[np.int64], sizes: Sizes, threads: int, spaces: Workspaces
    ) -> None:
        self.library, self.integers, self.threads, self.spaces = library, integers, threads, spaces
        steps, self.arena, self.scratch, self._group = sizes
        self._ends = [0, *integers[driver.END_CHUNK : steps * driver.HEADER : driver.HEADER].tolist()]

    @staticmethod
    def of(
        library: Library, calls: Sequence[Call], arena: int, threads: int, spaces: Workspaces, group: Group = ALONE
    ) -> "Table":
        repeats = [1 if call.is_for_all else group.pictures for call in calls]
        headers: list[int] = []
        fields: list[int] = []
        steps, done = sum(repeats), 0
        for call, count in zip(calls, repeats, strict=True):
            row, dtypes = driver.HEADER * steps + len(fields), list[str]()
            flatten(call.row, fields, dtypes)
            kernel = library.address(call, tuple(dtypes))
            for picture in range(count):
                headers += kernel, row, picture, done, (done := done + call.chunks)
        scratch = round_up(max((call.scratch for call in calls), default=0), LINE)
        sizes = steps, group.pictures * group.stride or round_up(arena, LINE), scratch, group
        table = Table(library, np.array(headers + fields, np.int64), sizes, threads, spaces)
        table.calls = calls
        return table

    def run(self, inputs: Sequence[NDArray[Any]], outputs: Sequence[NDArray[Any]]) -> None:
        owned, arrays = self.owned, [*inputs, *outputs]
        for size in GROUPS if self.together and len(arrays[0]) > 1 else ():
            groups = len(arrays[0]) // size
            if self.together and groups >= self.threads and size * self.arena <= GROUP_BYTES:
                self.together(Group(size, self.arena))._run_all([x[: groups * size] for x in arrays], None)
                arrays = [x[groups * size :] for x in arrays]
        if len(arrays[0]):
            self._run_all(arrays, owned)

    def _run_all(self, arrays: Sequence[NDArray[Any]], owned: object) -> None:
        jobs = len(arrays[0]) // self._group.pictures
        arenas = self.threads if jobs >= self.threads and (self.threads - 1) * self.arena <= SPARE_BYTES else 1
        space = self.spaces.take(arenas * self.arena + self.threads * self.scratch)
        self._share(space, arenas, arrays, range(len(self._ends) - 1), owned)
        self.spaces.free.append(space)  # Not after an interrupt: a worker may still be writing to it.

    def run_on(self, space: NDArray[Any], arrays: Sequence[NDArray[Any]], steps: range) -> None:
        """Run some of the steps for one picture. The arena is the start of `space`, and scratch the rest."""
        self._share(space, 1, [x[None] for x in arrays], steps, None)

    def _share(
        self, space: NDArray[Any], arenas: int, arrays: Sequence[NDArray[Any]], steps: range, owned: object
    ) -> None:
        """A job is a picture or a group. All threads work on each in turn, in one arena.

        With an arena each, they first take whole jobs for themselves, and so wait for nobody until the last.
        """
        (size, stride), threads, start = self._group, self.threads, space.ctypes.data
        jobs, slots = len(arrays[0]) // size if arrays else 1, [(x.ctypes.data, x.strides[0]) for x in arrays]
        counters = np.full((jobs, (1 + threads) * driver.COUNTER), self._ends[steps.start], np.int64)
        owners = dict.fromkeys(range(1 if arenas > 1 else jobs), 0)
        first_counter, table = counters.ctypes.data, self.integers.ctypes.data

        def work(job: int, thread: int, polite: bool) -> None:
            """A thread that comes late finds the counters at the end, and touches nothing else."""
            arena, scratch = start + owners[job] * self.arena, start + arenas * self.arena + thread * self.scratch
            rows = [
                [0, arena + i * stride, scratch, *(at + (job * size + i) * item for at, item in slots)]
                for i in range(size)
            ]
            regions = np.array(rows, np.int64)
            plan = table, steps.stop, regions.ctypes.data, len(rows[0]), first_counter + job * counters.strides[0]
            patience = driver.PATIENCE
            while not self.library.drive(*plan, thread, threads, patience, give_way() if polite else 0):
                time.sleep(NAP)
                patience = driver.PATIENCE // 100

        def serve(thread: int, alive: object) -> None:
            for job in range(jobs if arenas > 1 else 0):
                if owners.setdefault(job, thread) == thread:
                    work(job, thread, False)
            for job in range(jobs):
                # The caller's own visit is what makes other threads' results visible to it.
                if counters[job, 0] < self._ends[steps.stop] or not thread:
                    work(job, thread, threads > 1)

        offer([partial(serve, thread, (space, arrays, owned)) for thread in range(1, threads)])
        serve(0, None)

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


def run_alone(library: Library, call: Call, arrays: Sequence[NDArray[Any]]) -> None:
    """One call on this thread, with as little Python as can be: for a small job a Table costs more than the kernel."""
    integers, dtypes = [0, driver.HEADER, 0, 0, call.chunks], list[str]()
    flatten(call.row, integers, dtypes)
    integers[driver.KERNEL], regions = library.address(call, tuple(dtypes)), len(integers)
    scratch = np.empty(call.scratch + LINE, np.uint8)
    integers += 0, 0, round_up(scratch.ctypes.data, LINE), *(x.ctypes.data for x in arrays)
    memory = array("q", integers + [0] * 2 * driver.COUNTER)
    start = memory.buffer_info()[0]
    library.drive(start, 1, start + 8 * regions, 0, start + 8 * len(integers), 0, 1, 0, 0)
