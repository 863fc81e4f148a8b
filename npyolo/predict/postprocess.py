"""From what the network gives to detections: first in its own pixels, then in the picture's."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from npyolo.arrays import Array
from npyolo.engine.head import Candidates
from npyolo.graph.network import Head
from npyolo.vision.letterbox import Letterbox
from npyolo.vision.nms import Rule, select


@dataclass(frozen=True, eq=False)
class Found:
    """One picture's detections, in the network's pixels and unclipped."""

    rows: Array  # x1, y1, x2, y2 (rotated: cx, cy, w, h), score, class, then coefficients, keypoints or the angle
    protos: Array | None


def choose(head: Head, candidates: Candidates, rule: Rule, suppress: Callable[..., Array]) -> Found:
    rule = replace(rule, anchors=candidates.total) if rule.one2one else rule
    return Found(select(candidates.values, head.nc, rule, head.task == "obb", suppress), candidates.protos)


def in_picture(found: Found, head: Head, letterbox: Letterbox, retina_masks: bool = False) -> dict[str, Any]:
    """The detections in the picture's pixels, as the keyword arguments of Results."""
    rows = found.rows
    if head.task == "obb":
        centres, sizes = letterbox.to_picture(rows[:, :2], clip=False), rows[:, 2:4] / letterbox.gains
        return {"obb": np.concatenate([centres, sizes, rows[:, 6:], rows[:, 4:6]], axis=1)}
    boxes = rows[:, :6].copy()
    boxes[:, :4] = letterbox.to_picture(rows[:, :4].reshape(-1, 2)).reshape(-1, 4)
    if head.kpt_shape is not None:
        keypoints = rows[:, 6:].reshape(len(rows), *head.kpt_shape).copy()
        keypoints[..., :2] = letterbox.to_picture(keypoints[..., :2])
        return {"boxes": boxes, "keypoints": keypoints}
    if found.protos is None:
        return {"boxes": boxes}
    from npyolo.vision.masks import canvas_masks, picture_masks

    if retina_masks:
        masks = picture_masks(found.protos, rows[:, 6:], boxes[:, :4], letterbox.shape)
    else:
        masks = canvas_masks(found.protos, rows[:, 6:], rows[:, :4], letterbox.canvas)
    filled = np.flatnonzero([patch.any() for patch in masks.patches])
    return {"boxes": boxes[filled], "masks": masks.take(filled) if len(filled) else None}
