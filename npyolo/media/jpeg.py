"""Colour JPEGs straight to and from BGR arrays, with the extra `jpeg`.

Its simplejpeg is built on libjpeg-turbo, as Pillow is, and reads the same pixels. But Pillow holds four bytes a pixel
in memory of its own, and on a large photo the copy takes nearly as long as the decoding.
"""

from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import IO, Any

import numpy as np

from npyolo.arrays import Array

QUALITY = 95
LARGE = 1 << 22  # Pixels.
_METADATA = 1 << 24  # The bytes that are read besides those for the pixels. A phone may append a whole video.


@cache
def _library() -> Any:
    with suppress(ImportError):
        return import_module("simplejpeg")


def decode(file: IO[bytes], height: int, width: int) -> Array | None:
    """The pixels of a file whose header gave that size, or None to leave it to Pillow, which judges any damage."""
    if not _library():
        return None
    file.seek(0)
    size = 3 * height * width
    with suppress(ValueError):
        return np.asarray(_library().decode_jpeg(file.read(size + _METADATA), "BGR", buffer=np.empty(size, np.uint8)))
    return None


def encode(picture: Array) -> bytes | None:
    """A large picture's file, or None to leave it to Pillow. That rounds a little less, so small ones are its own."""
    if picture.shape[0] * picture.shape[1] < LARGE or not _library():
        return None
    return bytes(_library().encode_jpeg(np.ascontiguousarray(picture), QUALITY, "BGR", "420"))
