"""A file that grows piece by piece, and is usable whenever the program or the disk gives out."""

import os
from itertools import count
from pathlib import Path
from weakref import WeakValueDictionary

from npyolo.text import numbered
from npyolo_convert.atomic import atomic_write
from npyolo_kernels.system import fork_safe_lock

_LOCK = fork_safe_lock()
_OWNERS: "WeakValueDictionary[str, GrowingFile]" = WeakValueDictionary()


class GrowingFile:
    """It appears under its name with its first piece, and never ends in half of one.

    While it exists it has its name to itself: another that wants the same becomes name.2.
    """

    def __init__(self, path: Path) -> None:
        names = (path.with_stem(numbered(path.stem, number, ".")) for number in count(1))
        with _LOCK:
            self.path = next(name for name in names if _OWNERS.setdefault(os.path.abspath(name), self) is self)
        self.size = 0

    def append(self, piece: bytes) -> None:
        if not self.size:
            with atomic_write(self.path) as file:
                file.write(piece)
        elif piece:
            try:
                with self.path.open("ab") as file:
                    file.write(piece)
            except OSError as error:
                os.truncate(self.path, self.size)
                raise OSError(error.errno, error.strerror, os.fspath(self.path)) from None
        self.size += len(piece)
