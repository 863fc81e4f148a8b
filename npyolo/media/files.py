"""The files that we write. A picture appears whole or not at all, and a growing file is usable at every moment."""

from __future__ import annotations

import io
import os
import zlib
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import numpy as np

from npyolo.arrays import Array
from npyolo.media import jpeg
from npyolo.text import numbered, printable
from npyolo_convert.atomic import atomic_write
from npyolo_kernels.system import fork_safe_lock

if TYPE_CHECKING:
    from PIL.Image import Image

_JPEG_SIDE = 65500
_LOCK = fork_safe_lock()
_OWNERS: WeakValueDictionary[str, GrowingFile] = WeakValueDictionary()


def to_pillow(picture: Array) -> Image:
    """A new RGB image of a BGR picture."""
    from PIL import Image

    pixels: Any = np.ascontiguousarray(picture)  # Every Pillow reads an array in place. Old ones refuse a memoryview.
    return Image.frombytes("RGB", (picture.shape[1], picture.shape[0]), pixels, "raw", "BGR")


def _as_rgbx(picture: Array) -> Image:
    """The same in an array's memory, which for a large photo is ready in a fifth of the time that Pillow's own takes.

    A pixel with the byte before it, read backwards, is R, G, B and a byte that does not count.
    """
    from PIL import Image

    (height, width), pixels = picture.shape[:2], np.ascontiguousarray(picture)
    words: Any = np.empty(height * width, "<u4")
    words[1:] = np.ndarray(len(words) - 1, ">u4", pixels, 2, 3)
    words.view(np.uint8)[:3] = pixels[0, 0, ::-1]
    return Image.frombuffer("RGBX", (width, height), words, "raw", "RGBX", 0, 1)


def photo_suffix(picture: Array) -> str:
    """The suffix to save a picture with when the user names none: JPEG's, unless it is too long for that."""
    return ".jpg" if max(picture.shape) <= _JPEG_SIDE else ".png"


def write_picture(picture: Array, path: Path) -> None:
    """Write the whole file or none of it, in the format that its suffix names."""
    _write(_encoded(picture, path), path, replace=True)


def write_new_picture(picture: Array, wanted: Path) -> Path:
    """Write under a free name of `wanted`, wanted-2 and so on. Nothing is replaced, whoever else is writing."""
    encoded = _encoded(picture, wanted)
    while True:
        with suppress(FileExistsError):
            _write(encoded, path := free_name(lambda n: wanted.with_stem(numbered(wanted.stem, n))), replace=False)
            return path


def _encoded(picture: Array, path: Path) -> bytes:
    from PIL import Image

    suffix = path.suffix.lower()
    kind = "JPEG" if suffix == ".jpg" else Image.registered_extensions().get(suffix)  # The latter loads all plug-ins.
    if kind is None or (kind != "JPEG" and kind not in Image.SAVE):
        raise ValueError(f"cannot write a picture as {printable(path.name)}: end the name with .jpg or .png")
    if kind == "JPEG" and (data := jpeg.encode(picture)):
        return data
    encoded = io.BytesIO()  # Given a real file, Pillow overlooks a write that a full disk cuts short.
    if kind == "JPEG":
        _as_rgbx(picture).save(encoded, kind, quality=jpeg.QUALITY)
    elif kind == "PNG":  # A photo has few repeats other than runs, and seeking them is what takes time.
        to_pillow(picture).save(encoded, kind, compress_level=1, compress_type=zlib.Z_RLE)
    else:
        to_pillow(picture).save(encoded, kind)
    return encoded.getvalue()


def _write(data: bytes, path: Path, replace: bool) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path, replace) as file:
        file.write(data)


def append(piece: bytes, path: Path) -> None:
    """Add all of the piece to a file, or none of it. A new file appears whole."""
    if not os.path.lexists(path):
        with suppress(FileExistsError):
            return _write(piece, path, replace=False)
    size = path.stat().st_size
    try:
        with path.open("ab") as file:
            file.write(piece)
    except OSError as error:
        os.truncate(path, size)
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


def free_name(name: Callable[[int], Path]) -> Path:
    """A free one of name(1), name(2) and so on that follows a taken one. Doubling, then halving, finds it at once."""
    taken, free = 0, 1
    while os.path.lexists(name(free)):
        taken, free = free, 2 * free
    while free - taken > 1:
        middle = (taken + free) // 2
        taken, free = (middle, free) if os.path.lexists(name(middle)) else (taken, middle)
    return name(free)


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
            append(piece, self.path)
        self.size += len(piece)
