"""Picture files, written whole or not at all."""

import io
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from npyolo.arrays import Array
from npyolo.media.folders import free_name
from npyolo.media.png_writer import encode_png
from npyolo.text import numbered, printable
from npyolo_convert.atomic import atomic_write

_JPEG_SIDE = 65500


def to_pillow(picture: Array) -> Image.Image:
    """A new RGB image of a BGR picture."""
    pixels: Any = np.ascontiguousarray(picture)  # Every Pillow reads an array in place. Old ones refuse a memoryview.
    return Image.frombytes("RGB", (picture.shape[1], picture.shape[0]), pixels, "raw", "BGR")


def _as_rgbx(picture: Array) -> Image.Image:
    """The same in an array's memory, which for a large photo is ready in a fifth of the time that Pillow's own takes.

    A pixel with the byte before it, read backwards, is R, G, B and a byte that does not count.
    """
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
    suffix = path.suffix.lower()
    if suffix == ".png":
        return encode_png(picture)
    kind = "JPEG" if suffix == ".jpg" else Image.registered_extensions().get(suffix)  # The latter loads all plug-ins.
    if kind is None or (kind != "JPEG" and kind not in Image.SAVE):
        raise ValueError(f"cannot write a picture as {printable(path.name)}: end the name with .jpg or .png")
    encoded = io.BytesIO()  # Given a real file, Pillow overlooks a write that a full disk cuts short.
    if kind == "JPEG":
        _as_rgbx(picture).save(encoded, kind, quality=95)
    else:
        to_pillow(picture).save(encoded, kind)
    return encoded.getvalue()


def _write(data: bytes, path: Path, replace: bool) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path, replace) as file:
        file.write(data)
