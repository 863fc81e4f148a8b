"""Which prediction stands for which label, whatever their classes: in one picture, and summed as a matrix."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from npyolo.arrays import Array
from npyolo.graph.network import Task
from npyolo.measure.tables import Tabular

OVERLAP = 0.45  # A prediction must overlap a label by more than this to stand for it.
NONE = -1

# A box is only for drawing: cx, cy, w, h as shares of the picture's long side, and an angle.
LABEL = np.dtype([("class", "i4"), ("box", "f2", 5)])
PREDICTION = np.dtype([("class", "i4"), ("box", "f2", 5), ("score", "f4"), ("label", "i4")])


def claims(overlap: Array) -> Array:
    """The label that each prediction stands for, or NONE, given their overlap (N, M) with the best prediction first.

    Each in turn takes the free label that it overlaps most. So a higher `conf` only cuts the answer short.
    """
    labels, free = np.full(overlap.shape[1], NONE), np.ones(len(overlap), bool)
    for prediction in np.flatnonzero((overlap > OVERLAP).any(0)):
        offers = free * overlap[:, prediction]
        if offers.max() > OVERLAP:
            labels[prediction] = offers.argmax()
            free[labels[prediction]] = False
    return labels


class Verdict(NamedTuple):
    """A picture's predictions above some `conf`, and its labels, sorted by what became of them."""

    correct: Array  # predictions
    mistaken: Array  # predictions in a label's place, but of another class
    false: Array  # predictions that stand for no label
    missed: Array  # labels

    @property
    def errors(self) -> int:
        return len(self.mistaken) + len(self.false) + len(self.missed)


@dataclass(frozen=True, eq=False, slots=True)
class Picture:
    """What is kept of one picture. A classifier's has one label and one prediction, without boxes."""

    path: Path
    labels: Array  # of LABEL
    predictions: Array  # of PREDICTION, best first

    def verdict(self, conf: float) -> Verdict:
        kept = self.predictions[self.predictions["score"] > conf]
        placed = kept[kept["label"] != NONE]
        same = placed["class"] == self.labels["class"][placed["label"]]
        return Verdict(
            placed[same], placed[~same], kept[kept["label"] == NONE], np.delete(self.labels, placed["label"])
        )


@dataclass(frozen=True, eq=False)
class ConfusionMatrix(Tabular):
    """`matrix[predicted, true]`, of the predictions above `conf`. Where there are boxes, `nc` is the background."""

    task: Task
    names: dict[int, str] = field(repr=False)
    nc: int
    pictures: Sequence[Picture] = field(repr=False)
    conf: float

    def at(self, conf: float) -> "ConfusionMatrix":
        """The matrix of a higher threshold, such as the one that you deploy with."""
        if not self.conf <= conf <= 1:
            raise ValueError(f"conf must be from {self.conf:g}, at which the model was run, to 1, not {conf}")
        return replace(self, conf=conf)

    @cached_property
    def counts(self) -> Counter[tuple[int, int]]:
        """The entries that are not zero. A matrix of thousands of classes is built only for one who asks."""
        counts: Counter[tuple[int, int]] = Counter()
        for picture in self.pictures:
            verdict = picture.verdict(self.conf)
            for placed in (verdict.correct, verdict.mistaken):
                truth = picture.labels["class"][placed["label"]]
                counts.update(zip(placed["class"].tolist(), truth.tolist(), strict=True))
            counts.update((number, self.nc) for number in verdict.false["class"].tolist())
            counts.update((self.nc, number) for number in verdict.missed["class"].tolist())
        return counts

    @cached_property
    def matrix(self) -> Array:
        matrix = np.zeros((self.nc + (self.task != "classify"),) * 2)
        for place, number in self.counts.items():
            matrix[place] = number
        return matrix

    def name(self, number: int) -> str:
        return "background" if number == self.nc else self.names.get(number, str(number))

    def tp_fp(self) -> tuple[Array, Array]:
        """By predicted class: how many are right, and how many are not."""
        right = self.matrix.diagonal()[: self.nc]
        return right, self.matrix[: self.nc].sum(1) - right

    def summary(self, normalize: bool = False, decimals: int = 5) -> list[dict[str, Any]]:
        """A row for each predicted class. `normalize` makes each true class's column sum to 1."""
        values = (self.matrix / (np.maximum(self.matrix.sum(0), 1) if normalize else 1)).round(decimals)
        keys = _headings([self.name(number) for number in range(len(values))])
        return [
            {"Predicted": key, **dict(zip(keys, row, strict=True))}
            for key, row in zip(keys, values.tolist(), strict=True)
        ]

    def to_json(self, normalize: bool = False, decimals: int = 5) -> str:
        return json.dumps(self.summary(normalize, decimals))

    def _rows(self, normalize: bool, decimals: int) -> list[dict[str, Any]]:
        return self.summary(normalize, decimals)


def _headings(names: list[str]) -> list[str]:
    """Each name as one word that no other column has, in any case."""
    headings, taken = [], {"predicted"}
    for word in (re.sub(r"\W", "_", name) for name in names):
        choices = (f"{word}_{number}" if number else word for number in count())
        headings.append(next(choice for choice in choices if choice.lower() not in taken))
        taken.add(headings[-1].lower())
    return headings
