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


@cache
def _library() -> Any:
    with suppress(Exception):  # Picamera2 brings a copy too, which may be old, or built for another NumPy.
        library = import_module("simplejpeg")
        return library if tuple(map(int, library.__version__.split(".")[:2])) >= (1, 9) else None


def most_bytes(height: int, width: int) -> int:
    """As much of a file as is read at once. A phone may append a whole video to the picture."""
    return 3 * height * width + (16 << 20)


def decode(file: IO[bytes], height: int, width: int) -> Array | None:
    """The pixels of a file whose header gave that size, or None to leave it to Pillow, which judges any damage."""
    if not _library():
        return None
    file.seek(0)
    data, pixels = file.read(most_bytes(height, width)), np.empty(3 * height * width, np.uint8)
    with suppress(ValueError):
        return np.asarray(_library().decode_jpeg(data, "BGR", buffer=pixels))
    return None


def encode(picture: Array) -> bytes | None:
    """A large picture's file, or None to leave it to Pillow. Pillow's transform is finer, and quick on small ones."""
    if picture.shape[0] * picture.shape[1] < LARGE or not _library():
        return None
    return bytes(_library().encode_jpeg(np.ascontiguousarray(picture), QUALITY, "BGR", "420"))
