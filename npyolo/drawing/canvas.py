"""Shapes and tags on a BGR array, for `plot` and `Annotator`. Nothing here knows of Results."""

from collections.abc import Sequence

import numpy as np

from npyolo.arrays import Array, Pair
from npyolo.drawing.palette import LIMB_COLOURS, LIMBS, POINT_COLOURS, colour_of
from npyolo.drawing.pixels import blend, stroke
from npyolo.drawing.style import Colour
from npyolo.drawing.tags import Layout, Rectangle, Tag
from npyolo.vision.patches import Patches

Label = tuple[str, str]  # A text, and a font that can write it.


class Canvas:
    """Draws in place, on a contiguous array. Coordinates are continuous: pixel (0, 0) reaches from 0 to 1."""

    def __init__(self, picture: Array, line_width: float | None, font_size: float | None) -> None:
        self.picture = picture
        self.shape: Pair = picture.shape[0], picture.shape[1]
        self.width = max(round(line_width or max(0.0015 * (sum(self.shape) + 3), 2)), 1)
        natural = 5 * self.width + 5 if line_width else max(0.0105 * sum(self.shape), 12)
        self.font_size = max(round(font_size or natural), 1)
        self._layout = Layout(self.shape, self.font_size)
        self._rows: dict[Colour, Array] = {}

    def frames(self, boxes: Array, width: int | None = None) -> list[Rectangle]:
        """The outer edges of lines that are centred on boxes (N, 4), moved inside the picture."""
        grown = boxes + np.array([-1, -1, 1, 1]) * ((self.width if width is None else width) // 2)
        inside = np.fmin(np.fmax(grown, 0), self.shape[::-1] * 2)  # NaN becomes 0.
        return list(map(tuple, np.rint(inside).astype(int).tolist()))

    def fill(self, left: int, top: int, right: int, bottom: int, colour: Colour) -> None:
        """NumPy copies a row of pixels far faster than it repeats one."""
        if colour not in self._rows:
            self._rows[colour] = np.frombuffer(bytes(colour) * self.shape[1], np.uint8).reshape(-1, 3)
        self.picture[top:bottom, left:right] = self._rows[colour][left:right]

    def rectangle(self, frame: Rectangle, colour: Colour, width: int) -> None:
        """An outline whose outer edge is `frame`."""
        left, top, right, bottom = frame
        right, bottom = max(right, left + 1), max(bottom, top + 1)
        width = max(min(width, (right - left) // 2, (bottom - top) // 2), 1)
        self.fill(left, top, right, top + width, colour)
        self.fill(left, top, left + width, bottom, colour)
        self.fill(right - width, top, right, bottom, colour)
        self.fill(left, bottom - width, right, bottom, colour)
        self._layout.add_box(frame, colour)

    def lines(self, paths: Sequence[Array], colours: Sequence[Colour]) -> None:
        """A smooth line through each path's points (P, 2)."""
        if paths:
            ends = [np.concatenate([path[part] for path in paths]) for part in (np.s_[:-1], np.s_[1:])]
            repeated = np.repeat(colours, [max(len(path) - 1, 0) for path in paths], axis=0)
            stroke(self.picture, np.stack(ends, axis=1), repeated, self.width)

    def polygons(self, corners: Array, colours: Sequence[Colour]) -> list[Rectangle]:
        """Draw closed outlines (N, P, 2), the first on top. Return each one's highest corner, as its tag's frame."""
        self.lines(list(np.concatenate([corners, corners[:, :1]], axis=1))[::-1], colours[::-1])
        return self.frames(np.tile(corners[np.arange(len(corners)), corners[..., 1].argmin(axis=1)], 2))

    def skeletons(
        self, points: Array, least: float, radius: float | None, joined: bool, colour: Colour | None = None
    ) -> None:
        """Keypoints (N, K, 2 or 3) with a confidence of `least` or more. Only COCO's 17 can be joined."""
        visible = points[..., 2] >= least if points.shape[2] == 3 else np.ones(points.shape[:2], bool)
        is_coco = points.shape[1] == len(POINT_COLOURS)
        if is_coco and joined:
            who, limb = np.nonzero(visible[:, LIMBS].all(axis=2))
            colours = np.tile(colour, (len(limb), 1)) if colour else LIMB_COLOURS[limb]
            stroke(self.picture, points[who[:, None], LIMBS[limb], :2], colours, self.width)
        if radius != 0:
            who, point = np.nonzero(visible)
            own = POINT_COLOURS if is_coco and not colour else [colour or colour_of(i) for i in range(points.shape[1])]
            dots = points[who, point, None, :2].repeat(2, axis=1)
            stroke(self.picture, dots, np.reshape(own, (-1, 3))[point], 2 * (radius or self.width + 1))

    def masks(self, masks: Patches, colours: Sequence[Colour], opacity: float) -> None:
        """Tint each, with a solid rim inside it. Large ones come first, so that small ones stay in sight."""
        edge = max(self.width // 2, 1)
        for index in sorted(range(len(masks)), key=lambda index: -masks.patches[index].size):
            left, top, coverage = masks.coverage(index, self.shape)
            if coverage.size:
                height, width = coverage.shape
                padded, inner = np.pad(coverage, edge), coverage.copy()
                for x, y in ((0, edge), (2 * edge, edge), (edge, 0), (edge, 2 * edge)):
                    np.minimum(inner, padded[y : y + height, x : x + width], out=inner)
                clear = (inner.astype(np.uint16) * round(256 * (1 - opacity)) >> 8).astype(np.uint8)
                blend(self.picture, left, top, coverage - clear, colours[index % len(colours)])

    def tags(
        self, labels: Sequence[Label], frames: Sequence[Rectangle], colours: Sequence[Colour], ink: Colour | None
    ) -> None:
        """Write each label on a tag at its frame. The first has the first choice of place, and lies on top."""
        tags = [
            Tag(*label, self.font_size, colour, ink, self.shape) for label, colour in zip(labels, colours, strict=True)
        ]
        places = list(map(self._layout.place, (tag.shape for tag in tags), frames, colours))
        for tag, place in zip(tags[::-1], places[::-1], strict=True):
            tag.paste(self.picture, *place)

    def caption(self, label: Label, left: int, top: int, colour: Colour, ink: Colour | None) -> int:
        """Write on a tag at a given place, or the nearest inside the picture, and return its height."""
        tag = Tag(*label, self.font_size, colour, ink, self.shape)
        top, left = (
            max(min(at, room - side), 0) for at, room, side in zip((top, left), self.shape, tag.shape, strict=True)
        )
        tag.paste(self.picture, left, top)
        return tag.shape[0]
