"""The few things that kernels need beyond plain Python, each with a twin for Numba's simulator.

Numba widens all integer arithmetic to 64 bits, which a GPU does in two to four instructions. So kernels
wrap an index in `i32`, and the compiler then narrows the whole expression.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from llvmlite import ir
from numba import cuda

Pointer = Any  # A kernel's argument or shared array, indexed by element. Nothing checks its bounds.
Float = Any  # A float32. A bare literal would be float64 and drag its whole expression along.
Quad = tuple[Float, Float, Float, Float]
Function = TypeVar("Function", bound=Callable[..., Any])

SIMULATED = bool(cuda.config.ENABLE_CUDASIM)
QUAD_BYTES = None if SIMULATED else 16  # The alignment of shared arrays, which the simulator refuses to be told.
ZERO, ONE, LOWEST = np.float32(0), np.float32(1), np.float32(-np.inf)

i32: Callable[[Any], int]

if SIMULATED:
    i32 = int

    def inlined(function: Function) -> Function:
        return function

    def exp(x: Float) -> Float:
        with np.errstate(over="ignore"):
            return np.exp(x)

    def erfc(x: Float) -> Float:
        return np.float32(math.erfc(x))

    def pick(condition: bool, yes: Float, no: Float) -> Float:
        return yes if condition else no

    def fma(a: Float, b: Float, c: Float) -> Float:
        return a * b + c

    def count_up(counter: Pointer) -> int:
        return int(cuda.simulator.kernelapi.FakeCUDAAtomic().add(counter, 0, 1))

    def load4(memory: Pointer, at: int) -> Quad:
        assert at >= 0 and at % 4 == 0, "a GPU faults on this address"
        return memory[at], memory[at + 1], memory[at + 2], memory[at + 3]

    def store4(memory: Pointer, at: int, quad: Quad) -> None:
        assert at >= 0 and at % 4 == 0, "a GPU faults on this address"
        memory[at], memory[at + 1], memory[at + 2], memory[at + 3] = quad

else:
    from numba.cuda import libdevice, types
    from numba.cuda.extending import intrinsic

    i32, exp, erfc, fma = types.int32, libdevice.expf, libdevice.erfcf, libdevice.fmaf
    inlined = cuda.jit(device=True, inline="always")  # Any other way of calling asks for a GPU at compile time.
    _QUAD, _VECTOR = types.UniTuple(types.float32, 4), ir.VectorType(ir.FloatType(), 4)

    def _address(context: Any, builder: Any, kind: Any, memory: Any, at: Any) -> Any:
        start = context.make_array(kind)(context, builder, memory).data if isinstance(kind, types.Array) else memory
        return builder.bitcast(builder.gep(start, [at], inbounds=True), _VECTOR.as_pointer())

    def _load4(typing: Any, memory: Any, at: Any) -> Any:
        """memory[at : at + 4] in one instruction. `at` is a multiple of 4."""

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            vector = builder.load(_address(context, builder, memory, *args), align=16)
            lanes = [builder.extract_element(vector, ir.IntType(32)(lane)) for lane in range(4)]
            return context.make_tuple(builder, _QUAD, lanes)

        return _QUAD(memory, types.int64), emit

    def _store4(typing: Any, memory: Any, at: Any, quad: Any) -> Any:
        """memory[at : at + 4] = quad in one instruction. `at` is a multiple of 4."""

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            vector = _VECTOR(ir.Undefined)
            for lane in range(4):
                vector = builder.insert_element(vector, builder.extract_value(args[2], lane), ir.IntType(32)(lane))
            builder.store(vector, _address(context, builder, memory, *args[:2]), align=16)
            return context.get_dummy_value()

        return types.none(memory, types.int64, _QUAD), emit

    def _count_up(typing: Any, counter: Any) -> Any:
        """Add 1 to the int32 counter[0], atomically, and return what it was."""

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.atomic_rmw("add", args[0], ir.IntType(32)(1), "monotonic")

        return types.int32(counter), emit

    def _pick(typing: Any, condition: Any, yes: Any, no: Any) -> Any:
        """One of two floats, without a branch."""
        return types.float32(types.boolean, types.float32, types.float32), lambda c, builder, s, a: builder.select(*a)

    load4, store4, count_up, pick = map(intrinsic, (_load4, _store4, _count_up, _pick))


@inlined
def divide(a: int, b: int) -> tuple[int, int]:
    """divmod for a >= 0 and b > 0, without the cost of Python's rules for signs."""
    quotient = i32(np.uint32(a) // np.uint32(b))
    return quotient, i32(a - quotient * b)
