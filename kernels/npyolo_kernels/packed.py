"""An int8 filter as the CPU's kernels read it. A bundle stores its filters so, and they are then used in place."""

from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npyolo_kernels.record import record


@record
class Packed:
    """It stands in for the (out, in, height, width) array, which `np.asarray` makes of it when that is needed."""

    shape: tuple[int, int, int, int]
    panels: NDArray[np.int8]  # (panel, tap, in / 4, the panel's outputs, 4), padded with zeros.
    sums: NDArray[np.int32]  # For each output, the sum of its weights; and of its weights times their zero points.

    ndim, dtype = 4, np.dtype(np.int8)

    def __post_init__(self) -> None:
        (outputs, channels, *window), width = self.shape, self.panels.shape[3]
        layout = -(-outputs // width), prod(window), -(-channels // 4), width, 4
        if (self.panels.shape, self.panels.dtype, self.sums.shape) != (layout, self.dtype, (2, outputs)):
            raise ValueError(f"a packed filter does not have the layout of one of shape {self.shape}")

    @property
    def size(self) -> int:
        return prod(self.shape)

    def min(self, initial: int) -> int:
        return int(self.panels.min(initial=initial))

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[Any]:
        panels, taps, groups, width, dot = self.panels.shape
        padded = self.panels.transpose(0, 3, 2, 4, 1).reshape(panels * width, groups * dot, taps)
        return np.asarray(padded[: self.shape[0], : self.shape[1]].reshape(self.shape), dtype)

    def astype(self, dtype: Any) -> NDArray[Any]:
        return np.asarray(self, dtype)

    def __getitem__(self, index: Any) -> Any:
        return np.asarray(self)[index]
