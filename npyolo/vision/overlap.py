"""Overlap of upright boxes, which are rows of x1, y1, x2, y2."""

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
