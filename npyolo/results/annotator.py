"""Annotator: one's own boxes, labels, keypoints and masks on a picture, drawn as `plot` draws them."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL.Image import Image

from npyolo.arrays import Array, as_array, floats
from npyolo.checks import StrPath, check_fraction, check_pixels, one_of
from npyolo.drawing.canvas import Canvas, Label
from npyolo.drawing.fonts import OWN, font_for, line_height, named_font, text_mask
from npyolo.drawing.pixels import blend
from npyolo.drawing.style import Colour, Style, as_colour
from npyolo.media import window
from npyolo.media.arrays import to_draw_on
from npyolo.media.files import to_pillow, write_picture
from npyolo.media.pillow import pixels
from npyolo.results.containers import Keypoints, Masks
from npyolo.text import printable

_LONGEST_TEXT = 500  # Letters in a line.


class Annotator:
    """Draws in place on a BGR array, with BGR colours, or on a Pillow image, with RGB colours.

    With `pil`, or an `example` that is not ASCII, an array is copied first and `text` counts from the top, as in
    Ultralytics. The sizes are in pixels, and suit the picture unless they are given.
    """

    def __init__(
        self,
        im: Any,
        line_width: float | None = None,
        font_size: float | None = None,
        font: StrPath | None = None,
        pil: bool = False,
        example: object = "abc",
    ) -> None:
        style = Style(line_width=line_width, font_size=font_size, font=font)
        self._image = None if not isinstance(im, Image) else im if im.mode in ("RGB", "RGBA") else im.convert("RGB")
        self.pil = bool(pil or self._image or not str(example).isascii())
        picture = pixels(self._image) if self._image else to_draw_on(as_array(im))
        if self.pil or not picture.flags.writeable:
            picture = picture.copy()
        self._array, self._font = picture, named_font(style.font)
        self._canvas = Canvas(picture[..., :3], style.line_width, style.font_size)
        self.lw = self._canvas.width

    @property
    def im(self) -> Any:
        """What is drawn on."""
        return self._image or self._array

    def box_label(self, box: Any, label: str = "", color: Any = (128, 128, 128), txt_color: Any = None) -> None:
        """A box, as x1, y1, x2, y2 or as corners (P, 2), and its label: by default in black or white."""
        points, colour = np.squeeze(floats(box)), self._colour("color", color)
        ink = None if txt_color is None else self._colour("txt_color", txt_color)
        with self._drawing() as canvas:
            if points.shape == (4,):
                frames = canvas.frames(np.sort(points.reshape(2, 2), axis=0).reshape(1, 4))
                canvas.rectangle(frames[0], colour, canvas.width)
            elif points.ndim == 2 and points.shape[1] == 2 and len(points):
                frames = canvas.polygons(points[None], [colour])
            else:
                raise ValueError(f"a box is x1, y1, x2, y2, or corners (P, 2), not of shape {points.shape}")
            if label is not None and str(label):
                canvas.tags([self._label(str(label))], frames, [colour], ink)

    def text(
        self, xy: Any, text: str, txt_color: Any = (255, 255, 255), anchor: str = "top", box_color: Any = ()
    ) -> None:
        """Write lines of text from the left end of the first one's baseline.

        With `pil`, xy is that line's top left instead, or with anchor="bottom" its bottom left.
        """
        one_of("top", "bottom").check("anchor", anchor)
        (left, top), ink = map(int, as_array(xy)), self._colour("txt_color", txt_color)
        ground = self._colour("box_color", box_color) if box_color is not None and len(box_color) else None
        with self._drawing() as canvas:
            height = line_height(canvas.font_size)
            top -= height * (anchor == "bottom") if self.pil else canvas.font_size
            for number, line in enumerate(map(self._label, str(text).splitlines())):
                if ground:
                    canvas.caption(line, left, top + number * height, ground, ink)
                else:
                    blend(canvas.picture, left, top + number * height, text_mask(*line, canvas.font_size), ink)

    def rectangle(self, xy: Any, fill: Any = None, outline: Any = None, width: float = 1) -> None:
        """From x1, y1 to x2, y2, both included."""
        check_pixels("width", width)
        with self._drawing() as canvas:
            (frame,) = canvas.frames(np.floor(floats(xy)).reshape(1, 4) + np.array([0, 0, 1, 1]), width=0)
            if fill is not None:
                canvas.fill(*frame, self._colour("fill", fill))
            if outline is not None and width:
                canvas.rectangle(frame, self._colour("outline", outline), round(width))

    def kpts(
        self,
        kpts: Any,
        shape: Any = None,
        radius: float | None = None,
        kpt_line: bool = True,
        conf_thres: float = 0.25,
        kpt_color: Any = None,
    ) -> None:
        """Keypoints (K, 2 or 3), or those of several objects. A point at 0, 0 is one that was not found.

        `shape` is not needed: what lies outside the picture is left out.
        """
        check_fraction("conf_thres", conf_thres)
        points = (kpts if isinstance(kpts, Keypoints) else Keypoints(kpts, self._canvas.shape)).data.numpy().copy()
        points[~points[..., :2].any(axis=2)] = np.nan
        colour = None if kpt_color is None else self._colour("kpt_color", kpt_color)
        with self._drawing() as canvas:
            canvas.skeletons(points, conf_thres, Style(kpt_radius=radius).kpt_radius, kpt_line, colour)

    def masks(self, masks: Any, colors: Sequence[Any], alpha: float = 0.5) -> None:
        """`result.masks`, or masks (N, h, w) at the size of the picture or of its letterbox, with a colour each."""
        check_fraction("alpha", alpha)
        patches = (masks if isinstance(masks, Masks) else Masks(masks, self._canvas.shape)).patches
        if len(colors) < len(patches):
            raise ValueError(f"there are {len(patches)} masks, but {len(colors)} colors")
        with self._drawing() as canvas:
            canvas.masks(patches, [self._colour("each of colors", colour) for colour in colors], alpha)

    def result(self, pil: bool = False) -> Any:
        """The picture as an array, in the order of channels that it came in, or with `pil` as a Pillow image."""
        if self._image:
            return self._image if pil else np.array(self._image)
        return to_pillow(self._canvas.picture) if pil else self._array

    def save(self, filename: StrPath = "image.jpg") -> None:
        write_picture(self._bgr(), Path(filename))

    def show(self, title: str | None = None) -> None:
        """Open a window, and wait for a key."""
        window.show(self._bgr(), title or "npyolo", wait=True)

    def _bgr(self) -> Array:
        return pixels(self._image) if self._image else np.ascontiguousarray(self._canvas.picture)

    @contextmanager
    def _drawing(self) -> Iterator[Canvas]:
        """A Pillow image shares no memory with an array, and its owner may draw on it too: it goes there and back."""
        if self._image:
            self._canvas.picture = self._bgr()
        yield self._canvas
        if self._image:
            drawn = to_pillow(self._canvas.picture)
            if self._image.mode == "RGBA":
                drawn.putalpha(self._image.getchannel("A"))
            self._image.paste(drawn)

    def _colour(self, name: str, value: Any) -> Colour:
        colour = as_colour(name, value)
        return (colour[2], colour[1], colour[0]) if self._image else colour

    def _label(self, text: str) -> Label:
        text = printable(text[:_LONGEST_TEXT])
        font = font_for("".join(sorted({*text, *".0123456789"})), self._font)  # So that a new score needs no search.
        if font is None:
            warnings.warn(
                "no font here has all the letters of a label: name one with font= or NPYOLO_FONT", stacklevel=3
            )
            return text.encode("ascii", "replace").decode(), font_for("?", None) or OWN
        return text, font
