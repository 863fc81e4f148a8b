"""A classifier's input: the centre of the picture after Pillow's antialiased bilinear resize, bit for bit."""

import numpy as np

from npyolo.net.graph import Array, Pair

BITS = 22  # of a weight's fraction


def centre_crop(picture: Array, size: Pair) -> Array:
    """Resize uint8 (H, W, C) until it covers a square `size`, and keep the centre. An oblong `size` stretches it.

    Only the pixels that are kept are computed.
    """
    shape = picture.shape[:2]
    resized = [int(size[0] * side / min(shape)) for side in shape] if size[0] == size[1] else size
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
    total = np.full((len(first), *picture.shape[1:]), 1 << (BITS - 1), dtype=np.int32)
    for k, weight in enumerate(weights.T):
        total += picture[np.minimum(first + k, len(picture) - 1)] * weight[:, None, None]
    return (total >> BITS).astype(np.uint8)
