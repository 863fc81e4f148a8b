"""Greedy non-maximum suppression."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from npyolo_kernels.cpu.calls import Call, Pointer, kernel, slot


class Suppress(NamedTuple):
    boxes: Pointer  # (total, 4)
    groups: Pointer
    kept: Pointer  # Their count, then their indices.
    total: int
    iou: float
    limit: int


def run(call: Callable[..., None], boxes: NDArray[Any], groups: NDArray[Any], iou: float, limit: int) -> NDArray[Any]:
    if boxes.shape != (len(groups), 4):
        raise ValueError(f"expected boxes of shape ({len(groups)}, 4), not {boxes.shape}")
    kept = np.zeros(1 + max(0, min(limit, len(boxes))), np.int64)
    row = Suppress(
        boxes=slot(0),
        groups=slot(1, "int64"),
        kept=slot(2, "int64"),
        total=len(boxes),
        iou=float(iou),
        limit=len(kept) - 1,
    )
    call(
        Call(suppress, None, row, 1),
        np.ascontiguousarray(boxes, np.float32),
        np.ascontiguousarray(groups, np.int64),
        kept,
    )
    return kept[1 : 1 + kept[0]]


def overlap(start: float, stop: float, other_start: float, other_stop: float) -> float:
    length = (stop if stop < other_stop else other_stop) - (start if start > other_start else other_start)
    return length if length > 0 else length - length  # A float32 zero: a literal would be float64.


@kernel
def suppress(_: None, a: Suppress, chunk: int) -> None:
    """Keep each box, best first, unless a kept box of its group overlaps it by more than the IoU limit."""
    kept, count = a.kept + 1, 0
    for i in range(a.total):
        if count == a.limit:
            break
        box = a.boxes + 4 * i
        area = (box[2] - box[0]) * (box[3] - box[1])
        for k in range(count):
            if a.groups[kept[k]] == a.groups[i]:
                other = a.boxes + 4 * kept[k]
                common = overlap(box[0], box[2], other[0], other[2]) * overlap(box[1], box[3], other[1], other[3])
                if common / ((other[2] - other[0]) * (other[3] - other[1]) + area - common) > a.iou:
                    break
        else:
            kept[count] = i
            count += 1
    a.kept[0] = count
