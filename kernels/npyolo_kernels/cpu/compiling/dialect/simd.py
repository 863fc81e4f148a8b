"""Register tiles for Numba: a few rows of SIMD vectors that LLVM keeps in registers.

Numba's auto-vectoriser does not build a matrix-product kernel. These intrinsics do, for any vector width,
and the kernels above them stay ordinary loops. Arithmetic on tiles is elementwise, and a number or a
one-row tile stretches to fit, as in NumPy. Nothing here lets LLVM reorder a sum, so a value's bits do not
depend on the tile that it was computed in.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model

from npyolo_kernels.cpu.compiling.dialect.language import I32, define_operator, intrinsic
from npyolo_kernels.cpu.target import Shape
from npyolo_kernels.steps import ITEM_BYTES


def element(dtype: object) -> ir.Type:
    return ir.FloatType() if str(dtype) == "float32" else ir.IntType(8 * ITEM_BYTES[str(dtype)])


class TileType(types.Type):  # type: ignore[misc]
    def __init__(self, shape: Shape) -> None:
        self.shape, self.dtype = shape, shape.dtype
        self.vector = ir.VectorType(element(shape.dtype), shape.lanes)
        self.cells = [(r, v) for r in range(shape.rows) for v in range(shape.vecs)]
        super().__init__(f"Tile{shape.rows}_{shape.vecs}_{shape.lanes}_{shape.dtype}")


class RowsType(types.Type):  # type: ignore[misc]
    """One pointer for each row of a tile. `rows + n` moves them all."""

    def __init__(self, count: int, dtype: Any) -> None:
        self.count, self.dtype = count, dtype
        super().__init__(f"Rows{count}_{dtype}")


register_model(TileType)(lambda dmm, t: models.PrimitiveModel(dmm, t, ir.ArrayType(t.vector, len(t.cells))))
register_model(RowsType)(
    lambda dmm, t: models.PrimitiveModel(dmm, t, ir.ArrayType(element(t.dtype).as_pointer(), t.count))
)


def parts(b: ir.IRBuilder, value: ir.Value) -> list[ir.Value]:
    """The vectors of a tile, or the pointers of Rows."""
    return [b.extract_value(value, i) for i in range(value.type.count)]


def llvm(b: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return b.call(cgutils.get_or_insert_function(b.module, kind, f"llvm.{name}"), arguments)


def shuffle(b: ir.IRBuilder, first: ir.Value, second: ir.Value, order: Sequence[int]) -> ir.Value:
    return b.shuffle_vector(first, second, ir.Constant(ir.VectorType(I32, len(order)), list(order)))


def splat(b: ir.IRBuilder, scalar: ir.Value, lanes: int) -> ir.Value:
    one = b.insert_element(ir.Constant(ir.VectorType(scalar.type, lanes), None), scalar, I32(0))
    return shuffle(b, one, one, [0] * lanes)


def multiply_add(b: ir.IRBuilder, x: ir.Value, y: ir.Value, z: ir.Value) -> ir.Value:
    if isinstance(x.type.element, ir.IntType):
        return b.add(b.mul(x, y), z)
    return llvm(b, f"fmuladd.v{x.type.count}f32", x.type, x, y, z)


def _stretch(context: Any, b: ir.IRBuilder, tile: TileType, kind: Any, value: ir.Value) -> list[ir.Value]:
    if isinstance(kind, TileType):
        return parts(b, value) * (tile.shape.rows // kind.shape.rows)
    return [splat(b, context.cast(b, value, kind, getattr(types, tile.shape.dtype)), tile.shape.lanes)] * len(
        tile.cells
    )


def _largest(*operands: Any) -> TileType | None:
    tiles = [kind for kind in operands if isinstance(kind, TileType)]
    return max(tiles, key=lambda tile: tile.shape.rows) if tiles else None


def _cellwise(emit_one: Callable[..., ir.Value]) -> Callable[..., ir.Value]:
    def emit(context: Any, b: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        tile = signature.return_type
        operands = [_stretch(context, b, tile, *pair) for pair in zip(signature.args, values, strict=True)]
        return cgutils.pack_array(b, [emit_one(b, *cell) for cell in zip(*operands, strict=True)])

    return emit


def _elementwise(emit_one: Callable[..., ir.Value], *operands: Any) -> Any:
    tile: Any = _largest(*operands)
    return tile(*operands), _cellwise(emit_one)


def _arithmetic(name: str) -> Callable[..., ir.Value]:
    """LLVM's instruction of that name for integers, which wraps around, or its namesake for floats."""
    return lambda b, x, y: getattr(b, name if isinstance(x.type.element, ir.IntType) else f"f{name}")(x, y)


_add, _sub, _mul = map(_arithmetic, ("add", "sub", "mul"))

for _symbols, _instruction in (
    ((operator.add, operator.iadd), _add),
    ((operator.sub, operator.isub), _sub),
    ((operator.mul,), _mul),
    ((operator.truediv,), ir.IRBuilder.fdiv),
):
    for _symbol in _symbols:
        define_operator(_symbol, _largest)
        for _operands in ((TileType, TileType), (TileType, types.Number), (types.Number, TileType)):
            lower_builtin(_symbol, *_operands)(_cellwise(_instruction))

define_operator(operator.add, lambda rows, n: rows if isinstance(rows, RowsType) else None)
lower_builtin(operator.add, RowsType, types.int64)(
    lambda context, b, _, a: cgutils.pack_array(b, [b.gep(pointer, [a[1]]) for pointer in parts(b, a[0])])
)


@intrinsic
def full(_: Any, shape: Any, number: Any) -> Any:
    """A tile of one number, or of copies of a one-row tile."""
    tile = TileType(shape.value)
    return tile(shape, number), lambda c, b, s, a: cgutils.pack_array(b, _stretch(c, b, tile, number, a[1]))


@intrinsic
def fma(_: Any, x: Any, y: Any, z: Any) -> Any:
    """x * y + z, in one instruction and with one rounding where the CPU has it."""
    return _elementwise(multiply_add, x, y, z)


@intrinsic
def where_less(_: Any, x: Any, y: Any, yes: Any, no: Any) -> Any:
    """`yes` where x < y, and `no` elsewhere, also where either is NaN."""
    return _elementwise(lambda b, x, y, yes, no: b.select(b.fcmp_ordered("<", x, y), yes, no), x, y, yes, no)


@intrinsic
def maximum(_: Any, x: Any, y: Any) -> Any:
    """The larger of the two, or NaN if either is NaN. The CPU's own instruction would lose one of them."""

    def emit(b: ir.IRBuilder, x: ir.Value, y: ir.Value) -> ir.Value:
        return b.select(b.fcmp_unordered("uno", x, x), x, b.select(b.fcmp_ordered(">", x, y), x, y))

    return _elementwise(emit, x, y)


@intrinsic
def absolute(_: Any, x: Any) -> Any:
    return _elementwise(lambda b, x: llvm(b, f"fabs.v{x.type.count}f32", x.type, x), x)


@intrinsic
def to_float(_: Any, tile: Any) -> Any:
    floats = TileType(tile.shape.floats)
    return floats(tile), lambda c, b, s, a: cgutils.pack_array(b, [b.sitofp(x, floats.vector) for x in parts(b, a[0])])


@intrinsic
def as_exponent(_: Any, x: Any) -> Any:
    """Move the low nine bits of each float to where the sign and the exponent are."""

    def emit(b: ir.IRBuilder, x: ir.Value) -> ir.Value:
        integers = ir.VectorType(I32, x.type.count)
        return b.bitcast(b.shl(b.bitcast(x, integers), ir.Constant(integers, 23)), x.type)

    return _elementwise(emit, x)


@intrinsic
def all_below(_: Any, vector: Any, limit: Any) -> Any:
    """Whether every lane is less than the limit, which NaN is not."""

    def emit(context: Any, b: ir.IRBuilder, signature: Any, a: Any) -> ir.Value:
        lanes = vector.shape.lanes
        below = b.fcmp_ordered("<", parts(b, a[0])[0], splat(b, a[1], lanes))
        return llvm(b, f"vector.reduce.and.v{lanes}i1", ir.IntType(1), below)

    return types.boolean(vector, types.float32), emit


@intrinsic
def lane_sum(_: Any, vector: Any) -> Any:
    """The sum of one vector's lanes, by adding its upper half to its lower half again and again."""

    def emit(context: Any, b: ir.IRBuilder, signature: Any, a: Any) -> ir.Value:
        x = parts(b, a[0])[0]
        while (half := x.type.count // 2) > 0:
            x = b.fadd(shuffle(b, x, x, range(half)), shuffle(b, x, x, range(half, 2 * half)))
        return b.extract_element(x, I32(0))

    return types.float32(vector), emit


@intrinsic
def mix(_: Any, product: Any, tile: Any) -> Any:
    """matrix @ tile, for a constant matrix given as sparse factors. Zeros cost nothing, and ones only a sum."""

    def combine(b: ir.IRBuilder, weights: Sequence[float], vectors: list[ir.Value]) -> ir.Value:
        terms = sorted(((w, x) for w, x in zip(weights, vectors, strict=True) if w), key=lambda term: term[0] != 1)
        total = None
        for weight, x in terms:
            factor = ir.Constant(tile.vector, [weight if tile.dtype == "float32" else int(weight)] * tile.shape.lanes)
            if total is None:
                total = x if weight == 1 else _mul(b, factor, x)
            elif abs(weight) == 1:
                total = (_add if weight > 0 else _sub)(b, total, x)
            else:
                total = multiply_add(b, factor, x, total)
        return total

    def emit(context: Any, b: ir.IRBuilder, signature: Any, a: Any) -> ir.Value:
        vectors = parts(b, a[1])
        for matrix in product.value:
            vectors = [combine(b, weights, vectors) for weights in matrix]
        return cgutils.pack_array(b, vectors)

    return TileType(tile.shape._replace(rows=len(product.value[-1])))(product, tile), emit


@intrinsic
def transpose(_: Any, tile: Any) -> Any:
    """Swap the rows and lanes of a square tile, by swapping ever smaller blocks across the diagonal."""

    def emit(context: Any, b: ir.IRBuilder, signature: Any, a: Any) -> ir.Value:
        rows, n = parts(b, a[0]), tile.shape.lanes
        for block in (1 << bit for bit in reversed(range(n.bit_length() - 1))):
            low = [i + n - block if i & block else i for i in range(n)]
            high = [i + n if i & block else i + block for i in range(n)]
            rows = [shuffle(b, rows[r & ~block], rows[r | block], high if r & block else low) for r in range(n)]
        return cgutils.pack_array(b, rows)

    return tile(tile), emit
