"""From thousands of scored anchors to a few detections."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from npyolo.arrays import Array
from npyolo.checks import check_count, check_flag, check_fraction
from npyolo.vision.overlap import probiou
from npyolo_kernels.reference.boxes import suppress

MAX_CANDIDATES = 30_000  # Only so many of the best enter suppression.
ONE2ONE_CANDIDATES = 300  # Without suppression, `classes` chooses among so many of the best, or max_det if more.
CLASS_SHIFT = 7680


@dataclass(frozen=True, eq=False)
class Rule:
    """Which detections to keep."""

    conf: float = 0.25
    iou: float = 0.7
    max_det: int = 300
    classes: Sequence[int] | None = None
    agnostic: bool = False  # Boxes of different classes suppress each other too.
    multi_label: bool = False  # An anchor offers each class that passes, not only its best.
    one2one: bool = False  # The head was trained to name each object once, so nothing is suppressed.
    anchors: int = MAX_CANDIDATES  # Such a head gives no more detections than it has anchors.

    def __post_init__(self) -> None:
        check_fraction("conf", self.conf)
        check_fraction("iou", self.iou)
        check_count("max_det", self.max_det)
        check_flag("agnostic", self.agnostic)
        check_flag("multi_label", self.multi_label)

    @property
    def every_class(self) -> bool:
        """Whether an anchor offers each class that passes."""
        return not self.agnostic if self.one2one else self.multi_label


def ranked_at_most(one2one: bool, max_det: int, anchors: int) -> int:
    """How many of the best candidates are looked at. The kernel calls this too."""
    return min(max(max_det, ONE2ONE_CANDIDATES), anchors) if one2one else MAX_CANDIDATES


def nms(
    prediction: Array,
    conf: float = 0.25,
    iou: float = 0.7,
    *,
    classes: Sequence[int] | None = None,
    agnostic: bool = False,
    multi_label: bool = False,
    max_det: int = 300,
    nc: int | None = None,
    rotated: bool = False,
) -> list[Array]:
    """The detections of each picture in `model.forward`'s output (N, 4 + nc + extra, anchors), best first.

    A row is x1, y1, x2, y2, score, class and the extras, in the input's pixels. Give `nc` where there are
    extras (mask coefficients or keypoints). A `rotated` row is cx, cy, w, h, score, class, angle.
    """
    prediction = np.asarray(prediction, dtype=np.float32)
    if prediction.ndim != 3 or prediction.shape[1] < 4 + (nc or 1) + rotated:
        raise ValueError(f"nms takes forward's output, (N, 4 + nc, anchors), not an array of {prediction.shape}")
    rule = Rule(conf, iou, max_det, classes, agnostic, multi_label)
    return [select(values, nc or len(values) - 4 - rotated, rule, rotated) for values in prediction]


def select(values: Array, nc: int, rule: Rule, rotated: bool = False) -> Array:
    """One picture's rows, as `nms` gives them, from its decoded values (4 + nc + extra, anchors)."""
    anchors, labels, scores = _ranked(values[4 : 4 + nc], rule)
    boxes = values[:4, anchors].T
    if not rotated:
        centre, half = boxes[:, :2], boxes[:, 2:] / 2
        boxes = np.concatenate([centre - half, centre + half], axis=1)
    groups = np.zeros_like(labels) if rule.agnostic else labels
    # The groups already keep the classes apart. Ultralytics does that by shifting each class aside, which
    # rounds the coordinates: with the same shift, a pair on the edge of `iou` falls the same way.
    shift = (groups * CLASS_SHIFT).astype(np.float32)[:, None]
    if rule.one2one or len(boxes) < 2:
        kept = np.arange(min(len(boxes), rule.max_det))
    elif rotated:
        shifted = np.concatenate([boxes[:, :2] + shift, boxes[:, 2:], values[-1, anchors, None]], axis=1)
        kept = suppress_rotated(shifted, groups, rule.iou, rule.max_det)
    else:
        kept = suppress(np.add(boxes, shift, order="C"), groups, rule.iou, min(rule.max_det, len(boxes)))
    rows = np.empty((len(kept), len(values) - nc + 2), dtype=np.float32)
    rows[:, :4], rows[:, 4], rows[:, 5] = boxes[kept], scores[kept], labels[kept]
    rows[:, 6:] = values[4 + nc :, anchors[kept]].T
    return rows


def _ranked(scores: Array, rule: Rule) -> tuple[Array, Array, Array]:
    """The anchor, class and score of each candidate in scores (nc, anchors): best first, ties by anchor."""
    conf = np.float32(rule.conf)
    if rule.every_class:
        anchors, labels = np.nonzero((scores > conf).T)
    else:
        anchors = np.flatnonzero(scores.max(axis=0) > conf)
        labels = scores.T[anchors].argmax(axis=1)
    found = scores[labels, anchors]
    order = np.argsort(-found, kind="stable")
    if rule.one2one:
        order = order[: ranked_at_most(True, rule.max_det, rule.anchors)]
    if rule.classes is not None:
        order = order[np.isin(labels[order], rule.classes)]
    order = order[:MAX_CANDIDATES]
    return anchors[order], labels[order], found[order]


def suppress_rotated(boxes: Array, groups: Array, iou: float, limit: int) -> Array:
    """The indices of the first `limit` rotated boxes that no earlier box of their group overlaps by more than `iou`.

    This is not greedy: a box that is removed still removes others.
    """
    block = 64  # Boxes that meet all later ones at once: it bounds the memory.
    alive = np.ones(len(boxes), dtype=bool)
    for start in range(0, len(boxes), block):
        if np.count_nonzero(alive[:start]) >= limit:
            break
        better = np.arange(start, min(start + block, len(boxes)))[:, None]
        rivals = start + np.flatnonzero(alive[start:])
        with np.errstate(all="ignore"):
            close = probiou(boxes[better], boxes[rivals]) > iou
        alive[rivals[(close & (better < rivals) & (groups[better] == groups[rivals])).any(axis=0)]] = False
    return np.flatnonzero(alive)[:limit]
