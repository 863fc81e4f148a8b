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
def microseconds(_: Any, machine: Any) -> Any:
    """A rough clock that needs no call to the system. Arm states its counter's rate, and x86's is about 3 GHz."""
    i64 = ir.IntType(64)

    def register(b: ir.IRBuilder, name: str) -> ir.Value:
        return llvm(b, "read_volatile_register.i64", i64, b.module.add_metadata([name]))

    def emit(context: Any, b: ir.IRBuilder, signature: Any, a: Any) -> ir.Value:
        if machine.value == "x86_64":
            return b.udiv(llvm(b, "readcyclecounter", i64), i64(3000))
        ticks_in_one = b.udiv(register(b, "cntfrq_el0"), i64(1_000_000))
        return b.udiv(register(b, "cntvct_el0"), llvm(b, "umax.i64", i64, ticks_in_one, i64(1)))

    return INT(machine), emit


@intrinsic
def run_kernel(_: Any, kernel: Any, row: Any, regions: Any, chunk: Any) -> Any:
    def emit(context: Any, b: ir.IRBuilder, signature: Any, a: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in a[1:]])
        b.call(b.inttoptr(a[0], kind.as_pointer()), a[1:])

    return types.void(INT, INTS, INTS, INT), emit
