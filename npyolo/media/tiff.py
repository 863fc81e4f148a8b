"""TIFF's pages and bands. Pillow reads some layouts rightly, and returns nonsense for others: those go to tifffile."""

import math
import os
from collections.abc import Iterator
from itertools import islice, takewhile
from typing import IO, Any, NamedTuple

import numpy as np

from npyolo.arrays import Array, Pair
from npyolo.media.arrays import MAX_VALUES, ORDINARY, check_bands, check_size, from_array
from npyolo.media.depth import declared_bits, narrowed

KIND, WIDTH, HEIGHT, BITS, COMPRESSION, COLOURS, ORIENTATION = 254, 256, 257, 258, 259, 262, 274
BANDS, PLANES, PALETTE, EXTRA_BANDS, NUMBERS, DNG = 277, 284, 320, 338, 339, 50706
WHITE_IS_ZERO, GREY, RGB, CMYK = 0, 1, 2, 5
UNSIGNED, ALPHA = 1, 2
MOST_PREVIEWS = 16  # In a row.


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


def pages(file: IO[bytes]) -> Iterator[Page]:
    """Those that are no previews. There is at least one."""
    from PIL.TiffImagePlugin import ImageFileDirectory_v2

    file.seek(0)
    header = file.read(16)
    header, is_raw = header if b"+" in header[2:4] else header[:8], header[8:10] == b"CR"
    offset, last, seen = ImageFileDirectory_v2(header).next, -1, set[int]()
    while offset and offset not in seen and len(seen) - last <= MOST_PREVIEWS:
        file.seek(offset)
        tags = ImageFileDirectory_v2(header)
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


def open_page(file: IO[bytes], page: Page) -> Any:
    """A Pillow image that is not yet loaded, or None if Pillow would misread the page."""
    from PIL import Image
    from PIL.TiffImagePlugin import TiffImageFile

    check_size(*page.size, page.bands)
    if not _pillow_reads(page.tags):
        return None
    file.seek(0)
    try:
        image = TiffImageFile(file)
        image.seek(page.number)
    except SyntaxError as error:
        if "pixel mode" in str(error) or "samples per pixel" in str(error):
            return None
        raise
    if image.palette and max(page.tags[PALETTE]) < 256:  # As old programs wrote it. Pillow would make it black.
        image.palette.palette = bytes(page.tags[PALETTE])
    # The plug-in warns of a large picture when it allocates the pixels itself.
    image.im = Image.new(image.mode, (page.tags[WIDTH], page.tags[HEIGHT]), None).im
    return image


def read_bands(file: IO[bytes], bands: int, bits: int | None, load: Any) -> Array:
    """The picture for a model of so many channels, from one page's bands or from pages of one band each.

    As in OpenCV, which reads them for training, a page of three or four bands has its first three reversed, and
    8-bit colours are multiplied by their alpha. `load` reads the pixels of a Pillow image.
    """
    found = [first := next(rest := pages(file))]
    if bands not in ORDINARY:
        alike = takewhile(lambda page: first.bands == page.bands == 1 and page.size == first.size, rest)
        found += islice(alike, bands + MOST_PREVIEWS)
        check_bands(first.bands * len(found), bands)
        check_size(*first.size, bands)
    try:
        planes = [_values(file, page, load) for page in found]
        if len({plane.dtype.name for plane in planes}) > 1:
            raise ValueError("its pages hold numbers of different types")
        values = np.concatenate(planes, axis=2) if len(planes) > 1 else planes[0]
        values = values[..., :3] if bands in ORDINARY else values
        if values.dtype.kind == "i" or (values.dtype.kind == "u" and values.itemsize > 2):
            values = narrowed(values)
        if bands == 4 and values.dtype == np.uint8 and first.tags.get(EXTRA_BANDS) == (ALPHA,):
            values = np.dstack([(values[..., :3] * values[..., 3:].astype(np.uint16) + 127) // 255, values[..., 3]])
            values = values.astype(np.uint8)
        if values.dtype.kind == "u" and (declared := declared_bits(first.tags)):
            bits = 16 if declared < 8 or values.max() >> declared else declared
        return from_array(values, "rgb" if bands in ORDINARY or first.bands == 4 else "bgr", bits, bands)
    except (ValueError, TypeError, ImportError) as error:
        raise ValueError(f"it is a TIFF of {_layout(first.tags)}, and {error}") from error


def _values(file: IO[bytes], page: Page, load: Any) -> Array:
    """An upright page as (height, width, bands), in its own type."""
    tags = page.tags
    if tags.get(COLOURS, GREY) not in (GREY, RGB):
        raise ValueError("npyolo does not read those colours: save it as RGB or grey")
    starts, lengths = (tags.get(of_strips, tags.get(of_tiles, ())) for of_strips, of_tiles in ((273, 324), (279, 325)))
    if max(map(sum, zip(starts, lengths, strict=False)), default=math.inf) > file.seek(0, os.SEEK_END):
        raise ValueError("it is truncated")  # Given half a page's directory, Pillow would read another page.
    is_plain = page.bands == 1 or (max(tags[BITS]) == 8 and tags.get(EXTRA_BANDS, (ALPHA,)) == (ALPHA,))
    if is_plain and (image := open_page(file, page)) and len(image.getbands()) == page.bands:
        return np.atleast_3d(np.asarray(load(image)))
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
    values: Array = planes.transpose(1, 2, 0, 3).reshape(*planes.shape[1:3], -1)
    turn = tags.get(ORIENTATION)
    values = values[:: -1 if turn in (3, 4, 6, 7) else 1, :: -1 if turn in (2, 3, 7, 8) else 1]
    return values.swapaxes(0, 1) if turn in (5, 6, 7, 8) else values


def _pillow_reads(tags: Any) -> bool:
    import PIL

    bands, colours, is_packed = tags.get(BANDS, 1), tags.get(COLOURS, GREY), tags.get(COMPRESSION, 1) != 1
    bits = max(tags.get(BITS, (1,)))
    if colours in (WHITE_IS_ZERO, GREY) and bands > 2:  # Only the first band would be left.
        return False
    if set(tags.get(NUMBERS, (UNSIGNED,))) != {UNSIGNED} and (
        bits == 8 or colours != GREY or (is_packed and tags.prefix == b"MM")
    ):
        return False
    if tags.get(PLANES, 1) == 2 and 0 in tags.get(EXTRA_BANDS, ()) and int(PIL.__version__.split(".")[0]) < 13:
        return False
    if tags.get(PLANES, 1) == 2 and not is_packed:
        return bits == 8 and (bands, colours, tags.get(EXTRA_BANDS, ())) in (
            *((1, GREY, ()), (3, RGB, ()), (4, RGB, (2,)), (4, CMYK, ())),
        )
    return True


def _layout(tags: Any) -> str:
    numbers = {1: "unsigned", 2: "signed", 3: "floating-point"}.get(tags.get(NUMBERS, (UNSIGNED,))[0], "complex")
    colours = {WHITE_IS_ZERO: "inverted grey", GREY: "grey", RGB: "RGB", CMYK: "CMYK"}.get(tags.get(COLOURS), "other")
    planes = ", in separate planes" if tags.get(PLANES) == 2 else ""
    return f"{tags.get(BANDS, 1)} {colours} bands of {max(tags.get(BITS, (1,)))}-bit {numbers} values{planes}"
