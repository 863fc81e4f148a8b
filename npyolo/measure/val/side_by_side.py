"""Two models on the same pictures: what changes, how much of that may be chance, and where they disagree."""

import json
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from npyolo.measure.confusion import Picture, Verdict
from npyolo.measure.resample import DRAWS, draws
from npyolo.measure.val.report import Report, saved_lines
from npyolo.text import aligned, printable

SHOWN = 8  # pictures


class Change(NamedTuple):
    """A figure of both models, and the interval that holds its change in 95% of the draws."""

    figure: str
    first: float
    second: float
    low: float
    high: float

    @property
    def change(self) -> float:
        return self.second - self.first

    @property
    def verdict(self) -> str:
        return "better" if self.low > 0 else "worse" if self.high < 0 else "within chance"

    def cells(self) -> list[str]:
        figures = f"{self.first:.4f}", f"{self.second:.4f}", f"{self.change:+.4f}"
        return [self.figure, *figures, f"{self.low:+.4f} to {self.high:+.4f}", self.verdict]


class Disagreement(NamedTuple):
    """One picture, as each model saw it."""

    objects: int  # The labels that only one gets right, and the false objects that one has more.
    first: Picture
    second: Picture


class SideBySide:
    """Two reports of one data set. Each draw gives both models the same pictures, so only their difference varies.

    Precision, recall and the pictures are read at one `conf`, the first model's best, as if the second took its place.
    """

    def __init__(self, first: Report, second: Report) -> None:
        ours, theirs = first.confusion_matrix.pictures, second.confusion_matrix.pictures
        place = {picture.path: index for index, picture in enumerate(ours)}
        if first.task != second.task or place.keys() != {picture.path for picture in theirs}:
            raise ValueError("two reports can be set side by side only if they are of one task and the same pictures")
        order = [place[picture.path] for picture in theirs]
        if not all(
            np.array_equal(ours[i].labels["class"], b.labels["class"]) for i, b in zip(order, theirs, strict=True)
        ):
            raise ValueError("the two models number the labels' classes differently, or only one has single_cls")
        if not first.nt_per_class.any():
            raise ValueError("none of the pictures has a label to compare with")
        self.first, self.second = first, second
        self.conf = max(first.best_conf, second.confusion_matrix.conf)
        self.changes = self._changes(order)
        pairs = ((ours[index], other) for index, other in zip(order, theirs, strict=True))
        found = (Disagreement(_apart(a.verdict(self.conf), b.verdict(self.conf)), a, b) for a, b in pairs)
        self.disagreements = sorted((d for d in found if d.objects), key=lambda d: (-d.objects, d.first.path))
        self.saved: dict[str, Path] = {}

    def _changes(self, order: list[int]) -> list[Change]:
        """Row 0 is the data set as it is, and the others are the draws."""
        blocks = [
            (self.first.resampled(counts, self.conf), self.second.resampled(counts[:, order], self.conf))
            for counts in chain([np.ones((1, len(order)), np.int32)], draws(len(order)))
        ]
        changes = []
        for figure in blocks[0][0]:
            a, b = (np.concatenate([block[side][figure] for block in blocks]) for side in (0, 1))
            low, high = np.nanpercentile((b - a)[1:], (2.5, 97.5)).round(12).tolist()
            changes.append(Change(figure, float(a[0]), float(b[0]), low, high))
        return changes

    @property
    def titles(self) -> tuple[str, str]:
        """The shortest names that tell the two apart."""
        a, b = self.first.model, self.second.model
        return (a.name, b.name) if a.name != b.name else (str(a), str(b)) if a != b else ("first", "second")

    @property
    def headings(self) -> list[str]:
        return ["figure", *map(printable, self.titles), "change", "95% interval", ""]

    def explanation(self) -> str:
        at = f" Precision and recall are at conf={self.conf:.3f} for both." if self.first.metrics else ""
        return f"An interval holds the change in 95% of {DRAWS} resamplings of the {self.first.pictures} pictures.{at}"

    def remarks(self) -> list[str]:
        """Those that both reports make, and then each one's own, such as its loss."""
        both = self.first.remarks(), self.second.remarks()
        shared = [line for line in both[0] if line in both[1]]
        pairs = zip(self.titles, both, strict=True)
        return [*shared, *(f"{line} ({title})" for title, lines in pairs for line in lines if line not in shared)]

    def to_json(self) -> str:
        return json.dumps(
            {
                "first": json.loads(self.first.to_json()),
                "second": json.loads(self.second.to_json()),
                "conf": self.conf,
                "changes": [{**one._asdict(), "change": one.change, "verdict": one.verdict} for one in self.changes],
                "disagreements": [{"picture": str(d.first.path), "objects": d.objects} for d in self.disagreements],
                **{name: str(path) for name, path in self.saved.items()},
            }
        )

    def lines(self) -> list[str]:
        lines = [*aligned([self.headings, *(change.cells() for change in self.changes)], "<>>>><"), self.explanation()]
        lines += ["", f"They disagree on {len(self.disagreements)} of {self.first.pictures} pictures."]
        if self.disagreements:
            rows = [
                [printable(a.path.name), str(objects), *(str(p.verdict(self.conf).errors) for p in (a, b))]
                for objects, a, b in self.disagreements[:SHOWN]
            ]
            lines += aligned([["most on", "differences", *(f"errors of {t}" for t in self.headings[1:3])], *rows], "<>")
        return lines

    def __repr__(self) -> str:
        lines = [*self.lines(), "", *self.remarks()]
        lines += [line for saver in (self.first, self.second, self) for line in saved_lines(saver.saved)]
        return "\n".join(map(printable, lines))


def _apart(a: Verdict, b: Verdict) -> int:
    return len(np.setxor1d(a.correct["label"], b.correct["label"])) + abs(len(a.false) - len(b.false))
