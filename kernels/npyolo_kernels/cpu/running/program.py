"""Runs a table on a batch of pictures: which thread takes which picture, and in which memory."""

import time
from array import array
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npyolo_kernels.cpu.calls import Call, Group, flatten
from npyolo_kernels.cpu.running import driver
from npyolo_kernels.cpu.running.library import Library
from npyolo_kernels.cpu.running.memory import Workspaces
from npyolo_kernels.cpu.running.table import Table
from npyolo_kernels.cpu.running.threads import give_way, offer
from npyolo_kernels.steps import LINE, round_up

Arrays = Sequence[NDArray[Any]]
NAP = 5e-5  # Seconds that a thread sleeps when the driver has long found no chunk for it.
GROUP_SIZES = 16, 8, 4, 2
GROUP_BYTES = 6 << 20  # The most that a group's arenas may take together, so that they stay in the cache.
SPARE_BYTES = 256 << 20  # The most memory for extra arenas, which let each thread take a picture of its own.
SILENT = np.zeros(1, np.int64)  # The alarm of a table that has none.


class Program:
    """Implements `steps.Program`. `for_group` makes the table that gives the same bits for a group of pictures."""

    def __init__(
        self, table: Table, threads: int, spaces: Workspaces, for_group: Callable[[Group], Table] | None = None
    ) -> None:
        self.table, self.threads, self.spaces, self._for_group = table, threads, spaces, for_group

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        for table, arrays in self._parts([*inputs, *outputs]):
            jobs = len(arrays[0]) // table.group.pictures
            is_roomy = jobs >= self.threads and (self.threads - 1) * table.arena <= SPARE_BYTES
            arenas = self.threads if is_roomy and not table.in_python else 1
            space = self.spaces.take(arenas * table.arena + self.threads * table.scratch)
            Batch(table, self.threads, space, arrays, arenas).share()
            self.spaces.free.append(space)  # Not after an interrupt: a worker may still be writing to it.

    @property
    def space(self) -> int:
        """The bytes that `run_in` needs."""
        return self.table.arena + self.threads * self.table.scratch

    def run_in(self, space: NDArray[Any], arrays: Arrays) -> None:
        """Run one picture in the caller's own memory, which starts with the arena and so keeps the maps."""
        Batch(self.table, self.threads, space, arrays).share()

    def _parts(self, arrays: Arrays) -> list[tuple[Table, Arrays]]:
        """Small pictures go in the largest groups that still keep every thread busy, and the rest go alone."""
        parts: list[tuple[Table, Arrays]] = []
        for size in GROUP_SIZES:
            groups = len(arrays[0]) // size
            if self._for_group and groups >= self.threads and size * self.table.arena <= GROUP_BYTES:
                parts.append((self._for_group(Group(size, self.table.arena)), [x[: groups * size] for x in arrays]))
                arrays = [x[groups * size :] for x in arrays]
        return [*parts, (self.table, arrays)] if len(arrays[0]) else parts


class Batch:
    """One run of a table. `space` holds the arenas, and then each thread's scratch.

    A job is a picture, or a group of them. With one arena, all threads work on each job in turn. With an arena for
    each thread, each first does whole jobs alone, which needs no waiting, and then all help with the unfinished ones.
    `headers` limits the run to some of the table's calls.
    """

    def __init__(
        self,
        table: Table,
        threads: int,
        space: NDArray[Any],
        arrays: Arrays,
        arenas: int = 1,
        headers: range | None = None,
    ) -> None:
        self.table, self.threads, self.arenas = table, threads, arenas
        self.space, self.arrays = space, arrays  # Kept alive for a worker that outlasts an interrupted call.
        self.headers = range(len(table.ends) - 1) if headers is None else headers
        self.jobs = len(arrays[0]) // table.group.pictures if arrays else 1
        self.slots = [(x.ctypes.data, x.strides[0]) for x in arrays]
        self.counters = np.full((self.jobs, (1 + threads) * driver.COUNTER), table.ends[self.headers.start], np.int64)
        # The arena that each job uses. With several arenas, it is that of the thread that claims the job first.
        self.arena_of = dict.fromkeys(range(1 if arenas > 1 else self.jobs), 0)

    def share(self) -> None:
        if stops := [header for header in self.table.in_python if header in self.headers]:
            for job in range(self.jobs):
                self.in_stretches(stops, [x[job : job + 1] for x in self.arrays])
            return
        offer([partial(self.serve, thread) for thread in range(1, self.threads)])
        self.serve(0)

    def in_stretches(self, stops: list[int], arrays: Arrays) -> None:
        """One picture. All threads run the kernels up to each Python step, and the caller alone runs that."""
        table, start = self.table, self.headers.start
        for stop in (*stops, self.headers.stop):
            if start < stop:
                Batch(table, self.threads, self.space, arrays, headers=range(start, stop)).share()
            if stop == self.headers.stop or (table.alarm is not None and arrays[table.alarm].flat[0]):
                return
            table.calls[stop].kernel(table.calls[stop].form, self.space)
            start = stop + 1

    def serve(self, thread: int) -> None:
        """One thread's part. A worker that comes late finds the counters at their end, and touches nothing else."""
        if self.arenas > 1:
            for job in range(self.jobs):
                if self.arena_of.setdefault(job, thread) == thread:
                    self.walk(job, thread, is_shared=False)
        for job in range(self.jobs):
            # The caller visits even a finished job: the driver's atomic load makes the others' results visible to it.
            if thread == 0 or self.counters[job, 0] < self.table.ends[self.headers.stop]:
                self.walk(job, thread, is_shared=self.threads > 1)

    def walk(self, job: int, thread: int, is_shared: bool) -> None:
        """Call the driver until the job is done."""
        table, (pictures, stride), start = self.table, self.table.group, self.space.ctypes.data
        arena = start + self.arena_of[job] * table.arena
        scratch = start + self.arenas * table.arena + thread * table.scratch
        items = [[at + (job * pictures + i) * size for at, size in self.slots] for i in range(pictures)]
        regions = np.array([[0, arena + i * stride, scratch, *items[i]] for i in range(pictures)], np.int64)
        alarm = SILENT.ctypes.data if table.alarm is None else items[0][table.alarm]
        plan = table.integers.ctypes.data, self.headers.stop, regions.ctypes.data, regions.shape[1], alarm
        team = self.counters[job].ctypes.data, thread, self.threads
        patience = driver.PATIENCE
        while not table.library.drive(*plan, *team, patience, give_way() if is_shared else 0):
            time.sleep(NAP)
            patience = driver.PATIENCE // 100


def run_alone(library: Library, call: Call, arrays: Arrays) -> None:
    """One call on this thread, with as little Python as can be: for a small job, a Batch costs more than the kernel.

    The header, the row, the regions, the counters and the alarm all lie in one array.
    """
    integers, dtypes = [0, driver.HEADER, 0, 0, call.chunks], list[str]()
    flatten(call.row, integers, dtypes)
    integers[driver.KERNEL], regions = library.address(call, tuple(dtypes)), len(integers)
    scratch = np.empty(call.scratch + LINE, np.uint8)
    integers += 0, 0, round_up(scratch.ctypes.data, LINE), *(x.ctypes.data for x in arrays)
    memory = array("q", integers + [0] * (1 + 2 * driver.COUNTER))
    start = memory.buffer_info()[0]
    alarm = start + 8 * len(integers)
    library.drive(start, 1, start + 8 * regions, 0, alarm, alarm + 8, 0, 1, 0, 0)
