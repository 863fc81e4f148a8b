"""What a validation found: as attributes with Ultralytics' names, as JSON, and as a table."""

import json
import warnings
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from npyolo.arrays import Array
from npyolo.graph.network import Task
from npyolo.measure.metrics import Metric
from npyolo.table import aligned
from npyolo.text import printable

MAX_WARNINGS = 100
FIGURES = ("precision", "recall", "mAP50", "mAP50-95")
KINDS = {"box": "B", "seg": "M", "pose": "P"}  # A kind of overlap, and its letter in `results_dict`.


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
            parts.append(f"{_count(self.pictures, 'picture')}, for {_count(len(self.problems), 'problem')}{unseen}")
        if self.repeated_labels:
            parts.append(_count(self.repeated_labels, "repeated label"))
        return "; ".join(parts) or "nothing"


@dataclass(eq=False, repr=False, kw_only=True)
class Report(ABC):
    """What every task reports."""

    task: Task
    names: dict[int, str]
    pictures: int  # how many the figures cover
    nt_per_class: Array  # by class: how many labels
    left_out: LeftOut
    speed: dict[str, float]  # milliseconds a picture
    backgrounds: int = 0  # how many of the pictures have no label
    loss: dict[str, float] | None = None
    save_dir: Path | None = None

    @property
    @abstractmethod
    def results_dict(self) -> dict[str, float]:
        """The overall figures under Ultralytics' keys."""

    @property
    def fitness(self) -> float:
        return self.results_dict["fitness"]

    @abstractmethod
    def summary(self) -> list[dict[str, Any]]:
        """The figures of each class that has labels."""

    def to_json(self) -> str:
        facts = {"task": self.task, **self._overall(), "classes": self.summary(), "left_out": vars(self.left_out)}
        facts |= {"loss": self.loss} if self.loss else {}
        facts |= {"predictions": str(self.save_dir / "predictions.json")} if self.save_dir else {}
        return json.dumps(facts | {"backgrounds": self.backgrounds, "speed": self.speed})

    def __repr__(self) -> str:
        rows = [self._cells(row) for row in [{"name": "all", **self._overall()}, *self.summary()]]
        table = [[heading for heading, _ in rows[0]], *([text for _, text in row] for row in rows)]
        lines = [*aligned(table, "<>"), "", f"Left out: {self.left_out}"]
        if self.backgrounds:
            lines.append(f"Taken as background: {_count(self.backgrounds, 'picture')} without labels")
        if self.loss:
            lines.append("Loss: " + ", ".join(f"{name} {value:.4f}" for name, value in self.loss.items()))
        if self.save_dir:
            lines.append(f"Predictions: {printable(self.save_dir / 'predictions.json')}")
        return "\n".join(lines)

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
        keys = [f"metrics/{figure}({KINDS[kind]})" for kind in self._metrics for figure in FIGURES]
        fitness = sum(metric.map for metric in self._metrics.values())
        return {**dict(zip(keys, self.mean_results(), strict=True)), "fitness": fitness}

    def mean_results(self) -> list[float]:
        return [figure for metric in self._metrics.values() for figure in metric.mean_results()]

    def class_result(self, row: int) -> list[float]:
        return [figure for metric in self._metrics.values() for figure in metric.class_result(row)]

    def summary(self) -> list[dict[str, Any]]:
        return [
            {
                "class": number,
                "name": self.names.get(number, str(number)),
                "pictures": int(self.nt_per_image[number]),
                "labels": int(self.nt_per_class[number]),
                **{kind: _named(metric.class_result(row)) for kind, metric in self._metrics.items()},
            }
            for row, number in enumerate(self.ap_class_index.tolist())
        ]

    def _overall(self) -> dict[str, Any]:
        figures = {kind: _named(metric.mean_results()) for kind, metric in self._metrics.items()}
        return {"pictures": self.pictures, "labels": int(self.nt_per_class.sum()), **figures}

    @property
    def _metrics(self) -> dict[str, Metric]:
        return {kind: metric for kind in KINDS if (metric := getattr(self, kind))}


@dataclass(eq=False, repr=False, kw_only=True)
class ClassificationReport(Report):
    """How often a classifier's best guess is right, and how often one of its best five is."""

    top1_hits: Array  # by class
    top5_hits: Array

    @property
    def top1(self) -> float:
        return float(self.top1_hits.sum() / self.pictures)

    @property
    def top5(self) -> float:
        return float(self.top5_hits.sum() / self.pictures)

    @property
    def results_dict(self) -> dict[str, float]:
        fitness = (self.top1 + self.top5) / 2
        return {"metrics/accuracy_top1": self.top1, "metrics/accuracy_top5": self.top5, "fitness": fitness}

    def summary(self) -> list[dict[str, Any]]:
        return [
            {
                "class": number,
                "name": self.names[number],
                "pictures": pictures,
                "top1": float(self.top1_hits[number] / pictures),
                "top5": float(self.top5_hits[number] / pictures),
            }
            for number, pictures in enumerate(self.nt_per_class.tolist())
            if pictures
        ]

    def _overall(self) -> dict[str, Any]:
        return {"pictures": self.pictures, "top1": self.top1, "top5": self.top5}


def _named(figures: list[float]) -> dict[str, float]:
    return dict(zip(FIGURES, figures, strict=True))


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
