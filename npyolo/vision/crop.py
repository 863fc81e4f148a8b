"""A classifier's input: the centre of the picture, cut as it was in training."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from npyolo.arrays import Array, Pair
from npyolo_convert.tree import Checkpoint, ModelError
from npyolo_kernels.reference import pictures
from npyolo_kernels.reference.pictures import BITS

KNOWN_STEPS = {"Resize", "CenterCrop", "ToTensor", "Normalize"}


@dataclass(frozen=True, eq=False)
class Recipe:
    """What a checkpoint's stored transforms do to a picture."""

    square: bool  # Ultralytics 8.0 cuts the centre square first, and then resizes it as OpenCV does.
    stretch: bool  # The whole picture is resized, whatever its proportions.
    mean: Array  # (3, 1, 1), RGB
    std: Array

    @staticmethod
    def of(checkpoint: Checkpoint) -> "Recipe":
        try:
            steps = {step["kind"]: step for step in checkpoint.network.attrs.get("transforms") or []}
            normalise = steps.get("Normalize", {"mean": [0, 0, 0], "std": [1, 1, 1]})
            mean, std = (np.full(3, normalise[key], np.float32)[:, None, None] for key in ("mean", "std"))
            stretch = np.size(steps.get("Resize", {}).get("size")) == 2
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise ModelError(f"the classifier's stored transforms are damaged: {error}") from None
        if not (np.isfinite([mean, std]).all() and (std > 0).all()):
            raise ModelError("the classifier's stored transforms need a finite mean and a positive deviation")
        if steps.keys() - KNOWN_STEPS or steps.get("Resize", {}).get("interpolation", "bilinear") != "bilinear":
            raise ModelError(
                f"the classifier's transforms ({', '.join(map(str, steps))}) go beyond a bilinear resize, a centre "
                "crop and normalising: prepare the input yourself and call forward()"
            )
        return Recipe("h" in steps.get("CenterCrop", {}), stretch, mean, std)

    def crop(self, picture: Array, size: Pair, tools: Any = pictures) -> Array:
        """uint8 (H, W, C) at the network's size. Only for a square size are the proportions kept, as in Ultralytics."""
        height, width, channels = picture.shape
        side = min(height, width)
        if self.square:
            top, left = (height - side) // 2, (width - side) // 2
            out = np.empty((*size, channels), dtype=np.uint8)
            tools.resize(picture[top : top + side, left : left + side], out)
            return out
        if self.stretch or size[0] != size[1]:
            return resized_centre(picture, size, size, tools)
        return resized_centre(picture, (size[0] * height // side, size[1] * width // side), size, tools)

    def normalise(self, x: Array) -> Array:
        """Shift and scale RGB (N, C, H, W) in place. Only the earliest releases stored other than 0 and 1."""
        if self.mean.any() or (self.std != 1).any():
            x[:, :3] -= self.mean[: x.shape[1]]
            x[:, :3] /= self.std[: x.shape[1]]
        return x


def resized_centre(picture: Array, resized: Pair, size: Pair, tools: Any = pictures) -> Array:
    """The central `size` of uint8 (H, W, C) after Pillow's antialiased bilinear resize, bit for bit.

    Only the pixels that are kept are computed. `tools` is the CPU's backend, or the reference.
    """
    shape = picture.shape[:2]
    spans, first, weights = zip(*map(_tents, shape, resized, size), strict=True)
    window: Array = picture[spans]
    # Each pass rounds to uint8, so their order shows in the last bit. This is Pillow 13's.
    vertical_first = shape[0] - resized[0] > max(0, 2 * (shape[1] - resized[1]))
    for axis in (0, 1) if vertical_first else (1, 0):
        window = tools.resample(window, axis, first[axis], weights[axis])
    return window


@lru_cache(256)
def _tents(n: int, m: int, kept: int) -> tuple[slice, Array, Array]:
    """What the central outputs of a resize from n pixels to m read; and each one's first pixel there, and weights."""
    reach, outputs = max(n / m, 1), np.arange(kept) + round((m - kept) / 2)
    centre = (outputs[:, None] + 0.5) * (n / m)
    first = np.maximum(np.floor(centre - reach + 0.5), 0).astype(np.intp)
    stop = np.minimum(np.floor(centre + reach + 0.5), n).astype(np.intp)
    pixels = first + np.arange((stop - first).max())
    weights = np.maximum(1 - np.abs(pixels + 0.5 - centre) / reach, 0) * (pixels < stop)
    weights /= weights.sum(axis=1, keepdims=True)
    span = slice(int(first[0, 0]), int(pixels[-1, -1]) + 1)
    return span, first[:, 0].astype(np.int64) - span.start, (weights * (1 << BITS) + 0.5).astype(np.int32)
