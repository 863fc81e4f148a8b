"""A progress bar that appears only once the work has turned out to be long."""

import sys
from contextlib import AbstractContextManager, nullcontext
from importlib.util import find_spec
from time import monotonic
from typing import Any

PATIENCE = 1.0  # seconds


class Progress:
    """The bar is on standard error, if that is a terminal. Short work never imports tqdm, and a bundle may lack it."""

    def __init__(self) -> None:
        self._due = monotonic() + PATIENCE
        self._bar: Any = None

    def show(self, done: int, total: int | None) -> None:
        if self._bar is None:
            if done == total or monotonic() < self._due or not sys.stderr.isatty() or not find_spec("tqdm"):
                return
            from tqdm import tqdm

            self._bar = tqdm(initial=done, total=total, unit=" pictures", leave=False, dynamic_ncols=True)
        self._bar.total = total
        self._bar.update(done - self._bar.n)

    def aside(self) -> AbstractContextManager[None]:
        """What is printed inside this goes above the bar."""
        return nullcontext() if self._bar is None else self._bar.external_write_mode()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
