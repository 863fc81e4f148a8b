"""Pictures that are stored in 16 bits: how many of them a file says it uses, and getting at all of them."""

import sys
from typing import Any

import numpy as np

from npyolo.arrays import Array

BITS_PER_SAMPLE, MAX_SAMPLE_VALUE, PLANES = 258, 281, 284  # TIFF's tags.


def declared_bits(tags: Any) -> int | None:
    """How many bits a TIFF says that it uses, if that is fewer than the 16 that hold them."""
    if 8 < (stored := max(tags.get(BITS_PER_SAMPLE, (1,)))) < 16:
        return int(stored)
    largest = max(tags.get(MAX_SAMPLE_VALUE, (0,)))
    return int(largest).bit_length() if largest & (largest + 1) == 0 and 0 < largest < 65535 else None


def narrowed(values: Array) -> Array:
    """Wide or signed integers as uint8 if they all fit, or else as uint16."""
    if values.min() < 0 or values.max() > 65535:
        raise ValueError("the picture holds values outside 0..65535: scale it to 8 or 16 bits")
    return values.astype(np.uint16 if values.max() > 255 else np.uint8)


class Depth:
    """What the header of a Pillow image says. Pillow keeps only the high bytes of a colour picture."""

    def __init__(self, image: Any) -> None:
        self.is_deep = image.mode[0] == "I"
        self.declared: int | None = image.info.get("significant_bits")
        self._may_be_stretched = image.format == "PNG"
        self._is_exact = False  # Whether the values surely lie as `declared` says.
        self._tiles: list[tuple[Any, ...]] = [tuple(tile) for tile in getattr(image, "tile", None) or ()]
        tags = getattr(image, "tag_v2", {})
        self.declared, self._is_exact = declared_bits(tags) or self.declared, 12 in tags.get(BITS_PER_SAMPLE, ())
        if self._tiles and image.format in ("PPM", "JPEG2000"):
            self._see_scaled_format(image)
        self.is_deep |= ";16" in self._raw_mode() and image.format != "BMP"
        self.has_low_bytes = self._raw_mode().startswith(("RGB;16", "RGBA;16", "RGBX;16")) and tags.get(PLANES) != 2

    def _see_scaled_format(self, image: Any) -> None:
        """Pillow stretches these formats' values to its own range."""
        decoder, box, offset, arguments = self._tiles[0]
        if image.format == "PPM":
            uses_16 = arguments[-1] == 65535 or "I;16B" in arguments
            if uses_16 and decoder == "ppm":
                image.tile = self._tiles = _tiles(image, [("raw", box, offset, ("RGB;16B", 0, 1))])
        else:
            image.fp.seek(0)
            head = image.fp.read(1 << 16)
            uses_16 = head[head.find(b"\xff\x4f\xff\x51") + 42 :][:1] == b"\x0f"
        self.is_deep |= uses_16
        if not uses_16:
            self.declared, self._is_exact = 16, True

    def _raw_mode(self) -> str:
        arguments = self._tiles[0][3] if self._tiles else ""
        return str(arguments[0] if isinstance(arguments, tuple) else arguments)

    def keep_low_bytes(self, twin: Any) -> None:
        """Make another unread image of the same file load the other byte of each value."""
        mode = self._raw_mode()
        is_little = mode[-1] == "L" or (mode[-1] == "N" and sys.byteorder == "little")
        other = mode[:-1] + ("B" if is_little else "L")
        twin.tile = _tiles(
            twin, [(*t[:3], (other, *t[3][1:]) if isinstance(t[3], tuple) else other) for t in self._tiles]
        )

    def bits(self, values: Array, given: int | None) -> int | None:
        """The bits that the values use: the file's word first, then the user's."""
        if self.declared is None or self._is_exact:
            return self.declared or given
        if self.declared < 8 or values.max() >> self.declared:
            return 16
        # PNG's standard has the values stretched to all 16 bits, but cameras leave them as they are. Stretched ones
        # that fit are very dark, and leave the low bits unused.
        is_dark = values.max() < 0.75 * 2**self.declared and (values & np.uint16(0xFFFF >> self.declared)).max() <= 1
        return 16 if is_dark and self._may_be_stretched and given != self.declared else self.declared


def _tiles(image: Any, plain: list[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
    """In the tuple type that this version of Pillow uses."""
    make = getattr(image.tile[0], "_make", tuple)
    return [make(tile) for tile in plain]
