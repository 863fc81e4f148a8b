"""How a map is stored in bytes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(eq=False)
class Grid:
    """The 256 values that each channel can hold: value = (level - zero) * step. Arrays have their channels second."""

    step: NDArray[np.float32]
    zero: NDArray[np.uint8]

    @staticmethod
    def of_picture(channels: int) -> "Grid":
        """The grid of 0..1 in steps of 1/255, on which a picture's bytes are its levels."""
        return Grid(np.full(channels, 1 / 255, np.float32), np.zeros(channels, np.uint8))

    @staticmethod
    def joined(parts: Sequence["Grid"]) -> "Grid":
        return Grid(np.concatenate([part.step for part in parts]), np.concatenate([part.zero for part in parts]))

    def part(self, start: int, channels: int) -> "Grid":
        return Grid(self.step[start : start + channels], self.zero[start : start + channels])

    @property
    def is_of_picture(self) -> bool:
        return not self.zero.any() and bool((self.step == np.float32(1 / 255)).all())

    def levels(self, x: Array) -> tuple[NDArray[np.uint8], Array]:
        """The nearest level to each value, and by how many levels it had to be clipped to fit a byte (NaN: inf)."""
        with np.errstate(all="ignore"):
            nearest = np.rint(x / _along(self.step, x)) + _along(self.zero, x)
        fitting = np.fmin(np.fmax(nearest, 0), 255)
        return fitting.astype(np.uint8), np.nan_to_num(np.abs(nearest - fitting), nan=np.inf)

    def values(self, levels: Array, dtype: Any = np.float32) -> Array:
        centred: Array = levels.astype(dtype) - _along(self.zero, levels)
        return centred * _along(self.step, levels)


def _along(vector: Array, x: Array) -> Array:
    return vector.reshape(-1, *[1] * (x.ndim - 2))
