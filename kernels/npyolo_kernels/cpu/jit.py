"""Compiles the kernels once per machine, and loads the cached object file into this process.

Loading needs llvmlite but not Numba, so a warm start never imports Numba.
"""

import ctypes
from collections.abc import Callable

import llvmlite
import llvmlite.binding as llvm

from npyolo_kernels.cache import cached
from npyolo_kernels.cpu.target import Target


def load(target: Target) -> Callable[[str], int]:
    """A function from a symbol's name to its address."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple = llvm.get_process_triple()
    machine = llvm.Target.from_triple(triple).create_target_machine(cpu=target.cpu, opt=3, jit=True)

    def make() -> bytes:
        from npyolo_kernels.cpu.compiler import compile_module

        return bytes(machine.emit_object(compile_module(target, machine)))

    key = f"{target} {triple} {llvmlite.__version__}"
    notice = f"compiling the kernels for this CPU ({target.name}); this is done once"
    code = cached(f"kernels-{target.name}", key, make, notice)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))  # A thread may still be in a kernel when Python exits.

    def find(name: str) -> int:
        if not (address := int(engine.get_function_address(name))):
            raise LookupError(f"there is no kernel {name}")
        return address

    return find
