"""Compiles the kernels ahead of time, and links them into shared libraries that ctypes alone can load."""

import json
import shlex
import shutil
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import llvmlite.binding as llvm

from npyolo_kernels.cpu.backend import CpuBackend
from npyolo_kernels.cpu.compiling.every_kernel import families
from npyolo_kernels.cpu.compiling.jit import machine_for, object_code
from npyolo_kernels.cpu.running.prebuilt import FACTS
from npyolo_kernels.cpu.target import Target, host_machine, variants


def machine_ahead(target: Target, system: str = "linux") -> llvm.TargetMachine:
    """A code generator for Linux, or for this very system."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    triple = f"{target.machine}-unknown-linux-gnu" if system == "linux" else llvm.get_process_triple()
    return machine_for(target, triple, reloc="pic", codemodel="small")


def find_linker(target: Target, system: str, cc: str | None) -> list[str]:
    """The command that makes a shared library. `cc` is a C compiler, maybe with options."""
    if not cc and system == "linux" and find_spec("ziglang"):
        return [sys.executable, "-m", "ziglang", "ld.lld", "-shared", "--strip-all"]
    is_native = (target.machine, system) == (host_machine(), sys.platform)
    try:
        command = [cc] if cc and shutil.which(cc) else _words(cc or "")
    except ValueError as error:
        raise ValueError(f"--cc {cc!r} is not a command: {error}") from None
    command = command or ["cc" if is_native else f"{target.machine}-linux-gnu-gcc"]
    if not shutil.which(command[0]):
        needed = "a linker: pip install ziglang, which is the extra npyolo[export]" if system == "linux" else "cc"
        raise FileNotFoundError(
            f"linking for {target.name} needs {command[0] if cc else needed}, or name one with --cc"
        )
    return [*command, "-shared", *["-nostdlib"] * (system == "linux")]


def _words(command: str) -> list[str]:
    """On Windows a backslash is part of a path, not an escape."""
    return shlex.split(command.replace("\\", "\\\\") if sys.platform == "win32" else command)


def link(
    base: Target, system: str, linker: list[str], int8: bool, folder: Path, more: Callable[[CpuBackend], None]
) -> None:
    """One library for the base, and for int8 one for each feature, with only the kernels that use the feature.

    A library's only outside symbols are the C library's memset and memcpy, which every process has.
    """
    checksums = {}
    for target in variants(base) if int8 else [base]:
        wanted = [family for family in families(target, int8, more) if target is base or (family and family.is_int8)]
        library, machine = folder / f"{target.name}.so", machine_ahead(target, system)
        link_objects(target, linker, [object_code(target, machine, family, "ahead") for family in wanted], library)
        checksums[target.name] = zlib.crc32(library.read_bytes())
    (folder / FACTS.name).write_text(json.dumps({"target": base.name, "system": system, "crc32": checksums}))


def link_objects(target: Target, linker: list[str], objects: list[bytes], library: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{index}.o") for index in range(len(objects))]
        for path, code in zip(paths, objects, strict=True):
            path.write_bytes(code)
        run_tool(target, [*linker, *map(str, paths)], library)


def run_tool(target: Target, command: list[str], output: Path) -> None:
    """Have a linker or a compiler write that file."""
    with tempfile.TemporaryDirectory() as empty:
        place = empty if command[0] == sys.executable else None  # Python would import from the working folder.
        done = subprocess.run([*command, "-o", output.absolute()], cwd=place, capture_output=True, errors="replace")
    if done.returncode or not output.is_file():
        cause = done.stderr.strip().splitlines()[:1] or ["it wrote no library"]
        raise OSError(f"{command[0]} cannot link for {target.name} ({cause[0]}): name a compiler that can with --cc")
