"""Shapes and tags on a Pillow image. Nothing here knows of detections."""

from collections.abc import Sequence
from math import isqrt

import numpy as np
from PIL import Image, ImageDraw

from npyolo.arrays import Array
from npyolo.results.fonts import text_mask, text_width
from npyolo.results.style import Colour

Rectangle = tuple[int, int, int, int]  # left, top, right, bottom; the last two lie just outside

_SMOOTHING = 4  # Pillow draws no smooth lines, so they are drawn this much larger and then reduced.
_SMOOTHING_PIXELS = 1 << 22  # Fewer times larger, where the larger drawing would pass this.
_FAR = 1 << 26  # Pillow counts in 32 bits.
_SMALLEST_TEXT = 9


class Canvas:
    """Draws in place. Coordinates are continuous: pixel (0, 0) reaches from 0 to 1."""

    def __init__(self, image: Image.Image, font_size: int, ink: Colour | None = None) -> None:
        self.image, self.font_size, self._ink = image, font_size, ink
        self._pen = ImageDraw.Draw(image)
        self._tags = np.zeros((0, 4), int)

    def rectangle(self, box: Rectangle, colour: Colour, width: int) -> None:
        """An outline whose outer edge is `box`."""
        left, top, right, bottom = box
        width = max(min(width, (right - left) // 2, (bottom - top) // 2), 1)
        self._pen.rectangle((left, top, max(right - 1, left), max(bottom - 1, top)), outline=colour, width=width)

    def line(self, points: Array, colour: Colour, width: float) -> None:
        """A smooth line with round ends through points (P, 2). One point gives a dot."""
        near = [(x, y) for x, y in points.tolist() if abs(x) < _FAR and abs(y) < _FAR]  # NaN is not near.
        if not near:
            return
        (xs, ys), reach = zip(*near, strict=True), width / 2 + 1
        left, right = max(int(min(xs) - reach), 0), min(int(max(xs) + reach) + 1, self.image.width)
        top, bottom = max(int(min(ys) - reach), 0), min(int(max(ys) + reach) + 1, self.image.height)
        if right <= left or bottom <= top:
            return
        scale = min(max(isqrt(_SMOOTHING_PIXELS // ((right - left) * (bottom - top))), 1), _SMOOTHING)
        mask = Image.new("L", ((right - left) * scale, (bottom - top) * scale))
        pen, radius = ImageDraw.Draw(mask), max(width * scale - 1, 0) / 2
        centres = [((x - left) * scale, (y - top) * scale) for x, y in near]
        pen.line(centres, 255, round(width * scale))
        for x, y in centres:
            pen.ellipse((x - radius, y - radius, x + radius, y + radius), 255)
        self.image.paste(colour, (left, top), mask.reduce(scale))

    def region(self, left: int, top: int, coverage: Array, colour: Colour, opacity: float, edge: int) -> None:
        """Tint a region, given as a patch of 0..255, and draw a solid rim of width `edge` inside it."""
        if coverage.size:
            height, width = coverage.shape
            padded, inner = np.pad(coverage, edge), coverage.copy()
            for x, y in ((0, edge), (2 * edge, edge), (edge, 0), (edge, 2 * edge)):
                np.minimum(inner, padded[y : y + height, x : x + width], out=inner)
            clear = (inner.astype(np.uint16) * round(256 * (1 - opacity)) >> 8).astype(np.uint8)
            self.image.paste(colour, (left, top), Image.fromarray(coverage - clear))

    def tag(self, text: str, font: str, box: Rectangle, colour: Colour) -> None:
        """Write on a coloured tag at the edge of `box`, where it hides least of the earlier tags."""
        tag = self._make_tag(text, font, colour)
        left, top, right, bottom = box
        rows = (top - tag.height, top, bottom, bottom - tag.height, top + tag.height)
        corners = [(x, y) for x in (left, right - tag.width) for y in rows if y >= 0]
        self._paste_tag(tag, corners)

    def caption(self, text: str, font: str, left: int, top: int, colour: Colour) -> int:
        """Write on a coloured tag at a given place, and return its bottom."""
        tag = self._make_tag(text, font, colour)
        self._paste_tag(tag, [(left, top)])
        return top + tag.height

    def _make_tag(self, text: str, font: str, colour: Colour) -> Image.Image:
        text, size = self._fit(text, font, self.font_size)
        letters = text_mask(text, font, size)
        tag = Image.new("RGB", (letters.width + 2 * _margin(size), letters.height), colour)
        tag.paste(self._ink or _ink_for(colour), (_margin(size), 0), letters)
        return tag

    def _fit(self, text: str, font: str, size: int) -> tuple[str, int]:
        """Make the letters smaller until the tag fits the picture, and then drop some from the middle."""

        def too_wide(text: str) -> bool:
            return text_width(text, font, size) + 2 * _margin(size) >= self.image.width

        while size > _SMALLEST_TEXT and (too_wide(text) or 1.3 * size > self.image.height):
            size = max(int(size * 0.9), _SMALLEST_TEXT)
        short, kept = text, len(text)
        while kept > 1 and too_wide(short):
            kept = kept * 9 // 10
            short = f"{text[: kept - kept // 3]}..{text[len(text) - kept // 3 :]}"
        return short, size

    def _paste_tag(self, tag: Image.Image, corners: Sequence[tuple[int, int]]) -> None:
        """Move the corners so that the tag is inside the picture, and take the first that hides least."""
        starts = np.maximum(np.minimum(corners, np.subtract(self.image.size, tag.size)), 0)
        places = np.concatenate([starts, starts + tag.size], axis=1)
        low = np.maximum(places[:, None, :2], self._tags[:, :2])
        high = np.minimum(places[:, None, 2:], self._tags[:, 2:])
        place = places[np.maximum(high - low, 0).prod(axis=2).sum(axis=1).argmin()]
        self._tags = np.vstack([self._tags[-300:], place])  # Past so many, little is legible, and time stays linear.
        self.image.paste(tag, tuple(place.tolist()))


def _margin(size: int) -> int:
    return round(size / 4)


def _ink_for(colour: Colour) -> Colour:
    """Black or white, whichever has more contrast with `colour`."""
    red, green, blue = ((part / 255) ** 2.2 for part in colour)
    return (0, 0, 0) if 0.2126 * red + 0.7152 * green + 0.0722 * blue > 0.22 else (255, 255, 255)
