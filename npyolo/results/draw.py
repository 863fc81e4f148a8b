"""Results drawn on their picture."""

import warnings
from typing import Any

import numpy as np
from PIL.Image import Image

from npyolo.arrays import Array
from npyolo.media.files import to_pillow
from npyolo.media.pictures import read_picture
from npyolo.results.canvas import Canvas, Rectangle
from npyolo.results.containers import OBB, Masks, Objects
from npyolo.results.fonts import OWN, font_for, named_font
from npyolo.results.records import top_classes
from npyolo.results.results import Results
from npyolo.results.style import Colour, Style
from npyolo.text import printable

# Neighbours differ in both hue and lightness, since classes with close numbers are often seen together.
PALETTE: tuple[Colour, ...] = (
    (0, 200, 120),
    (255, 170, 0),
    (40, 100, 245),
    (225, 30, 110),
    (0, 205, 235),
    (135, 65, 235),
    (250, 225, 40),
    (215, 50, 30),
    (150, 225, 50),
    (255, 130, 200),
    (0, 125, 130),
    (255, 125, 60),
    (140, 185, 255),
    (175, 30, 190),
    (120, 245, 205),
    (150, 90, 30),
    (200, 160, 255),
    (40, 130, 40),
    (255, 195, 160),
)
_PANEL: Colour = (24, 26, 32)
_MASK_OPACITY = 0.42
_VISIBLE = 0.5  # A keypoint of less confidence is left out.
_LONGEST_NAME = 60

# COCO's 17 points: the nose, then left and right of eyes, ears, shoulders, elbows, wrists, hips, knees and ankles.
_MIDDLE, _LEFT, _RIGHT = PALETTE[6], PALETTE[4], PALETTE[11]
_POINT_COLOURS = (_MIDDLE, *(_LEFT, _RIGHT) * 8)
_LIMBS = (
    ((3, 1, 0, 2, 4), _MIDDLE),
    ((5, 6), _MIDDLE),
    ((11, 12), _MIDDLE),
    ((9, 7, 5, 11, 13, 15), _LEFT),
    ((10, 8, 6, 12, 14, 16), _RIGHT),
)


def colour_of(number: float) -> Colour:
    """Class 0, which in COCO is the person that is seen with everything else, shares its colour with no other."""
    return PALETTE[1 + (int(number) - 1) % (len(PALETTE) - 1) if number else 0]


def draw(results: Results, style: Style, background: Any = None) -> Image:
    """A new image of the picture, or of `background`, with the results on it."""
    image = to_pillow(read_picture(results.orig_img if background is None else background))
    _Drawing(image, results, style).draw()
    if results.tallies:
        picture = np.array(image)[..., ::-1]
        for tally in results.tallies:
            tally.draw(picture, style)
        image = to_pillow(picture)
    return image


class _Drawing:
    def __init__(self, image: Image, results: Results, style: Style) -> None:
        self.results, self.style = results, style
        self.font = named_font(style.font)
        sides = sum(image.size)
        self.width = max(round(style.line_width or max(0.0015 * (sides + 3), 2)), 1)
        natural = 5 * self.width + 5 if style.line_width else max(0.0105 * sides, 12)
        ink = None if style.txt_color is None else (style.txt_color[2], style.txt_color[1], style.txt_color[0])
        self.canvas = Canvas(image, max(round(style.font_size or natural), 1), ink)
        self.colours = self._colours()

    def _colours(self) -> list[Colour]:
        objects = self.results.objects
        if objects is not None and self.style.color_mode == "class":
            return [colour_of(cls) for cls in objects.cls.tolist()]
        numbers = range(len(self.results)) if objects is None or objects.id is None else objects.id.tolist()
        return [colour_of(number) for number in numbers]

    def draw(self) -> None:
        results, style, objects = self.results, self.style, self.results.objects
        if results.masks and style.masks:
            self._masks(results.masks)
        if objects and style.trails:
            self._trails(objects)
        if objects and style.boxes:
            self._outlines(objects)
        if results.keypoints:
            for points in results.keypoints.data.numpy():
                self._skeleton(points)
        if objects and style.boxes and style.labels:
            self._labels(objects)
        if style.probs:
            self._top_classes()

    def _masks(self, masks: Masks) -> None:
        """Large ones first, so that small ones stay in sight."""
        patches, shape = masks.patches, self.canvas.image.size[::-1]
        for index in sorted(range(len(patches)), key=lambda index: -patches.patches[index].size):
            colour = self.colours[index % len(self.colours)] if self.colours else colour_of(index)
            self.canvas.region(*patches.coverage(index, shape), colour, _MASK_OPACITY, max(self.width // 2, 1))

    def _trails(self, objects: Objects) -> None:
        for track, colour in zip([] if objects.id is None else objects.id.tolist(), self.colours, strict=False):
            if len(points := self.results.trails.get(int(track), ())) > 1:
                self.canvas.line(np.asarray(points), colour, self.width)

    def _outlines(self, objects: Objects) -> None:
        """The best last, so that it lies on top."""
        for index in reversed(range(len(objects))):
            if isinstance(objects, OBB):
                self.canvas.line(objects[index].xyxyxyxy.numpy()[0, [0, 1, 2, 3, 0]], self.colours[index], self.width)
            else:
                self.canvas.rectangle(self._frame(objects.data.numpy()[index, :4]), self.colours[index], self.width)

    def _frame(self, box: Array) -> Rectangle:
        """The outer edge of a line that is centred on the box, moved inside the picture."""
        grown = np.nan_to_num(box) + np.array([-1, -1, 1, 1]) * (self.width // 2)
        left, top, right, bottom = np.rint(grown.clip(0, self.canvas.image.size * 2)).astype(int).tolist()
        return left, top, right, bottom

    def _labels(self, objects: Objects) -> None:
        """The best first, so that it has the first choice of place."""
        if isinstance(objects, OBB):  # At the highest corner.
            corners = objects.xyxyxyxy.numpy()
            anchors = np.tile(corners[np.arange(len(corners)), corners[..., 1].argmin(axis=1)], 2)
        else:
            anchors = objects.data.numpy()[:, :4]
        for row, anchor, colour in zip(objects.data.tolist(), anchors, self.colours, strict=True):
            track = f"#{int(row[-3])} " if objects.is_track else ""
            score = f" {row[-2]:.2f}" if self.style.conf else ""
            name, font = self._legible_name(row[-1])
            self.canvas.tag(track + name + score, font, self._frame(anchor), colour)

    def _skeleton(self, points: Array) -> None:
        visible = points[:, 2] >= _VISIBLE if points.shape[1] == 3 else np.ones(len(points), bool)
        is_coco = len(points) == len(_POINT_COLOURS)
        if is_coco and self.style.kpt_line:
            for chain, colour in _LIMBS:
                for limb in np.column_stack([chain[:-1], chain[1:]]):
                    if visible[limb].all():
                        self.canvas.line(points[limb, :2], colour, self.width)
        radius = self.width + 1 if self.style.kpt_radius is None else self.style.kpt_radius
        for index in np.flatnonzero(visible).tolist() if radius else ():
            self.canvas.line(points[[index], :2], _POINT_COLOURS[index] if is_coco else colour_of(index), 2 * radius)

    def _top_classes(self) -> None:
        top = margin = self.canvas.font_size // 2
        for rank, (cls, _, probability) in enumerate(top_classes(self.results)):
            if rank and top + 1.3 * self.canvas.font_size > self.canvas.image.height:
                break
            name, font = self._legible_name(cls)
            colour = _PANEL if rank else colour_of(cls)
            top = self.canvas.caption(f"{probability:.2f}  {name}", font, margin, top, colour)

    def _legible_name(self, cls: float) -> tuple[str, str]:
        """A class's name and a font for it. If no font has its letters, the class's number does better than boxes."""
        name = printable(self.results.class_name(cls)[:_LONGEST_NAME])
        font = font_for(name + ".#0123456789", self.font)
        if font is None:
            warnings.warn(
                "no font here can write a class name, so its number is drawn: name one with font= or NPYOLO_FONT",
                stacklevel=1,
            )
            name = f"class {int(cls)}"
            font = font_for(name, None) or OWN
        return name, font
