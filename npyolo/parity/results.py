"""Judge what a port gives in the end. Its decoder is held to ours, run on the port's own head maps."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from npyolo.arrays import Array
from npyolo.engine.runner import Runner
from npyolo.graph.network import Head
from npyolo.parity.judge import Judge, Runs
from npyolo.parity.maps import FLOAT32, Precision
from npyolo.parity.references import decoded_from
from npyolo.parity.report import Check, Measure, decoded_parts
from npyolo.vision.nms import Rule, select
from npyolo.vision.overlap import box_iou, probiou

OVERLAP_SLACK = 0.02  # Rounding may put an overlap this near to `iou` on either side of it.


class Decoder:
    """`precision` is that of the port's decoding. With `is_exact`, it read the very head maps that the judge has."""

    def __init__(self, judge: Judge, head: Head, precision: Precision, is_exact: bool = False) -> None:
        self.judge, self.head, self.precision = judge, head, precision
        maps = [judge.runs[op] for op in head.maps]
        if is_exact and precision is FLOAT32:
            maps = [
                replace(runs, trials=[runs.local.astype(np.float32)] * len(runs.trials)) if op in judge.maps else runs
                for op, runs in zip(head.maps, maps, strict=True)
            ]
        shaken = [judge.precisions[op] for op in head.maps if not (is_exact and op in judge.maps)]
        self.coarsest = max([precision, *shaken])
        self.protos = judge.runs[head.protos].local if head.protos else None
        self.is_spoiled = any(runs.is_spoiled for runs in maps)
        feeds = (dict(zip(head.maps, arrays, strict=True)) for arrays in zip(*(r.arrays for r in maps), strict=True))
        self.results = [decoded_from(Runner().bare(), one, head)[0] for one in feeds]  # In the order of `Runs`.

    def all_anchors(self, name: str, found: Array, fused: Array | None = None) -> Iterator[Check]:
        """`fused` is the same output from a run that gave no maps. Only its accumulated error can be known."""
        return self._rows(name, found, self.results, found if fused is None else fused, self.results)

    def takes_as_detections(self, array: Array) -> bool:
        whole = self.results[0].shape
        return array.ndim == len(whole) == 3 and array.shape[::2] == (whole[0], whole[1] - self.head.nc + 2)

    def detections(self, name: str, found: Array, fused: Array, rule: Rule) -> Iterator[Check]:
        """Rows as `nms` gives them, each held to its own anchor. Then a last check, that none is lost or left over."""
        for index, lists in enumerate(zip(found, fused, strict=True)):
            title = f"{name}, picture {index + 1}" if len(found) > 1 else name
            results = [result[index, None] for result in self.results]
            exact, _, local, *_ = results
            theirs, others = (rows[rows.any(axis=1)].astype(np.float64) for rows in lists)  # NMS pads with zeros.
            slack, is_empty = 0.0, not (len(theirs) and len(others))
            if not is_empty:
                sides = *self._at_anchors(theirs, local, results), *self._at_anchors(others, exact, results)
                for check in self._rows(title, *sides):
                    slack = check.local.limit if check.local and check.name.endswith(": scores") else slack
                    yield check
            ours = select(local[0], self.head.nc, rule, self.head.task == "obb")
            lost, doubled = (int(some.sum()) for some in mismatches(self.head, ours, theirs, rule, slack))
            note = f"{len(theirs)} given, {lost} missing, {doubled} that NMS removes"
            if is_empty and not lost:
                note, lost = "it has none, so nothing is judged: choose a picture with objects in it", 1
            yield Check(f"{title}: detections", "count", Measure(lost + doubled, 0), None, note=note)

    def _at_anchors(self, rows: Array, ours: Array, results: list[Array]) -> tuple[Array, list[Array]]:
        """The rows as columns of a decoded result, and each of our results at the anchors that are most like them."""
        nc, boxes = self.head.nc, rows[:, :4]
        if self.head.task != "obb":
            boxes = np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]])
        classes = np.nan_to_num(rows[:, 5]).clip(0, nc - 1).astype(int)
        anchors = [  # A hundredth of a score counts as a pixel.
            (np.abs(ours[0, :4].T - box).max(1) + 100 * np.abs(ours[0, 4 + number] - score)).argmin()
            for box, score, number in zip(boxes, rows[:, 4], classes, strict=True)
        ]
        theirs = ours[:, :, anchors]
        theirs[0, :4], theirs[0, 4 + nc :] = boxes.T, rows[:, 6:].T
        theirs[0, 4 + classes, np.arange(len(rows))] = np.where(classes == rows[:, 5], rows[:, 4], np.nan)
        return theirs, [result[:, :, anchors] for result in results]

    def _rows(self, name: str, found: Array, ours: list[Array], fused: Array, whole: list[Array]) -> Iterator[Check]:
        judge = self.judge

        def runs(results: list[Array], key: tuple[str, str]) -> Runs:
            exact, rounded, local, *trials = (decoded_parts(self.head, result)[key] for result in results)
            trials = [judge.shaken(trial, self.precision) for trial in trials]
            return Runs(exact, rounded, local, trials, is_spoiled=self.is_spoiled)

        for key, part in decoded_parts(self.head, found).items():
            check = judge.accumulated(
                f"{name}: {key[0]}", key[1], decoded_parts(self.head, fused)[key], runs(whole, key)
            )
            yield replace(check, local=judge.local(key[1], part, runs(ours, key), self.coarsest, self.precision.local))


def overlaps(head: Head, a: Array, b: Array) -> Array:
    """Of each row of `a` with each of `b`, as NMS measures it."""
    if head.task == "obb":
        return probiou(a[:, None, [0, 1, 2, 3, 6]], b[None, :, [0, 1, 2, 3, 6]])
    return box_iou(a[:, None, :4], b[None, :, :4])


def mismatches(head: Head, ours: Array, theirs: Array, rule: Rule, slack: float) -> tuple[Array, Array]:
    """Which of our detections the port lacks, and which of its own NMS should have removed.

    Scores within `slack` of each other may be in either order. So one of ours is not lost where the port has kept a
    rival that suppresses it, or where it is that near to `conf`, or to the last score of a full list.
    """

    def rivals(rows: Array, least: float) -> Array:
        alike = (rows[:, None, 5] == theirs[:, 5]) | (rule.agnostic and not rule.one2one)
        with np.errstate(all="ignore"):
            return np.asarray(alike & (overlaps(head, rows, theirs) > least))

    conf = max(rule.conf, theirs[:, 4].min()) if len(theirs) >= rule.max_det else rule.conf
    iou, near = 1 if rule.one2one else rule.iou, OVERLAP_SLACK + slack
    is_covered = (rivals(ours, iou - near) & (theirs[:, 4] >= ours[:, None, 4] - slack)).any(axis=1)
    doubled = np.tril(rivals(theirs, iou + near), -1).any(axis=1)
    return ~is_covered & (ours[:, 4] > conf + slack), np.asarray(doubled)
