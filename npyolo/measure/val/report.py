"""What a validation found: as attributes with Ultralytics' names, as JSON, and as a table."""

import json
import warnings
from abc import abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from npyolo.arrays import Array
from npyolo.graph.network import Task
from npyolo.measure.confusion import ConfusionMatrix
from npyolo.measure.metrics import CURVES, Metric, Tally
from npyolo.measure.resample import resampled
from npyolo.measure.tables import Tabular
from npyolo.text import aligned, printable

MAX_WARNINGS = 100
FIGURES = ("precision", "recall", "mAP50", "mAP50-95")
KINDS = {"box": "B", "seg": "M", "pose": "P"}  # A kind of overlap, and its letter in `results_dict`.
TITLES = {"box": "Box", "seg": "Mask", "pose": "Pose"}


@dataclass
class LeftOut:
    """What the figures do not cover."""

    pictures: int = 0
    repeated_labels: int = 0
    problems: list[str] = field(default_factory=list)  # One for each bad line, picture or class folder.

    def add(self, *problems: str, pictures: int = 1) -> None:
        self.pictures += pictures
        for problem in map(printable, problems):
            self.problems.append(problem)
            if len(self.problems) <= MAX_WARNINGS:
                warnings.warn(problem, stacklevel=2)

    def __str__(self) -> str:
        parts = []
        if self.pictures:
            unseen = f" (the first {MAX_WARNINGS} are shown: --json has all)" * (len(self.problems) > MAX_WARNINGS)
            parts.append(f"{counted(self.pictures, 'picture')}, for {counted(len(self.problems), 'problem')}{unseen}")
        if self.repeated_labels:
            parts.append(counted(self.repeated_labels, "repeated label"))
        return "; ".join(parts) or "nothing"


@dataclass(eq=False, repr=False, kw_only=True)
class Report(Tabular):
    """What every task reports."""

    task: Task
    model: Path
    source: str  # where the pictures were found
    imgsz: int | None  # None for predictions from files
    bands: int  # what they were read with
    bits: int | None
    names: dict[int, str]
    pictures: int  # how many the figures cover
    nt_per_class: Array  # by class: how many labels
    confusion_matrix: ConfusionMatrix
    left_out: LeftOut
    speed: dict[str, float]  # milliseconds a picture
    backgrounds: int = 0  # how many of the pictures have no label
    loss: dict[str, float] | None = None
    save_dir: Path | None = None
    saved: dict[str, Path]  # "predictions", "label_files" and "page", if they were written
    notes: list[str] = field(default_factory=list)
    side_by_side: Any = None  # Of predictions from files: a `SideBySide` of the model and them.

    @property
    @abstractmethod
    def results_dict(self) -> dict[str, float]:
        """The overall figures under Ultralytics' keys."""

    @property
    def fitness(self) -> float:
        return self.results_dict["fitness"]

    @property
    def keys(self) -> list[str]:
        return [key for key in self.results_dict if key != "fitness"]

    @property
    def metrics(self) -> dict[str, Metric]:
        """By kind of overlap. A classifier has none."""
        return {kind: metric for kind in KINDS if (metric := getattr(self, kind, None))}

    @property
    def curves(self) -> list[str]:
        return [f"{curve}({KINDS[kind]})" for kind in self.metrics for curve in CURVES]

    @property
    def curves_results(self) -> list[list[Any]]:
        """For each of `curves`: x, y by class, and the names of the two."""
        return [curve for metric in self.metrics.values() for curve in metric.curves_results]

    @property
    def best_conf(self) -> float:
        """The threshold to deploy with. Nothing is known of those below the one that the model was run at."""
        return max(self.metrics["box"].conf if self.metrics else 0, self.confusion_matrix.conf)

    @abstractmethod
    def resampled(self, counts: Array, conf: float) -> dict[str, Array]:
        """Each overall figure on each draw of `counts` (draws, pictures), with precision and recall at `conf`."""

    @abstractmethod
    def summary(self) -> list[dict[str, Any]]:
        """The figures of each class that has labels."""

    def to_json(self) -> str:
        facts = {"task": self.task, **self._overall(), "classes": self.summary(), "left_out": vars(self.left_out)}
        facts |= {"loss": self.loss} if self.loss else {}
        facts |= {"best_conf": self.best_conf} if self.metrics else {}
        facts |= {"side_by_side": json.loads(self.side_by_side.to_json())} if self.side_by_side else {}
        facts |= {"source": self.source, "imgsz": self.imgsz, **{name: str(path) for name, path in self.saved.items()}}
        return json.dumps(facts | {"backgrounds": self.backgrounds, "speed": self.speed})

    def table(self) -> list[list[str]]:
        """The headings, the row of all classes, and a row for each."""
        rows = [self._cells(row) for row in [{"name": "all", **self._overall()}, *self.summary()]]
        return [[heading for heading, _ in rows[0]], *([text for _, text in row] for row in rows)]

    def remarks(self) -> list[str]:
        """What the table covers, and what it does not."""
        lines = [f"Pictures from: {self.source}", *self.notes, f"Left out: {self.left_out}"]
        if self.backgrounds:
            lines.append(f"Taken as background: {counted(self.backgrounds, 'picture')} without labels")
        if self.loss:
            lines.append("Loss: " + ", ".join(f"{name} {value:.4f}" for name, value in self.loss.items()))
        return lines

    def __repr__(self) -> str:
        best = [f"Best F1 at: conf={self.best_conf:.3f}"] if self.metrics and self.nt_per_class.any() else []
        beside = [*self.side_by_side.lines(), ""] if self.side_by_side else []
        remarks = map(printable, [*self.remarks(), *best, *saved_lines(self.saved)])
        return "\n".join([*aligned(self.table(), "<>"), "", *beside, *remarks])

    @abstractmethod
    def _overall(self) -> dict[str, Any]:
        """The counts and figures of all classes together, with the keys of a row of `summary`."""

    def _cells(self, row: dict[str, Any]) -> list[tuple[str, str]]:
        """Each cell of a row of the table, with its column's heading."""
        cells = [("class", printable(row["name"]))]
        for key, value in row.items():
            if key in KINDS:
                cells += zip((f"{key} P", "R", *FIGURES[2:]), map("{:.4f}".format, value.values()), strict=True)
            elif key not in ("class", "name"):
                cells.append((key, f"{value:.4f}" if isinstance(value, float) else str(value)))
        return cells


@dataclass(eq=False, repr=False, kw_only=True)
class DetectionReport(Report):
    """The figures of a model that finds objects. `box` is that of the rotated boxes where they are rotated."""

    nt_per_image: Array  # by class: how many pictures have such a label
    tallies: dict[str, Tally]
    box: Metric
    seg: Metric | None = None
    pose: Metric | None = None

    @property
    def maps(self) -> Array:
        return self.box.maps

    @property
    def ap_class_index(self) -> Array:
        return self.box.ap_class_index

    @property
    def results_dict(self) -> dict[str, float]:
        keys = [f"metrics/{figure}({KINDS[kind]})" for kind in self.metrics for figure in FIGURES]
        fitness = sum(metric.map for metric in self.metrics.values())
        return {**dict(zip(keys, self.mean_results(), strict=True)), "fitness": fitness}

    def mean_results(self) -> list[float]:
        return [figure for metric in self.metrics.values() for figure in metric.mean_results()]

    def class_result(self, row: int) -> list[float]:
        return [figure for metric in self.metrics.values() for figure in metric.class_result(row)]

    def summary(self) -> list[dict[str, Any]]:
        return [
            {
                "class": number,
                "name": self.names.get(number, str(number)),
                "pictures": int(self.nt_per_image[number]),
                "labels": int(self.nt_per_class[number]),
                **{kind: _named(metric.class_result(row)) for kind, metric in self.metrics.items()},
            }
            for row, number in enumerate(self.ap_class_index.tolist())
        ]

    def _overall(self) -> dict[str, Any]:
        figures = {kind: _named(metric.mean_results()) for kind, metric in self.metrics.items()}
        return {"pictures": self.pictures, "labels": int(self.nt_per_class.sum()), **figures}

    def _rows(self, normalize: bool, decimals: int) -> list[dict[str, Any]]:
        numbers = self.ap_class_index
        columns = {"Images": self.nt_per_image[numbers], "Instances": self.nt_per_class[numbers]}
        for kind, metric in self.metrics.items():
            columns |= {f"{TITLES[kind]}-{key}": getattr(metric, key.lower()) for key in ("P", "R", "F1")}
            if kind == "box":
                columns |= {"mAP50": metric.ap50, "mAP75": metric.all_ap[:, 5], "mAP50-95": metric.ap}
        return [
            {"Class": self.confusion_matrix.name(number)}
            | {key: round(column[row].item(), decimals) for key, column in columns.items()}
            for row, number in enumerate(numbers.tolist())
        ]

    def resampled(self, counts: Array, conf: float) -> dict[str, Array]:
        return {
            f"{kind} {figure}": values
            for kind, tally in self.tallies.items()
            for figure, values in zip(FIGURES, resampled(tally, counts, conf).T, strict=True)
        }


@dataclass(eq=False, repr=False, kw_only=True)
class ClassificationReport(Report):
    """How often a classifier's best guess is right, and how often one of its best five is."""

    truth: Array  # by picture: its class
    ranks: Array  # by picture: how many classes come before its own

    @property
    def top1(self) -> float:
        return float(np.mean(self.ranks < 1))

    @property
    def top5(self) -> float:
        return float(np.mean(self.ranks < 5))

    @property
    def results_dict(self) -> dict[str, float]:
        fitness = (self.top1 + self.top5) / 2
        return {"metrics/accuracy_top1": self.top1, "metrics/accuracy_top5": self.top5, "fitness": fitness}

    def summary(self) -> list[dict[str, Any]]:
        top1, top5 = (np.bincount(self.truth[self.ranks < n], minlength=len(self.nt_per_class)) for n in (1, 5))
        return [
            {
                "class": number,
                "name": self.names[number],
                "pictures": pictures,
                "top1": float(top1[number] / pictures),
                "top5": float(top5[number] / pictures),
            }
            for number, pictures in enumerate(self.nt_per_class.tolist())
            if pictures
        ]

    def _overall(self) -> dict[str, Any]:
        return {"pictures": self.pictures, "top1": self.top1, "top5": self.top5}

    def _rows(self, normalize: bool, decimals: int) -> list[dict[str, Any]]:
        return [{"top1_acc": round(self.top1, decimals), "top5_acc": round(self.top5, decimals)}]

    def resampled(self, counts: Array, conf: float) -> dict[str, Array]:
        return {f"top{best}": counts[:, self.ranks < best].sum(1) / self.pictures for best in (1, 5)}


def _named(figures: list[float]) -> dict[str, float]:
    return dict(zip(FIGURES, figures, strict=True))


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def saved_lines(saved: dict[str, Path]) -> list[str]:
    return [f"{name.replace('_', ' ').capitalize()}: {path}" for name, path in saved.items()]
