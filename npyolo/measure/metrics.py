"""From predictions and labels to precision, recall and average precision (AP).

tally = Tally(nc)
for each picture:
    tally.add(scores, classes, label_classes, box_iou(label_boxes[:, None], boxes))
tally.metric().map50
"""

from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from npyolo.arrays import Array
from npyolo.vision.overlap import EPS, area

THRESHOLDS = np.linspace(0.5, 0.95, 10).astype(np.float32)  # The overlaps that a hit needs: mAP50 to mAP95.
RECALLS = np.linspace(0, 1, 101)
CONFIDENCES = np.linspace(0, 1, 1000)
SMOOTHING = 101  # F1 is averaged over this many confidences before its peak is taken.
CURVES = {  # By Ultralytics' names: the field of Metric, and its axes.
    "Precision-Recall": ("prec_values", "Recall", "Precision"),
    "F1-Confidence": ("f1_curve", "Confidence", "F1"),
    "Precision-Confidence": ("p_curve", "Confidence", "Precision"),
    "Recall-Confidence": ("r_curve", "Confidence", "Recall"),
}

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


def envelope(recall: Array, precision: Array, at: Array) -> Array:
    """The precision at given recalls, once each dip of the curve is filled up to the best precision after it."""
    recall = np.concatenate([[0], recall, recall[-1:], [1]])
    precision = np.concatenate([[1], precision, [0, 0]])
    samples: Array = np.interp(at, recall, np.maximum.accumulate(precision[::-1])[::-1])
    return samples


def average_precision(recall: Array, precision: Array) -> float:
    """The area under the envelope."""
    samples = envelope(recall, precision, RECALLS)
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
    p_curve: Array  # (classes, 1000): precision and recall at each confidence of `px`
    r_curve: Array
    prec_values: Array  # (classes, 1000): precision at each recall of `px`

    @property
    def px(self) -> Array:
        return CONFIDENCES.copy()

    @property
    def f1_curve(self) -> Array:
        return _f1(self.p_curve, self.r_curve)

    @property
    def curves_results(self) -> list[list[Any]]:
        """For each of CURVES: x, y by class, and the names of the two."""
        return [[self.px, getattr(self, field), x, y] for field, x, y in CURVES.values()]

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


class Ranking(NamedTuple):
    """One class's predictions, best first, and its labels. Pictures are numbered as they were added."""

    scores: Array
    hits: Array  # (predictions, thresholds)
    pictures: Array  # of each prediction
    label_pictures: Array  # of each label


class Tally:
    """Gathers the hits and misses of many pictures. It keeps 22 bytes of each prediction, and 8 of each label."""

    def __init__(self, nc: int) -> None:
        self.instances = np.zeros(nc, np.int64)  # by class: how many labels
        self.pictures = np.zeros(nc, np.int64)  # by class: how many pictures have such a label
        self._added = 0
        self._scores, self._classes, self._pictures, self._hits = array("f"), array("i"), array("i"), bytearray()
        self._label_classes, self._label_pictures = array("i"), array("i")

    def add(self, scores: Array, classes: Array, label_classes: Array, overlap: Array) -> None:
        """Count one picture: M predictions in any order, N labels, and their overlap (N, M)."""
        order = np.argsort(-scores, kind="stable")
        self._scores.extend(scores[order].tolist())
        self._classes.extend(classes[order].astype(int).tolist())
        self._pictures.extend([self._added] * len(scores))
        self._hits += match(overlap[:, order], label_classes, classes[order]).tobytes()
        self._label_classes.extend(label_classes.astype(int).tolist())
        self._label_pictures.extend([self._added] * len(label_classes))
        self._added += 1
        counts = np.bincount(label_classes.astype(int), minlength=len(self.instances))
        self.instances += counts
        self.pictures += counts > 0

    def rankings(self) -> Iterator[Ranking]:
        """One for each class that has labels."""
        scores, classes, pictures = map(np.asarray, (self._scores, self._classes, self._pictures))
        label_classes, label_pictures = np.asarray(self._label_classes), np.asarray(self._label_pictures)
        hits = np.frombuffer(self._hits, bool).reshape(len(scores), len(THRESHOLDS))
        for number in np.flatnonzero(self.instances):
            own = np.flatnonzero(classes == number)
            own = own[np.argsort(-scores[own], kind="stable")]
            yield Ranking(scores[own], hits[own], pictures[own], label_pictures[label_classes == number])

    def metric(self) -> Metric:
        labelled = np.flatnonzero(self.instances)
        ap = np.zeros((len(labelled), len(THRESHOLDS)))
        p, r, by_recall = np.zeros((3, len(labelled), len(CONFIDENCES)))
        for row, ranking in enumerate(self.rankings()):
            if len(ranking.scores):
                ap[row], p[row], r[row], by_recall[row] = _curves(ranking)
        f1 = np.pad(_f1(p, r).sum(0), SMOOTHING // 2, mode="edge")
        peak = np.convolve(f1, np.ones(SMOOTHING), mode="valid").argmax()
        conf = float(CONFIDENCES[peak])
        return Metric(len(self.instances), labelled, p[:, peak], r[:, peak], ap, conf, p, r, by_recall)


def _curves(ranking: Ranking) -> tuple[list[float], Array, Array, Array]:
    """The AP by threshold, precision and recall by confidence, and precision by recall."""
    scores, hits, labels = ranking.scores, ranking.hits, len(ranking.label_pictures)
    made = np.arange(1, len(scores) + 1)
    ap = [average_precision(found / labels, found / made) for found in map(np.cumsum, hits.T)]
    found = hits[:, 0].cumsum()
    precision = np.interp(-CONFIDENCES, -scores, found / made, left=1)
    recall = np.interp(-CONFIDENCES, -scores, found / labels, left=0)
    return ap, precision, recall, envelope(found / labels, found / made, CONFIDENCES)


def _f1(precision: Array, recall: Array) -> Array:
    f1: Array = 2 * precision * recall / (precision + recall + 1e-16)
    return f1


def _mean(values: Array) -> float:
    return float(values.mean()) if values.size else 0.0
