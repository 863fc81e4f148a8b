"""The compiled kernels of one target, wherever they come from."""

import ctypes
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from npyolo_kernels.cpu.calls import Call
from npyolo_kernels.cpu.target import Target
from npyolo_kernels.system import SETUP

PREFIX = "npyolo_"  # Of every symbol.
DRIVER = f"{PREFIX}drive"
Drive = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 11)  # ctypes releases the GIL while it runs.


@dataclass(frozen=True)
class Family:
    """What is compiled together: one kernel in all its forms, for rows whose pointers have those types."""

    kernel: Callable[..., None]
    forms: tuple[Any, ...]
    dtypes: tuple[str, ...]
    row: tuple[Any, ...] = field(compare=False)  # An example, from which the compiler learns the fields' types.

    @property
    def is_int8(self) -> bool:
        """Whether it handles integer weights. Other kernels are the same for a base and for its features."""
        return not {"int8", "int16"}.isdisjoint(self.dtypes)

    def symbol(self, form: Any) -> str:
        return f"{PREFIX}{self.kernel.__name__}_{form}_{zlib.crc32(' '.join(self.dtypes).encode()):x}"


class Library:
    """`find(family, symbol)` gives a symbol's address, and may compile the family first. The driver has no family."""

    def __init__(self, target: Target, find: Callable[[Family | None, str], int]) -> None:
        self.target, self.find = target, find
        self._known: dict[tuple[Any, ...], int] = {}
        self.drive = Drive(find(None, DRIVER))

    def address(self, call: Call, dtypes: tuple[str, ...]) -> int:
        if (key := (call.kernel, call.form, dtypes)) not in self._known:
            family = Family(call.kernel, tuple(call.family or [call.form]), dtypes, call.row)
            with SETUP:
                self._known[key] = self.find(family, family.symbol(call.form))
        return self._known[key]
