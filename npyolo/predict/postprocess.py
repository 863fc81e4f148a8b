"""From what the network gives to detections: first in its own pixels, then in the picture's.

With the CPU's backend as their `tools`, these run kernels. With any other they run NumPy, the kernels' reference.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from npyolo.arrays import Array
from npyolo.engine.head import Candidates
from npyolo.graph.network import Head
from npyolo.predict.native_boxes import run_detect, run_place
from npyolo.vision.letterbox import Letterbox
from npyolo.vision.nms import Rule, select
from npyolo_kernels.cpu.backend import CpuBackend


@dataclass(frozen=True, eq=False)
class Found:
    """One picture's detections, in the network's pixels and unclipped."""

    rows: Array  # x1, y1, x2, y2 (rotated: cx, cy, w, h), score, class, then coefficients, keypoints or the angle
    protos: Array | None


def choose(head: Head, candidates: Candidates, rule: Rule, tools: object = None) -> Found:
    if isinstance(tools, CpuBackend):
        return Found(run_detect(tools.call, head, candidates, rule), candidates.protos)
    rule = replace(rule, anchors=candidates.total) if rule.one2one else rule
    return Found(select(candidates.values, head.nc, rule, head.task == "obb"), candidates.protos)


def placed(rows: Array, head: Head, letterbox: Letterbox) -> Array:
    """The same rows in the picture's pixels. Upright boxes and keypoints are clipped to it."""
    rows = rows.copy()
    if head.task == "obb":
        rows[:, :2], rows[:, 2:4] = letterbox.to_picture(rows[:, :2], clip=False), rows[:, 2:4] / letterbox.gains
        return rows
    for x in (0, 2, *(range(6, rows.shape[1], head.kpt_shape[1]) if head.kpt_shape else ())):
        rows[:, x : x + 2] = letterbox.to_picture(rows[:, x : x + 2])
    return rows


def in_picture(
    found: Found, head: Head, letterbox: Letterbox, retina_masks: bool = False, tools: object = None
) -> dict[str, Any]:
    """The detections in the picture's pixels, as the keyword arguments of Results."""
    call = tools.call if isinstance(tools, CpuBackend) else None
    rows = run_place(call, found.rows, head, letterbox) if call else placed(found.rows, head, letterbox)
    if head.task == "obb":
        return {"obb": rows.take([0, 1, 2, 3, 6, 4, 5], axis=1)}
    boxes = np.ascontiguousarray(rows[:, :6])
    if head.kpt_shape is not None:
        return {"boxes": boxes, "keypoints": rows[:, 6:].reshape(len(rows), *head.kpt_shape).copy()}
    if found.protos is None:
        return {"boxes": boxes}
    from npyolo.predict.native_masks import run_masks
    from npyolo.vision.masks import canvas_masks, picture_masks

    own, shape = (rows, letterbox.shape) if retina_masks else (found.rows, letterbox.canvas)
    if call:
        masks = run_masks(call, found.protos, own[:, 6:], own[:, :4], shape, retina_masks)
    else:
        masks = (picture_masks if retina_masks else canvas_masks)(found.protos, own[:, 6:], own[:, :4], shape)
    filled = np.flatnonzero([patch.any() for patch in masks.patches])
    return {"boxes": boxes[filled], "masks": masks.take(filled) if len(filled) else None}
