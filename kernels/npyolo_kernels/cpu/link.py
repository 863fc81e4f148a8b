"""Compiles the kernels ahead of time, and links them into a shared library that ctypes alone can load."""

import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import llvmlite.binding as llvm

from npyolo_kernels.cpu.compiler import compile_module
from npyolo_kernels.cpu.target import Target, host_machine


def machine_for(target: Target) -> llvm.TargetMachine:
    """A code generator for this system if the target is this kind of machine, and for Linux if it is another."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    triple = llvm.get_process_triple() if target.machine == host_machine() else f"{target.machine}-unknown-linux-gnu"
    return llvm.Target.from_triple(triple).create_target_machine(cpu=target.cpu, opt=3, reloc="pic", codemodel="small")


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


def link(target: Target, linker: list[str], library: Path) -> None:
    """The library's only outside symbol is the C library's memset, which every process has."""
    machine = machine_for(target)
    bare = ["-nostdlib"] if sys.platform == "linux" or target.machine != host_machine() else []
    with tempfile.TemporaryDirectory() as folder:
        code = Path(folder, "kernels.o")
        code.write_bytes(machine.emit_object(compile_module(target, machine)))
        done = subprocess.run(
            [*linker, "-shared", *bare, "-o", library.absolute(), code], capture_output=True, errors="replace"
        )
    if done.returncode or not library.is_file():
        cause = done.stderr.strip().splitlines()[:1] or ["it wrote no library"]
        raise OSError(f"{linker[0]} cannot link for {target.name} ({cause[0]}): name a compiler that can with --cc")
