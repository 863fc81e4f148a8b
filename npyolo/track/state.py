"""The file that keeps the counters' totals from run to run. docs/tracking.md has its format."""

import json
import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from npyolo.track.counting import DIRECTIONS, Counter
from npyolo_convert.atomic import atomic_write

FORMAT, VERSION = "npyolo counts", 1


class StateFile:
    """Opening it gives the counters their earlier totals, by name. The totals of other names stay in the file."""

    def __init__(self, path: str, counters: Sequence[Counter]) -> None:
        if not counters:
            raise ValueError("--state keeps the totals of lines and zones: add a --line or a --zone")
        if os.path.exists(path) and not os.path.isfile(path):
            raise ValueError(f"--state takes a file's name, and {path} is no file")
        self._path, self._counters = Path(os.path.realpath(path)), counters
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            _lock(stack.enter_context(open(f"{self._path}.lock", "wb")).fileno(), path)
            self._stored = _read(self._path)
            for counter in counters:
                if stored := self._stored.get(counter.name):
                    if stored["kind"] != _kind(counter):
                        raise ValueError(f"in {path}, {counter.name} is a {stored['kind']}: choose another name")
                    counter.resume({int(source): counts for source, counts in stored["sources"].items()})
            self.save()  # A file that cannot be written shows now, not at the first crossing.
            self._lock = stack.pop_all()

    def save(self) -> None:
        """The old file stays until the new one is whole on the disk."""
        self._stored |= {one.name: {"kind": _kind(one), "sources": one.by_source()} for one in self._counters}
        with atomic_write(self._path) as file:
            file.write(json.dumps({"format": FORMAT, "version": VERSION, "counters": self._stored}).encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())

    def close(self) -> None:
        with self._lock:
            self.save()


def _kind(counter: Counter) -> str:
    return type(counter).__name__.lower()


def _lock(descriptor: int, path: str) -> None:
    """Two processes would overwrite each other's totals. The system frees the lock however its holder ends."""
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        raise OSError(f"another npyolo keeps its totals in {path}: give each its own --state") from None


def _read(path: Path) -> dict[str, Any]:
    if not path.exists() or not path.stat().st_size:
        return {}
    try:
        with path.open("rb") as file:
            state = json.loads(file.read() if file.peek(1).lstrip().startswith(b"{") else b"")  # It may be a video.
        if state["format"] == FORMAT and state["version"] > VERSION:
            raise OSError(f"{path} has version {state['version']}, and this npyolo reads up to {VERSION}: upgrade it")
        if state["format"] == FORMAT and all(map(_is_sound, state["counters"].values())):
            return dict(state["counters"])
    except (ValueError, KeyError, TypeError, AttributeError):
        pass
    raise ValueError(f"{path} is not a file of npyolo's totals, or is damaged: it is left as it is")


def _is_sound(stored: Any) -> bool:
    sources = stored["sources"]
    counts = [count for source in sources.values() for direction in DIRECTIONS for count in source[direction].values()]
    return "kind" in stored and all(map(str.isdecimal, sources)) and all(type(n) is int and n >= 0 for n in counts)
