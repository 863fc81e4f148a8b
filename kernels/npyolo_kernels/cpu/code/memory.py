"""Moving tiles between memory and registers.

`load` and `store` move whole tiles, and serve scratch and weights, which are padded to fit. `gather` and
`scatter` serve maps: they stop after `count` lanes, because the next channel may be another map's.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from npyolo_kernels.cpu.code.language import FLOATS, I32, inline, intrinsic, pieces
from npyolo_kernels.cpu.code.simd import Rows, RowsType, TileType, llvm, parts, splat
from npyolo_kernels.steps import LINE

INT = types.int64


def _cells(b: ir.IRBuilder, tile: TileType, pointer: ir.Value, stride: ir.Value) -> list[ir.Value]:
    offsets = [b.add(b.mul(stride, stride.type(r)), stride.type(v * tile.shape.lanes)) for r, v in tile.cells]
    return [b.bitcast(b.gep(pointer, [offset]), tile.vector.as_pointer()) for offset in offsets]


def _pointers(b: ir.IRBuilder, rows: ir.Value) -> list[ir.Value]:
    """Wherever Rows are wanted, a plain pointer is one row."""
    return parts(b, rows) if isinstance(rows.type, ir.ArrayType) else [rows]


@intrinsic
def load(_: Any, shape: Any, pointer: Any, stride: Any) -> Any:
    """The tile whose row r starts at pointer + r * stride."""
    tile = TileType(shape.value)

    def emit(context: Any, b: ir.IRBuilder, signature: Any, a: Any) -> ir.Value:
        return cgutils.pack_array(b, [b.load(cell, align=4) for cell in _cells(b, tile, a[1], a[2])])

    return tile(shape, FLOATS, INT), emit


@intrinsic
def store(_: Any, pointer: Any, stride: Any, tile: Any) -> Any:
    def emit(context: Any, b: ir.IRBuilder, signature: Any, a: Any) -> None:
        for vector, cell in zip(parts(b, a[2]), _cells(b, tile, a[0], a[1]), strict=True):
            b.store(vector, cell, align=4)

    return types.void(FLOATS, INT, tile), emit


@intrinsic
def load_bytes(_: Any, shape: Any, pointer: Any) -> Any:
    """One vector of uint8 values, as floats."""
    tile = TileType(shape.value)

    def emit(context: Any, b: ir.IRBuilder, signature: Any, a: Any) -> ir.Value:
        packed = b.load(b.bitcast(a[1], ir.VectorType(ir.IntType(8), tile.shape.lanes).as_pointer()), align=1)
        return cgutils.pack_array(b, [b.uitofp(packed, tile.vector)])

    return tile(shape, pointer), emit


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

    return RowsType(shape.value.rows)(shape, FLOATS, INT, INT), emit


@intrinsic
def listed(_: Any, shape: Any, table: Any) -> Any:
    """Rows whose pointers stand in a table."""

    def emit(context: Any, b: ir.IRBuilder, signature: Any, a: Any) -> ir.Value:
        return cgutils.pack_array(b, [b.load(b.gep(a[1], [I32(r)])) for r in range(shape.value.rows)])

    return RowsType(shape.value.rows)(shape, table), emit


def _whole_or_masked(b: ir.IRBuilder, lanes: int, count: ir.Value, move: Callable[[ir.Value | None], None]) -> None:
    """Masks are slow on some CPUs and emulated on others, so whole vectors get a branch of their own."""
    with b.if_else(b.icmp_signed(">=", count, count.type(lanes)), likely=True) as (whole, ragged):
        with whole:
            move(None)
        with ragged:
            indices = ir.Constant(ir.VectorType(I32, lanes), list(range(lanes)))
            move(b.icmp_signed("<", indices, splat(b, b.trunc(count, I32), lanes)))


@intrinsic
def gather(_: Any, shape: Any, rows: Any, count: Any) -> Any:
    """One vector from each of the rows. Lanes from `count` on are not read, and are zero."""
    tile, lanes = TileType(shape.value), shape.value.lanes

    def emit(context: Any, b: ir.IRBuilder, signature: Any, a: Any) -> ir.Value:
        result = cgutils.alloca_once(b, context.get_value_type(tile))
        cells = [b.bitcast(pointer, tile.vector.as_pointer()) for pointer in _pointers(b, a[1])]

        def read(cell: ir.Value, mask: ir.Value | None) -> ir.Value:
            if mask is None:
                return b.load(cell, align=4)
            return llvm(b, f"masked.load.v{lanes}f32.p0", tile.vector, cell, I32(4), mask, tile.vector(None))

        _whole_or_masked(b, lanes, a[2], lambda m: b.store(cgutils.pack_array(b, [read(c, m) for c in cells]), result))
        return b.load(result)

    return tile(shape, rows, INT), emit


@intrinsic
def scatter(_: Any, rows: Any, count: Any, tile: Any) -> Any:
    """Write `count` lanes of one vector to each of the rows: the last row first, so a repeated row ends right."""
    lanes = tile.shape.lanes

    def emit(context: Any, b: ir.IRBuilder, signature: Any, a: Any) -> None:
        cells = [b.bitcast(pointer, tile.vector.as_pointer()) for pointer in _pointers(b, a[0])]
        pairs = list(zip(parts(b, a[2]), cells, strict=True))

        def write(mask: ir.Value | None) -> None:
            for vector, cell in reversed(pairs):
                if mask is None:
                    b.store(vector, cell, align=4)
                else:
                    llvm(b, f"masked.store.v{lanes}f32.p0", ir.VoidType(), vector, cell, I32(4), mask)

        _whole_or_masked(b, lanes, a[1], write)

    return types.void(rows, INT, tile), emit


@intrinsic
def prefetch(_: Any, rows: Any) -> Any:
    """Ask for the cache line at each of the rows. Any address will do: a prefetch cannot fault."""

    def emit(context: Any, b: ir.IRBuilder, signature: Any, a: Any) -> None:
        for pointer in _pointers(b, a[0]):
            llvm(b, "prefetch.p0", ir.VoidType(), pointer, I32(0), I32(2), I32(1))  # To read, into level 2, as data.

    return types.void(rows), emit


@inline
def prefetch_channels(rows: Rows, count: int) -> None:
    for line in range(pieces(count, LINE)):
        prefetch(rows + line * LINE)
