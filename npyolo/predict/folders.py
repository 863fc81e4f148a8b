"""The folders that runs save into, and the names of each input's files in them."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from npyolo.media.files import free_name
from npyolo.text import numbered
from npyolo_kernels.system import fork_safe_lock

_LOCK = fork_safe_lock()


class Stems:
    """Hands out names that differ on any file system. A video's name also holds name_1, name_2 and so on."""

    def __init__(self) -> None:
        self._numbers: dict[str, Iterator[int]] = defaultdict(lambda: count(1))
        self._owners: dict[str, object] = {}  # `setdefault` lets only one thread take a name.
        self._videos: set[str] = set()
        self._frame_like: set[str] = set()  # "clip", once "clip_7" is taken.

    def claim(self, wanted: str, is_video: bool) -> str:
        me = object()
        while True:
            stem = numbered(wanted, next(self._numbers[_folded(wanted)]), ".")  # A dash numbers one picture's crops.
            key = _folded(stem)
            before, _, number = key.rpartition("_")
            video = before if number.isdecimal() else ""
            clashes = video in self._videos or (is_video and key in self._frame_like)
            if not clashes and self._owners.setdefault(key, me) is me:
                break
        self._frame_like.add(video)
        if is_video:
            self._videos.add(key)
        return stem


def _folded(name: str) -> str:
    """Windows and macOS ignore case, and macOS also how an accent is encoded."""
    return unicodedata.normalize("NFD", name).casefold()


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
