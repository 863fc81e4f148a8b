"""Filters as the CPU's kernels read them. A bundle stores its int8 filters so, and they are then used in place."""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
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


def fill_panels(weight: NDArray[Any], width: int, out: NDArray[Any]) -> None:
    """Lay (out, in, height, width) weights out as (panel, tap, in, width), padded with zeros.

    Bytes are (panel, tap, in / 4, width, 4).
    """
    taps, dot = weight.reshape(*weight.shape[:2], -1), 4 if weight.dtype == np.int8 else 1
    if missing := -taps.shape[1] % dot:
        taps = np.pad(taps, ((0, 0), (0, missing), (0, 0)))
    layout = out.view(weight.dtype).reshape(-1, taps.shape[2], taps.shape[1] // dot, width, dot)
    whole = len(taps) // width
    layout[whole:, :, :, len(taps) % width :] = 0  # Only the padding: a kernel may be reading an earlier call's work.
    for panels, some in ((layout[:whole], taps[: whole * width]), (layout[whole:], taps[whole * width :])):
        if len(panels):
            some = some.reshape(len(panels), -1, layout.shape[2], dot, taps.shape[2]).transpose(0, 4, 2, 1, 3)
            panels[:, :, :, : some.shape[3]] = some
