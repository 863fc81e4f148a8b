"""A classifier's input: the centre of the picture, cut as it was in training."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from npyolo.arrays import Array, Pair
from npyolo_convert.tree import Checkpoint, ModelError
from npyolo_kernels.reference import pictures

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
        if self.square:
            top, left, side = centre_square(*picture.shape[:2])
            out = np.empty((*size, picture.shape[2]), dtype=np.uint8)
            tools.resize(picture[top : top + side, left : left + side], out)
        else:
            out = tools.resample(picture, resized(picture.shape[0], picture.shape[1], *size, self.stretch), size)
        return out

    def normalise(self, x: Array) -> Array:
        """Shift and scale RGB (N, C, H, W) in place. Only the earliest releases stored other than 0 and 1."""
        if self.mean.any() or (self.std != 1).any():
            x[:, :3] -= self.mean[: x.shape[1]]
            x[:, :3] /= self.std[: x.shape[1]]
        return x


def centre_square(height: int, width: int) -> tuple[int, int, int]:
    """Its top, left and side. The C library's kernels call this too, and `resized`."""
    side = min(height, width)
    return (height - side) // 2, (width - side) // 2, side


def resized(height: int, width: int, to_height: int, to_width: int, stretch: bool) -> Pair:
    """The size that a picture gets before its centre is cut out."""
    if stretch or to_height != to_width:
        return to_height, to_width
    return to_height * height // min(height, width), to_width * width // min(height, width)
