"""Picture files and Pillow images, as upright uint8 BGR arrays."""

from __future__ import annotations

import io
import os
import re
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from npyolo.arrays import Array, Pair
from npyolo.media.arrays import ORDINARY, check_bands, check_channels, check_size, from_array
from npyolo.media.depth import Depth, narrowed
from npyolo.text import printable

if TYPE_CHECKING:
    from PIL.Image import Image

HEAD_BYTES = 32  # Enough to know a format by.
MAX_STREAM_BYTES = 1 << 29  # Of a download or a pipe, which must be held in memory.
_STRIP_PIXELS = 1 << 16

# A file's first bytes choose its Pillow plug-in. `Image.open` would load others too, and warn above 89 megapixels.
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
_MISSING = {
    "Heif": "HEIC pictures need the extra npyolo[heic]: pip install pillow-heif",
    "Avif": "AVIF pictures need Pillow 11.3 or later: pip install --upgrade pillow",
}

_ORIENTATION, _PHOTOMETRIC = 274, 262  # Tags. The Pillow of Ubuntu 22.04 has no names for them.
# EXIF orientation: the constant of Pillow's that sets the picture upright.
_TURNS = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}


def read_picture(source: Any, channels: str = "bgr", bands: int = 3, bits: int | None = None) -> Array:
    """The upright (height, width, 3) uint8 BGR picture in a path, bytes, a file object, a Pillow image or an array.

    `channels` is the order of an array. The other kinds know their own.
    `bands` is how many channels the model takes. For 1, a JPEG file gives the grey that it stores, as it did in
    training. For 2, 4 or more, the picture must have that many, and keeps them.
    `bits` is how many bits a 16-bit picture uses, if it does not say so itself.
    """
    check_channels(channels)
    if isinstance(source, np.ndarray):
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


def _from_users_image(image: Any, bands: int, bits: int | None) -> Array:
    name, is_unread = str(getattr(image, "filename", "") or "the Pillow image"), bool(getattr(image, "tile", None))
    if is_unread and image.fp and image.format in ("TIFF", "PNG", "PPM", "JPEG2000") and image.tell() == 0:
        return decode(image.fp, name, bands, bits)  # Left to itself, Pillow loses low bytes, and scrambles some TIFFs.
    with _naming_damage(name):
        if is_unread and image.fp is None:
            raise ValueError("it was closed before it was read: use it inside its `with` block, or pass its path")
        check_size(image.height, image.width)
        depth = Depth(image)
        if image.mode[0] in "IF" and bands in ORDINARY:
            return _from_deep_grey(_loaded(image), depth, bits)
        return from_pillow(_loaded(image), bands=bands)


def picture_format(head: bytes) -> str | None:
    """The format of a file that starts with `head`, or None if it is no picture."""
    return next((name for name, start in _FORMATS.items() if re.match(start, head, re.DOTALL)), None)


def is_still_picture(path: str) -> bool:
    """Whether the file is a picture by its contents. An animated GIF is not: it is a video."""
    with suppress(Exception), open(path, "rb") as file:  # Whoever goes on to read the file reports the damage.
        kind = picture_format(file.read(HEAD_BYTES))
        return not _open(file).is_animated if kind == "Gif" else kind is not None
    return False


def decode(file: IO[bytes], name: str, bands: int = 3, bits: int | None = None) -> Array:
    """The picture in a binary file, from its start. `name` is for the error message."""
    if isinstance(file, io.TextIOBase):
        raise TypeError(f'{printable(name)} is open as text: open it with mode "rb"')
    with _naming_damage(name):
        file = file if hasattr(file, "seekable") and file.seekable() else read_stream(file)
        image = _open(file)
        if image is None or (image.format == "TIFF" and bands not in ORDINARY):
            from npyolo.media import tiff

            return tiff.read_bands(file, bands, bits, _loaded)
        if bands == 1:
            image.draft("L", None)
        depth = Depth(image)
        if image.mode[0] in "IF" and bands in ORDINARY:
            return _from_deep_grey(_loaded(image), depth, bits)
        picture = from_pillow(_loaded(image), bands=bands)
        if not depth.is_deep or bits == 16 or (bits is None and depth.declared is None and picture.max() >= 16):
            return picture
        if not depth.has_low_bytes:
            raise ValueError("it does not use all of its 16 bits, which in this layout needs bits=16: save it as a PNG")
        depth.keep_low_bytes(twin := _open(file))
        values = picture.astype(np.uint16) << 8 | from_pillow(_loaded(twin), bands=bands)
        return from_array(values, "bgr", depth.bits(values, bits), bands)


def picture_size(path: str | os.PathLike[str]) -> Pair:
    """The (height, width) of `read_picture(path)`, from the header. A PNG is decoded: its EXIF may come last."""
    with open(path, "rb") as file, _naming_damage(os.fspath(path)):
        image = _open(file)
        if image is None or image.format == "TIFF":
            from npyolo.media import tiff

            return next(tiff.pages(file)).size
        width, height = image.size
        return (width, height) if _orientation(image) >= 5 else (height, width)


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


def _open(file: IO[bytes]) -> Any:
    """A Pillow image whose header is read and whose size is within the limit; None for a TIFF that it cannot read."""
    file.seek(0)
    head = file.read(HEAD_BYTES)
    file.seek(0)
    kind = picture_format(head)
    if kind is None:
        raise ValueError("it is not a picture in a format that npyolo knows" if head else "it is empty")
    try:
        plug_in = import_module("pillow_heif" if kind == "Heif" else f"PIL.{kind}ImagePlugin")
    except ImportError as error:
        raise ValueError(_MISSING.get(kind, f"picture files need Pillow ({error}): pip install pillow")) from None
    if kind == "Tiff":
        from npyolo.media import tiff

        return tiff.open_page(file, next(tiff.pages(file)))
    significant_bits = None
    if kind == "Png":
        from npyolo.media.png import without_metadata

        file, significant_bits = without_metadata(file)
        file.seek(0)
    image = getattr(plug_in, f"{kind}ImageFile")(file)
    image.info["significant_bits"] = significant_bits
    check_size(image.height, image.width)
    return image


def _loaded(image: Any) -> Any:
    """The image with its pixels read. Many cameras write a JPEG without its end marker, which is no damage.

    The decoder then only lacks the few bytes that it looks ahead. If any bytes will do there, no pixel is missing.
    """
    try:
        _load_whole(image)
    except OSError:
        if image.format not in ("JPEG", "MPO"):
            raise
        image.fp.seek(0)
        data = read_stream(image.fp).getvalue().removesuffix(b"\xff")
        one, other = (_open(io.BytesIO(data + byte * 8)) for byte in (b"\x00", b"\xaa"))
        for padded in (one, other):
            padded.draft(image.mode, None)
        with suppress(OSError):
            if _load_whole(one).tobytes() == _load_whole(other).tobytes():
                return one
        raise
    return image


def _load_whole(image: Any) -> Any:
    """Some libraries tell Pillow, for the whole process, to fill a truncated picture with grey. We want to know."""
    if not getattr(image, "tile", None):
        image.load()
        return image
    source = image.load_read if image.format == "PNG" else lambda size: image.fp.read(size)

    def read(size: int) -> bytes:
        with suppress(struct.error, IndexError):
            if data := source(size):
                return bytes(data)
        raise OSError("image file is truncated")

    image.load_read = read
    try:
        image.load()
    finally:
        del image.load_read
    return image


def from_pillow(image: Image, orientation: int | None = None, bands: int = 3) -> Array:
    """A loaded image as an upright BGR array. It goes strip by strip, so that no whole copy lies between the two."""
    from PIL import Image

    mode, order = ("RGB", "BGR") if bands in ORDINARY else ("RGBA", "BGRA") if bands == 4 else ("LA", "LA")
    if bands not in ORDINARY:
        has_alpha = image.mode in ("RGBA", "LA")
        check_bands(len(image.mode) if has_alpha else min(len(image.getbands()), 3), bands)
    orientation = orientation or _turn_left_to_do(image)
    sideways = orientation >= 5
    height, width = image.size if sideways else image.size[::-1]
    picture = np.empty((height, width, len(mode)), np.uint8)
    rows = max(_STRIP_PIXELS // width, 1)
    for top in range(0, height, rows):
        bottom = min(top + rows, height)
        start, stop = (height - bottom, height - top) if orientation in (3, 4, 7, 8) else (top, bottom)
        strip = image.crop((start, 0, stop, width) if sideways else (0, start, width, stop))
        if strip.mode != mode:
            strip.info.pop("transparency", None)
            strip = strip.convert(mode)
        if orientation in _TURNS:
            strip = strip.transpose(getattr(Image, _TURNS[orientation]))
        picture[top:bottom] = np.frombuffer(strip.tobytes("raw", order), np.uint8).reshape(-1, width, len(mode))
    return picture


def _turn_left_to_do(image: Image) -> int:
    return 1 if image.format == "TIFF" else _orientation(image)  # Loading has set a TIFF upright.


def _orientation(image: Image) -> int:
    """The EXIF orientation. A damaged or senseless one counts as upright, as it does in a viewer."""
    from PIL import Image

    try:
        tags = image.getexif()
        if image.info.keys() & {"xmp", "XML:com.adobe.xmp"}:  # Pillow heeds an orientation there. Viewers do not.
            tags = Image.Exif()
            tags.load(image.info.get("exif", b""))
        orientation = tags.get(_ORIENTATION)
    except (SyntaxError, ValueError, OSError, struct.error):
        return 1
    return int(orientation) if orientation in _TURNS else 1


def _from_deep_grey(image: Image, depth: Depth, bits: int | None) -> Array:
    """Pillow's own conversion would clip it to white."""
    from PIL.Image import fromarray

    values = np.asarray(image)
    if image.mode == "I":  # 32-bit integers: Pillow holds some 16-bit files so, and 8-bit images on request.
        values = narrowed(values).astype(np.uint16) if image.format in ("PNG", "PPM") else narrowed(values)
    grey = from_array(values, bits=depth.bits(values, bits) if values.dtype.kind == "u" else None)[..., 0]
    if image.mode.startswith("I;16") and getattr(image, "tag_v2", {}).get(_PHOTOMETRIC) == 0:
        grey = ~grey  # A TIFF whose white is zero. Pillow turns only those of 8 bits.
    return from_pillow(fromarray(grey), _turn_left_to_do(image))
