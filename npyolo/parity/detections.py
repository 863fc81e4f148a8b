"""Say whether a port's final detections are ours. If not, make each common mistake, to see which gives them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from npyolo.arrays import Array, Pair
from npyolo.graph.anchors import anchor_grid
from npyolo.graph.network import Head
from npyolo.parity.judge import INT8_HEADROOM
from npyolo.parity.references import decoded_from, pictures_of
from npyolo.parity.report import Check, Measure, Report, worst
from npyolo.parity.results import Decoder, mismatches
from npyolo.predict.loaded import Loaded
from npyolo.predict.options import Options
from npyolo.predict.predictor import Predictor
from npyolo.predict.saved import Saved, from_records, numberings, read_records, read_text, rows_on
from npyolo.results.containers import OBB
from npyolo.vision.letterbox import Letterbox, for_channels, network_input
from npyolo.vision.masks import canvas_masks
from npyolo.vision.nms import MAX_CANDIDATES, Rule, select

# docs/parity.md gives the reasons.
LIMITS = {"pixels": 1.0, "scores": 0.01, "overlap": 0.2}
WORST = 30  # No one detection counts for more than so many limits, when a cause is sought.


@dataclass(frozen=True, eq=False)
class Way:
    """One way from a picture to its detections."""

    head: Head
    values: Array  # Decoded: (4 + nc + extra, anchors).
    protos: Array | None
    letterbox: Letterbox  # Where the picture is taken to lie on the canvas.
    rule: Rule
    canvas: Pair


def judge_detections(
    model: Loaded,
    path: Path,
    picture: Any,
    options: Options,
    tolerance: float | None,
    report: Report,
    decoder: Decoder | None,
) -> Report:
    """The report with rows for one file. Given a `decoder`, the detections are held to the port's own head maps."""
    predictor, network = Predictor(model, options), model.network
    if predictor.head.task == "classify":
        raise ValueError(f"{path} cannot be judged: a classifier gives no detections")
    images = [] if picture is None else pictures_of(predictor, picture)
    if len(images) != 1:
        raise ValueError(f"to judge {path.name}, name the one picture that the port was run on")
    image = for_channels(images[0], predictor.bands)

    def way(head: Head, letterbox: Letterbox, image: Array = image) -> Way:
        canvas = np.empty((1, *letterbox.canvas, image.shape[2]), np.uint8)
        letterbox.paint(image, canvas[0], predictor.tools.resize)
        return way_from(head, letterbox, *decoded_from(model.runner, {network.input: network_input(canvas)}, head))

    def way_from(head: Head, letterbox: Letterbox, values: Array, protos: Array | None) -> Way:
        rule = replace(predictor.rule, one2one=head is network.one2one)
        return Way(head, values[0], None if protos is None else protos[0], letterbox, rule, letterbox.canvas)

    size, limits = report.shape[2:] or predictor.size, dict(LIMITS)
    if decoder:
        head, (_, _, values, *trials) = decoder.head, decoder.results
        sound = [way_from(head, Letterbox.fit(image.shape, size), values, decoder.protos)]
        errors = np.abs(np.array(trials) - values)[:, 0, :, values[0, 4 : 4 + head.nc].max(0) > options.conf]
        for kind, part in (("pixels", errors[..., :4]), ("scores", errors[..., 4 : 4 + head.nc])):
            limits[kind] = max(limits[kind], INT8_HEADROOM * float(part.max(initial=0)))
    else:
        # Most ports pad to the whole size, and `predict` only to the stride. Both are right, as is either head.
        strides = [None, predictor.stride] if options.rect and not report.shape else [None]
        heads = dict.fromkeys([predictor.head, network.head_for(nms=False)])
        sound = [way(head, Letterbox.fit(image.shape, size, stride)) for head in heads for stride in strides]
    if tolerance:
        limits |= {"pixels": tolerance * max(size), "scores": tolerance}
    readings = _readings(path, sound[0].head, image.shape[:2])

    def best(ways: Sequence[Way]) -> "Fit":
        return min((Fit(one, theirs, limits, note) for one in ways for note, theirs in readings), key=lambda f: f.cost)

    def mistakes() -> Iterator[tuple[str, list[Way]]]:
        stretched, theirs = Letterbox(sound[0].letterbox.shape, predictor.size, predictor.size), readings[0][1]
        yield "NMS across classes", [replace(one, rule=replace(one.rule, agnostic=True)) for one in sound]
        for iou in (0.45, 0.5, 0.6, 0.65):
            yield f"NMS at iou={iou}", [replace(one, rule=replace(one.rule, iou=iou)) for one in sound]
        if 0 < (conf := min((one.score for one in theirs), default=0)) <= 1:
            yield f"a conf of up to {conf:.2f}", [replace(one, rule=replace(one.rule, conf=conf)) for one in sound]
        yield "anchors without their half cell", [_without_half_cell(one) for one in sound]
        yield "padding not undone", [wrong for one in sound for wrong in _with_padding(one)]
        if not decoder:  # Or its first map has shown these.
            yield "BGR for RGB", [way(one.head, one.letterbox, np.ascontiguousarray(image[..., ::-1])) for one in sound]
            yield (
                "a stretch for a letterbox",
                [way(head, stretched) for head in dict.fromkeys(one.head for one in sound)],
            )

    fit, cause = best(sound), None
    checks = tuple(replace(check, name=f"{path.name}: {check.name}", file=path.name) for check in fit.checks)
    if not all(check.passed for check in checks):
        cause, likeliest = min(((name, best(ways)) for name, ways in mistakes()), key=lambda pair: pair[1].cost)
        cause = cause if likeliest.cost < fit.cost / 2 else None
    notes = ["None of the common mistakes gives these detections. `val --predictions` shows what the difference costs."]
    return replace(
        report,
        against=report.against if report.shape else "ours",
        precision=report.precision if report.shape else "float32",
        shape=report.shape or (1, image.shape[2], *fit.way.letterbox.canvas),
        checks=(*report.checks, *checks),
        notes=(*report.notes, *notes * (not cause and fit.cost > 0 and not all(check.passed for check in checks))),
        cause=report.cause or cause,
    )


class Fit:
    """A port's detections, each held to the most similar of all that one way has before NMS."""

    def __init__(self, way: Way, theirs: Sequence[Saved], limits: dict[str, float], note: str) -> None:
        self.way, head, rule = way, way.head, way.rule
        rows = rows_on(way.letterbox, theirs, head)
        floor = max(float(np.nanmin(rows[:, 4], initial=rule.conf)) / 4, 1e-4)
        every = Rule(floor, max_det=MAX_CANDIDATES, one2one=True)
        candidates, ours = (select(way.values, head.nc, one, head.task == "obb") for one in (every, rule))
        nearest = [self._nearest(row, one.has_box, candidates) for row, one in zip(rows, theirs, strict=True)]
        matched = candidates[[index for index in nearest if index is not None]]
        paired = [index for index, found in enumerate(nearest) if found is not None]
        errors = self._errors(rows[paired], matched, [theirs[index] for index in paired])
        # NMS is judged on our own rows for their detections, which are not cut at the picture's edge.
        lost, doubled = (int(some.sum()) for some in mismatches(head, ours, matched, rule, limits["scores"]))
        extra = len(rows) - len(paired) + doubled
        self.cost = float(WORST * (lost + extra))
        self.checks = []
        for (name, kind), each in errors.items():
            if len(each := each[~np.isnan(each)]):  # The file may leave out scores, keypoints or masks.
                self.cost += float(np.minimum(each / limits[kind], WORST).sum())
                self.checks.append(Check(name, kind, Measure(worst(each), limits[kind]), None))
        counts = f"{len(rows)} given, {lost} missing, {extra} too many{note}"
        if not len(rows) and not lost:
            counts, lost = "it has none, so nothing is judged: choose a picture with objects in it", 1
        self.checks.append(Check("detections", "count", Measure(lost + extra, 0), None, note=counts))

    def _nearest(self, row: Array, has_box: bool, candidates: Array) -> int | None:
        """A hundredth of a score counts as a pixel. An outline's corners say little of its box."""
        alike = np.flatnonzero(candidates[:, 5] == row[5])
        if not len(alike):
            return None
        apart = np.abs(self._corners(candidates[alike]) - self._corners(row[None])).max(axis=1) * (
            1 if has_box else 0.01
        )
        scores = (1 - candidates[alike, 4]) / 10 if math.isnan(row[4]) else 100 * np.abs(candidates[alike, 4] - row[4])
        return int(alike[(apart + scores).argmin()])

    def _corners(self, rows: Array) -> Array:
        """A rotated box's may come in any order."""
        if self.way.head.task == "obb":
            corners = OBB(rows[:, [0, 1, 2, 3, 6, 4, 5]], self.way.letterbox.canvas).xyxyxyxy.numpy()
            return np.sort(corners, axis=1).reshape(len(rows), 8)
        return self._inside(rows[:, :4].reshape(-1, 2, 2)).reshape(len(rows), 4)

    def _inside(self, points: Array) -> Array:
        corner = np.array(self.way.letterbox.corner[::-1])
        return np.asarray(points.clip(corner, corner + self.way.letterbox.size[::-1]))

    def _errors(self, rows: Array, ours: Array, theirs: Sequence[Saved]) -> dict[tuple[str, str], Array]:
        """Of each detection, by the name and kind of the row. NaN is for what the file does not have."""
        way, boxes = self.way, np.abs(self._corners(rows) - self._corners(ours)).max(axis=1, initial=0)
        errors = {
            ("boxes", "pixels"): np.where([one.has_box for one in theirs], boxes, np.nan),
            ("scores", "scores"): np.abs(rows[:, 4] - ours[:, 4]),
        }
        if shape := way.head.kpt_shape:
            a, b = (side[:, 6:].reshape(len(side), *shape) for side in (rows, ours))
            errors["keypoints", "pixels"] = np.abs(self._inside(a[..., :2]) - self._inside(b[..., :2])).max(axis=(1, 2))
            if shape[1] > 2:
                errors["visibility", "scores"] = np.abs(a - b)[..., 2].max(axis=1)
        if way.protos is not None:
            errors["masks", "overlap"] = np.array([self._unlike(*pair) for pair in zip(theirs, ours, strict=True)])
        return errors

    def _unlike(self, theirs: Saved, row: Array) -> float:
        """The share of two masks' union that is not within a pixel of the other mask."""
        way = self.way
        if way.protos is None or not theirs.has_mask:
            return math.nan
        patches = canvas_masks(way.protos.astype(np.float32), row[None, 6:], row[None, :4], way.canvas)
        (left, top), patch = patches.corners[0], patches.patches[0]
        ours = np.zeros(way.canvas, bool)
        ours[top : top + patch.shape[0], left : left + patch.shape[1]] = patch
        (top, left), (height, width) = way.letterbox.corner, way.letterbox.size
        a, b = (mask[top : top + height, left : left + width] for mask in (ours, theirs.mask_on(way.letterbox)))
        return float(((a & ~_grown(b)) | (b & ~_grown(a))).sum() / max((a | b).sum(), 1))


def _grown(mask: Array) -> Array:
    padded = np.pad(mask, 1)
    rows = padded[:-2] | padded[1:-1] | padded[2:]
    return np.asarray(rows[:, :-2] | rows[:, 1:-1] | rows[:, 2:])


def _readings(path: Path, head: Head, shape: tuple[int, int]) -> list[tuple[str, list[Saved]]]:
    """The file's detections. JSON does not say how it numbers the classes, so each way is a reading."""
    if path.suffix.lower() == ".txt":
        return [("", read_text(path, head))]
    by_picture = read_records(path)
    if len(by_picture) > 1:
        raise ValueError(f"{path} has the results of {len(by_picture)} pictures: judge those with `val --predictions`")
    records = next(iter(by_picture.values()), [])
    ways = numberings(path, records, head.nc).items()
    return [(f", categories {name}", from_records(path, records, classes, head, shape)) for name, classes in ways]


def _without_half_cell(way: Way) -> Way:
    strides, (height, width) = tuple(level.stride for level in way.head.levels), way.letterbox.canvas
    _, cells = anchor_grid(strides, tuple((height // stride, width // stride) for stride in strides))
    values = way.values.copy()
    values[:2] -= cells / 2
    return replace(way, values=values)


def _with_padding(way: Way) -> Iterator[Way]:
    """The port has only undone the resizing, or has taken the whole canvas for the picture."""
    box = way.letterbox
    yield replace(way, letterbox=Letterbox(box.shape, box.size, box.size))
    yield replace(way, letterbox=Letterbox(box.shape, box.canvas, box.canvas))
