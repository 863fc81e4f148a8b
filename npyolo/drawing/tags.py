"""Labels on coloured tags: their pixels, and their places."""

import re
from collections import defaultdict
from functools import lru_cache

import numpy as np

from npyolo.arrays import Array, Pair
from npyolo.drawing.fonts import line_height, text_mask, text_width
from npyolo.drawing.pixels import mixed
from npyolo.drawing.style import Colour

Rectangle = tuple[int, int, int, int]  # left, top, right, bottom; the last two lie just outside

_SMALLEST_TEXT = 9
_ID_NAME_SCORE = re.compile(r"(#[0-9]+ |)(.*?)( [0-9.]+|)", re.DOTALL)


class Tag:
    """A text on a coloured ground. To fit `room`, its letters are made smaller, and then some go from the middle."""

    def __init__(self, text: str, font: str, size: int, colour: Colour, ink: Colour | None, room: Pair) -> None:
        pieces, kept = _pieces(text), len(text)
        while True:
            width = 2 * round(size / 4) + sum(text_width(piece, font, size) for piece in pieces)
            if size > _SMALLEST_TEXT and (width >= room[1] or 1.3 * size > room[0]):
                size = max(int(size * 0.9), _SMALLEST_TEXT)
            elif width >= room[1] and kept > 1:
                kept = kept * 9 // 10
                pieces = _pieces(f"{text[: kept - kept // 3]}..{text[len(text) - kept // 3 :]}")
            else:
                break
        self.shape = line_height(size), width
        self._pieces, self._look = pieces, (font, size, colour, ink or ink_for(colour))

    def paste(self, picture: Array, left: int, top: int) -> None:
        margin = _margin(*self._look[1:3])
        pixels = np.concatenate([margin, *(_painted(piece, *self._look) for piece in self._pieces), margin], axis=1)
        window = picture[top : top + self.shape[0], left : left + self.shape[1]]
        window[...] = pixels[: len(window), : window.shape[1]]


def _pieces(text: str) -> list[str]:
    """Ids and scores differ from frame to frame, and setting type is slow. So each of their digits is a piece."""
    match = _ID_NAME_SCORE.fullmatch(text)
    assert match
    return [*match[1], match[2], *match[3]]


@lru_cache(maxsize=512)
def _painted(text: str, font: str, size: int, colour: Colour, ink: Colour) -> Array:
    shades = mixed(np.array(colour, np.uint8), np.array(ink, np.uint8), np.arange(256, dtype=np.uint16)[:, None])
    return shades.take(text_mask(text, font, size), axis=0)


@lru_cache(maxsize=64)
def _margin(size: int, colour: Colour) -> Array:
    return np.full((line_height(size), round(size / 4), 3), colour, np.uint8)


@lru_cache(maxsize=64)
def ink_for(colour: Colour) -> Colour:
    """Black or white, whichever has more contrast with a BGR colour."""
    blue, green, red = ((part / 255) ** 2.2 for part in colour)
    return (0, 0, 0) if 0.2126 * red + 0.7152 * green + 0.0722 * blue > 0.22 else (255, 255, 255)


class Layout:
    """Finds each tag a place at which it can only be read as its own box's.

    That is at the box's left edge: on top of it, or else inside at the top, inside at the bottom, or under it. A tag
    at the top of a box looks like that box's, so it moves only to where no other box of its colour has its top.

    The picture is held as bands of a few rows, each an integer with a bit for each column. So the time for a tag does
    not grow with the crowd.
    """

    def __init__(self, shape: Pair, font_size: int) -> None:
        self._shape, self._band = shape, max(font_size // 5, 1)
        self._taken = [0] * (shape[0] // self._band + 2)
        self._tops: dict[tuple[Colour, int], int] = defaultdict(int)

    def add_box(self, box: Rectangle, colour: Colour) -> None:
        self._tops[colour, box[1] // self._band] |= _columns(box[0], box[2])

    def place(self, size: Pair, box: Rectangle, colour: Colour) -> tuple[int, int]:
        """The left and top for a tag of that height and width, where it hides least of the earlier ones."""
        (height, width), (left, top, _, bottom) = size, box
        left, lowest = max(min(left, self._shape[1] - width), 0), max(self._shape[0] - height, 0)
        columns, inside = _columns(left, left + width), min(top, lowest)
        best = top - height if top >= height else inside
        least = self._hidden(best, height, columns)
        for y in (inside, bottom - height, bottom):
            if least and inside <= y <= lowest and (hidden := self._hidden(y, height, columns)) < least:
                near = self._bands(max(y - height // 2, top + self._band), y + height + height // 2)
                if not any(self._tops.get((colour, band), 0) & columns for band in near):
                    best, least = y, hidden
        for band in self._bands(best, best + height):
            self._taken[band] |= columns
        return left, best

    def _hidden(self, top: int, height: int, columns: int) -> int:
        return sum((self._taken[band] & columns).bit_count() for band in self._bands(top, top + height))

    def _bands(self, top: int, bottom: int) -> range:
        return range(top // self._band, min(bottom // self._band, len(self._taken)))


def _columns(left: int, right: int) -> int:
    return (1 << max(right - left, 0)) - 1 << left
