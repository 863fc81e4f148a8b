"""What threads need to share a table of steps."""

from typing import Any

from llvmlite import ir
from numba import types

from npyolo_kernels.cpu.compiling.dialect.language import INTS, intrinsic
from npyolo_kernels.cpu.compiling.dialect.simd import llvm

INT = types.int64


@intrinsic
def atomic_load(_: Any, counter: Any) -> Any:
    return INT(INTS), lambda c, b, s, a: b.load_atomic(a[0], "acquire", 8)


@intrinsic
def atomic_add(_: Any, counter: Any, number: Any) -> Any:
    return INT(INTS, INT), lambda c, b, s, a: b.atomic_rmw("add", *a, "acq_rel")


@intrinsic
def compare_and_swap(_: Any, counter: Any, old: Any, new: Any) -> Any:
    """Set the counter to `new` if it still is `old`, and say whether it was."""
    return types.boolean(INTS, INT, INT), lambda c, b, s, a: b.extract_value(b.cmpxchg(*a, "acq_rel", "acquire"), 1)


@intrinsic
def pause(_: Any, machine: Any) -> Any:
    """Idle for some tens of cycles, and leave the core to its other hardware thread."""

    def emit(context: Any, b: ir.IRBuilder, signature: Any, a: Any) -> None:
        if machine.value == "x86_64":
            llvm(b, "x86.sse2.pause", ir.VoidType())
        else:
            llvm(b, "aarch64.isb", ir.VoidType(), ir.IntType(32)(15))

    return types.void(machine), emit


@intrinsic
def run_kernel(_: Any, kernel: Any, row: Any, regions: Any, chunk: Any) -> Any:
    def emit(context: Any, b: ir.IRBuilder, signature: Any, a: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in a[1:]])
        b.call(b.inttoptr(a[0], kind.as_pointer()), a[1:])

    return types.void(INT, INTS, INTS, INT), emit
