"""Compiles each family of kernels once per machine, when it is first needed, and loads the cached object file.

Loading needs llvmlite but not Numba, so a warm start never imports Numba.
"""

import ctypes
from collections.abc import Iterator
from functools import cache

import llvmlite
import llvmlite.binding as llvm

from npyolo_kernels.cache import cached, code_digest, modules_digest
from npyolo_kernels.cpu.calls import Address
from npyolo_kernels.cpu.running.driver import drive
from npyolo_kernels.cpu.running.library import DRIVER, Family, Library
from npyolo_kernels.cpu.target import FEATURES, Target

# What decides the machine code of every family, besides the family's own functions.
COMPILER = [
    f"npyolo_kernels.cpu.{name}" for name in ("compiling.compiler", "compiling.dialect", "calls", "schemes", "target")
]


def machine_for(target: Target, triple: str, **options: object) -> llvm.TargetMachine:
    added = [FEATURES[name].llvm for name in target.features if not target.portable]
    if target.cpu in ("x86-64-v3", "x86-64-v4"):
        added.append("+prfchw")  # Prefetching for a write. Of these CPUs only Haswell lacks it, and that ignores it.
    return llvm.Target.from_triple(triple).create_target_machine(target.cpu, ",".join(added), opt=3, **options)


def object_code(target: Target, machine: llvm.TargetMachine, family: Family | None, purpose: str) -> bytes:
    """Of one family, or of the driver. `purpose` tells apart code generators whose settings differ."""

    def make() -> bytes:
        from npyolo_kernels.cpu.compiling.compiler import compile_module

        return bytes(machine.emit_object(compile_module(target, machine, [family])))

    if family:
        code = code_digest(family.kernel, type(family.forms[0]), *_row_types(family.row))
        own = f"{code} {family.forms} {[*map(family.symbol, family.forms)]}"
    else:
        own = code_digest(drive)
    key = f"{target} {machine.triple} {purpose} {llvmlite.__version__} {modules_digest(*COMPILER)} {own}"
    notice = (
        f"compiling the kernels for {'this CPU' if purpose == 'jit' else 'a bundle'} ({target.name}); this is done once"
    )
    return cached(f"{family.kernel.__name__ if family else DRIVER}-{target.name}", key, make, notice)


def _row_types(row: object) -> Iterator[type]:
    yield type(row)
    if isinstance(row, tuple) and not isinstance(row, Address):
        for field in row:
            yield from _row_types(int(field) if isinstance(field, bool) else field)


def load(target: Target) -> Library:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple = llvm.get_process_triple()
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine_for(target, triple, jit=True))
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))  # A thread may still be in a kernel when Python exits.

    @cache
    def add(family: Family | None) -> None:
        code = object_code(target, machine_for(target, triple, jit=True), family, "jit")
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()

    def find(family: Family | None, symbol: str) -> int:
        add(family)
        return int(engine.get_function_address(symbol))

    return Library(target, find)
