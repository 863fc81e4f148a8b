"""The least that Numba lacks for a register tile: a value that is WIDTH floats, and lives in SIMD registers.

LLVM splits it over as many registers as it takes. The kernels' `dialect/simd.py` is the full-grown version.
Nothing here checks bounds, and the values of a matrix's row must be adjacent in memory.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from npyolo_kernels.cpu.target import host_target

WIDTH = host_target().tiles()[0].width  # 64 with AVX-512 (four registers), 16 with AVX2 (two) or NEON (four).
FLOATS = ir.VectorType(ir.FloatType(), WIDTH)


class VectorType(types.Type):  # type: ignore[misc]
    pass


VECTOR = VectorType("Vector")
register_model(VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, FLOATS))


def _address(context: Any, builder: Any, kind: Any, matrix: Any, row: Any, column: Any) -> Any:
    array = context.make_array(kind)(context, builder, matrix)
    return builder.bitcast(cgutils.get_item_pointer(context, builder, kind, array, [row, column]), FLOATS.as_pointer())


@intrinsic
def zeros(_: Any) -> Any:
    return VECTOR(), lambda *_: FLOATS(None)


@intrinsic
def load(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """matrix[row, column : column + WIDTH]"""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, matrix, *values), align=4)

    return VECTOR(matrix, types.intp, types.intp), emit


@intrinsic
def store(_: Any, matrix: Any, row: Any, column: Any, vector: Any) -> Any:
    """matrix[row, column : column + WIDTH] = vector"""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[3], _address(context, builder, matrix, *values[:3]), align=4)

    return types.void(matrix, types.intp, types.intp, VECTOR), emit


@intrinsic
def fma(_: Any, number: Any, vector: Any, total: Any) -> Any:
    """number * vector + total. "contract" lets LLVM make one instruction of the two."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = builder.insert_element(FLOATS(None), values[0], ir.IntType(32)(0))
        copies = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))
        return builder.fadd(builder.fmul(copies, values[1], flags=["contract"]), values[2], flags=["contract"])

    return VECTOR(types.float32, VECTOR, VECTOR), emit
