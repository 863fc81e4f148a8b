"""Compiles the kernels ahead of time, and links them into a shared library that ctypes alone can load."""

import ctypes
import shlex
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np

from npyolo_kernels import steps
from npyolo_kernels.cpu.backend import CpuBackend
from npyolo_kernels.cpu.compiler import compile_module
from npyolo_kernels.cpu.families.winograd import has_exact_schemes
from npyolo_kernels.cpu.jit import machine_for
from npyolo_kernels.cpu.library import Family, Library
from npyolo_kernels.cpu.roofline import peak_flops
from npyolo_kernels.cpu.target import Target, host_machine
from npyolo_kernels.steps import Filter, Picture, Planes, View


def machine_ahead(target: Target) -> llvm.TargetMachine:
    """A code generator for this system if the target is this kind of machine, and for Linux if it is another."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    triple = llvm.get_process_triple() if target.machine == host_machine() else f"{target.machine}-unknown-linux-gnu"
    return machine_for(target, triple, reloc="pic", codemodel="small")


def families(target: Target, int8: bool) -> list[Family | None]:
    """The driver and every family, as found by rehearsing one step of each kind on kernels that do nothing."""
    found: dict[Family | None, None] = {}
    idle = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 8)(lambda *_: 1)
    address = ctypes.cast(idle, ctypes.c_void_p).value or 0
    backend = CpuBackend(library=Library(target, lambda family, _: found.setdefault(family) or address))
    x, picture, planes = View.dense(0, 1, 1, 1), Picture(0, 1, 1, 1), Planes(0, 1, 1, 1, 1)
    filter = Filter((1, 1, 3, 3), lambda: (np.zeros((1, 1, 3, 3), np.float32), np.zeros(1, np.float32)))
    listed = [
        *(steps.Convolve(src, x, filter) for src in (x, picture, planes)),
        steps.Convolve(x, x, filter, algorithm="f4", only=steps.Near(x)),
        *(steps.Depthwise(x, x, filter), steps.Pool(x, x, (1, 1)), steps.Attend(x, x, 1, 1, 1), steps.Mark(x, x, 0)),
        *(steps.Load(picture, x), steps.Load(planes, x), steps.Store(x, planes)),
        *(steps.Mean(x, x), steps.Copy(x, x), steps.Softmax(x, x)),
    ]
    if int8:
        u8, whole = View.dense(0, 1, 1, 1, picture.grid), replace(filter, scale=np.ones(1, np.float32))
        for dst in (u8, x):
            listed += [steps.Convolve(src, dst, whole) for src in (u8, picture)]
            listed += [steps.Convolve(u8, dst, whole, algorithm="i4")] if has_exact_schemes(target) else []
            listed += [step for src in (u8, x) for step in (steps.Depthwise(src, dst, filter), steps.Copy(src, dst))]
    backend.prepare(listed, 0)
    backend.resize(*np.zeros((2, 1, 1, 1), np.uint8))
    backend.suppress(np.zeros((0, 4), np.float32), np.zeros(0), 0, 0)
    peak_flops(backend)
    return list(found)


def find_linker(target: Target, cc: str | None) -> list[str]:
    """The C compiler that does the linking: `cc` is a program, maybe with options."""
    usual = "cc" if target.machine == host_machine() else f"{target.machine}-linux-gnu-gcc"
    try:
        command = [cc] if cc and shutil.which(cc) else _words(cc or "") or [usual]
    except ValueError as error:
        raise ValueError(f"--cc {cc!r} is not a command: {error}") from None
    if not shutil.which(command[0]):
        raise FileNotFoundError(f"linking for {target.name} needs {command[0]}: install it, or name another with --cc")
    return command


def _words(command: str) -> list[str]:
    """On Windows a backslash is part of a path, not an escape."""
    return shlex.split(command.replace("\\", "\\\\") if sys.platform == "win32" else command)


def link(target: Target, linker: list[str], library: Path, int8: bool) -> None:
    """The library's only outside symbol is the C library's memset, which every process has."""
    machine = machine_ahead(target)
    bare = ["-nostdlib"] if sys.platform == "linux" or target.machine != host_machine() else []
    with tempfile.TemporaryDirectory() as folder:
        code = Path(folder, "kernels.o")
        code.write_bytes(machine.emit_object(compile_module(target, machine, families(target, int8))))
        done = subprocess.run(
            [*linker, "-shared", *bare, "-o", library.absolute(), code], capture_output=True, errors="replace"
        )
    if done.returncode or not library.is_file():
        cause = done.stderr.strip().splitlines()[:1] or ["it wrote no library"]
        raise OSError(f"{linker[0]} cannot link for {target.name} ({cause[0]}): name a compiler that can with --cc")
