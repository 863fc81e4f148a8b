"""Moving tiles between memory and registers.

`load` and `store` move whole tiles, and serve scratch and weights, which are padded to fit. `masked_load`
and `masked_store` serve maps: they stop after `count` lanes, because the next channel may be another map's.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from npyolo_kernels.cpu.compiling.dialect.language import I32, INTS, intrinsic
from npyolo_kernels.cpu.compiling.dialect.simd import RowsType, TileType, element, llvm, parts, shuffle, splat
from npyolo_kernels.steps import LINE

INT = types.int64


def _cells(b: ir.IRBuilder, tile: TileType, pointer: ir.Value, stride: ir.Value, vector: ir.Type) -> list[ir.Value]:
    offsets = [b.add(b.mul(stride, stride.type(r)), stride.type(v * tile.shape.lanes)) for r, v in tile.cells]
    return [b.bitcast(b.gep(pointer, [offset]), vector.as_pointer()) for offset in offsets]


def _stored(tile: TileType, pointer: Any) -> ir.VectorType:
    """One of the tile's vectors as it lies in memory."""
    return ir.VectorType(element(pointer.dtype), tile.shape.lanes)


def _widened(b: ir.IRBuilder, vector: ir.Value, tile: TileType, pointer: Any) -> ir.Value:
    """Integers become the tile's own type as they are loaded."""
    if vector.type == tile.vector:
        return vector
    signed = pointer.dtype.signed
    if tile.dtype == "float32":
        return (b.sitofp if signed else b.uitofp)(vector, tile.vector)
    return (b.sext if signed else b.zext)(vector, tile.vector)


def _narrowed(b: ir.IRBuilder, vector: ir.Value, stored: ir.VectorType) -> ir.Value:
    """Whole numbers become bytes as they are stored."""
    if vector.type == stored:
        return vector
    is_integer = isinstance(vector.type.element, ir.IntType)
    return b.trunc(vector if is_integer else b.fptosi(vector, ir.VectorType(I32, stored.count)), stored)


def _masked(b: ir.IRBuilder, verb: str, vector: ir.VectorType, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    return llvm(b, f"masked.{verb}.v{vector.count}{vector.element.intrinsic_name}.p0", result, *arguments)


def pointers_of(b: ir.IRBuilder, rows: ir.Value) -> list[ir.Value]:
    """Wherever Rows are wanted, a plain pointer is one row."""
    return parts(b, rows) if isinstance(rows.type, ir.ArrayType) else [rows]


@intrinsic
def load(_: Any, shape: Any, pointer: Any, stride: Any) -> Any:
    """The tile whose row r starts at pointer + r * stride."""
    tile = TileType(shape.value)

    def emit(context: Any, b: ir.IRBuilder, signature: Any, a: Any) -> ir.Value:
        cells = _cells(b, tile, a[1], a[2], _stored(tile, pointer))
        return cgutils.pack_array(b, [_widened(b, b.load(cell, align=1), tile, pointer) for cell in cells])

    return tile(shape, pointer, INT), emit


@intrinsic
def load_float16(_: Any, shape: Any, pointer: Any) -> Any:
    """One row of floats from the float16 that lie there, none of which is infinite."""
    tile = TileType(shape.value.row)
    shorts, ints = (ir.VectorType(ir.IntType(bits), tile.shape.lanes) for bits in (16, 32))

    def widened(b: ir.IRBuilder, bits: ir.Value) -> ir.Value:
        if tile.shape.lanes > 4 or tile.shape.by_lane:
            return b.fpext(b.bitcast(bits, ir.VectorType(ir.HalfType(), shorts.count)), tile.vector)
        # SSE2 has no such instruction. The fields move to a float32's, and a product mends the exponent's bias.
        moved = b.and_(b.shl(b.sext(bits, ints), ir.Constant(ints, 13)), ir.Constant(ints, 0x8FFFE000))
        return b.fmul(b.bitcast(moved, tile.vector), ir.Constant(tile.vector, 2.0**112))

    def emit(context: Any, b: ir.IRBuilder, signature: Any, a: Any) -> ir.Value:
        first = b.bitcast(a[1], shorts.as_pointer())
        return cgutils.pack_array(b, [widened(b, b.load(b.gep(first, [I32(v)]), align=1)) for _, v in tile.cells])

    return tile(shape, pointer), emit


@intrinsic
def load_quads(_: Any, shape: Any, pointer: Any) -> Any:
    """A row of weights that has four int8 to a lane, as rows that have `shape.dot` 16-bit integers to a lane."""
    dot, lanes = shape.value.dot, shape.value.lanes
    tile = TileType(shape.value._replace(rows=4 // dot, lanes=lanes * dot, dtype="int16"))

    def emit(context: Any, b: ir.IRBuilder, signature: Any, a: Any) -> ir.Value:
        first, cells = b.bitcast(a[1], ir.VectorType(ir.IntType(8), 4 * lanes).as_pointer()), []
        for r, v in tile.cells:
            quads = b.load(b.gep(first, [I32(v)]), align=1)
            # Each byte twice, and a shift that spreads its sign. That is two instructions, and sext would take more.
            twice = [4 * lane + r * dot + k // 2 for lane in range(lanes) for k in range(2 * dot)]
            cells.append(b.ashr(b.bitcast(shuffle(b, quads, quads, twice), tile.vector), tile.vector(8)))
        return cgutils.pack_array(b, cells)

    return tile(shape, pointer), emit


@intrinsic
def store(_: Any, pointer: Any, stride: Any, tile: Any) -> Any:
    def emit(context: Any, b: ir.IRBuilder, signature: Any, a: Any) -> None:
        for vector, cell in zip(parts(b, a[2]), _cells(b, tile, a[0], a[1], tile.vector), strict=True):
            b.store(vector, cell, align=1)

    return types.void(pointer, INT, tile), emit


@intrinsic
def address(_: Any, pointer: Any) -> Any:
    return INT(pointer), lambda c, b, s, a: b.ptrtoint(a[0], ir.IntType(64))


@intrinsic
def a_line(_: Any, rows: Any) -> Any:
    """How many of the elements that they point to fill a cache line."""
    return INT(rows), lambda c, b, s, a: ir.IntType(64)(8 * LINE // rows.dtype.bitwidth)


@intrinsic
def spaced(_: Any, shape: Any, pointer: Any, stride: Any, valid: Any) -> Any:
    """Rows that are `stride` apart. Only `valid` of them exist: the others repeat the last of those."""

    def emit(context: Any, b: ir.IRBuilder, signature: Any, a: Any) -> ir.Value:
        pointer, stride, valid = a[1:]
        pointers = [pointer]
        for r in range(1, shape.value.rows):
            further = b.gep(pointer, [b.mul(stride, stride.type(r))])
            pointers.append(b.select(b.icmp_signed(">", valid, valid.type(r)), further, pointers[-1]))
        return cgutils.pack_array(b, pointers)

    return RowsType(shape.value.rows, pointer.dtype)(shape, pointer, INT, INT), emit


@intrinsic
def listed(_: Any, shape: Any, table: Any, like: Any) -> Any:
    """Rows whose addresses stand in a table. They point to what `like` does."""

    def emit(context: Any, b: ir.IRBuilder, signature: Any, a: Any) -> ir.Value:
        return cgutils.pack_array(
            b, [b.inttoptr(b.load(b.gep(a[1], [I32(r)])), a[2].type) for r in range(shape.value.rows)]
        )

    return RowsType(shape.value.rows, like.dtype)(shape, INTS, like), emit


def _whole_or_masked(b: ir.IRBuilder, lanes: int, count: ir.Value, move: Callable[[ir.Value | None], None]) -> None:
    """Masks are slow on some CPUs and emulated on others, so whole vectors get a branch of their own."""
    with b.if_else(b.icmp_signed(">=", count, count.type(lanes)), likely=True) as (whole, ragged):
        with whole:
            move(None)
        with ragged:
            indices = ir.Constant(ir.VectorType(I32, lanes), list(range(lanes)))
            move(b.icmp_signed("<", indices, splat(b, b.trunc(count, I32), lanes)))


@intrinsic
def masked_load(_: Any, shape: Any, rows: Any, count: Any) -> Any:
    """One vector from each of the rows. Lanes from `count` on are not read, and are zero."""
    tile, lanes = TileType(shape.value), shape.value.lanes
    stored = _stored(tile, rows)

    def emit(context: Any, b: ir.IRBuilder, signature: Any, a: Any) -> ir.Value:
        result = cgutils.alloca_once(b, context.get_value_type(tile))
        cells = [b.bitcast(pointer, stored.as_pointer()) for pointer in pointers_of(b, a[1])]

        def read(cell: ir.Value, mask: ir.Value | None) -> ir.Value:
            if mask is None:
                return _widened(b, b.load(cell, align=1), tile, rows)
            return _widened(b, _masked(b, "load", stored, stored, cell, I32(1), mask, stored(None)), tile, rows)

        _whole_or_masked(b, lanes, a[2], lambda m: b.store(cgutils.pack_array(b, [read(c, m) for c in cells]), result))
        return b.load(result)

    return tile(shape, rows, INT), emit


@intrinsic
def masked_store(_: Any, rows: Any, count: Any, tile: Any) -> Any:
    """Write `count` lanes of one vector to each of the rows: the last row first, so a repeated row ends right."""
    lanes, stored = tile.shape.lanes, _stored(tile, rows)

    def emit(context: Any, b: ir.IRBuilder, signature: Any, a: Any) -> None:
        cells = [b.bitcast(pointer, stored.as_pointer()) for pointer in pointers_of(b, a[0])]
        pairs = [(_narrowed(b, vector, stored), cell) for vector, cell in zip(parts(b, a[2]), cells, strict=True)]

        def write(mask: ir.Value | None) -> None:
            for vector, cell in reversed(pairs):
                if mask is None:
                    b.store(vector, cell, align=1)
                else:
                    _masked(b, "store", vector.type, ir.VoidType(), vector, cell, I32(1), mask)

        _whole_or_masked(b, lanes, a[1], write)

    return types.void(rows, INT, tile), emit


def _prefetch(to_write: bool) -> Callable[..., Any]:
    def emit(context: Any, b: ir.IRBuilder, signature: Any, a: Any) -> None:
        for pointer in pointers_of(b, a[0]):
            llvm(b, "prefetch.p0", ir.VoidType(), pointer, I32(int(to_write)), I32(2), I32(1))  # Into level 2, as data.

    return intrinsic(lambda _, rows: (types.void(rows), emit))


# Ask for the cache line at each of the rows. Any address will do: a prefetch cannot fault.
# A line that is to be written must also be taken from the other cores, which would otherwise be a second wait.
prefetch, prefetch_to_write = _prefetch(to_write=False), _prefetch(to_write=True)
