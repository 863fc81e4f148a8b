"""Overlap and suppression for rotated boxes, which are rows of centre x, centre y, width, height and radians."""

import numpy as np

from npyolo.arrays import Array

EPS = 1e-7
BLOCK = 64  # Boxes that meet all later ones at once: it bounds the memory.


def probiou(a: Array, b: Array) -> Array:
    """1 - the Hellinger distance between the Gaussians of boxes (..., 5), which broadcast against each other."""
    (xx1, yy1, xy1), (xx2, yy2, xy2) = _covariance(a), _covariance(b)
    xx, yy, xy = xx1 + xx2, yy1 + yy2, xy1 + xy2
    dx, dy = a[..., 0] - b[..., 0], a[..., 1] - b[..., 1]
    determinant = xx * yy - xy**2
    apart = (xx * dy**2 + yy * dx**2 - 2 * xy * dx * dy) / (4 * (determinant + EPS))
    own = np.sqrt(np.maximum(xx1 * yy1 - xy1**2, 0) * np.maximum(xx2 * yy2 - xy2**2, 0))
    unlike = np.log(determinant / (4 * own + EPS) + EPS) / 2
    bhattacharyya = np.clip(apart + unlike, EPS, 100)
    overlap: Array = 1 - np.sqrt(1 - np.exp(-bhattacharyya) + EPS)
    return overlap


def _covariance(boxes: Array) -> tuple[Array, Array, Array]:
    """xx, yy and xy of a point drawn evenly from each box."""
    along, across = boxes[..., 2] ** 2 / 12, boxes[..., 3] ** 2 / 12
    cos, sin = np.cos(boxes[..., 4]), np.sin(boxes[..., 4])
    return along * cos**2 + across * sin**2, along * sin**2 + across * cos**2, (along - across) * cos * sin


def suppress_rotated(boxes: Array, groups: Array, iou: float, limit: int) -> Array:
    """The indices of the first `limit` boxes that no earlier box of their group overlaps by more than `iou`.

    This is not greedy: a box that is removed still removes others.
    """
    alive = np.ones(len(boxes), dtype=bool)
    for start in range(0, len(boxes), BLOCK):
        if np.count_nonzero(alive[:start]) >= limit:
            break
        better = np.arange(start, min(start + BLOCK, len(boxes)))[:, None]
        rivals = start + np.flatnonzero(alive[start:])
        with np.errstate(all="ignore"):
            close = probiou(boxes[better], boxes[rivals]) > iou
        alive[rivals[(close & (better < rivals) & (groups[better] == groups[rivals])).any(axis=0)]] = False
    return np.flatnonzero(alive)[:limit]
