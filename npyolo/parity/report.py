"""How far two results are apart, how far they may be, and the report that says so."""

import json
import math
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from npyolo.arrays import Array
from npyolo.graph.network import Head
from npyolo.text import aligned, printable

# Shares of the reference's largest value.
LOCAL = 2e-5
ACCUMULATED = 2e-4
FLOAT64 = 1e-10
ROUNDED_WEIGHTS = 0.02
# Absolute, for decoded results.
ABSOLUTE = {"pixels": 0.05, "scores": 5e-4}
# Rounding grows through a network, so an accumulated error may also reach this many times the reference's own.
HEADROOM = 10


def absolute_error(ours: Array, theirs: Array) -> float:
    """max|ours - theirs|. It is NaN if either holds one, and infinite if the shapes differ."""
    if ours.shape != theirs.shape:
        return math.inf
    with np.errstate(invalid="ignore"):
        return float(np.abs(np.subtract(ours, theirs, dtype=np.float64)).max())


def peak(values: Array) -> float:
    return float(np.abs(values).max()) or 1.0


def relative_error(ours: Array, theirs: Array) -> float:
    """max|ours - theirs| / max|theirs|."""
    return absolute_error(ours, theirs) / peak(theirs)


def worst(errors: Iterable[float]) -> float:
    """The largest error. Python's own max can lose a NaN."""
    return float(np.max(list(errors)))


def cosine(ours: Array, theirs: Array) -> float:
    """The cosine of the angle between two arrays of one shape. Two that are all zero agree."""
    a, b = ours.astype(np.float64), theirs.astype(np.float64)
    with np.errstate(all="ignore"):
        return float((a * b).sum() / np.sqrt((a * a).sum() * (b * b).sum())) if a.any() or b.any() else 1.0


def noise(ours: Array, theirs: Array, least: float = 0) -> float:
    """|ours - theirs| / max(|theirs|, least), in the Euclidean norm. It is infinite if the shapes differ."""
    if ours.shape != theirs.shape:
        return math.inf
    with np.errstate(all="ignore"):
        error, signal = np.subtract(ours, theirs, dtype=np.float64), theirs.astype(np.float64)
        return math.sqrt(np.square(error).sum() / (max(np.square(signal).sum(), least**2) or 1.0))


def decibels(share: float) -> float:
    """A share of noise as a signal-to-noise ratio: 0.1 is 20 dB."""
    return -20 * math.log10(share) + 0.0 if share else math.inf


@dataclass(frozen=True)
class Measure:
    """An error and the most that it may be."""

    error: float
    limit: float

    @property
    def passed(self) -> bool:
        return self.error <= self.limit  # In this form NaN fails.


@dataclass(frozen=True)
class Check:
    """One row of a report: a layer, an op, or a part of the decoded result."""

    name: str
    kind: str
    accumulated: Measure
    yardstick: float | None  # The reference's own accumulated error when it runs in float32.
    layer: int | None = None
    local: Measure | None = None  # When fed the reference's input.
    float64: Measure | None = None
    cosine: float | None = None
    note: str = ""
    snr: float | None = None  # The signal-to-noise ratio, in decibels.
    weights: Measure | None = None  # Of an int8 convolution: its filters, widened again.
    clipped: float | None = None  # Of our own int8: the largest share of a map that did not fit its grid.
    file: str | None = None  # Of a port: its own name for the array.
    since: str | None = None  # Of a port: the first convolution that the local error covers.

    @property
    def passed(self) -> bool:
        return all(measure.passed for measure in (self.accumulated, self.local, self.float64, self.weights) if measure)


@dataclass(frozen=True)
class Scale:
    """The way that one kind of value is judged."""

    error: Callable[[Array, Array], float]
    floor: float
    headroom: float
    is_share: bool = False  # Whether the floor is a share of the reference's largest value, though the error is not.

    @staticmethod
    def of(kind: str, tolerance: float | None) -> "Scale":
        """The default for a kind of value, or a user's tolerance, which is relative and firm."""
        if tolerance is not None:
            return (
                Scale(absolute_error, tolerance, 0, True) if kind in ABSOLUTE else Scale(relative_error, tolerance, 0)
            )
        if kind in ABSOLUTE:
            return Scale(absolute_error, ABSOLUTE[kind], HEADROOM)
        return Scale(relative_error, ACCUMULATED, HEADROOM)

    def measure(self, error: float, yardstick: float) -> Measure:
        return Measure(error, max(self.floor, self.headroom * yardstick if math.isfinite(yardstick) else 0))

    def check(self, name: str, kind: str, found: Array, exact: Array, rounded: Array | None) -> Check:
        """One row. The error of `rounded`, the reference's own result in float32, is the yardstick."""
        yardstick = None if rounded is None else self.error(rounded, exact)
        scale = replace(self, floor=self.floor * peak(exact)) if self.is_share else self
        return Check(name, kind, scale.measure(self.error(found, exact), yardstick or 0), yardstick)


def check_map(name: str, kind: str, found: Array, exact: Array, scale: Scale, rounded: Array | None = None) -> Check:
    """One row, with cosine and signal-to-noise ratio."""
    check = scale.check(name, kind, found, exact, rounded)
    if found.shape != exact.shape:
        return replace(check, note=f"its shape is {found.shape}, not {exact.shape}")
    return replace(check, cosine=cosine(found, exact), snr=decibels(noise(found, exact)))


def decoded_parts(head: Head, output: Array) -> dict[tuple[str, str], Array]:
    """The rows of a decoded result by (name, kind): pixels would drown the scores in one common error."""
    if head.task == "classify":
        return {("probabilities", "scores"): output}
    parts = {("boxes", "pixels"): output[:, :4], ("scores", "scores"): output[:, 4 : 4 + head.nc]}
    extra = output[:, 4 + head.nc :]
    if head.kpt_shape:
        points = extra.reshape(len(output), *head.kpt_shape, -1)
        parts["keypoints", "pixels"] = points[:, :, :2]
        if head.kpt_shape[1] > 2:
            parts["visibility", "scores"] = points[:, :, 2:]
    elif head.task != "detect":
        parts["angles" if head.task == "obb" else "coefficients", "relative"] = extra
    return parts


@dataclass(frozen=True, repr=False)
class Report:
    """The outcome of `compare`. It prints as a table, and is true if everything passed."""

    subject: str
    against: str
    shape: tuple[int, ...]
    checks: tuple[Check, ...]
    first_wrong_op: str | None = None
    unmatched: tuple[str, ...] = ()  # What a port gave and nothing could judge, each with the reason. It fails the run.
    paired: tuple[int, int] | None = None  # Of an export: how many ops were found in it, and of how many.
    notes: tuple[str, ...] = ()
    precision: str = "float64"  # The reference's.
    cause: str | None = None  # The common mistake that gives a port's wrong detections.

    @property
    def first_failure(self) -> Check | None:
        return next((check for check in self.checks if not check.passed), None)

    @property
    def passed(self) -> bool:
        return bool(self.checks) and self.first_failure is None and not self.unmatched and not self._paired_none

    @property
    def _paired_none(self) -> bool:
        return self.paired is not None and not self.paired[0]

    def __bool__(self) -> bool:
        return self.passed

    def to_json(self) -> str:
        """The whole report as one JSON object. An error that is not finite is null."""
        failure = self.first_failure
        report = {
            "passed": self.passed,
            "first_failure": failure.name if failure else None,
            **asdict(self),
            "checks": [{**asdict(check, dict_factory=_finite), "passed": check.passed} for check in self.checks],
        }
        return json.dumps(report, allow_nan=False)

    def __repr__(self) -> str:
        shape = "x".join(map(str, self.shape))
        title = f"{self.subject} against {self.against} in {self.precision}, on an input of {shape}"
        paired = ["Paired {} of {} ops.".format(*self.paired)] if self.paired else []
        return "\n".join(
            map(printable, [title, *self._table(), *paired, *self.notes, *self.unmatched, self._verdict()])
        )

    def _table(self) -> list[str]:
        varies = len({check.local.limit for check in self.checks if check.local}) > 1
        columns = {
            "name": [check.name for check in self.checks],
            "kind": [check.kind for check in self.checks],
            "weights": [_cell(check.weights) for check in self.checks],
            "local": [_cell(check.local) for check in self.checks],
            "local limit": [_limit(check.local) if varies else "" for check in self.checks],
            "accumulated": [_cell(check.accumulated) for check in self.checks],
            "its limit": [_limit(check.accumulated) for check in self.checks],
            f"{self.against}'s float32": [_number(check.yardstick, ".1e") for check in self.checks],
            "float64": [_cell(check.float64) for check in self.checks],
            "cosine": [_number(check.cosine, ".6f") for check in self.checks],
            "SNR, dB": [_number(check.snr, ".1f") for check in self.checks],
            "clipped": [_number(check.clipped, ".3%") for check in self.checks],
            "": [check.note for check in self.checks],
        }
        shown = [[title, *cells] for title, cells in columns.items() if any(cells)]
        return aligned(list(zip(*shown, strict=True)), "<") if shown else []

    def _verdict(self) -> str:
        failure = self.first_failure
        if self._paired_none:
            return "FAILED: no op could be paired by its checkpoint path, such as model.0.conv"
        if self.passed:
            return f"PASSED: all {len(self.checks)} checks"
        if failure is None:
            return f"FAILED: {len(self.unmatched)} could not be judged"
        where = failure.name if failure.layer is None else f"layer {failure.layer} ({failure.kind})"
        if self.cause:
            return f"FAILED: first at {where}. The detections' likely cause: {self.cause}"
        if failure.since not in (None, failure.name):
            return f"FAILED: first at {where}, in the stretch from {failure.since}"
        inside = self.first_wrong_op not in (None, failure.name)
        return f"FAILED: first at {where}" + (f", in op {self.first_wrong_op}" if inside else "")


def _number(value: float | None, form: str) -> str:
    return "" if value is None else format(value, form)


def _limit(measure: Measure | None) -> str:
    return f"{measure.limit:.1e}" if measure and measure.limit < math.inf else ""


def _cell(measure: Measure | None) -> str:
    return "" if measure is None else f"{measure.error:.1e}" + ("" if measure.passed else " FAIL")


def _finite(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    return {key: None if isinstance(value, float) and not math.isfinite(value) else value for key, value in fields}
