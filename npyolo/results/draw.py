"""Results drawn on their picture."""

import warnings
from typing import Any

import numpy as np

from npyolo.arrays import Array
from npyolo.drawing.canvas import Canvas, Label
from npyolo.drawing.fonts import OWN, font_for, named_font
from npyolo.drawing.palette import PALETTE, PANEL, colour_of
from npyolo.drawing.style import Colour, Style, as_colour
from npyolo.drawing.tags import Rectangle
from npyolo.media.arrays import to_draw_on, visible
from npyolo.media.pictures import read_picture
from npyolo.results.containers import OBB, Objects
from npyolo.results.found import Found
from npyolo.results.records import top_classes
from npyolo.text import printable

_MASK_OPACITY = 0.42
_VISIBLE = 0.5  # A keypoint of less confidence is left out.
_LONGEST_NAME = 60


def draw(results: Found, style: Style, background: Any = None) -> Array:
    """A new BGR array of the picture, or of `background`, with the results on it."""
    if background is None:
        background = results.orig_img
    else:
        background = to_draw_on(background) if isinstance(background, np.ndarray) else read_picture(background)
    picture = visible(background).copy()
    _Drawing(Canvas(picture, style.line_width, style.font_size), results, style).draw()
    for tally in results.tallies:
        tally.draw(picture, style)
    return picture


class _Drawing:
    def __init__(self, canvas: Canvas, results: Found, style: Style) -> None:
        self.canvas, self.results, self.style = canvas, results, style
        self.font = named_font(style.font)
        self.ink = None if style.txt_color is None else as_colour("txt_color", style.txt_color)
        self.colours = self._colours()

    def _colours(self) -> list[Colour]:
        objects = self.results.objects
        if objects is not None and self.style.color_mode == "class":
            return [colour_of(cls) for cls in objects.cls.tolist()]
        numbers = range(len(self.results)) if objects is None or objects.id is None else objects.id.tolist()
        return [colour_of(number) for number in numbers]

    def draw(self) -> None:
        canvas, results, style, objects = self.canvas, self.results, self.style, self.results.objects
        if results.masks and style.masks:
            canvas.masks(results.masks.patches, self.colours or PALETTE, _MASK_OPACITY)
        if objects and style.trails:
            self._trails(objects)
        frames = self._outlines(objects) if objects and style.boxes else []
        if results.keypoints:
            canvas.skeletons(results.keypoints.data.numpy(), _VISIBLE, style.kpt_radius, style.kpt_line)
        if objects and frames and style.labels:
            canvas.tags(self._labels(objects), frames, self.colours, self.ink)
        if style.probs:
            self._top_classes()

    def _trails(self, objects: Objects) -> None:
        trails = self.results.trails
        colours = dict(zip([] if objects.id is None else map(int, objects.id.tolist()), self.colours, strict=False))
        tracks = [track for track in colours if len(trails.get(track, ())) > 1]
        self.canvas.lines([np.asarray(trails[track]) for track in tracks], [colours[track] for track in tracks])

    def _outlines(self, objects: Objects) -> list[Rectangle]:
        """The best last, so that it lies on top. Returns where the labels belong."""
        if isinstance(objects, OBB):
            return self.canvas.polygons(objects.xyxyxyxy.numpy(), self.colours)
        frames = self.canvas.frames(objects.xyxy.numpy())
        for frame, colour in zip(frames[::-1], self.colours[::-1], strict=True):
            self.canvas.rectangle(frame, colour, self.canvas.width)
        return frames

    def _labels(self, objects: Objects) -> list[Label]:
        labels, is_track = [], objects.is_track
        for row in objects.data.tolist():
            track = f"#{int(row[-3])} " if is_track else ""
            score = f" {row[-2]:.2f}" if self.style.conf else ""
            name, font = self._legible_name(row[-1])
            labels.append((track + name + score, font))
        return labels

    def _top_classes(self) -> None:
        top = margin = self.canvas.font_size // 2
        for rank, (cls, _, probability) in enumerate(top_classes(self.results)):
            if rank and top + 1.3 * self.canvas.font_size > self.canvas.shape[0]:
                break
            name, font = self._legible_name(cls)
            colour = PANEL if rank else colour_of(cls)
            top += self.canvas.caption((f"{probability:.2f}  {name}", font), margin, top, colour, self.ink)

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
