"""The compiled kernels of this process: from a bundle's shared library, or from an object file in the cache."""

import ctypes
import json
import sys
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from npyolo_kernels.cpu.calls import Call
from npyolo_kernels.cpu.target import ELSEWHERE, TARGETS, Target, host_machine, host_target, variants
from npyolo_kernels.system import SETUP

PREFIX = "npyolo_"  # Of every symbol.
DRIVER = f"{PREFIX}drive"
PREBUILT = Path(__file__).with_name("kernels.json")  # Only a bundle has it: what the libraries beside it are for.


@dataclass(frozen=True)
class Family:
    """What is compiled together: one kernel in all its forms, for rows whose pointers have those types."""

    kernel: Callable[..., None]
    forms: tuple[Any, ...]
    dtypes: tuple[str, ...]
    row: tuple[Any, ...] = field(compare=False)  # An example.

    @property
    def is_int8(self) -> bool:
        """Whether it handles integer weights. Other kernels are the same for a base and for its features."""
        return not {"int8", "int16"}.isdisjoint(self.dtypes)

    def symbol(self, form: Any) -> str:
        return f"{PREFIX}{self.kernel.__name__}_{form}_{zlib.crc32(' '.join(self.dtypes).encode()):x}"


class Library:
    """`find` gives the address of a symbol of a family, or of the driver for None. A bundle's needs no family."""

    def __init__(self, target: Target, find: Callable[[Family | None, str], int], is_prebuilt: bool = False) -> None:
        self.target, self.find, self.is_prebuilt = target, find, is_prebuilt
        self._known: dict[tuple[Any, ...], int] = {}
        self.drive = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 10)(find(None, DRIVER))  # ctypes releases the GIL.

    def address(self, call: Call, dtypes: tuple[str, ...]) -> int:
        if (key := (call.kernel, call.form, dtypes)) not in self._known:
            family = Family(call.kernel, tuple(call.family or [call.form]), dtypes, call.row)
            with SETUP:
                self._known[key] = self.find(family, family.symbol(call.form))
        return self._known[key]


def load_library(target: Target | None = None) -> Library:
    """The kernels for a target; by default, for this machine. They are loaded once, and never unloaded."""
    with SETUP:
        return _prebuilt() if PREBUILT.exists() else _compiled(target or host_target())


@cache
def _prebuilt() -> Library:
    facts = json.loads(PREBUILT.read_bytes())
    base = TARGETS[facts["target"]]
    if facts["system"] != sys.platform:
        advice = f"with --target {base.name}" if sys.platform == "linux" else "on this kind of system, with no --target"
        raise OSError(f"this bundle is for {facts['system']}, and this is {sys.platform}: export it again {advice}")
    if not base.runs_here():
        best = next((name for name, other in TARGETS.items() if other.runs_here()), None)
        advice = f"export it again with --target {best}" if best else ELSEWHERE
        raise OSError(f"this bundle is for {base.name}, which this {host_machine()} Python cannot run: {advice}")
    target = next(one for one in variants(base) if one.name in facts["crc32"] and one.runs_here())

    @cache
    def shared(name: str) -> ctypes.CDLL:
        path = PREBUILT.with_name(f"{name}.so")
        if not path.exists() or zlib.crc32(path.read_bytes()) != facts["crc32"][name]:  # Half of one would crash us.
            raise OSError(f"{path} is damaged or was not copied whole: copy or export the bundle again")
        return ctypes.CDLL(str(path))

    def find(_: Family | None, symbol: str) -> int:
        function = getattr(shared(target.name), symbol, None) or getattr(shared(base.name), symbol, None)
        if function is None:
            raise OSError("this bundle has no kernels for that model: export the model itself")
        return ctypes.cast(function, ctypes.c_void_p).value or 0

    return Library(target, find, True)


@cache
def _compiled(target: Target) -> Library:
    try:
        from npyolo_kernels.cpu.jit import load
    except OSError as error:
        hint = ": install Microsoft's Visual C++ Redistributable" if sys.platform == "win32" else ""
        raise OSError(f"cannot load LLVM ({str(error).splitlines()[0]}){hint}") from error

    return load(target)
