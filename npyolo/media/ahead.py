"""Reading before the network and writing after it, each on a thread of its own, in order.

The threads meet only through SimpleQueue, which is written in C. A Semaphore, Event or Condition is Python, and
Ctrl-C in the middle of one leaves it locked for ever.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Generator, Iterable
from queue import SimpleQueue
from typing import TYPE_CHECKING, Generic, TypeVar

if TYPE_CHECKING:
    from typing_extensions import Self

T = TypeVar("T")

PATIENCE = 1.0  # Seconds to wait for an abandoned reader. One that hangs on a network ends by itself later.


def _tickets(count: int) -> SimpleQueue[None]:
    """A semaphore: `get` takes a ticket, and `put` gives one."""
    tickets: SimpleQueue[None] = SimpleQueue()
    for _ in range(count):
        tickets.put(None)
    return tickets


def read_ahead(items: Iterable[T], depth: int, unless: Callable[[T], bool] | None = None) -> Generator[T, None, None]:
    """Yield `items`, making up to `depth` of them before they are asked for.

    An error is raised in its place in the order. Nothing is read ahead of an item for which
    `unless` is true: a camera's next frame must not age in a queue.
    """
    made: SimpleQueue[tuple[T] | BaseException | None] = SimpleQueue()
    room, asked_again, abandoned = _tickets(depth), _tickets(0), False

    def read() -> None:
        try:
            room.get()
            for item in items:
                made.put((item,))
                if unless and unless(item):
                    asked_again.get()
                room.get()
                if abandoned:
                    break
            if isinstance(items, Generator):
                items.close()
            made.put(None)
        except BaseException as error:
            made.put(error)

    reader = threading.Thread(target=read, name="npyolo-read", daemon=True)
    reader.start()
    try:
        while (message := made.get()) is not None:
            if isinstance(message, BaseException):
                raise message
            room.put(None)
            yield message[0]
            if unless and unless(message[0]):
                asked_again.put(None)
    finally:
        abandoned = True
        room.put(None)
        asked_again.put(None)
        if not sys.is_finalizing():
            reader.join(PATIENCE)


class WriteBehind(Generic[T]):
    """Calls `function` on each item that is `put`, while the caller goes on, at most `depth` items behind.

    The first error stops the writing, and the next `put` or `close` raises it.
    """

    def __init__(self, function: Callable[[T], object], depth: int) -> None:
        self._function = function
        self._waiting: SimpleQueue[tuple[T] | None] = SimpleQueue()
        self._room = _tickets(depth)
        self._error: BaseException | None = None
        self._done = False
        threading.Thread(target=self._write, name="npyolo-write", daemon=True).start()

    def put(self, item: T) -> None:
        """Hand over an item, which must not change until it is written."""
        self._room.get()
        self._waiting.put((item,))
        self._raise_error()

    def close(self) -> None:
        """Wait until everything is written."""
        self._waiting.put(None)
        if sys.is_finalizing():  # By then the writer can no longer run.
            return
        try:
            self._wait()
        except KeyboardInterrupt:
            self._wait()  # Finish the files in hand. Only a second Ctrl-C gives them up.
            raise
        self._raise_error()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _write(self) -> None:
        while (message := self._waiting.get()) is not None:
            try:
                if self._error is None:
                    self._function(message[0])
            except BaseException as error:
                self._error = error
            self._room.put(None)
        self._done = True
        self._room.put(None)

    def _wait(self) -> None:
        while not self._done:
            self._room.get()

    def _raise_error(self) -> None:
        if self._error is not None:
            raise self._error
