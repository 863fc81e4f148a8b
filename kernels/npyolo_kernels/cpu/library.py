"""The compiled kernels of this process: from a bundle's shared library, or from an object file in the cache."""

import ctypes
import json
import sys
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path

from npyolo_kernels.cpu.target import TARGETS, Target, host_machine, host_target
from npyolo_kernels.system import SETUP

PREFIX = "npyolo_"  # Of every symbol.
PREBUILT = Path(__file__).with_name("kernels.so")  # Only a bundle has it, and beside it its target and checksum.
PREBUILT_FACTS = PREBUILT.with_suffix(".json")


class Library:
    def __init__(self, target: Target, find: Callable[[str], int]) -> None:
        self.target = target
        self.kernel = cache(lambda name: find(PREFIX + name))  # The address of a kernel.
        self.drive = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 8)(self.kernel("drive"))  # ctypes releases the GIL.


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
    return Library(target, lambda name: ctypes.cast(shared[name], ctypes.c_void_p).value or 0)


@cache
def _compiled(target: Target) -> Library:
    try:
        from npyolo_kernels.cpu.jit import load
    except OSError as error:
        hint = ": install Microsoft's Visual C++ Redistributable" if sys.platform == "win32" else ""
        raise OSError(f"cannot load LLVM ({str(error).splitlines()[0]}){hint}") from error

    return Library(target, load(target))
