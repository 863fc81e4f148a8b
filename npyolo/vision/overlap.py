"""Overlap of boxes. Upright ones are rows of x1, y1, x2, y2, and rotated ones of centre, size and radians."""

import numpy as np

from npyolo.arrays import Array

EPS = 1e-7


def area(boxes: Array) -> Array:
    product: Array = (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])
    return product


def shared_area(a: Array, b: Array) -> Array:
    """The area of the intersection of boxes (..., 4), which broadcast against each other."""
    width = np.minimum(a[..., 2], b[..., 2]) - np.maximum(a[..., 0], b[..., 0])
    height = np.minimum(a[..., 3], b[..., 3]) - np.maximum(a[..., 1], b[..., 1])
    product: Array = np.maximum(width, 0) * np.maximum(height, 0)
    return product


def box_iou(a: Array, b: Array) -> Array:
    """The intersection over union of boxes (..., 4), which broadcast against each other."""
    shared = shared_area(a, b)
    ratio: Array = shared / (area(a) + area(b) - shared + EPS)
    return ratio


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
