"""What the files of each input are called, less their suffix."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from itertools import count

from npyolo.text import numbered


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
