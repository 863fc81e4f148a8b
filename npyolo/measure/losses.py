"""The losses of detection and classification, as values in float64. Nothing here has a gradient."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from npyolo.arrays import Array
from npyolo.graph.anchors import dist2bbox, make_anchors, rotated_boxes
from npyolo.vision.overlap import EPS, box_iou, probiou

GAINS = {"box": 7.5, "cls": 0.5, "dfl": 1.5, "angle": 1.0}
BLUR = 0.01  # The variance, in strides squared, that training adds to a rotated box.
LEAST_ROTATED_SIDE = 2  # Pixels. Training leaves out thinner labels.


def sum_squared_error(predicted: ArrayLike, target: ArrayLike) -> float:
    """Σ (x − x̂)², the box loss of the first YOLO."""
    predicted, target = _same_shape(predicted, target)
    return float(np.square(predicted - target).sum())


def cross_entropy(predicted: ArrayLike, target: ArrayLike, *, logits: bool = False) -> float:
    """−Σ y·ln p over all values, with the classes along the last axis. `target` is one-hot or a distribution.

    `predicted` holds probabilities, or with `logits` the values before the softmax, which may be of any size.
    """
    predicted, target = _same_shape(predicted, target)
    if not logits and ((predicted < 0) | (predicted > 1)).any():
        raise ValueError("probabilities lie between 0 and 1: pass logits=True for values before the softmax")
    with np.errstate(divide="ignore"):
        log_p = log_softmax(predicted) if logits else np.log(predicted)
    counts = (target != 0) | np.isnan(log_p)  # 0·ln 0 is 0.
    return float((target[counts] * -log_p[counts]).sum())


def binary_cross_entropy(logits: Array, target: Array) -> Array:
    """−y·ln σ(x) − (1 − y)·ln(1 − σ(x)) for each logit x, in a form that cannot overflow."""
    loss: Array = np.logaddexp(0, logits) - target * logits
    return loss


def log_softmax(logits: Array) -> Array:
    """The logarithm of the softmax along the last axis."""
    shifted = logits - logits.max(-1, keepdims=True)
    log_p: Array = shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
    return log_p


def complete_iou(first: Array, second: Array) -> Array:
    """CIoU of corners (..., 4): the IoU, less one penalty for distant centres and one for unlike proportions."""
    iou = box_iou(first, second)
    enclosing = np.maximum(first[..., 2:], second[..., 2:]) - np.minimum(first[..., :2], second[..., :2])
    between = (first[..., :2] + first[..., 2:] - second[..., :2] - second[..., 2:]) / 2
    distance = np.square(between).sum(-1) / (np.square(enclosing).sum(-1) + EPS)
    unlike = np.square(2 / np.pi * (_slant(first) - _slant(second)))
    ciou: Array = iou - distance - unlike**2 / (1 - iou + unlike + EPS)
    return ciou


def distribution_focal_loss(logits: Array, distances: Array) -> Array:
    """DFL: the cross-entropy of bins (..., reg_max) with each distance, shared between its two nearest bins."""
    bins = np.arange(logits.shape[-1])
    target = (1 - np.abs(distances.clip(0, bins[-1] - 0.01)[..., None] - bins)).clip(0)
    loss: Array = -(target * log_softmax(logits)).sum(-1)
    return loss


def angle_loss(angles: Array, wanted: Array) -> Array:
    """sin²(2·error) for rotated boxes (..., 5). It counts most near a square, whose overlap hardly shows its angle."""
    squareness = np.exp(-np.square(np.log(wanted[..., 2] / wanted[..., 3]) / 3))
    loss: Array = squareness * np.square(np.sin(2 * (angles - wanted[..., 4])))
    return loss


@dataclass(frozen=True)
class Loss:
    """YOLOv8's loss on some pictures. Adding two gives the loss on all their pictures as one batch."""

    sums: Mapping[str, float] = field(default_factory=dict)  # box, cls, dfl and, for rotated boxes, angle
    weight: float = 0.0  # the sum of all class targets
    pictures: int = 0

    def __add__(self, other: "Loss") -> "Loss":
        sums = {name: self.sums.get(name, 0) + other.sums.get(name, 0) for name in {**self.sums, **other.sums}}
        return Loss(sums, self.weight + other.weight, self.pictures + other.pictures)

    @property
    def terms(self) -> dict[str, float]:
        """The terms as a training run logs them, gains included."""
        return {name: GAINS[name] * value / max(self.weight, 1.0) for name, value in self.sums.items()}

    @property
    def total(self) -> float:
        """What training minimises."""
        return self.pictures * sum(self.terms.values())


def detection_loss(
    maps: Sequence[Array],
    labels: Sequence[ArrayLike],
    strides: Sequence[int],
    nc: int,
    *,
    one2one: bool = False,
    angles: Array | None = None,
) -> Loss:
    """YOLOv8's loss on the raw maps, one (N, 4·reg_max + nc, H, W) for each stride, as `forward(raw=True)` gives.

    labels:  for each picture the rows class, x1, y1, x2, y2, in pixels of the network's input.
    one2one: each label gets a single anchor, as in YOLO26's branches that need no NMS.
    angles:  for rotated boxes, (N, anchors), the last row of `forward`. Labels are then class, cx, cy, w, h, radians.
    """
    batch, channels = maps[0].shape[:2]
    if len(maps) != len(strides) or len(labels) != batch or channels <= nc or (channels - nc) % 4:
        raise ValueError(
            f"maps of {[level.shape for level in maps]} do not fit {len(strides)} strides, {nc} classes "
            f"and labels for {len(labels)} pictures"
        )
    if angles is not None and angles.shape != (needed := (batch, sum(level[0, 0].size for level in maps))):
        raise ValueError(f"angles has the shape {angles.shape}, but these maps need {needed}")
    loss = Loss()
    for index, given in enumerate(labels):
        rows, turns = _label_rows(given, nc, angles is not None), None if angles is None else angles[index]
        loss += _picture_loss([level[index] for level in maps], turns, rows, strides, nc, one2one)
    return loss


def _picture_loss(
    maps: list[Array], angles: Array | None, labels: Array, strides: Sequence[int], nc: int, one2one: bool
) -> Loss:
    values = np.concatenate([level.reshape(len(level), -1) for level in maps], axis=1).T.astype(np.float64)
    sides, logits = values[:, :-nc].reshape(len(values), 4, -1), values[:, -nc:]
    centres, stride = make_anchors(maps, strides)
    reg_max = sides.shape[-1]
    distances = (np.exp(log_softmax(sides)) * np.arange(reg_max)).sum(-1) if reg_max > 1 else sides[..., 0]
    if angles is None:
        boxes = dist2bbox(distances, centres, xywh=False) * stride
    else:
        boxes = np.column_stack([rotated_boxes(distances.T, angles[None], centres.T).T * stride, angles])
    centres = centres * stride

    anchors, owners, weights = assign(logits, boxes, centres, labels, strides[:2][-1], one2one)
    class_targets = np.zeros_like(logits)
    class_targets[anchors, labels[owners, 0].astype(int)] = weights
    wanted, boxes, stride = labels[owners, 1:], boxes[anchors], stride[anchors]
    offset, size = _seen_from(centres[anchors], wanted)
    wanted_distances = np.hstack([size / 2 - offset, size / 2 + offset]) / stride

    if reg_max > 1:
        dfl = distribution_focal_loss(sides[anchors], wanted_distances)
    else:  # YOLO26 has no bins. It takes the distances' error, as a fraction of the input's width or height.
        dfl = np.abs(distances[anchors] - wanted_distances) * stride / np.tile(maps[0].shape[:0:-1], 2) / strides[0]
    terms = {
        "box": weights * (1 - _trained_overlap(boxes, wanted, stride)),
        "cls": binary_cross_entropy(logits, class_targets),
        "dfl": weights * dfl.mean(-1),
    }
    if angles is not None:
        terms["angle"] = weights * angle_loss(angles[anchors], wanted)
    return Loss({name: float(term.sum()) for name, term in terms.items()}, float(weights.sum()), pictures=1)


def assign(
    logits: Array, boxes: Array, centres: Array, labels: Array, min_side: float, one2one: bool = False
) -> tuple[Array, Array, Array]:
    """Task-aligned assignment: the anchors that should find a label, the label of each, and its class target.

    Anchors have class logits (A, nc), predicted boxes (A, 4), or (A, 5) if rotated, and centres (A, 2). Each label
    takes the ten inside it that are best aligned: that score high for its class and overlap it well. An anchor that
    is taken twice goes to the label that it overlaps most.
    """
    claims = np.zeros(len(boxes), int)
    claimant, closest = np.zeros((2, len(boxes)), int)
    best_overlap = np.zeros(len(boxes))
    within = np.less_equal if _is_rotated(boxes) else np.less
    for index, label in enumerate(labels):
        offset, size = _seen_from(centres, label[1:])
        inside = np.flatnonzero(within(np.abs(offset), np.maximum(size, min_side) / 2).all(1))
        overlap, alignment = _alignment(label, boxes[inside], logits[inside, int(label[0])])
        best = np.argsort(-alignment)[: 7 if one2one else 10]
        taken = inside[best[alignment[best] > 0]]
        claims[taken] += 1
        claimant[taken] = index
        closer = overlap > best_overlap[inside]
        closest[inside[closer]], best_overlap[inside[closer]] = index, overlap[closer]

    anchors = np.flatnonzero(claims)
    owners = np.where(claims > 1, closest, claimant)[anchors]
    overlap, alignment = _alignment(labels[owners], boxes[anchors], logits[anchors, labels[owners, 0].astype(int)])
    if one2one:
        best = np.flatnonzero(alignment == _most(alignment, owners))
        best = best[np.unique(owners[best], return_index=True)[1]]
        anchors, owners, overlap, alignment = anchors[best], owners[best], overlap[best], alignment[best]
    # A label's best anchor gets the label's best overlap as its target, and the others less, in proportion.
    return anchors, owners, alignment * _most(overlap, owners) / (_most(alignment, owners) + 1e-9)


def _alignment(labels: Array, boxes: Array, logits: Array) -> tuple[Array, Array]:
    """The overlap u of labels and boxes, and the alignment √p·u⁶."""
    overlap = (probiou if _is_rotated(boxes) else complete_iou)(labels[..., 1:], boxes).clip(0)
    return overlap, np.exp(-np.logaddexp(0, -logits) / 2) * overlap**6


def _trained_overlap(boxes: Array, wanted: Array, stride: Array) -> Array:
    """The overlap that the box loss raises, in strides. Rotated boxes are blurred first, which steadies thin ones."""
    if not _is_rotated(boxes):
        return complete_iou(boxes / stride, wanted / stride)

    def blurred(rows: Array) -> Array:
        return np.hstack([rows[:, :2] / stride, np.sqrt(np.square(rows[:, 2:4] / stride) + 12 * BLUR), rows[:, 4:]])

    return probiou(blurred(boxes), blurred(wanted))


def _seen_from(points: Array, boxes: Array) -> tuple[Array, Array]:
    """The way from points (..., 2) to the centres of boxes, along the boxes' own sides, and the boxes' sizes."""
    if not _is_rotated(boxes):
        return (boxes[..., :2] + boxes[..., 2:]) / 2 - points, boxes[..., 2:] - boxes[..., :2]
    (x, y), cos, sin = (boxes[..., :2] - points).T, np.cos(boxes[..., 4]), np.sin(boxes[..., 4])
    return np.stack([x * cos + y * sin, y * cos - x * sin], axis=-1), boxes[..., 2:4]


def _is_rotated(boxes: Array) -> bool:
    return bool(boxes.shape[-1] == 5)


def _most(values: Array, groups: Array) -> Array:
    """For each value, the largest in its group."""
    largest = np.zeros(groups.max(initial=0) + 1)
    np.maximum.at(largest, groups, values)
    return largest[groups]


def _slant(corners: Array) -> Array:
    slant: Array = np.arctan((corners[..., 2] - corners[..., 0]) / (corners[..., 3] - corners[..., 1] + EPS))
    return slant


def _label_rows(labels: ArrayLike, nc: int, rotated: bool) -> Array:
    rows, width = np.asarray(labels, np.float64), 6 if rotated else 5
    if rows.size == 0:
        return rows.reshape(0, width)
    if rows.shape[1:] != (width,) or not np.isfinite(rows).all() or not np.isin(rows[:, 0], np.arange(nc)).all():
        box = "cx, cy, w, h, radians" if rotated else "x1, y1, x2, y2"
        raise ValueError(f"a picture's labels must be finite rows of class (0 to {nc - 1}), {box}")
    return rows[(rows[:, 3:5] >= LEAST_ROTATED_SIDE).all(1)] if rotated else rows


def _same_shape(predicted: ArrayLike, target: ArrayLike) -> tuple[Array, Array]:
    first, second = np.asarray(predicted, np.float64), np.asarray(target, np.float64)
    if first.shape != second.shape:
        raise ValueError(f"the prediction has the shape {first.shape}, but the target {second.shape}")
    return first, second
