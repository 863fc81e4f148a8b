"""The step that no kernel does: a Python function, which the caller's thread runs between two runs of the driver."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from npyolo_kernels import steps
from npyolo_kernels.cpu.calls import Call


def lower(step: steps.Python, _: object) -> Call:
    """A call with no chunks, which only keeps the step's place in the table."""
    return Call(python, step, (), 0)


def python(step: steps.Python, arena: NDArray[Any]) -> None:
    sources = [_channels_first(view, arena).copy() for view in (step.src, *step.others)]
    _channels_first(step.dst, arena)[...] = step.function(*sources)


def _channels_first(view: steps.View, arena: NDArray[Any]) -> steps.Floats:
    shape, strides = (1, view.channels, view.height, view.width), (0, 4, 4 * view.row, 4 * view.pixel)
    return np.ndarray(shape, np.float32, arena, view.offset, strides)
