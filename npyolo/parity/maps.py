"""A map as a port gives it, and what its number type says about the rounding in it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from npyolo.arrays import Array
from npyolo.parity.report import LOCAL

LOST = 0.95  # Noise that leaves nothing of the signal.
MOST_SATURATED = 0.05  # The share of an integer map that its range may cut off. Calibration cuts a thousandth or so.


class Precision(NamedTuple):
    """A coarser one compares as greater. docs/parity.md gives the reasons for the limits."""

    rank: int
    name: str
    spacing: float  # Between neighbouring floats, as a share of their size; between integers, of the map's range.
    local: float  # The least limit on a local error, as a share of the map's largest value.
    noise: float | None  # The limit on accumulated noise. float32 is held to its largest error instead.


FLOAT32 = Precision(0, "float32", 0, LOCAL, None)
FLOAT16 = Precision(1, "float16", 2**-10, 5e-3, 0.1)
BFLOAT16 = Precision(2, "bfloat16", 2**-7, 4e-2, 0.5)
INT8 = Precision(3, "int8", 2 / 255, LOCAL, LOST)  # A calibrated range is about twice that of one picture.


@dataclass(frozen=True, eq=False)
class Map:
    """Its values are (stored - zero) * step, with the channels second."""

    name: str
    stored: Array
    precision: Precision
    step: Array | float | None = None  # Floats have none.
    zero: Array | float = 0
    note: str = ""
    file: str | None = None  # What the port calls it.

    def values(self) -> Array:
        values = self.stored.astype(np.float64)
        return values if self.step is None else (values - self.zero) * self.step


def precision_of(array: Array) -> Precision:
    """The coarsest type that the values fit, since engines widen their maps to float32 when they dump them."""
    if array.dtype.kind != "f" or step_in(array):
        return INT8
    with np.errstate(all="ignore"):
        some = _sample(array)
        if some.any() and not (some.view(np.uint32) & 0xFFFF).any():
            return BFLOAT16
        return FLOAT16 if some.any() and np.array_equal(some.astype(np.float16), some, equal_nan=True) else FLOAT32


def step_in(array: Array) -> float | None:
    """The step of floats that were bytes: they lie whole steps apart, and fewer than 256."""
    with np.errstate(all="ignore"):
        gaps = np.diff(np.unique(_sample(array)))
        steps = gaps / gaps.min(initial=np.inf)
        fits = len(gaps) >= 4 and steps.sum() < 256 and np.abs(steps - np.rint(steps)).max() < 0.02
    return float(gaps.min()) if fits else None


def _sample(array: Array) -> Array:
    return np.asarray(array.flat[:: array.size // 4096 | 1], np.float32)


def saturated(ours: Array, theirs: Array, step: Array | float) -> Array:
    """Our map, cut to the range of a port's integer one, unless that cuts off more than a calibration would."""
    cut: Array = ours.clip(theirs.min(), theirs.max())
    return cut if (np.abs(cut - ours) > step).mean() <= MOST_SATURATED else ours
