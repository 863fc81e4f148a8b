"""Validation of the models that find objects: boxes, masks, keypoints or rotated boxes."""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from npyolo.arrays import Array, Pair
from npyolo.engine.head import candidates, forward, raw_maps
from npyolo.measure.confusion import LABEL, PREDICTION, Picture, claims
from npyolo.measure.losses import Loss, detection_loss
from npyolo.measure.metrics import COCO_SIGMAS, Tally
from npyolo.measure.val.coco import predictions_file
from npyolo.measure.val.dataset import Dataset
from npyolo.measure.val.labels import Labels, label_path, read_labels
from npyolo.measure.val.output import Output
from npyolo.measure.val.overlaps import boxes_on_canvas, overlaps, rectangles_on_canvas
from npyolo.measure.val.predictions import Predictions
from npyolo.measure.val.report import DetectionReport
from npyolo.measure.val.walk import Walk
from npyolo.media.pictures import picture_size
from npyolo.predict.loaded import Loaded
from npyolo.predict.options import Options
from npyolo.predict.postprocess import Found, choose
from npyolo.predict.saved import rows_on
from npyolo.vision.letterbox import Letterbox, for_channels, network_input
from npyolo.vision.patches import Patches
from npyolo_convert.limits import MAX_CLASSES

LEAST_SIDE = 10  # Ultralytics leaves out smaller pictures.


class ObjectWalk(Walk):
    """Two walks. The first learns each picture's shape, because its padding depends on the others'."""

    def __init__(
        self, model: Loaded, options: Options, output: Output, dataset: Dataset, predictions: Predictions | None = None
    ) -> None:
        super().__init__(model, options, output)
        predictor = self.predictor
        head, names, single_cls = predictor.head, predictor.names, bool(predictor.options.single_cls)
        if head.kpt_shape and dataset.labels.kpt_shape and head.kpt_shape[0] != dataset.labels.kpt_shape[0]:
            raise ValueError(
                f"the model has {head.kpt_shape[0]} keypoints, but the data set {dataset.labels.kpt_shape[0]}"
            )
        if not single_cls:
            _warn_of_other_classes(names, dataset)
        self.dataset, self.single_cls, self.predictions = dataset, single_cls, predictions
        self.form = replace(dataset.labels, nc=MAX_CLASSES) if single_cls else dataset.labels
        self.names = {0: "object"} if single_cls else dataset.names | names
        # `classes` chooses among the labels. Predictions of a class without labels count for nothing anyway.
        agnostic = predictor.rule.agnostic or (single_cls and not predictor.rule.one2one)
        self.rule = replace(predictor.rule, classes=None, multi_label=True, agnostic=agnostic)
        points = head.kpt_shape[0] if head.kpt_shape else 1
        self.sigmas = np.array(
            dataset.sigmas or (COCO_SIGMAS if self.form.kpt_shape == (17, 3) else [1 / points] * points)
        )
        kinds = {"segment": ["box", "seg"], "pose": ["box", "pose"]}.get(head.task, ["box"])
        self.tallies = {kind: Tally(max(head.nc, dataset.labels.nc)) for kind in kinds}

    def run(self) -> DetectionReport:
        predictor, options = self.predictor, self.predictor.options
        loss, save_json = options.loss, options.save_json
        if loss and not self.single_cls and self.form.nc > predictor.head.nc:
            raise ValueError(
                f"the loss needs a score for each of {self.form.nc} classes: the model has {predictor.head.nc}"
            )
        paths, shapes, most_labels = self._survey()
        if not most_labels and not save_json:
            raise ValueError(
                f"none of the {len(paths)} pictures has a label to compare with: see {label_path(paths[0])}"
            )
        if "max_det" not in options.given:
            self.rule = replace(self.rule, max_det=max(self.rule.max_det, most_labels))
        plan = letterboxes(shapes, max(predictor.size), predictor.stride, options.batch, options.rect)
        items = [(paths[index], letterbox, place // options.batch) for place, (index, letterbox) in enumerate(plan)]

        losses, files = dict[int, Loss](), self.label_files(paths)
        with ExitStack() as stack:
            write = None
            if save_json:
                self.saved["predictions"] = self.output.folder / "predictions.json"
                write = stack.enter_context(
                    predictions_file(self.saved["predictions"], predictor.head, self.dataset.coco)
                )
            walk = stack.enter_context(closing(self.readable(items, self._read, "Validating")))
            for (path, letterbox, group), (canvas, labels) in walk:
                found = self._tally(path, canvas, labels, letterbox)
                if files:
                    files.write_objects(path, found, predictor.head, letterbox)
                if write:
                    write(path, found, letterbox)
                if loss:
                    losses[group] = losses.get(group, Loss()) + self._loss(canvas, labels, letterbox)

        terms = [group.terms for group in losses.values()]
        metrics = {kind: tally.metric() for kind, tally in self.tallies.items()}
        return DetectionReport(
            **self.facts(self.dataset.source, self.names, self.tallies["box"].instances, options.conf),
            tallies=self.tallies,
            box=metrics["box"],
            seg=metrics.get("seg"),
            pose=metrics.get("pose"),
            backgrounds=sum(not len(picture.labels) for picture in self.seen),
            nt_per_image=self.tallies["box"].pictures,
            loss={name: float(np.mean([group[name] for group in terms])) for name in terms[0]} if loss else None,
        )

    def _survey(self) -> tuple[list[Path], list[Pair], int]:
        """The pictures that can be used, their shapes, and the most labels that one has."""

        def inspect(path: Path) -> tuple[Pair, Labels]:
            shape = picture_size(path)
            if min(shape) < LEAST_SIDE:
                raise ValueError(f"{path} is {shape[1]}x{shape[0]}: each side needs {LEAST_SIDE} pixels")
            return shape, self._labels(path)

        paths, shapes, most_labels = [], [], 0
        for path, (shape, labels) in self.readable(self.dataset.pictures, inspect, "Reading labels"):
            paths.append(path)
            shapes.append(shape)
            most_labels = max(most_labels, len(labels.classes))
            self.left_out.repeated_labels += labels.repeats
        return paths, shapes, most_labels

    def _labels(self, picture: Path) -> Labels:
        labels = read_labels(label_path(picture), self.form)
        if self.predictor.rule.classes is not None:
            labels = labels.only(self.predictor.rule.classes)
        return replace(labels, classes=labels.classes * 0) if self.single_cls else labels

    def _read(self, item: tuple[Path, Letterbox, int]) -> tuple[Array, Labels]:
        path, letterbox, _ = item
        if self.predictions:
            return np.empty(0), self._labels(path)
        with self.timed("preprocess"):
            picture = for_channels(self.picture(path), self.predictor.network.input.channels)
            canvas = np.empty((1, *letterbox.canvas, picture.shape[2]), np.uint8)
            letterbox.paint(picture, canvas[0], self.predictor.tools.resize)
            return canvas, self._labels(path)

    def _run(self, canvas: Array) -> Found:
        runner, head = self.predictor.runner, self.predictor.head
        with self.timed("inference"):
            [some] = candidates(runner, self.predictor.network.input, head, canvas, self.rule.conf)
        with self.timed("postprocess"):
            return choose(head, some, self.rule, self.predictor.tools)

    def _given(self, predictions: Predictions, path: Path, letterbox: Letterbox) -> tuple[Found, Patches | None]:
        head = self.predictor.head
        saved = [one for one in predictions.of(path, letterbox.shape) if one.score >= self.rule.conf][
            : self.rule.max_det
        ]
        found = Found(rows_on(letterbox, saved, head), None)
        if head.task != "segment":
            return found, None
        quarters = [one.mask_on(letterbox)[2::4, 2::4].copy() for one in saved]
        return found, Patches.from_dense(np.reshape(quarters, (-1, letterbox.canvas[0] // 4, letterbox.canvas[1] // 4)))

    def _tally(self, path: Path, canvas: Array, labels: Labels, letterbox: Letterbox) -> Found:
        head = self.predictor.head
        found, masks = self._given(self.predictions, path, letterbox) if self.predictions else (self._run(canvas), None)
        if self.single_cls:
            found.rows[:, 5] = 0
        fits = overlaps(head.task, labels, found, letterbox, self.sigmas, masks)
        chosen = self.predictor.rule.classes  # Other classes have no labels left, so nothing says that they are false.
        judged = slice(None) if chosen is None or self.single_cls else np.isin(found.rows[:, 5], list(chosen))
        self.seen.append(_kept(path, labels, found.rows[judged], fits["box"][:, judged], letterbox, head.task == "obb"))
        for kind, overlap in fits.items():
            self.tallies[kind].add(found.rows[:, 4], found.rows[:, 5], labels.classes, overlap)
        return found

    def _loss(self, canvas: Array, labels: Labels, letterbox: Letterbox) -> Loss:
        runner, network, head = self.predictor.runner, self.predictor.network, self.predictor.head
        with self.timed("loss"):
            x, rotated = network_input(canvas), head.task == "obb"
            boxes = (rectangles_on_canvas if rotated else boxes_on_canvas)(labels, letterbox)
            return detection_loss(
                raw_maps(runner, {network.input: x}, head),
                [np.column_stack([labels.classes, boxes])],
                [level.stride for level in head.levels],
                head.nc,
                one2one=self.rule.one2one,
                angles=forward(runner, {network.input: x}, head)[:, -1] if rotated else None,
            )


def _kept(path: Path, labels: Labels, rows: Array, overlap: Array, letterbox: Letterbox, rotated: bool) -> Picture:
    def for_drawing(boxes: Array) -> Array:
        if not rotated:
            boxes = np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2], 0 * boxes[:, :1]])
        shares: Array = (boxes - [*letterbox.corner[::-1], 0, 0, 0]) / [*[max(letterbox.size)] * 4, 1]
        return shares

    order = np.argsort(-rows[:, 4], kind="stable")
    truth, found, rows = np.zeros(len(labels.classes), LABEL), np.zeros(len(rows), PREDICTION), rows[order]
    truth["class"] = labels.classes
    truth["box"] = for_drawing((rectangles_on_canvas if rotated else boxes_on_canvas)(labels, letterbox))
    found["class"], found["score"], found["label"] = rows[:, 5], rows[:, 4], claims(overlap[:, order])
    found["box"] = for_drawing(rows[:, [0, 1, 2, 3, 6]] if rotated else rows[:, :4])
    return Picture(path, truth, found)


def _warn_of_other_classes(names: dict[int, str], dataset: Dataset) -> None:
    """Classes are compared by number, so a data set that numbers them otherwise gives low figures with no error."""
    for number, name in dataset.names.items():
        own = names.get(number)
        if own is None or own.casefold() not in (name.casefold(), str(number)):
            other = "unknown to" if own is None else f"{own!r} in"
            warnings.warn(
                f"class {number} is {name!r} in the data set but {other} the model: classes are compared by number",
                stacklevel=2,
            )
            return


def letterboxes(
    shapes: Sequence[Pair], side: int, stride: int, batch: int, rect: bool
) -> Iterator[tuple[int, Letterbox]]:
    """The index and the letterbox of each picture, group by group, as Ultralytics pads for validation.

    With `rect`, pictures are sorted from wide to tall and cut into groups of `batch`. A group shares the
    smallest canvas that leaves half a stride to spare around all of them. Without it, the canvas is square.
    """
    ratios = np.array([height / width for height, width in shapes])
    order = ratios.argsort() if rect else np.arange(len(shapes))  # Not a stable sort: ties must fall as Ultralytics'.
    for start in range(0, len(order), batch):
        group = order[start : start + batch]
        shares = min(ratios[group].max(), 1), min(1 / ratios[group].min(), 1)
        height, width = (stride * math.ceil(share * side / stride + 0.5) if rect else side for share in shares)
        for index in group.tolist():
            gain = side / max(shapes[index])
            rows, columns = (min(math.ceil(length * gain), side) for length in shapes[index])
            yield index, Letterbox(shapes[index], (rows, columns), (height, width))
