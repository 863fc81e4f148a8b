"""From what the network gives to detections: first in its own pixels, then in the picture's."""

from dataclasses import replace
from typing import Any

import numpy as np

from npyolo.engine.runner import Candidates, Runner
from npyolo.net.anchors import anchor_grid, decode
from npyolo.net.graph import Array, Pair
from npyolo.net.network import Head, Network
from npyolo.vision.letterbox import Letterbox
from npyolo.vision.nms import Rule, select
from npyolo_kernels.record import record


@record
class Found:
    """One picture's detections, in the network's pixels and unclipped."""

    rows: Array  # x1, y1, x2, y2 (rotated: cx, cy, w, h), score, class, then coefficients, keypoints or the angle
    protos: Array | None


def choose(runner: Runner, head: Head, candidates: Candidates, size: Pair, rule: Rule) -> Found:
    """Decode the candidates of an input of that size, in place, and suppress among them."""
    points, strides = anchor_grid(head, *size)
    decode(head, candidates.values, points[:, candidates.anchors], strides[candidates.anchors])
    if rule.one2one:
        rule = replace(rule, anchors=len(strides))
    return Found(select(candidates.values, head.nc, rule, head.task == "obb", runner.suppress), candidates.protos)


def classify(runner: Runner, network: Network, x: Array) -> Array:
    """A classifier's probabilities (N, nc) for the input (N, C, H, W)."""
    assert network.head.logits is not None
    logits = runner.run({network.input: x}, [network.head.logits])[0][:, :, 0, 0]
    odds: Array = np.exp(logits - logits.max(axis=1, keepdims=True))
    odds /= odds.sum(axis=1, keepdims=True)
    return odds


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
