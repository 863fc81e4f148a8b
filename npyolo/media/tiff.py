"""Decoding a TIFF: the pages that make its picture. Pillow reads plain pages, and tifffile all others."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, takewhile
from typing import IO, Any, NamedTuple

import numpy as np

from npyolo.arrays import Pair
from npyolo.media.frame import MAX_VALUES, ORDINARY, Decoded, check_bands, check_size
from npyolo.media.pillow import BITS, COLOURS, ORIENTATION, declared_bits, decode_image

KIND, WIDTH, HEIGHT, COMPRESSION, DESCRIPTION = 254, 256, 257, 259, 270  # Tags.
BANDS, PLANES, COLOUR_MAP, EXTRA_BANDS, NUMBERS, DNG = 277, 284, 320, 338, 339, 50706
WHITE_IS_ZERO, GREY, RGB, PALETTE, CMYK, YCBCR, LAB = 0, 1, 2, 3, 5, 6, 8  # What the tag COLOURS says.
UNSIGNED, ALPHA = 1, 2
MOST_PREVIEWS = 16  # In a row.

PLAIN_LAYOUTS = {  # Colours, bands and bits.
    *((colours, 1, bits) for colours in (WHITE_IS_ZERO, GREY, PALETTE) for bits in (1, 2, 4, 8)),
    *((GREY, 1, 16), (GREY, 2, 8), (RGB, 3, 8), (RGB, 4, 8), (CMYK, 4, 8), (YCBCR, 3, 8), (LAB, 3, 8)),
}
PLAIN_COMPRESSIONS = (1, 2, 3, 4, 5, 6, 7, 8, 32773, 32946)  # None, fax, LZW, JPEG, Deflate and PackBits.


class Page(NamedTuple):
    number: int
    tags: Any

    @property
    def size(self) -> Pair:
        """The (height, width) once it is upright."""
        height, width = self.tags[HEIGHT], self.tags[WIDTH]
        return (width, height) if self.tags.get(ORIENTATION) in (5, 6, 7, 8) else (height, width)

    @property
    def bands(self) -> int:
        return int(self.tags.get(BANDS, 1))

    @property
    def bits(self) -> int:
        return int(max(self.tags.get(BITS, (1,))))

    @property
    def colours(self) -> int:
        return int(self.tags.get(COLOURS, GREY))


def pages(file: IO[bytes]) -> Iterator[Page]:
    """Those that are no previews. There is at least one."""
    from PIL.TiffImagePlugin import ImageFileDirectory_v2

    file.seek(0)
    head = file.read(16)
    # Pillow knows a BigTIFF only by its little-endian start, so the byte order is passed apart.
    header, is_raw = b"II+\0" + head[4:] if b"+" in head[2:4] else head[:8], head[8:10] == b"CR"
    offset, last, seen = ImageFileDirectory_v2(header, head[:2]).next, -1, set[int]()
    while offset and offset not in seen and len(seen) - last <= MOST_PREVIEWS:
        file.seek(offset)
        tags = ImageFileDirectory_v2(header, head[:2])
        tags.load(file)
        if is_raw or DNG in tags or tags.get(COLOURS) in (32803, 34892):
            raise ValueError("it is a camera's raw file: develop it into a JPEG, PNG or plain TIFF")
        if WIDTH not in tags or HEIGHT not in tags:
            raise ValueError("it is damaged or truncated: a page has no size")
        if not tags.get(KIND, 0) & 1:
            yield Page(last := len(seen), tags)
        seen.add(offset)
        offset = tags.next
    if last < 0:
        raise ValueError("its pages are only previews, as in a camera's raw file: save it as a plain TIFF")


def decode_file(file: IO[bytes], bands: int) -> Decoded:
    """The picture for a model of so many channels, from one page's bands or from pages of one band each.

    As in OpenCV, which reads them for training, a page of four bands has its first three reversed, and its 8-bit
    colours are multiplied by their alpha.
    """
    found = _pages_of_picture(file, bands)
    first, is_ordinary = found[0], bands in ORDINARY
    try:
        parts = [_decode_page(file, page, not is_ordinary or len(found) > 1) for page in found]
    except (ValueError, TypeError, ImportError) as error:
        raise ValueError(f"it is a TIFF of {_layout(first)}, and {error}") from error
    decoded, values = parts[0], parts[0].values
    if len(parts) > 1:
        if len({(part.values.dtype.name, part.white_is_zero, part.orientation) for part in parts}) > 1:
            raise ValueError("its pages hold numbers of different types")
        decoded, values = decoded._replace(channels="rgb"), np.concatenate([part.values for part in parts], axis=2)
    if is_ordinary:
        return decoded._replace(values=values[..., :3])
    if first.bands != 4:
        return decoded._replace(values=values, channels="bgr")  # The bands stay in their order.
    if values.dtype == np.uint8 and first.tags.get(EXTRA_BANDS) == (ALPHA,):
        values[..., :3] = (values[..., :3] * values[..., 3:].astype(np.uint16) + 127) // 255
    return decoded


def _pages_of_picture(file: IO[bytes], bands: int) -> list[Page]:
    """The first page. If the model takes other bands, or the file says that they are channels, those like it too."""
    found = [first := next(rest := pages(file))]
    said = re.search(r'(?s)^ImageJ=.*\nchannels=(\d+)|<OME.*?SizeC="(\d+)"', str(first.tags.get(DESCRIPTION))[:65536])
    channels = int(said[1] or said[2]) if said and first.bands == 1 else 1
    if bands not in ORDINARY or channels > 1:
        alike = takewhile(lambda page: first.bands == page.bands == 1 and page.size == first.size, rest)
        found += islice(alike, bands + MOST_PREVIEWS)
    if bands not in ORDINARY:
        check_bands(first.bands * len(found), bands)
    elif channels > 1 and (channels < 3 or len(found) != channels):
        raise ValueError(f"it is a stack of {channels} channels: save the picture that you mean as RGB or grey")
    check_size(*first.size, first.bands * len(found))
    return found


def _decode_page(file: IO[bytes], page: Page, keeps_bands: bool) -> Decoded:
    from PIL import Image
    from PIL.TiffImagePlugin import TiffImageFile

    tags = page.tags
    starts, lengths = (tags.get(of_strips, tags.get(of_tiles, ())) for of_strips, of_tiles in ((273, 324), (279, 325)))
    if max(map(sum, zip(starts, lengths, strict=False)), default=math.inf) > file.seek(0, os.SEEK_END):
        raise ValueError("it is truncated")  # Given half a page's directory, Pillow would read another page.
    file.seek(0)
    if file.read(4) != b"MM\0+" and _is_plain(page, keeps_bands):
        with suppress(SyntaxError):  # Pillow's word for a layout that it does not know.
            file.seek(0)
            image = TiffImageFile(file)
            image.seek(page.number)
            # The plug-in warns of a large picture when it allocates the pixels itself.
            image.im = Image.new(image.mode, (tags[WIDTH], tags[HEIGHT]), None).im
            return decode_image(image, keeps_bands)
    return _with_tifffile(file, page)


def _is_plain(page: Page, keeps_bands: bool) -> bool:
    tags = page.tags
    return (
        (page.colours, page.bands, page.bits) in PLAIN_LAYOUTS
        and tags.get(COMPRESSION, 1) in PLAIN_COMPRESSIONS
        and set(tags.get(NUMBERS, (UNSIGNED,))) == {UNSIGNED}
        and tags.get(PLANES, 1) == 1  # A pixel's bands lie together.
        and max(tags.get(COLOUR_MAP, (65535,))) > 255  # Old programs wrote 8-bit colours there.
        and (not keeps_bands or tags.get(EXTRA_BANDS, (ALPHA,)) == (ALPHA,))
    )


def _with_tifffile(file: IO[bytes], page: Page) -> Decoded:
    if page.colours > CMYK:
        raise ValueError("npyolo does not read those colours: save it as RGB or grey")
    try:
        import tifffile
    except ImportError:
        raise ImportError("that layout needs the extra npyolo[tiff]: pip install tifffile imagecodecs") from None
    file.seek(0)
    with tifffile.TiffFile(file) as whole:
        stored = whole.pages[page.number]
        if max(math.prod(stored.shaped), math.prod(stored.chunks)) > MAX_VALUES or stored.shaped[1] != 1:
            raise ValueError("it is a volume, or its tiles are larger than any picture may be")
        planes = stored.asarray(squeeze=False, maxworkers=1)[:, 0]
    values, declared = planes.transpose(1, 2, 0, 3).reshape(*planes.shape[1:3], -1), declared_bits(page.tags)
    if page.colours == PALETTE:
        colours = np.array(page.tags[COLOUR_MAP]).reshape(3, -1).T
        values = (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8).take(values[..., 0], axis=0)
    elif page.colours == CMYK:
        if values.dtype.kind != "u" or page.bits not in (8, 16):
            raise ValueError("npyolo reads those colours only in 8 or 16 bits")
        light = (~values[..., :4] >> page.bits - 8).astype(np.uint16)
        values = ((light[..., :3] * light[..., 3:] + 127) // 255).astype(np.uint8)
    elif 1 < page.bits < 8:
        values = (values * np.float32(255 / (2**page.bits - 1))).round().astype(np.uint8)
    turn = page.tags.get(ORIENTATION, 1)
    return Decoded(values, "rgb", turn, declared, white_is_zero=page.colours == WHITE_IS_ZERO)


def _layout(page: Page) -> str:
    numbers = {1: "unsigned", 2: "signed", 3: "floating-point"}.get(page.tags.get(NUMBERS, (UNSIGNED,))[0], "complex")
    colours = {WHITE_IS_ZERO: "inverted grey", GREY: "grey", RGB: "RGB", CMYK: "CMYK"}.get(page.colours, "other")
    planes = ", in separate planes" if page.tags.get(PLANES) == 2 else ""
    return f"{page.bands} {colours} bands of {page.bits}-bit {numbers} values{planes}"
