"""Calling a user's function on maps. It may do anything, and its author should hear at which op it did."""

from collections.abc import Callable

import numpy as np

from npyolo.arrays import Array
from npyolo_kernels.system import fork_safe_lock

# One function runs at a time, so it may keep a buffer between calls, or use Numba's parallel loops, whose default
# thread pool ends the process if two threads enter it. The thread that holds the lock may take it again.
_TURN = fork_safe_lock()


def called(name: str, function: Callable[..., object], shape: tuple[int, ...] | None, *maps: Array) -> Array:
    """A copy of what the function makes of one picture's maps, in their type. None allows a map of any shape."""
    with _TURN:
        try:
            result = np.asarray(given := function(*maps))
        except Exception as error:
            raise ValueError(f"{name} failed: {type(error).__name__}: {error}") from error
        if result.dtype.kind != "f":
            found = f"an array of {result.dtype}" if isinstance(given, np.ndarray) else type(given).__name__
            raise ValueError(f"{name} must give an array of floats, but its function gave {found}")
        if (result.shape != shape) if shape else (result.ndim != 4 or len(result) != 1 or not result.size):
            needed = shape or "(1, channels, height, width)"
            raise ValueError(f"{name} must give a map of shape {needed}, but its function gave {result.shape}")
        return result.astype(maps[0].dtype)
