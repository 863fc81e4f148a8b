"""What a result carries for counting: which tracks are alive, and what each line or zone has counted so far."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from npyolo.arrays import Array, Pair
from npyolo.drawing.style import Style
from npyolo.text import printable

COLOUR, RIM = 255, 24  # Greys. No class has these, and one of the two stands out on any ground.


@dataclass(frozen=True)
class Roster:
    """What the tracker knows after one frame. A series is the tracks of one camera or video, from id 1 to a reset."""

    series: bytes
    step: int  # How many frames the series has had.
    ids: frozenset[int]  # Its tracks that are alive, whether they are seen or not.
    living: frozenset[bytes]  # All the series that can still go on.


@dataclass(frozen=True, eq=False)
class Tally:
    name: str
    points: Array  # A line's two ends, or a zone's corners.
    counts: dict[str, dict[str, int]]  # For "in" and "out", the crossings by class name.
    dwell: dict[int, float | None] | None = None  # For each id that is seen in a zone, its seconds there.

    def summary(self) -> dict[str, Any]:
        inside = {} if self.dwell is None else {"occupancy": len(self.dwell)}
        return {"counter": self.name, **self.counts, **inside}

    def __str__(self) -> str:
        inside = "" if self.dwell is None else f"{len(self.dwell)} inside, "
        totals = ", ".join(f"{sum(counts.values())} {direction}" for direction, counts in self.counts.items())
        return f"{printable(self.name)}: {inside}{totals}"

    def draw(self, picture: Array, style: Style) -> None:
        """Put the outline and the totals on a picture, in place. A line has an arrow that points in."""
        from npyolo.drawing.fonts import OWN, font_for, named_font, text_mask

        height, width = picture.shape[:2]
        thickness = max(round(style.line_width or max(0.001 * (height + width), 2)), 1)
        corners = tuple(complex(x, y) for x, y in self.points.tolist())
        for grey, where in zip((RIM, COLOUR), _outline(corners, thickness, (height, width)), strict=True):
            picture[where] = grey
        size = max(round(style.font_size or max(0.0105 * (height + width), 12)), 1)
        letters = np.asarray(text_mask(f" {self} ", font_for(str(self), named_font(style.font)) or OWN, size))
        tag = np.maximum(letters, RIM)[:height, :width, None]
        left, top = np.rint(self.points[0].clip(0, (width - tag.shape[1], height - len(tag)))).astype(int).tolist()
        picture[top : top + len(tag), left : left + tag.shape[1]] = tag


@lru_cache(maxsize=64)
def _outline(corners: tuple[complex, ...], thickness: int, shape: Pair) -> list[tuple[Array, ...]]:
    """The pixels of the rim and of the line itself, which are the same in every frame. A corner is x + iy."""
    from PIL import Image, ImageDraw

    strokes = [(*corners, *corners[:2])]
    if len(corners) == 2:
        start, end = corners
        middle, along = (start + end) / 2, (end - start) / abs(end - start) * 3 * thickness
        tip = middle - 4j * along
        strokes = [corners, (middle, tip), (tip + (1j - 1) * along, tip, tip + (1j + 1) * along)]
    mask = Image.new("L", shape[::-1])
    for value, width in ((1, thickness + 2), (2, thickness)):
        for stroke in strokes:
            ImageDraw.Draw(mask).line([(z.real, z.imag) for z in stroke], value, width, "curve")
    return [np.nonzero(np.asarray(mask) == value) for value in (1, 2)]
