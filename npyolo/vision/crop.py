"""A classifier's input: the centre of the picture, cut as it was in training."""

from collections.abc import Callable

import numpy as np

from npyolo.arrays import Array, Pair
from npyolo_convert.tree import Checkpoint, ModelError
from npyolo_kernels.record import record
from npyolo_kernels.reference.pictures import resize

BITS = 22  # of a weight's fraction
BAND = 1 << 17  # Values worked at once, so that they stay in the cache.
KNOWN_STEPS = {"Resize", "CenterCrop", "ToTensor", "Normalize"}


@record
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

    def crop(self, picture: Array, size: Pair, resize: Callable[[Array, Array], None] = resize) -> Array:
        """uint8 (H, W, C) at the network's size. Only for a square size are the proportions kept, as in Ultralytics."""
        height, width, channels = picture.shape
        side = min(height, width)
        if self.square:
            top, left = (height - side) // 2, (width - side) // 2
            out = np.empty((*size, channels), dtype=np.uint8)
            resize(picture[top : top + side, left : left + side], out)
            return out
        if self.stretch or size[0] != size[1]:
            return resized_centre(picture, size, size)
        return resized_centre(picture, (size[0] * height // side, size[1] * width // side), size)

    def normalise(self, x: Array) -> Array:
        """Shift and scale RGB (N, C, H, W) in place. Only the earliest releases stored other than 0 and 1."""
        x[:, :3] -= self.mean[: x.shape[1]]
        x[:, :3] /= self.std[: x.shape[1]]
        return x


def resized_centre(picture: Array, resized: Pair, size: Pair) -> Array:
    """The central `size` of uint8 (H, W, C) after Pillow's antialiased bilinear resize, bit for bit.

    Only the pixels that are kept are computed.
    """
    shape = picture.shape[:2]
    first, weights = [], []
    for n, m, kept in zip(shape, resized, size, strict=True):
        start, tent = _tents(n, m, np.arange(kept) + round((m - kept) / 2))
        first.append(start)
        weights.append(tent)
    (top, bottom), (left, right) = ((f[0], f[-1] + w.shape[1]) for f, w in zip(first, weights, strict=True))
    window = picture[top:bottom, left:right]
    # Each pass rounds to uint8, so their order shows in the last bit. This is Pillow 13's.
    vertical_first = shape[0] - resized[0] > max(0, 2 * (shape[1] - resized[1]))
    for axis in (0, 1) if vertical_first else (1, 0):
        window = _filter_rows(window.swapaxes(0, axis), first[axis] - first[axis][0], weights[axis]).swapaxes(0, axis)
    return window


def _tents(n: int, m: int, outputs: Array) -> tuple[Array, Array]:
    """For some outputs of a resize from n pixels to m, the first pixel that each reads and its integer weights."""
    reach = max(n / m, 1)
    centre = (outputs[:, None] + 0.5) * (n / m)
    first = np.maximum(np.floor(centre - reach + 0.5), 0).astype(np.intp)
    stop = np.minimum(np.floor(centre + reach + 0.5), n).astype(np.intp)
    pixels = first + np.arange((stop - first).max())
    weights = np.maximum(1 - np.abs(pixels + 0.5 - centre) / reach, 0) * (pixels < stop)
    weights /= weights.sum(axis=1, keepdims=True)
    return first[:, 0], (weights * (1 << BITS) + 0.5).astype(np.int32)


def _filter_rows(picture: Array, first: Array, weights: Array) -> Array:
    """Output row j is the sum over k of weights[j, k] * picture[first[j] + k]."""
    pixel = f"V{picture.shape[2]}"  # As one item, a pixel is copied several times as fast.
    rows = np.ascontiguousarray(picture.view(pixel)).view(np.uint8).reshape(len(picture), -1)
    out = np.empty((len(first), rows.shape[1]), dtype=np.uint8)
    step = max(BAND // (weights.shape[1] * rows.shape[1]), 1)
    read = np.minimum(first[:, None] + np.arange(weights.shape[1]), len(rows) - 1)
    for band in (slice(j, j + step) for j in range(0, len(out), step)):
        total = np.einsum("jk,jkx->jx", weights[band], rows[read[band]].astype(np.int32))
        out[band] = (total + (1 << (BITS - 1))) >> BITS
    return out.reshape(len(out), *picture.shape[1:])
