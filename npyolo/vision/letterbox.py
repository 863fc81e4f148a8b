"""From a picture to the network's input, and from the network's coordinates back."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from npyolo.arrays import Array, Pair
from npyolo_convert.limits import MAX_IMGSZ
from npyolo_kernels.cpu.families.pixels import grey_of, nearest

GREY = 114  # What Ultralytics pads with in training.
LEAST_STRIDE = 32  # Ultralytics rounds every size to at least this.


def image_size(imgsz: Any, stride: int, name: str = "imgsz") -> Pair:
    """A user's side or (height, width), checked and rounded up to multiples of the stride."""
    sides = list(imgsz) if isinstance(imgsz, list | tuple) or np.ndim(imgsz) == 1 else [imgsz]
    if len(sides) not in (1, 2) or not all(isinstance(s, Real) and not isinstance(s, bool) for s in sides):
        raise TypeError(f"{name} must be a number of pixels, or (height, width), not {imgsz!r}")
    stride = max(stride, LEAST_STRIDE)
    if not all(1 <= side <= MAX_IMGSZ and side % 1 == 0 for side in sides):
        raise ValueError(
            f"{name} must be a whole number from 1 to {MAX_IMGSZ}, not {imgsz!r} (for large pictures, see tile=)"
        )
    height, width = (-(-int(side) // stride) * stride for side in (sides[0], sides[-1]))
    if (height, width) != (sides[0], sides[-1]):
        warnings.warn(f"{name}={imgsz} is not a multiple of the stride, {stride}: using {height}x{width}", stacklevel=2)
    return height, width


class Span(NamedTuple):
    """Along one axis, a picture's `length` pixels take up `size` pixels of a canvas, from `start` on."""

    length: int
    size: int
    start: int


def spans(height: int, width: int, canvas_height: int, canvas_width: int) -> tuple[Span, Span]:
    """The largest undistorted fit, down and across. Kernels call this too, whose `min` takes only integers."""
    down, across = canvas_height / height, canvas_width / width
    gain = down if down < across else across
    rows, columns = max(nearest(height * gain), 1), max(nearest(width * gain), 1)
    return centred(height, rows, canvas_height), centred(width, columns, canvas_width)


def centred(length: int, size: int, canvas: int) -> Span:
    return Span(length, size, (canvas - size) // 2)


@dataclass(frozen=True, eq=False)
class Letterbox:
    """Where a resized picture lies on a grey canvas. All pairs are (vertical, horizontal)."""

    shape: Pair  # the picture's own
    size: Pair  # the picture's, once resized
    canvas: Pair

    @staticmethod
    def fit(shape: tuple[int, ...], target: tuple[int, ...], stride: int | None = None) -> "Letterbox":
        """The largest undistorted fit. With a stride, the canvas sheds as many whole strides of padding as it can."""
        height, width = (span.size for span in spans(shape[0], shape[1], target[0], target[1]))
        if stride:
            target = height + (target[0] - height) % stride, width + (target[1] - width) % stride
        return Letterbox((shape[0], shape[1]), (height, width), (target[0], target[1]))

    @property
    def spans(self) -> tuple[Span, Span]:
        down, across = map(centred, self.shape, self.size, self.canvas)
        return down, across

    @property
    def corner(self) -> Pair:
        """The padding above and to the left."""
        down, across = self.spans
        return down.start, across.start

    @property
    def gains(self) -> Array:
        """Canvas pixels for one of the picture's, as (x, y). They differ a little, because `size` is rounded."""
        return np.array([self.size[1] / self.shape[1], self.size[0] / self.shape[0]], dtype=np.float32)

    def paint(self, picture: Array, canvas: Array, resize: Callable[[Array, Array], None]) -> None:
        """Fill the uint8 canvas (h, w, C), writing each of its pixels once."""
        (top, left), (height, width) = self.corner, self.size
        band = canvas[top : top + height]
        canvas[:top] = canvas[top + height :] = band[:, :left] = band[:, left + width :] = GREY
        if self.size == self.shape:
            band[:, left : left + width] = picture
        else:
            resize(picture, band[:, left : left + width])

    def to_picture(self, points: Array, clip: bool = True) -> Array:
        """Canvas points (..., 2), as x and y, in the picture's pixels."""
        moved: Array = (points - np.array(self.corner[::-1], dtype=np.float32)) / self.gains
        if clip:
            np.minimum(np.maximum(moved, 0, out=moved), np.array(self.shape[::-1], dtype=np.float32), out=moved)
        return moved


def for_channels(picture: Array, channels: int) -> Array:
    """A picture as the model's canvas takes it.

    The network reads a canvas's channels backwards, which suits BGR. Other bands keep their order, so they turn here.
    """
    if channels == 3:
        return picture
    if channels != 1:
        if picture.shape[2] != channels:
            raise ValueError(
                f"the model takes {channels} channels, and a video's frames have 3: give it arrays or TIFFs"
            )
        return np.take(picture, range(channels - 1, -1, -1), axis=2)
    grey = np.empty((*picture.shape[:2], 1), dtype=np.uint8)
    for top in range(0, len(picture), 32):  # In bands, so that the wide temporaries stay in the cache.
        grey[top : top + 32, :, 0] = grey_of(*picture[top : top + 32].transpose(2, 0, 1).astype(np.uint32, order="C"))
    return grey


def network_input(canvases: Array) -> Array:
    """uint8 BGR (N, H, W, C) as float32 RGB (N, C, H, W) in 0..1."""
    planes: Array = np.divide(canvases[..., ::-1].transpose(0, 3, 1, 2), 255, dtype=np.float32, order="C")
    return planes
