"""Which boxes of two sets overlap, without trying every pair."""

from math import isqrt

import numpy as np

from npyolo.arrays import Array, ranges
from npyolo.vision.overlap import shared_area

FEW = 10_000  # Up to so many pairs, trying all is quicker.


def overlapping(a: Array, b: Array) -> tuple[Array, Array]:
    """The indices (i, j) of the corners a[i] and b[j] that share some area, each pair once.

    The picture is cut into level strips, and each box is listed in those that it touches. Within a strip, two
    boxes can overlap only if one's left side lies between the other's two sides, and a binary search finds those.
    """
    if len(a) * len(b) <= FEW:
        i, j = np.nonzero(shared_area(a[:, None], b) > 0)
        return i, j
    boxes = np.concatenate([a, b])
    borders = np.sort(boxes[:, 1])[:: isqrt(len(boxes))]
    first, last = np.searchsorted(borders, boxes[:, 1::2].T, side="right")
    box, strip = ranges(first, last + 1)
    # One sorted axis for all strips: the strip's number, then the side's rank among all sides.
    ranks = np.searchsorted(np.sort(boxes[:, ::2], axis=None), boxes[:, ::2].T)
    left, right = strip * 2 * len(boxes) + ranks[:, box]
    order = np.argsort(left, kind="stable")
    of_a, of_b = order[box[order] < len(a)], order[box[order] >= len(a)]
    # b starts within a, or else a starts within b and after it.
    a1, b1 = ranges(np.searchsorted(left[of_b], left[of_a]), np.searchsorted(left[of_b], right[of_a]))
    b2, a2 = ranges(np.searchsorted(left[of_a], left[of_b] + 1), np.searchsorted(left[of_a], right[of_b]))
    entries = of_a[np.concatenate([a1, a2])]
    i, j = box[entries], box[of_b[np.concatenate([b1, b2])]]
    once = strip[entries] == np.maximum(first[i], first[j])  # In the first strip that holds both.
    i, j = i[once], j[once] - len(a)
    meet = shared_area(a[i], b[j]) > 0
    return i[meet], j[meet]
