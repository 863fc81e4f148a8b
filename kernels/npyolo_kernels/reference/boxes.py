"""Greedy non-maximum suppression."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def suppress(boxes: NDArray[np.float32], groups: NDArray[Any], iou: float, limit: int) -> NDArray[np.intp]:
    """The indices of the first `limit` boxes that no kept box of their group overlaps by more than `iou`.

    `boxes` are (K, 4) corners, already sorted best first, and `groups` are (K,) integers. All is float32:
    IoU = I / (A1 + A2 - I). For two empty boxes that is NaN, which suppresses nothing.
    """
    x1, y1, x2, y2 = boxes.T
    area = (x2 - x1) * (y2 - y1)
    alive = np.ones(len(boxes), dtype=bool)
    kept: list[int] = []
    with np.errstate(all="ignore"):
        while len(kept) < limit and alive.any():
            best = int(alive.argmax())
            kept.append(best)
            alive[best] = False
            rivals = np.flatnonzero(alive & (groups == groups[best]))
            width = np.minimum(x2[rivals], x2[best]) - np.maximum(x1[rivals], x1[best])
            height = np.minimum(y2[rivals], y2[best]) - np.maximum(y1[rivals], y1[best])
            shared = np.maximum(width, 0) * np.maximum(height, 0)
            alive[rivals[shared / (area[best] + area[rivals] - shared) > np.float32(iou)]] = False
    return np.array(kept, dtype=np.intp)
