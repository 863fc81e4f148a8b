"""The array types that everything speaks, and the way from a user's tensor to one."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Pair = tuple[int, int]  # Always (vertical, horizontal).


def is_torch_tensor(value: object) -> bool:
    """Whoever has a tensor has imported torch, so we need not."""
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def as_array(values: Any) -> Array:
    """A plain array of an array, a list or a torch tensor on any device."""
    if is_torch_tensor(values):
        values = values.detach().cpu()
        values = values.float() if str(values.dtype) == "torch.bfloat16" else values
    return np.asarray(values)


def floats(values: Any) -> Array:
    """The same as float32, unless it is float64."""
    array = as_array(values)
    if array.dtype.kind not in "fiu":
        raise TypeError(f"expected an array of numbers, not {type(values).__name__} of {array.dtype}")
    return array if array.dtype == np.float64 else array.astype(np.float32, copy=False)


def ranges(starts: Array | int, stops: Array) -> tuple[Array, Array]:
    """Every (k, n) with n in range(starts[k], stops[k])."""
    lengths = np.maximum(stops - starts, 0)
    owners = np.repeat(np.arange(len(lengths)), lengths)
    return owners, np.arange(len(owners)) + (starts + lengths - np.cumsum(lengths))[owners]
