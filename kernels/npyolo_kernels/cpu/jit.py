"""Compiles the kernels once per machine, keeps the object file in the user's cache, and loads it.

Loading needs llvmlite but not Numba, so a warm start never imports Numba.
"""

import ctypes
import hashlib
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm

from npyolo_kernels.cpu.target import Target
from npyolo_kernels.system import user_cache

DIGEST = 32  # A cache file is the SHA-256 of its name and its object, and then the object.


def load(target: Target) -> Callable[[str], int]:
    """A function from a symbol's name to its address."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple = llvm.get_process_triple()
    machine = llvm.Target.from_triple(triple).create_target_machine(cpu=target.cpu, opt=3, jit=True)
    path = cache_file(target, triple)
    code = _read(path) if path else None
    if code is None:
        if sys.stderr:
            print(f"npyolo: compiling the kernels for this CPU ({target.name}); this is done once", file=sys.stderr)
        from npyolo_kernels.cpu.compiler import compile_module

        code = machine.emit_object(compile_module(target, machine))
        if path:
            _write(path, code)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))  # A thread may still be in a kernel when Python exits.

    def find(name: str) -> int:
        if not (address := int(engine.get_function_address(name))):
            raise LookupError(f"there is no kernel {name}")
        return address

    return find


def cache_file(target: Target, triple: str) -> Path | None:
    """Named by all that the code depends on. Numba's own cache would miss an edit to a helper in another file."""
    folder = Path(chosen).expanduser() if (chosen := os.environ.get("NPYOLO_CACHE")) else user_cache()
    key = hashlib.sha256(f"{target} {triple} {llvmlite.__version__}".encode())
    for source in sorted(Path(__file__).parent.rglob("*.py")):
        key.update(source.read_bytes())
    return folder / f"kernels-{target.name}-{key.hexdigest()[:20]}.bin" if folder else None


def _digest(path: Path, code: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + code).digest()


def _read(path: Path) -> bytes | None:
    with suppress(OSError):
        stored = path.read_bytes()
        if stored[:DIGEST] == _digest(path, stored[DIGEST:]):
            return stored[DIGEST:]
    return None


def _write(path: Path, code: bytes) -> None:
    """Racing writers write the same bytes, and a reader of a torn file only compiles again."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        path.write_bytes(_digest(path, code) + code)
    except OSError as error:
        if sys.stderr:
            print(f"npyolo: cannot keep them ({error}): set NPYOLO_CACHE to a writable folder", file=sys.stderr)
