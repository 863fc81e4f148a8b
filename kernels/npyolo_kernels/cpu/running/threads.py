"""The process's worker threads. They sleep on a queue between calls, so an idle model uses no CPU."""

import ctypes
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from queue import SimpleQueue
from typing import TypeVar

from npyolo_kernels.system import SETUP

Item = TypeVar("Item")


class _Workers:
    def __init__(self) -> None:
        self.jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self.count = 0

    def grow(self, count: int) -> None:
        with SETUP, suppress(RuntimeError):  # Where no thread can be started, the caller does all the work.
            while self.count < count:
                threading.Thread(target=self.serve, name="npyolo-worker", daemon=True).start()
                self.count += 1

    def serve(self) -> None:
        while True:
            self.jobs.get()()


_workers = _Workers()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _Workers.__init__(_workers))  # Threads do not survive a fork.


def offer(jobs: list[Callable[[], None]]) -> None:
    """Give the jobs to workers, and do not wait: one may start late or never, so nothing may depend on it."""
    if _workers.count < len(jobs):
        _workers.grow(len(jobs))
    for job in jobs[: _workers.count]:
        _workers.jobs.put(job)


def for_each(function: Callable[[Item], None], items: Sequence[Item], threads: int) -> None:
    """Call the function on every item, with the help of any idle workers. It must do no harm to repeat a call."""
    waiting = deque((item, threading.Lock()) for item in items)
    guarded, done = list(waiting), set()

    def once(item: Item, lock: threading.Lock) -> None:
        with lock:
            if lock not in done:
                function(item)
                done.add(lock)

    def drain() -> None:
        with suppress(Exception):  # The queue is empty, or a call failed. The caller repeats a failed one below.
            while True:
                once(*waiting.popleft())

    offer([drain] * (min(threads, len(items)) - 1))
    drain()
    for pair in guarded:
        once(*pair)


@cache
def give_way() -> int:
    """The address of the system's function that lets a waiting thread have the core."""
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0
