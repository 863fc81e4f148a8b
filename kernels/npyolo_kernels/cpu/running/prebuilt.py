"""A bundle's kernels: shared libraries that were compiled at export."""

import ctypes
import json
import os
import sys
import tempfile
import zlib
from contextlib import suppress
from pathlib import Path

from npyolo_kernels.cpu.running.library import Family, Library
from npyolo_kernels.cpu.target import ELSEWHERE, TARGETS, host_machine, variants

FOLDER = Path(__file__).parents[1]
FACTS = FOLDER / "kernels.json"  # Which system and target the libraries beside it are for, and their checksums.


def is_bundle() -> bool:
    return FACTS.exists() or any(FOLDER.glob("*.so"))


def load() -> Library:
    try:
        facts = json.loads(FACTS.read_bytes())
        base, system, checksums = TARGETS[facts["target"]], facts["system"], facts["crc32"]
    except (OSError, ValueError, LookupError):
        raise _damaged(FACTS) from None
    if system != sys.platform:
        advice = f"with --target {base.name}" if sys.platform == "linux" else "on this kind of system, with no --target"
        raise OSError(f"this bundle is for {system}, and this is {sys.platform}: export it again {advice}")
    if not base.runs_here():
        best = next((name for name, other in TARGETS.items() if other.runs_here()), None)
        advice = f"export it again with --target {best}" if best else ELSEWHERE
        raise OSError(f"this bundle is for {base.name}, which this {host_machine()} Python cannot run: {advice}")
    usable = [one for one in variants(base) if one.name in checksums and one.runs_here()]
    libraries = [_private_copy(FOLDER / f"{one.name}.so", checksums[one.name]) for one in usable]

    def find(_: Family | None, symbol: str) -> int:
        for library in libraries:
            if hasattr(library, symbol):
                return ctypes.cast(getattr(library, symbol), ctypes.c_void_p).value or 0
        raise OSError("this bundle has no kernels for that model: export the model itself")

    return Library(usable[0], find)


def _private_copy(path: Path, checksum: int) -> ctypes.CDLL:
    """The system maps a library's file, so copying over the file itself would crash a process that runs it."""
    code = path.read_bytes() if path.exists() else b""
    if zlib.crc32(code) != checksum:
        raise _damaged(path)
    if hasattr(os, "memfd_create"):  # A file in memory, since a board may have no writable folder.
        descriptor = os.memfd_create(path.name)  # It stays open: the loader tells libraries apart by their paths.
        Path(copy := f"/proc/self/fd/{descriptor}").write_bytes(code)
        return ctypes.CDLL(copy)
    with tempfile.NamedTemporaryFile(suffix=".so", delete=False) as file:
        file.write(code)
    try:
        return ctypes.CDLL(file.name)
    finally:
        with suppress(OSError):  # Windows keeps a loaded library's file.
            os.remove(file.name)


def _damaged(path: Path) -> OSError:
    return OSError(f"{path} is damaged or was not copied whole: copy or export the bundle again")
