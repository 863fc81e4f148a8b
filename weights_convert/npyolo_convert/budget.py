"""Holding a model file to the limits as it is read."""

from typing import Any, TypeGuard

import numpy as np
from numpy.typing import NDArray

from npyolo_convert.limits import (
    MAX_DEPTH,
    MAX_GROWTH,
    MAX_INDEX,
    MAX_MODULES,
    MAX_NAME,
    MAX_RANK,
    MAX_SETTINGS,
    MAX_UNPACKED,
    MIB,
)
from npyolo_convert.tree import ModelError

# For floats of each size, the largest as a signed integer, and the lowest as an unsigned one.
_LARGEST = {
    size: [
        (bits, np.array(end, f"f{size}").view(bits)[()])
        for bits, end in ((np.dtype(f"i{size}"), most), (np.dtype(f"u{size}"), -most))
    ]
    for size, most in ((2, np.finfo(np.float16).max), (4, np.finfo(np.float32).max), (8, np.finfo(np.float32).max))
}


class Budget:
    """Counts what one file asks for. A few bytes can refer to a large thing many times over."""

    def __init__(self, file_size: int) -> None:
        self.max_bytes = min(MAX_GROWTH * file_size + MAX_INDEX, MAX_UNPACKED)
        self._modules = self._settings = self._bytes = 0

    def module(self, depth: int) -> None:
        self._modules += 1
        if self._modules > MAX_MODULES:
            raise ModelError(f"it has more than {MAX_MODULES:,} modules")
        if depth > MAX_DEPTH:
            raise ModelError(f"its modules are nested more than {MAX_DEPTH} deep")

    def settings(self, count: int) -> None:
        self._settings += count
        if self._settings > MAX_SETTINGS:
            raise ModelError(f"its modules have too many settings and tensors (the limit is {MAX_SETTINGS:,} values)")

    def setting(self, value: object, depth: int) -> None:
        self.settings(1 + (len(value) // 8 if isinstance(value, str) else 0))
        if depth > MAX_DEPTH:
            raise ModelError(f"a setting is nested more than {MAX_DEPTH} deep, or contains itself")

    def array(self, size: int) -> None:
        self.settings(16)
        self._bytes += size
        if self._bytes > self.max_bytes:
            raise ModelError(f"its tensors would take over {self.max_bytes // MIB:,} MiB, far more than the file holds")


def checked_name(name: object) -> str:
    """Names appear in errors and tables, so they must be short and free of control characters."""
    if not (isinstance(name, str) and 0 < len(name) <= MAX_NAME and name.isprintable()):
        raise ModelError(f"a module, class or tensor has a name that is not printable text of 1 to {MAX_NAME} letters")
    return name


def is_count(value: object) -> TypeGuard[int]:
    return type(value) is int and 0 <= value < 1 << 40


def checked_shape(shape: object, where: str) -> tuple[int, ...]:
    if not (isinstance(shape, list | tuple) and len(shape) <= MAX_RANK and all(map(is_count, shape))):
        raise ModelError(f"{where} has a damaged shape")
    volume = 1
    for side in shape:
        volume *= side or 1
    if not is_count(volume):
        raise ModelError(f"{where} has the impossible shape {tuple(shape)}")
    return tuple(shape)


def checked_finite(array: NDArray[Any], where: str) -> NDArray[Any]:
    """Refuse NaN, infinity, and a float64 that would become infinite in float32."""
    if array.dtype.kind != "f" or not array.size:
        return array
    # Floats of one sign order like their bits, and NumPy compares integers far quicker than float16.
    if any(np.maximum.reduce(array.view(bits), None) > most for bits, most in _LARGEST[array.itemsize]):
        raise ModelError(f"{where} holds non-finite weights (NaN or infinity): did its training diverge?")
    return array
