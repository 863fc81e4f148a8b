"""The step of a matrix product, for floats and for integers.

Each lane of a sum is 32 bits, and takes the dot product of 32 bits of input with 32 bits of weights: one float,
two 16-bit integers or four bytes. So one tile and one loop serve them all, and only the instruction differs.
No integer instruction here saturates.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from npyolo_kernels.cpu.compiling.dialect.language import I32, intrinsic
from npyolo_kernels.cpu.compiling.dialect.simd import element, llvm, multiply_add, parts, shuffle, splat
from npyolo_kernels.cpu.target import Shape

I8, I16 = ir.IntType(8), ir.IntType(16)


def _seen_as(b: ir.IRBuilder, vector: ir.Value, kind: ir.IntType) -> ir.Value:
    return b.bitcast(vector, ir.VectorType(kind, vector.type.count * vector.type.element.width // kind.width))


def _fenced(b: ir.IRBuilder, vector: ir.Value) -> ir.Value:
    """The same integers, at no cost. But LLVM cannot rearrange arithmetic across the fence, which it has for floats."""
    floats = ir.VectorType(ir.FloatType(), vector.type.count)
    return b.bitcast(llvm(b, f"arithmetic.fence.v{floats.count}f32", floats, b.bitcast(vector, floats)), vector.type)


def _portable(b: ir.IRBuilder, shape: Shape, x: ir.Value, w: ir.Value, sums: ir.Value) -> ir.Value:
    """What each of the others means."""
    kind, wide = ir.IntType(x.type.element.width // shape.dot), ir.VectorType(I32, shape.lanes * shape.dot)
    widen = b.zext if kind == I8 and not shape.centred else b.sext
    products = b.mul(widen(_seen_as(b, x, kind), wide), b.sext(_seen_as(b, w, kind), wide))
    for k in range(shape.dot):
        sums = b.add(sums, shuffle(b, products, products, range(k, wide.count, shape.dot)))
    return sums


def _vnni(b: ir.IRBuilder, shape: Shape, x: ir.Value, w: ir.Value, sums: ir.Value) -> ir.Value:
    name = "vpdpbusd" if shape.dot == 4 else "vpdpwssd"
    return llvm(b, f"x86.avx512.{name}.{32 * shape.lanes}", sums.type, sums, x, w)


def _pmaddwd(b: ir.IRBuilder, shape: Shape, x: ir.Value, w: ir.Value, sums: ir.Value) -> ir.Value:
    """Pairs of 16-bit integers. Its sibling for bytes would saturate, so those come widened, in two halves.

    Without the fence, LLVM adds the products of several channels first, for which it runs out of registers.
    """
    name = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}[shape.lanes]
    return _fenced(b, b.add(sums, llvm(b, f"x86.{name}", sums.type, _seen_as(b, x, I16), _seen_as(b, w, I16))))


def _sdot(b: ir.IRBuilder, shape: Shape, x: ir.Value, w: ir.Value, sums: ir.Value) -> ir.Value:
    return llvm(b, "aarch64.neon.sdot.v4i32.v16i8", sums.type, sums, _seen_as(b, w, I8), _seen_as(b, x, I8))


def _smull(b: ir.IRBuilder, shape: Shape, x: ir.Value, w: ir.Value, sums: ir.Value) -> ir.Value:
    """Multiply into 16 bits, add neighbours, and add neighbours again into 32. Twice 128 * 127 fits 16 bits."""
    x, w, shorts = _seen_as(b, x, I8), _seen_as(b, w, I8), ir.VectorType(I16, 8)
    low = b.sext(shuffle(b, x, x, range(8)), shorts)  # Both halves of x are the same.
    halves = [b.mul(low, b.sext(shuffle(b, w, w, range(start, start + 8)), shorts)) for start in (0, 8)]
    pairs = llvm(b, "aarch64.neon.addp.v8i16", shorts, *halves)
    return b.add(sums, llvm(b, "aarch64.neon.saddlp.v4i32.v8i16", sums.type, pairs))


INSTRUCTIONS: dict[str, Callable[..., ir.Value]] = {
    "fma": lambda b, shape, x, w, sums: multiply_add(b, x, w, sums),
    "vnni": _vnni,
    "pmaddwd": _pmaddwd,
    "sdot": _sdot,
    "smull": _smull,
    "portable": _portable,
}


def _alternate(b: ir.IRBuilder, vector: ir.Value, odd: int, signed: bool) -> ir.Value:
    """The even or the odd bytes, each as 16 bits."""
    shorts = _seen_as(b, vector, I16)
    eight = ir.Constant(shorts.type, 8)
    return (b.ashr if signed else b.lshr)(shorts if odd else b.shl(shorts, eight), eight)


def _outer(is_run: bool) -> Callable[..., Any]:
    def define(_: Any, form: Any, tile: Any, rows: Any, weights: Any) -> Any:
        shape, one = form.value, element(weights.dtype)
        group = one if shape.dot == 1 else I32  # What one lane takes.
        groups, in_halves = shape.run // shape.dot if is_run else 1, (shape.instruction, shape.dot) == ("pmaddwd", 4)

        def read(b: ir.IRBuilder, pointer: ir.Value, offset: int, kind: ir.Type) -> ir.Value:
            return b.load(b.bitcast(b.gep(pointer, [I32(offset)]), kind.as_pointer()), align=1)

        def inputs(b: ir.IRBuilder, pointer: ir.Value, offset: int, kind: ir.Type) -> ir.Value:
            x = read(b, pointer, offset, kind)
            return b.xor(x, ir.Constant(kind, 0x80808080)) if shape.centred else x

        def emit(context: Any, b: ir.IRBuilder, signature: Any, a: Any) -> ir.Value:
            sums, pointers, vector = parts(b, a[1]), parts(b, a[2]), ir.VectorType(group, shape.lanes)
            runs = [inputs(b, p, 0, vector) for p in pointers] if shape.by_lane and groups == shape.lanes else []
            for k, half in ((k, half) for k in range(groups) for half in range(1 + in_halves)):
                ws = [read(b, a[3], (k * shape.width + v * shape.lanes) * shape.dot, vector) for v in range(shape.vecs)]
                ws = [_alternate(b, w, half, True) for w in ws] if in_halves else ws
                for r, pointer in enumerate(pointers):
                    if runs:
                        x = shuffle(b, runs[r], runs[r], [k] * shape.lanes)
                    else:  # The odd bytes are the even ones of a second load, so that no register holds the first.
                        x = splat(b, inputs(b, pointer, k * shape.dot + half, group), shape.lanes)
                    # Without this fence, LLVM masks the number before it is broadcast, which takes more instructions.
                    x = _alternate(b, _fenced(b, x), 0, False) if in_halves else x
                    for cell, w in enumerate(ws, r * shape.vecs):
                        sums[cell] = INSTRUCTIONS[shape.instruction](b, shape, x, w, sums[cell])
            return cgutils.pack_array(b, sums)

        return tile(form, tile, rows, weights), emit

    return intrinsic(define)


# outer(shape, sums, rows, weights) = sums + (`shape.dot` numbers from each row) @ (as many rows of weights).
# outer_run does the same for `shape.run` numbers.
outer, outer_run = _outer(is_run=False), _outer(is_run=True)
