"""The loop that walks a plan's table, on any number of threads at once.

A step is cut into chunks, numbered through the whole plan. Each thread has its own run of them, the same
part of the picture in every step, so it finds its inputs in its own cache. When that is done it helps with
the others' runs. A step starts once all earlier chunks are finished. No thread waits for another to arrive,
so one that the system has put aside holds nobody up unless it is inside a chunk.

The first counter holds how many chunks are finished. Then each thread's run has one: its next chunk.
"""

from typing import TYPE_CHECKING

from npyolo_kernels.cpu.calls import Pointer
from npyolo_kernels.steps import pieces

if TYPE_CHECKING:
    from npyolo_kernels.cpu.dialect import atomic_add, atomic_load, compare_and_swap, pause, run_kernel

KERNEL, ROW, FIRST_CHUNK, END_CHUNK, HEADER = range(5)  # A table starts with a header for each step; the rows follow.
COUNTER = 16  # Integers from one counter to the next, which keeps them on separate cache lines.
PATIENCE = 8_000  # Turns that a thread spins for a step to end before it sleeps: about as long as a chunk.


def claim(counter: Pointer, start: int, stop: int) -> int:
    """The next chunk from `start` to `stop` that nobody has taken, or -1."""
    while True:
        seen: int = atomic_load(counter)
        chunk = max(seen, start)
        if chunk >= stop:
            return -1
        if compare_and_swap(counter, seen, chunk + 1):
            return chunk


def drive(
    machine: str,
    table: Pointer,
    steps: int,
    regions: Pointer,
    counters: Pointer,
    thread: int,
    threads: int,
    patience: int,
) -> int:
    """Work until the steps are done (1), or until there has long been nothing to claim (0).

    The first wait lasts only `patience` turns, so a thread that wakes to find no work soon sleeps again.
    Once it has done a chunk, it waits for PATIENCE turns.
    """
    idle = PATIENCE - patience
    for step in range(steps):
        header = table + step * HEADER
        first, end = header[FIRST_CHUNK], header[END_CHUNK]
        for offset in range(threads if atomic_load(counters) < end else 0):
            owner = divmod(thread + offset, threads)[1]
            start = first + pieces((end - first) * owner, threads)
            stop = first + pieces((end - first) * (owner + 1), threads)
            while True:
                chunk = claim(counters + (1 + owner) * COUNTER, start, stop)
                if chunk < 0:
                    break
                run_kernel(header[KERNEL], table + header[ROW], regions, chunk - first)
                atomic_add(counters, 1)
                idle = 0
        while atomic_load(counters) < end:
            idle += 1
            if idle > PATIENCE:
                return 0
            pause(machine)
    return 1
