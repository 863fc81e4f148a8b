"""Write a file whole or not at all."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a new binary file that takes the place of `path` if the block ends without an exception.

    A link is followed, and a replaced file's permissions are kept. A device or a pipe cannot be
    replaced, so it is written in place.
    """
    if os.path.exists(path) and not os.path.isfile(path):
        with open(path, "wb") as device:
            yield device
        return
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{os.urandom(8).hex()}.part")
    try:
        with open(draft, "x+b") as file:
            with suppress(OSError):  # There is no old file, or the file system has no permissions.
                draft.chmod(stat.S_IMODE(target.stat().st_mode))
            yield file
        draft.replace(target)
    except BaseException as error:
        with suppress(OSError):
            draft.unlink()
        if isinstance(error, OSError) and error.strerror and _is_about(error, draft):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise


def _is_about(error: OSError, draft: Path) -> bool:
    """Whether the error should name the user's file. A full disk names no file by itself."""
    return error.filename == str(draft) or (error.filename is None and error.errno in _NO_ROOM)
