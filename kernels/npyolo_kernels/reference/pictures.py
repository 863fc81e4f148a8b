"""Bilinear resizing of uint8 pictures in fixed point, with the very bits that OpenCV and Pillow give."""

import numpy as np
from numpy.typing import NDArray

ONE = 2048  # The weight of a whole pixel: 11 bits.

BITS = 22  # Of the fraction of a weight in Pillow's resize.


def taps(n: int, m: int, horizontal: bool) -> NDArray[np.int32]:
    """For each of m outputs along an axis of n pixels, [index0, index1, weight0, weight1].

    Past an edge, a horizontal tap gives all its weight to the edge pixel. A vertical one keeps its two
    weights and reads the edge row twice, which rounds differently.
    """
    position = ((np.arange(m) + 0.5) * (1 / (m / n)) - 0.5).astype(np.float32)
    index = np.floor(position)
    fraction = position - index
    if horizontal:
        fraction[(index < 0) | (index >= n - 1)] = 0
    columns = index.clip(0, n - 1), (index + 1).clip(0, n - 1), np.rint((1 - fraction) * ONE), np.rint(fraction * ONE)
    return np.stack(columns, axis=1).astype(np.int32)


def resize(picture: NDArray[np.uint8], out: NDArray[np.uint8]) -> None:
    """Fill `out` (h, w, C) with `picture` (H, W, C), resized as by INTER_LINEAR. Either may be a strided view."""
    left, right, left_weight, right_weight = taps(picture.shape[1], out.shape[1], horizontal=True).T
    top, bottom, top_weight, bottom_weight = taps(picture.shape[0], out.shape[0], horizontal=False).T

    def share(rows: NDArray[np.int32], weight: NDArray[np.int32]) -> NDArray[np.int32]:
        """What one of its two source rows adds to each output row, in quarters of a level."""
        lines = picture[rows]
        across = lines[:, left] * left_weight[:, None] + lines[:, right] * right_weight[:, None]
        quarters: NDArray[np.int32] = (weight[:, None, None] * (across >> 4)) >> 16
        return quarters

    out[...] = (share(top, top_weight) + share(bottom, bottom_weight) + 2) >> 2


def resample(picture: NDArray[np.uint8], resized: tuple[int, int], size: tuple[int, int]) -> NDArray[np.uint8]:
    """The central `size` of (H, W, C) after Pillow's antialiased bilinear resize."""
    # Each pass rounds to uint8, so their order shows in the last bit. This is Pillow 13's.
    vertical_first = picture.shape[0] - resized[0] > max(0, 2 * (picture.shape[1] - resized[1]))
    for axis in (0, 1) if vertical_first else (1, 0):
        rows = np.ascontiguousarray(picture.swapaxes(0, axis))
        picture = _resample_rows(rows, resized[axis], size[axis]).swapaxes(0, axis)
    return picture


def _resample_rows(rows: NDArray[np.uint8], count: int, kept: int) -> NDArray[np.uint8]:
    """The central `kept` of `count` new rows. Each is the mean of the old ones under a tent."""
    out, scale = np.empty((kept, *rows.shape[1:]), np.uint8), len(rows) / count
    for j in range(kept):
        centre, reach = (j + round((count - kept) / 2) + 0.5) * scale, max(scale, 1)
        first, stop = max(int(centre - reach + 0.5), 0), min(int(centre + reach + 0.5), len(rows))
        tent = np.maximum(1 - np.abs(np.arange(first, stop) + 0.5 - centre) / reach, 0)
        weights = (tent / tent.sum() * (1 << BITS) + 0.5).astype(np.int32)
        out[j] = (np.einsum("k,kxc->xc", weights, rows[first:stop].astype(np.int32)) + (1 << (BITS - 1))) >> BITS
    return out
