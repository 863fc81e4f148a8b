"""From predictions and labels to precision, recall and average precision (AP).

tally = Tally(nc)
for each picture:
    tally.add(scores, classes, label_classes, box_iou(label_boxes[:, None], boxes))
tally.metric().map50
"""

from array import array
from dataclasses import dataclass

import numpy as np

from npyolo.arrays import Array
from npyolo.vision.overlap import EPS, area

THRESHOLDS = np.linspace(0.5, 0.95, 10).astype(np.float32)  # The overlaps that a hit needs: mAP50 to mAP95.
RECALLS = np.linspace(0, 1, 101)
CONFIDENCES = np.linspace(0, 1, 1000)
SMOOTHING = 101  # F1 is averaged over this many confidences before its peak is taken.

# How far COCO's labellers disagree on each keypoint: nose, eyes, ears, shoulders, elbows, wrists, hips, knees, ankles.
COCO_SIGMAS = np.repeat([0.026, 0.025, 0.035, 0.079, 0.072, 0.062, 0.107, 0.087, 0.089], [1] + [2] * 8)
BODY_SHARE = 0.53  # A person covers about this much of their box.


def keypoint_similarity(labels: Array, label_boxes: Array, predicted: Array, sigmas: Array) -> Array:
    """COCO's object keypoint similarity (N, M) of labels (N, K, 3) and predictions (M, K, 2 or 3).

    Each labelled point scores a Gaussian of its error, as wide as the object is large. A point whose
    third value is 0 is not labelled.
    """
    similarity = np.zeros((len(labels), len(predicted)))
    for row, points, size in zip(similarity, labels, area(label_boxes) * BODY_SHARE, strict=True):
        known = points[:, 2] != 0
        squared = np.square(predicted[:, known, :2] - points[known, :2]).sum(-1)
        row[:] = np.exp(-squared / (8 * sigmas[known] ** 2 * (size + EPS))).sum(-1) / (known.sum() + EPS)
    return similarity


def match(overlap: Array, label_classes: Array, classes: Array) -> Array:
    """Which predictions are hits (M, thresholds), given the overlap (N, M) of labels and predictions, best first.

    At each threshold, each prediction in turn claims the free label of its class that it overlaps most.
    """
    hits = np.zeros((len(classes), len(THRESHOLDS)), bool)
    overlap = np.where(label_classes[:, None] == classes, overlap, 0)
    free = np.ones((len(THRESHOLDS), len(label_classes)), bool)
    for prediction in np.flatnonzero((overlap >= THRESHOLDS[0]).any(0)):
        offers = free * overlap[:, prediction]
        hit = hits[prediction] = offers.max(1) >= THRESHOLDS
        free[hit, offers.argmax(1)[hit]] = False
    return hits


def average_precision(recall: Array, precision: Array) -> float:
    """The area under the precision-recall curve, once each dip is filled up to the best precision after it."""
    recall = np.concatenate([[0], recall, recall[-1:], [1]])
    precision = np.concatenate([[1], precision, [0, 0]])
    samples = np.interp(RECALLS, recall, np.maximum.accumulate(precision[::-1])[::-1])
    return float((samples[:-1] + samples[1:]).mean() / 2)


@dataclass(frozen=True, eq=False)
class Metric:
    """The figures for one kind of overlap. Each array has a row for each class that has labels."""

    nc: int
    ap_class_index: Array  # the class of each row
    p: Array  # precision and recall at an overlap of 0.5, at the confidence `conf`
    r: Array
    all_ap: Array  # (classes, thresholds)
    conf: float  # The confidence at which the mean F1 peaks: a good threshold to predict with.

    @property
    def f1(self) -> Array:
        return _f1(self.p, self.r)

    @property
    def ap50(self) -> Array:
        return self.all_ap[:, 0]

    @property
    def ap(self) -> Array:
        ap: Array = self.all_ap.mean(1)
        return ap

    @property
    def mp(self) -> float:
        return _mean(self.p)

    @property
    def mr(self) -> float:
        return _mean(self.r)

    @property
    def map50(self) -> float:
        return _mean(self.ap50)

    @property
    def map75(self) -> float:
        return _mean(self.all_ap[:, 5])

    @property
    def map(self) -> float:
        return _mean(self.all_ap)

    @property
    def maps(self) -> Array:
        """mAP50-95 by class number. As in Ultralytics, a class without labels gets the overall figure."""
        maps = np.full(self.nc, self.map)
        maps[self.ap_class_index] = self.ap
        return maps

    def mean_results(self) -> list[float]:
        return [self.mp, self.mr, self.map50, self.map]

    def class_result(self, row: int) -> list[float]:
        return [float(figures[row]) for figures in (self.p, self.r, self.ap50, self.ap)]


class Tally:
    """Gathers the hits and misses of many pictures. It keeps 18 bytes of each prediction, and nothing else."""

    def __init__(self, nc: int) -> None:
        self.instances = np.zeros(nc, np.int64)  # by class: how many labels
        self.pictures = np.zeros(nc, np.int64)  # by class: how many pictures have such a label
        self._scores, self._classes, self._hits = array("f"), array("i"), bytearray()

    def add(self, scores: Array, classes: Array, label_classes: Array, overlap: Array) -> None:
        """Count one picture: M predictions in any order, N labels, and their overlap (N, M)."""
        order = np.argsort(-scores, kind="stable")
        self._scores.extend(scores[order].tolist())
        self._classes.extend(classes[order].astype(int).tolist())
        self._hits += match(overlap[:, order], label_classes, classes[order]).tobytes()
        counts = np.bincount(label_classes.astype(int), minlength=len(self.instances))
        self.instances += counts
        self.pictures += counts > 0

    def metric(self) -> Metric:
        scores, classes = np.asarray(self._scores), np.asarray(self._classes)
        hits = np.frombuffer(self._hits, bool).reshape(len(scores), len(THRESHOLDS))
        labelled = np.flatnonzero(self.instances)
        ap = np.zeros((len(labelled), len(THRESHOLDS)))
        p, r = np.zeros((2, len(labelled), len(CONFIDENCES)))
        for row, number in enumerate(labelled):
            own = np.flatnonzero(classes == number)
            if len(own):
                own = own[np.argsort(-scores[own], kind="stable")]
                ap[row], p[row], r[row] = _curves(scores[own], hits[own], self.instances[number])
        f1 = np.pad(_f1(p, r).sum(0), SMOOTHING // 2, mode="edge")
        peak = np.convolve(f1, np.ones(SMOOTHING), mode="valid").argmax()
        return Metric(len(self.instances), labelled, p[:, peak], r[:, peak], ap, float(CONFIDENCES[peak]))


def _curves(scores: Array, hits: Array, labels: int) -> tuple[list[float], Array, Array]:
    """For one class's predictions, best first: the AP by threshold, and precision and recall by confidence."""
    made = np.arange(1, len(scores) + 1)
    ap = [average_precision(found / labels, found / made) for found in map(np.cumsum, hits.T)]
    found = hits[:, 0].cumsum()
    precision = np.interp(-CONFIDENCES, -scores, found / made, left=1)
    recall = np.interp(-CONFIDENCES, -scores, found / labels, left=0)
    return ap, precision, recall


def _f1(precision: Array, recall: Array) -> Array:
    f1: Array = 2 * precision * recall / (precision + recall + 1e-16)
    return f1


def _mean(values: Array) -> float:
    return float(values.mean()) if values.size else 0.0
