"""Write a file whole or not at all."""

import errno
import os
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_NAMING = threading.Lock()


@contextmanager
def atomic_write(path: str | os.PathLike[str], replace: bool = True) -> Iterator[BinaryIO]:
    """Yield a new binary file that takes the place of `path` if the block ends without an exception.

    A link is followed, and a replaced file's permissions are kept. A device or a pipe cannot be
    replaced, so it is written in place. Without `replace`, a name that is taken by then is a FileExistsError.
    """
    if replace and os.path.exists(path) and not os.path.isfile(path):
        with open(path, "wb") as device:
            yield device
        return
    target = Path(os.path.realpath(path) if replace else path)
    draft = target.with_name(f".{os.urandom(8).hex()}.part")
    try:
        with open(draft, "x+b") as file:
            with suppress(OSError):  # There is no old file, or the file system has no permissions.
                draft.chmod(stat.S_IMODE(target.stat().st_mode))
            yield file
        if replace:
            draft.replace(target)
        else:
            _take_name(draft, target)
    except BaseException as error:
        with suppress(OSError):
            draft.unlink()
        if isinstance(error, OSError) and error.strerror and _is_about(error, draft):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise


def _take_name(draft: Path, target: Path) -> None:
    """Unlike renaming, linking fails if the name is taken. FAT, as on a memory card, has no links."""
    try:
        os.link(draft, target)
    except OSError:
        with _NAMING:
            if os.path.lexists(target):
                raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(draft)) from None
            draft.rename(target)
    else:
        draft.unlink()


def _is_about(error: OSError, draft: Path) -> bool:
    """Whether the error should name the user's file. A full disk names no file by itself."""
    return error.filename == str(draft) or (error.filename is None and error.errno in _NO_ROOM)
