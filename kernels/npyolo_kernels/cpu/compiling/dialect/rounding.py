"""From floats to the levels of a byte."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils

from npyolo_kernels.cpu.compiling.dialect.language import I32, intrinsic
from npyolo_kernels.cpu.compiling.dialect.memory import pointers_of
from npyolo_kernels.cpu.compiling.dialect.simd import TileType, llvm, parts, splat

I64 = ir.IntType(64)
ZERO_BITS = 0x4B400000  # Of the float `levels.ROUNDER`. Those of ROUNDER + n are n more.


@intrinsic
def to_levels(_: Any, tile: Any, rows: Any, clipping: Any) -> Any:
    """For a column of floats ROUNDER + n, the integers n, clipped to 0..255.

    Clipping is rare, so one test covers the whole column. Only if that fails are the values clamped, and
    reported to `clipping`. A ragged tile repeats its last row, so a value counts only if its row is a new one.
    """
    lanes, levels = tile.shape.lanes, TileType(tile.shape._replace(dtype="int32"))

    def emit(context: Any, b: ir.IRBuilder, signature: Any, a: Any) -> ir.Value:
        def constant(number: int) -> ir.Value:
            return ir.Constant(levels.vector, number)

        def lanes_where(test: ir.Value) -> ir.Value:
            return b.zext(b.bitcast(test, ir.IntType(lanes)), I64)

        bits, places = [b.bitcast(x, levels.vector) for x in parts(b, a[0])], pointers_of(b, a[1])
        result, stray = cgutils.alloca_once_value(b, cgutils.pack_array(b, bits)), bits[0]
        for x in bits[1:]:
            stray = b.or_(stray, x)
        is_stray = b.icmp_unsigned("!=", b.and_(stray, constant(~(ZERO_BITS | 255))), constant(0))
        with b.if_then(llvm(b, f"vector.reduce.or.v{lanes}i1", ir.IntType(1), is_stray), likely=False):
            counter, alarm, most, furthest = (b.extract_value(a[2], field) for field in range(4))
            reach = splat(b, b.trunc(furthest, I32), lanes)
            clamped, count, far = [], I64(0), I64(0)
            for r, x in enumerate(bits):
                low = llvm(b, f"smax.v{lanes}i32", x.type, x, constant(ZERO_BITS))
                clamped.append(llvm(b, f"smin.v{lanes}i32", x.type, low, constant(ZERO_BITS + 255)))
                is_new = b.icmp_unsigned("!=", places[r], places[r - 1]) if r else cgutils.true_bit
                is_clipped = b.icmp_signed("!=", x, clamped[-1])
                count = b.select(is_new, b.add(count, b.ctpop(lanes_where(is_clipped))), count)
                is_low = b.icmp_signed("<", x, b.sub(clamped[-1], reach))
                is_high = b.icmp_signed(">", x, b.add(clamped[-1], reach))
                far = b.select(is_new, b.or_(far, lanes_where(b.or_(is_low, is_high))), far)
            total = b.add(b.atomic_rmw("add", counter, count, "monotonic"), count)
            with b.if_then(b.or_(b.icmp_signed(">", total, most), b.icmp_unsigned("!=", far, I64(0)))):
                b.atomic_rmw("or", alarm, I64(1), "monotonic")
            b.store(cgutils.pack_array(b, clamped), result)
        return cgutils.pack_array(b, [b.and_(x, constant(255)) for x in parts(b, b.load(result))])

    return levels(tile, rows, clipping), emit
