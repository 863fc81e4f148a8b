"""Compiles the kernels ahead of time, and links them into shared libraries that ctypes alone can load."""

import ctypes
import json
import shlex
import shutil
import subprocess
import sys
import tempfile
import zlib
from importlib.util import find_spec
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np

from npyolo_kernels import steps
from npyolo_kernels.activations import IDENTITY
from npyolo_kernels.cpu.backend import CpuBackend
from npyolo_kernels.cpu.families.winograd import has_exact_schemes
from npyolo_kernels.cpu.jit import machine_for, object_code
from npyolo_kernels.cpu.library import PREBUILT, Family, Library
from npyolo_kernels.cpu.target import Target, host_machine, variants
from npyolo_kernels.operator_steps import activate
from npyolo_kernels.steps import Filter, Picture, Planes, View


def machine_ahead(target: Target, system: str = "linux") -> llvm.TargetMachine:
    """A code generator for Linux, or for this very system."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    triple = f"{target.machine}-unknown-linux-gnu" if system == "linux" else llvm.get_process_triple()
    return machine_for(target, triple, reloc="pic", codemodel="small")


def rehearsal(target: Target, found: dict[Family | None, None], as_bundle: bool = True) -> Library:
    """Kernels that do nothing, for any target. Each family that is asked for is noted in `found`."""
    idle = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 10)(lambda *_: 1)
    address = ctypes.cast(idle, ctypes.c_void_p)
    return Library(target, lambda family, _: found.setdefault(family) or address.value or 0, as_bundle)


def families(target: Target, int8: bool) -> list[Family | None]:
    """The driver and every family, as found by rehearsing one step of each kind on kernels that do nothing."""
    found: dict[Family | None, None] = {}
    backend = CpuBackend(library=rehearsal(target, found))
    x, picture, planes = View.dense(0, 24, 24, 1), Picture(0, 1, 1, 1), Planes(0, 1, 1, 1, 1)
    filter = Filter((1, 1, 3, 3), lambda: (np.zeros((1, 1, 3, 3), np.float32), np.zeros(1, np.float32)))
    listed = [
        *(steps.Convolve(src, x, filter) for src in (x, picture, planes)),
        *(steps.Convolve(x, x, filter, algorithm=scheme) for scheme in ("f2", "f4")),
        steps.Convolve(x, x, filter, only=steps.Near(x)),
        *(steps.Depthwise(x, x, filter), steps.Pool(x, x, (1, 1)), steps.Attend(x, x, 1, 1, 1), steps.Mark(x, x, 0)),
        *(steps.Load(picture, x), steps.Load(planes, x), steps.Store(x, planes)),
        *(steps.Mean(x, x), steps.Copy(x, x), steps.Softmax(x, x)),
        *(steps.Multiply(x, x, x), steps.Largest(x, x), steps.Shuffle(x, x, 1)),
        steps.Depthwise(x, x, Filter((1, 1, 5, 5), lambda: (np.zeros((1, 1, 5, 5), np.float32), filter.load()[1]))),
    ]
    if int8:
        u8, whole = (
            View.dense(0, 24, 24, 1, picture.grid),
            Filter(filter.shape, lambda: (np.zeros(filter.shape, np.int8), np.zeros(1)), np.ones(1, np.float32)),
        )
        for dst in (u8, x):
            listed += [steps.Convolve(src, dst, whole) for src in (u8, picture)]
            listed += [steps.Convolve(u8, dst, whole, algorithm="fastest")]
            listed += [steps.Convolve(u8, dst, whole, algorithm="i4")] if has_exact_schemes(target) else []
            listed += [step for src in (u8, x) for step in (steps.Depthwise(src, dst, filter), steps.Copy(src, dst))]
    backend.prepare(listed, 0)
    backend.resize(*np.zeros((2, 1, 1, 1), np.uint8))
    backend.resample(np.zeros((1, 1, 1), np.uint8), 0, np.zeros(1, np.int64), np.zeros((1, 1), np.int32))
    backend.suppress(np.zeros((0, 4), np.float32), np.zeros(0), 0, 0)
    activate(backend, np.zeros(1, np.float32), IDENTITY)
    return list(found)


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


def link(base: Target, system: str, linker: list[str], int8: bool, folder: Path) -> None:
    """One library for the base, and for int8 one for each feature, with only the kernels that use the feature."""
    checksums = {}
    for target in variants(base) if int8 else [base]:
        wanted = [family for family in families(target, int8) if target is base or (family and family.is_int8)]
        library = folder / f"{target.name}.so"
        _link(target, system, linker, wanted, library)
        checksums[target.name] = zlib.crc32(library.read_bytes())
    (folder / PREBUILT.name).write_text(json.dumps({"target": base.name, "system": system, "crc32": checksums}))


def _link(target: Target, system: str, linker: list[str], wanted: list[Family | None], library: Path) -> None:
    """The library's only outside symbol is the C library's memset, which every process has."""
    machine = machine_ahead(target, system)
    with tempfile.TemporaryDirectory() as folder:
        objects = [Path(folder, f"{index}.o") for index in range(len(wanted))]
        for path, family in zip(objects, wanted, strict=True):
            path.write_bytes(object_code(target, machine, family, "ahead"))
        place = folder if linker[0] == sys.executable else None  # Python would import from the working folder.
        done = subprocess.run(
            [*linker, "-o", library.absolute(), *objects], cwd=place, capture_output=True, errors="replace"
        )
    if done.returncode or not library.is_file():
        cause = done.stderr.strip().splitlines()[:1] or ["it wrote no library"]
        raise OSError(f"{linker[0]} cannot link for {target.name} ({cause[0]}): name a compiler that can with --cc")
