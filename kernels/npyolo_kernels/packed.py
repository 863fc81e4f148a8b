"""Filters as the kernels read them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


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
