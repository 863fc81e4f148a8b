"""A picture's one way in: open its source, decode it with `pillow` or `tiff`, and hand the values to `arrays`."""

import io
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

import numpy as np

from npyolo.arrays import Array, Pair
from npyolo.media import pillow, tiff
from npyolo.media.arrays import check_channels, from_array, from_decoded
from npyolo.media.frame import ORDINARY, Decoded, check_size
from npyolo.text import printable

HEAD_BYTES = 32  # Enough to know a format by.
MAX_STREAM_BYTES = 1 << 29  # Of a download or a pipe, which must be held in memory.

# The first bytes of each format, by the name of its plug-in in Pillow.
_FORMATS = {
    "Jpeg": rb"\xff\xd8\xff",
    "Png": rb"\x89PNG",
    "WebP": rb"RIFF....WEBP",
    "Tiff": rb"II[*+]\0|MM\0[*+]",
    "Bmp": rb"BM.{13}\0\0\0",
    "Gif": rb"GIF8[79]a",
    "Avif": rb"....ftyp(....)*avi[fs]",
    "Heif": rb"....ftyp(hei[cxms]|hev[cxms]|mif1|msf1)",
    "Jpeg2K": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "Ppm": rb"P[1-6]\s+[#\d]",
}
_DEEP_FORMATS = ("TIFF", "PNG", "PPM", "JPEG2000")  # Those that can hold 16 bits.


def read_picture(source: Any, channels: str = "bgr", bands: int = 3, bits: int | None = None) -> Array:
    """The upright (height, width, 3) uint8 BGR picture in a path, bytes, a file object, a Pillow image or an array.

    `channels` is the order of an array. The other kinds know their own.
    `bands` is how many channels the model takes. For 1, a JPEG file gives the grey that it stores, as it did in
    training. For 2, 4 or more, the picture must have that many, and keeps them.
    `bits` is how many bits a 16-bit picture uses, if it does not say so itself.
    """
    check_channels(channels)
    if isinstance(source, np.ndarray):
        _check_not_cut(source, bits)
        return from_array(source, channels, bits, bands)
    if isinstance(source, str | os.PathLike):
        with open(source, "rb") as file:
            return decode(file, os.fspath(source), bands, bits)
    if isinstance(source, bytes | bytearray | memoryview):
        return decode(io.BytesIO(source), "the bytes", bands, bits)
    if isinstance(source, getattr(sys.modules.get("PIL.Image"), "Image", ())):
        return _from_users_image(source, bands, bits)
    if hasattr(source, "read"):
        return decode(source, str(getattr(source, "name", "the file")), bands, bits)
    if source is None:
        raise TypeError("the picture is None, as cv2.imread or a camera gives when it fails: check the path or camera")
    raise TypeError(
        f"cannot read a picture from {type(source).__name__}: pass a path, bytes, a file, a Pillow image or an array"
    )


def decode(file: IO[bytes], name: str, bands: int = 3, bits: int | None = None) -> Array:
    """The picture in a binary file, from its start. `name` is for the error message."""
    if isinstance(file, io.TextIOBase):
        raise TypeError(f'{printable(name)} is open as text: open it with mode "rb"')
    with _naming_damage(name):
        file = file if hasattr(file, "seekable") and file.seekable() else read_stream(file)
        return from_decoded(_decoded(file, bands, bits), bits, bands)


def _decoded(file: IO[bytes], bands: int, bits: int | None) -> Decoded:
    kind = _format_of(file)
    return tiff.decode_file(file, bands) if kind == "Tiff" else pillow.decode_file(file, kind, bands, bits)


def _from_users_image(image: Any, bands: int, bits: int | None) -> Array:
    path, is_unread = getattr(image, "filename", ""), bool(getattr(image, "tile", None))
    name = str(path or "the Pillow image")
    if is_unread and image.fp and image.format in _DEEP_FORMATS and image.tell() == 0:
        return decode(image.fp, name, bands, bits)  # Left to itself, Pillow loses low bytes, and scrambles some TIFFs.
    with _naming_damage(name):
        if is_unread and image.fp is None:
            raise ValueError("it was closed before it was read: use it inside its `with` block, or pass its path")
        check_size(image.height, image.width)
        decoded = pillow.decode_image(image, bands not in ORDINARY)
        is_black = image.format in _DEEP_FORMATS and decoded.values.max() < 16
        _check_not_cut(decoded.values, 12 if bits is None and is_black and _holds_16_bits(path) else bits)
        return from_decoded(decoded, bits, bands)


def _holds_16_bits(path: str) -> bool:
    with suppress(Exception), open(path, "rb") as file:  # The file may have gone since Pillow read it.
        return _decoded(file, 3, 12).values.itemsize == 2
    return False


def _check_not_cut(values: Array, bits: int | None) -> None:
    """Pillow and cv2.imread keep only the high bytes of a 16-bit picture, and of 12 bits that leaves 0 to 15."""
    if bits and bits < 16 and values.dtype == np.uint8 and 0 < values.max(initial=0) < 1 << bits - 8:
        raise ValueError(
            f"its values reach only {values.max()}, as when a picture of {bits} bits has lost its low bytes: "
            "pass its path, or a uint16 array, with bits="
        )


def picture_format(head: bytes) -> str | None:
    """The format of a file that starts with `head`, or None if it is no picture."""
    return next((name for name, start in _FORMATS.items() if re.match(start, head, re.DOTALL)), None)


def is_still_picture(path: str) -> bool:
    """Whether the file is a picture by its contents. An animated GIF is not: it is a video."""
    with suppress(Exception), open(path, "rb") as file:  # Whoever goes on to read the file reports the damage.
        kind = picture_format(file.read(HEAD_BYTES))
        return not pillow.open_image(file, kind).is_animated if kind == "Gif" else kind is not None
    return False


def picture_size(path: str | os.PathLike[str]) -> Pair:
    """The (height, width) of `read_picture(path)`, from the header. A PNG is decoded: its EXIF may come last."""
    with open(path, "rb") as file, _naming_damage(os.fspath(path)):
        if (kind := _format_of(file)) == "Tiff":
            return next(tiff.pages(file)).size
        image = pillow.open_image(file, kind)
        return (image.width, image.height) if pillow.orientation(image) >= 5 else (image.height, image.width)


def _format_of(file: IO[bytes]) -> str:
    file.seek(0)
    if kind := picture_format(head := file.read(HEAD_BYTES)):
        return kind
    raise ValueError("it is not a picture in a format that npyolo knows" if head else "it is empty")


@contextmanager
def _naming_damage(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Pillow's plug-ins report damage with exceptions of many kinds.
        raise ValueError(printable(f"cannot read {name}: {str(error) or type(error).__name__}")) from error


def read_stream(stream: IO[bytes] | io.RawIOBase) -> io.BytesIO:
    """A file in memory that holds the rest of `stream`."""
    file = io.BytesIO()
    while chunk := stream.read(1 << 20):
        if file.tell() + len(chunk) > MAX_STREAM_BYTES:
            raise ValueError(f"it is longer than the limit of {MAX_STREAM_BYTES >> 20} MB")
        file.write(chunk)
    return file
