"""Jobs in processes of their own, which take turns. One that waits is suspended, so that its threads cannot spin."""

import contextlib
import multiprocessing
import os
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from multiprocessing.connection import Connection
from typing import Any, TypeVar
from unittest import mock

import psutil

from benchmarks.harness import environment

Job = Callable[[], Any]
Turns = tuple[int, float]  # The `rounds` and `seconds` of `take_turns`.
Key = TypeVar("Key")


class Worker:
    """A fresh interpreter that holds one job at a time."""

    def __init__(self, threads: int) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs,))
        with mock.patch.dict(os.environ, environment(threads)), theirs:
            self._process.start()
        self._control = psutil.Process(self._process.pid)

    def load(self, make: Callable[..., Job], *arguments: Any) -> Any:
        """Make a job there, and return the result of its first run."""
        return self._ask("load", make, *arguments)

    def time(self, seconds: float, warm: bool) -> list[float]:
        """The seconds that each run takes, in a turn of about this length. If `warm`, an untimed run comes first."""
        times: list[float] = self._ask("time", seconds, warm)
        return times

    def close(self) -> None:
        self._process.kill()
        self._process.join()

    def _ask(self, *request: Any) -> Any:
        self._control.resume()
        self._pipe.send(request)
        try:
            failure, answer = self._pipe.recv()
        except EOFError:
            raise RuntimeError(f"a worker died on {request}") from None
        self._control.suspend()
        if failure:
            raise RuntimeError(f"a worker failed:\n{failure}")
        return answer


@contextlib.contextmanager
def workers(threads: Mapping[Key, int]) -> Iterator[dict[Key, Worker]]:
    """A worker for each key, allowed that many threads."""
    with contextlib.ExitStack() as stack:
        yield {key: stack.enter_context(contextlib.closing(Worker(count))) for key, count in threads.items()}


def take_turns(team: Mapping[Key, Worker], rounds: int, seconds: float, warm: bool = True) -> dict[Key, list[float]]:
    """Each worker's times. Turns spread any drift in the machine's speed over all of them."""
    times: dict[Key, list[float]] = {key: [] for key in team}
    for _ in range(rounds):
        for key, worker in team.items():
            times[key] += worker.time(seconds, warm)
    return times


def _serve(pipe: Connection) -> None:
    job: Job
    while True:
        command, *arguments = pipe.recv()
        try:
            if command == "load":
                job = arguments[0](*arguments[1:])
                pipe.send((None, job()))
            else:
                pipe.send((None, _time(job, *arguments)))
        except Exception:
            pipe.send((traceback.format_exc(), None))


def _time(job: Job, seconds: float, warm: bool) -> list[float]:
    deadline = time.perf_counter() + seconds
    if warm:
        job()
    times: list[float] = []
    while not times or time.perf_counter() < deadline:
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return times
