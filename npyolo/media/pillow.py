"""Decoding with Pillow: a picture file, or a user's own image."""

import io
import struct
from contextlib import suppress
from importlib import import_module
from typing import IO, Any

import numpy as np

from npyolo.arrays import Array
from npyolo.media import jpeg
from npyolo.media.frame import ORDINARY, Decoded, check_size

BITS, COLOURS, ORIENTATION, LARGEST = 258, 262, 274, 281  # Tags. The Pillow of Ubuntu 22.04 has no names for them.
_JPEGS = ("JPEG", "MPO")
_STRIP_PIXELS = 1 << 16
_MISSING = {
    "Heif": "HEIC pictures need the extra npyolo[heic]: pip install pillow-heif",
    "Avif": "AVIF pictures need Pillow 11.3 or later: pip install --upgrade pillow",
}
# Pillow refuses these chunks once they unpack to a megabyte, and only a process-wide setting would change that.
_PNG_METADATA = (b"iCCP", b"iTXt", b"zTXt", b"tEXt")
_PNG_EXIF = b"Raw profile type exif\0"  # The text chunk in which ImageMagick keeps the orientation.


def open_image(file: IO[bytes], kind: str) -> Any:
    """An image whose header is read, and whose size is within the limit.

    It uses that one plug-in. `Image.open` would load others too, and warn above 89 megapixels.
    """
    try:
        plug_in = import_module("pillow_heif" if kind == "Heif" else f"PIL.{kind}ImagePlugin")
    except ImportError as error:
        raise ValueError(_MISSING.get(kind, f"picture files need Pillow ({error}): pip install pillow")) from None
    file, significant_bits = _without_metadata(file) if kind == "Png" else (file, None)
    file.seek(0)
    image = getattr(plug_in, f"{kind}ImageFile")(file)
    image.info["significant_bits"] = significant_bits
    check_size(image.height, image.width)
    return image


def decode_file(file: IO[bytes], kind: str, bands: int, bits: int | None) -> Decoded:
    """Any format but TIFF. Of 16-bit colours Pillow keeps only the high bytes, so a second pass reads the low ones."""
    image = open_image(file, kind)
    if bands == 1:
        image.draft("L", None)
    if kind == "Jpeg" and image.mode == "RGB" and (values := jpeg.decode(file, image.height, image.width)) is not None:
        return Decoded(values, orientation=orientation(image))
    is_deep, declared = _stored_depth(image)
    raw_mode, keeps_bands = _raw_mode(image), bands not in ORDINARY
    decoded = decode_image(image, keeps_bands)._replace(declared_bits=declared, may_be_stretched=kind == "Png")
    if not is_deep or decoded.values.itemsize > 1:
        return decoded
    if bits == 16 or (bits is None and declared is None and decoded.values.max() >= 16):
        return decoded  # It uses its top bits, so the high bytes are the picture.
    if not raw_mode.startswith("RGB"):
        raise ValueError("it does not use all of its 16 bits, which in this layout needs bits=16: save it as a PNG")
    twin = open_image(file, kind)
    _set_decoder(twin, "zip" if kind == "Png" else "raw", raw_mode.partition(";")[0] + ";16L")  # The file has 16B.
    return decoded._replace(values=decoded.values.astype(np.uint16) << 8 | decode_image(twin, keeps_bands).values)


def decode_image(image: Any, keeps_bands: bool = False) -> Decoded:
    """As BGR, or with `keeps_bands` as grey, grey and alpha or BGRA if it is that. Deep grey keeps its type."""
    image = _loaded(image)
    turn = 1 if image.format == "TIFF" else orientation(image)  # Loading has set a TIFF upright.
    if image.mode[0] not in "IF":
        mode = image.mode.replace("1", "L")
        return Decoded(pixels(image, mode if keeps_bands and mode in ("L", "LA", "RGBA") else "RGB"), orientation=turn)
    values, tags = np.asarray(image)[..., None], getattr(image, "tag_v2", {})
    if image.format in ("PNG", "PPM") and image.mode == "I":  # Pillow holds some 16-bit files in 32 bits.
        values = values.astype(np.uint16)
    is_negative = tags.get(COLOURS) == 0
    return Decoded(values, orientation=turn, declared_bits=declared_bits(tags), white_is_zero=is_negative)


def pixels(image: Any, mode: str = "RGB") -> Array:
    """A loaded image in that mode, with blue first. It goes strip by strip, so that no whole copy lies between."""
    width, height = image.size
    values, rows = np.empty((height, width, len(mode)), np.uint8), max(_STRIP_PIXELS // width, 1)
    for top in range(0, height, rows):
        strip = image.crop((0, top, width, min(top + rows, height)))
        if strip.mode != mode:
            strip.info.pop("transparency", None)
            strip = strip.convert(mode)
        data = strip.tobytes("raw", mode.replace("RGB", "BGR"))
        values[top : top + rows] = np.frombuffer(data, np.uint8).reshape(-1, width, len(mode))
    return values


def orientation(image: Any) -> int:
    """The EXIF orientation. A damaged or senseless one counts as upright, as it does in a viewer."""
    from PIL import Image

    try:
        tags = image.getexif()
        if image.info.keys() & {"xmp", "XML:com.adobe.xmp"}:  # Pillow heeds an orientation there. Viewers do not.
            tags = Image.Exif()
            tags.load(image.info.get("exif", b""))
        turn = tags.get(ORIENTATION)
    except (SyntaxError, ValueError, OSError, struct.error):
        return 1
    return int(turn) if turn in range(1, 9) else 1


def declared_bits(tags: Any) -> int | None:
    """How many bits a TIFF says that it uses, if that is fewer than the 16 that hold them."""
    if 8 < (stored := max(tags.get(BITS, (1,)))) < 16:
        return int(stored)
    largest = max(tags.get(LARGEST, (0,)))
    return int(largest).bit_length() if largest & (largest + 1) == 0 and 0 < largest < 65535 else None


def _stored_depth(image: Any) -> tuple[bool, int | None]:
    """Whether an unread image is stored in 16 bits, and how many of them its values will use, if the file says."""
    if image.format == "PNG":
        return ";16" in _raw_mode(image), image.info["significant_bits"]
    if image.format == "PPM":
        decoder, _, _, arguments = image.tile[0]
        is_deep = "I;16B" in arguments or (isinstance(arguments, tuple) and arguments[-1] == 65535)
        if is_deep and decoder == "ppm":  # That decoder rounds, where we need the high bytes as they are.
            _set_decoder(image, "raw", "RGB;16B")
    elif image.format == "JPEG2000":
        image.fp.seek(0)
        head = image.fp.read(1 << 16)
        is_deep = head[head.find(b"\xff\x4f\xff\x51") + 42 :][:1] == b"\x0f"  # The precision less 1, in the SIZ marker.
    else:
        return False, None
    return is_deep, None if is_deep else 16  # Pillow stretches any other depth of these two to its own range.


def _raw_mode(image: Any) -> str:
    """Pillow's name for the layout of an unread file's pixels, if it has a single one."""
    arguments = image.tile[0][3] if getattr(image, "tile", None) else None
    return arguments if isinstance(arguments, str) else ""


def _set_decoder(image: Any, decoder: str, raw_mode: str) -> None:
    (tile,) = image.tile
    image.tile = [getattr(tile, "_make", tuple)((decoder, *tile[1:3], raw_mode))]  # Newer Pillows have a NamedTuple.


def _loaded(image: Any) -> Any:
    """The image with its pixels read. Many cameras write a JPEG without its end marker, which is no damage.

    The decoder then only lacks the few bytes that it looks ahead. If any bytes will do there, no pixel is missing.
    """
    try:
        _load_whole(image)
    except OSError:
        if image.format not in _JPEGS or image.fp is None:  # Pillow lets go of a file that its decoder rejects.
            raise
        image.fp.seek(0)
        data = image.fp.read().removesuffix(b"\xff")
        one, other = (open_image(io.BytesIO(data + byte * 8), "Jpeg") for byte in (b"\x00", b"\xaa"))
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
    if image.format in _JPEGS:  # The decoder for arithmetic coding cannot pause for more bytes.
        image.decodermaxblock = jpeg.most_bytes(image.height, image.width)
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


def _without_metadata(file: IO[bytes]) -> tuple[IO[bytes], int | None]:
    """A PNG without its texts and colour profile, and the significant bits that it declares."""
    kept, bits, end = [(0, 8)], None, file.seek(0, io.SEEK_END)
    place = file.seek(8)
    while len(start := file.read(8 + len(_PNG_EXIF))) >= 8:
        length, kind = struct.unpack_from(">I4s", start)
        if kind == b"sBIT":
            bits = max(start[8 : 8 + (3 if length > 2 else 1)], default=None)
        if kind not in _PNG_METADATA or start[8:] == _PNG_EXIF:
            kept.append((place, length + 12))
        place = file.seek(min(place + length + 12, end))
        if kind == b"IEND":
            break
    if sum(length for _, length in kept) >= place:
        return file, bits
    plain = io.BytesIO()
    for place, length in kept:
        file.seek(place)
        plain.write(file.read(min(length, end - place)))
    return plain, bits
