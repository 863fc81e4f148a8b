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
from npyolo_kernels.cpu.target import TARGETS, Target, host_machine, host_target
from npyolo_kernels.system import SETUP

PREFIX = "npyolo_"  # Of every symbol.
DRIVER = f"{PREFIX}drive"
PREBUILT = Path(__file__).with_name("kernels.so")  # Only a bundle has it, and beside it its target and checksum.
PREBUILT_FACTS = PREBUILT.with_suffix(".json")


@dataclass(frozen=True)
class Family:
    """What is compiled together: one kernel in all its forms, for rows whose pointers have those types."""

    kernel: Callable[..., None]
    forms: tuple[Any, ...]
    dtypes: tuple[str, ...]
    row: tuple[Any, ...] = field(compare=False)  # An example.

    def symbol(self, form: Any) -> str:
        return f"{PREFIX}{self.kernel.__name__}_{form}_{zlib.crc32(' '.join(self.dtypes).encode()):x}"


class Library:
    """`find` gives the address of a symbol of a family, or of the driver for None."""

    def __init__(self, target: Target, find: Callable[[Family | None, str], int]) -> None:
        self.target, self._find = target, find
        self._known: dict[tuple[Any, ...], int] = {}
        self.drive = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 8)(find(None, DRIVER))  # ctypes releases the GIL.

    def address(self, call: Call, dtypes: tuple[str, ...]) -> int:
        if (key := (call.kernel, call.form, dtypes)) not in self._known:
            family = Family(call.kernel, tuple(call.family or [call.form]), dtypes, call.row)
            with SETUP:
                self._known[key] = self._find(family, family.symbol(call.form))
        return self._known[key]


def load_library(target: Target | None = None) -> Library:
    """The kernels for a target; by default, for this machine. They are loaded once, and never unloaded."""
    with SETUP:
        return _prebuilt() if PREBUILT_FACTS.exists() else _compiled(target or host_target())


@cache
def _prebuilt() -> Library:
    facts = json.loads(PREBUILT_FACTS.read_bytes())
    target = TARGETS[facts["target"]]
    if zlib.crc32(PREBUILT.read_bytes()) != facts["crc32"]:  # Loading half a library would kill the process.
        raise OSError(f"{PREBUILT} is damaged or was not copied whole: copy or export the bundle again")
    if not target.runs_here():
        best = next((name for name, other in TARGETS.items() if other.runs_here()), None)
        advice = f"export it again with --target {best}" if best else "npyolo has no kernels for it"
        raise OSError(f"this bundle is for {target.name}, which this {host_machine()} CPU cannot run: {advice}")
    shared = ctypes.CDLL(str(PREBUILT))
    return Library(target, lambda _, name: ctypes.cast(shared[name], ctypes.c_void_p).value or 0)


@cache
def _compiled(target: Target) -> Library:
    try:
        from npyolo_kernels.cpu.jit import load
    except OSError as error:
        hint = ": install Microsoft's Visual C++ Redistributable" if sys.platform == "win32" else ""
        raise OSError(f"cannot load LLVM ({str(error).splitlines()[0]}){hint}") from error

    return load(target)
