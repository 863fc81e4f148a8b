"""The loop that walks a plan's table, on any number of threads at once.

A step is cut into chunks, numbered through the whole plan. Each thread has its own run of them, the same
part of the picture in every step, so it finds its inputs in its own cache. When that is done it helps with
the others' runs. A step starts once all earlier chunks are finished. Threads wait for chunks, never for each other,
so a thread that the system has paused holds nobody up, unless it has chunks in hand: one that it is doing, or some
that it has not yet told of. To make that rare on a busy machine, each thread now and then tells of its chunks and
yields its core, by calling `give_way` if that is not 0.

The first counter holds how many chunks have been told of as finished. Then each thread's run has one: its next chunk.
"""

from typing import TYPE_CHECKING

from npyolo_kernels.cpu.calls import Pointer
from npyolo_kernels.steps import pieces

if TYPE_CHECKING:
    from npyolo_kernels.cpu.compiling.dialect import (
        atomic_add,
        atomic_load,
        compare_and_swap,
        microseconds,
        pause,
        run_kernel,
    )

# A table starts with a header for each step, and the rows follow.
KERNEL, ROW, PICTURE, FIRST_CHUNK, END_CHUNK, HEADER = range(6)
COUNTER = 16  # Integers from one counter to the next, which keeps them on separate cache lines.
PATIENCE = 8_000  # Turns that a thread spins for a step to end before it sleeps: about as long as a chunk.
# Microseconds between calls of `give_way`: about the system's time slice. Each call gives up the rest of a slice, so
# beside busy processes a much shorter turn would leave a thread only a sliver of its core.
TURN = 1_400


def claim(counter: Pointer, start: int, stop: int) -> int:
    """The next chunk from `start` to `stop` that nobody has taken, or -1."""
    while True:
        seen: int = atomic_load(counter)
        chunk = max(seen, start)
        if chunk >= stop:
            return -1
        if compare_and_swap(counter, seen, chunk + 1):
            return chunk


def tell(finished: Pointer, told: int, done: int) -> int:
    """Count this thread's chunks as finished, from `told` up to `done`.

    It tells of many at once, since that counter must first come over from the core that last changed it.
    """
    if done > told:
        atomic_add(finished, done - told)
    return done


def drive(
    machine: str,
    table: Pointer,
    steps: int,
    regions: Pointer,
    each: int,
    alarm: Pointer,
    counters: Pointer,
    thread: int,
    threads: int,
    patience: int,
    give_way: int,
) -> int:
    """Work until the steps are done (1), or until there has long been nothing to claim (0).

    `regions` has `each` addresses for every picture of the group. Once a kernel has set `alarm[0]`, the chunks that
    are left are counted as finished without being done.

    The first wait lasts only `patience` turns, so a thread that wakes to find no work soon sleeps again.
    Once it has done a chunk, it waits for PATIENCE turns.
    """
    idle, done, told, turn_began = PATIENCE - patience, 0, 0, microseconds(machine)
    for step in range(steps):
        header = table + step * HEADER
        first, end = header[FIRST_CHUNK], header[END_CHUNK]
        if atomic_load(counters) >= end:
            continue
        for offset in range(threads):
            owner = divmod(thread + offset, threads)[1]
            start = first + pieces((end - first) * owner, threads)
            stop = first + pieces((end - first) * (owner + 1), threads)
            while True:
                chunk = claim(counters + (1 + owner) * COUNTER, start, stop)
                if chunk < 0:
                    break
                if not atomic_load(alarm):
                    run_kernel(header[KERNEL], table + header[ROW], regions + header[PICTURE] * each, chunk - first)
                idle, done = 0, done + 1
                if give_way and microseconds(machine) - turn_began > TURN:
                    told = tell(counters, told, done)
                    run_kernel(give_way, table, regions, 0)
                    turn_began = microseconds(machine)
            told = tell(counters, told, done)
        while atomic_load(counters) < end:
            idle += 1
            if idle > PATIENCE:
                return 0
            pause(machine)
    return 1
