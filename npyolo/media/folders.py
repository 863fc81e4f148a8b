"""The folders that runs save into."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from npyolo.text import numbered
from npyolo_kernels.system import fork_safe_lock

if TYPE_CHECKING:
    from npyolo.media.stems import Stems

_LOCK = fork_safe_lock()


@dataclass(frozen=True, eq=False)
class Run:
    folder: Path
    stems: Stems
    is_new: bool  # Whether this very call has made the folder, so that it holds no file of the user's.


class Runs:
    """Where one model has saved. Its later calls, on any thread, go on in the same folder."""

    def __init__(self) -> None:
        self._runs: dict[tuple[int, str], Run] = {}  # By process and wanted folder.
        self.latest: Path | None = None

    def join(self, wanted: Path, exist_ok: bool) -> Run:
        from npyolo.media.stems import Stems

        if exist_ok:
            is_new = not wanted.is_dir()
            return Run(make_folder(wanted, exist_ok), Stems(), is_new)
        key = os.getpid(), os.path.abspath(wanted)
        with _LOCK:
            if (earlier := self._runs.get(key)) and earlier.folder.is_dir():
                return replace(earlier, is_new=False)
            run = self._runs[key] = Run(make_folder(wanted), Stems(), is_new=True)
            return run


def make_folder(wanted: Path, exist_ok: bool = False) -> Path:
    """Create `wanted`, or else wanted-2 and so on. Creating is the test, so two processes never get the same one."""
    wanted.parent.mkdir(parents=True, exist_ok=True)
    if exist_ok:
        wanted.mkdir(exist_ok=True)
        return wanted
    while True:
        with suppress(FileExistsError):
            (folder := free_name(lambda number: Path(numbered(str(wanted), number)))).mkdir()
            return folder


def free_name(name: Callable[[int], Path]) -> Path:
    """A free one of name(1), name(2) and so on that follows a taken one. Doubling, then halving, finds it at once."""
    taken, free = 0, 1
    while os.path.lexists(name(free)):
        taken, free = free, 2 * free
    while free - taken > 1:
        middle = (taken + free) // 2
        taken, free = (middle, free) if os.path.lexists(name(middle)) else (taken, middle)
    return name(free)
