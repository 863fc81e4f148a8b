"""A file that grows piece by piece, and is usable whenever the program or the disk gives out."""

import os
from pathlib import Path

from npyolo_convert.atomic import atomic_write


class GrowingFile:
    """It appears under its name with its first piece, and never ends in half of one."""

    def __init__(self, path: Path) -> None:
        self.path, self.size = path, 0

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
