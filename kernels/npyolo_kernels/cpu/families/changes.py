"""The two kernels of a fixed camera: which pixels have to be computed again, and which of those have really moved."""

from typing import TYPE_CHECKING, NamedTuple

from npyolo_kernels import steps
from npyolo_kernels.cpu.calls import Call, Scratch, kernel
from npyolo_kernels.cpu.families.lowering import Lowering
from npyolo_kernels.cpu.families.maps import Axis, Map, at, map_of
from npyolo_kernels.cpu.families.sparse import next_run
from npyolo_kernels.cpu.target import Shape
from npyolo_kernels.steps import LINE, pieces

if TYPE_CHECKING:
    from npyolo_kernels.cpu.compiling.dialect import fma, full, lane_sum, masked_load, masked_store, prefetch, store

SPREAD_PIXELS = 4096  # Pixels in a chunk of `spread`. Smaller chunks would cost more to hand out than to do.


class Spread(NamedTuple):
    src: Map
    dst: Map
    also: Map
    down: Axis
    across: Axis
    scale_y: int
    scale_x: int
    rows: int  # In a chunk.
    seen: Map  # Scratch for one row: the sum of the rows of src that the windows see.


def lower_spread(step: steps.Spread, plan: Lowering) -> Call:
    scratch, rows = Scratch(), pieces(SPREAD_PIXELS, step.dst.width)
    down, across = map(Axis, step.size, step.stride, step.padding, (1, 1))
    row = Spread(
        src=map_of(step.src),
        dst=map_of(step.dst),
        also=map_of(step.also),
        down=down,
        across=across,
        scale_y=step.scale[0],
        scale_x=step.scale[1],
        rows=rows,
        seen=Map(scratch.take(step.src.width + LINE), height=1, width=step.src.width, channels=1, pixel=1),
    )
    return Call(spread, plan.target.vector, row, pieces(step.dst.height, rows), scratch.size)


@kernel
def spread(vector: Shape, a: Spread, chunk: int) -> None:
    """Some rows of dst. Marks come in runs, and the windows that see one run of src are one run of dst."""
    src, dst, down, across, lanes = a.src, a.dst, a.down, a.across, vector.lanes
    for y in range(chunk * a.rows, min((chunk + 1) * a.rows, dst.height)):
        out, also, top = at(dst, y, 0), at(a.also, y, 0), y * down.stride - down.padding
        first_row = divmod(max(top, 0), a.scale_y)[0]
        end_row = min(pieces(max(top + down.size, 0), a.scale_y), src.height)
        for v in range(pieces(dst.width, lanes)):
            x = v * lanes
            before = masked_load(vector, also + x, dst.width - x) if a.also.channels else full(vector, 0.0)
            masked_store(out + x, dst.width - x, before)
        for v in range(pieces(src.width, lanes)):
            x, seen = v * lanes, full(vector, 0.0)
            for i in range(first_row, end_row):
                seen += masked_load(vector, at(src, i, x), src.width - x)
            store(a.seen.data + x, 0, seen)
        start, stop = next_run(vector, a.seen, 0, 0, src.width)
        while start < stop:
            first = pieces(max(start * a.scale_x + across.padding - across.size + 1, 0), across.stride)
            for x in range(first, min(pieces(stop * a.scale_x + across.padding, across.stride), dst.width)):
                out[x] = 1
            start, stop = next_run(vector, a.seen, 0, stop, src.width)


class Replace(NamedTuple):
    src: Map
    dst: Map
    marks: Map
    limits: Map
    weights: Map
    replaced: Map


def lower_replace(step: steps.Replace, plan: Lowering) -> Call:
    row = Replace(**{name: map_of(getattr(step, name)) for name in Replace._fields})
    return Call(replace, plan.target.vector, row, step.dst.height)


@kernel
def replace(vector: Shape, a: Replace, y: int) -> None:
    """Row y. A limit of 0 replaces every marked pixel, and so does a NaN."""
    width, channels, lanes, replaced = a.dst.width, a.dst.channels, vector.lanes, at(a.replaced, y, 0)
    for x in range(width):
        replaced[x] = 0
    start, stop = next_run(vector, a.marks, y, 0, width)
    while start < stop:
        for x in range(start, stop):
            fresh, held, limit, squares = at(a.src, y, x), at(a.dst, y, x), at(a.limits, y, x)[0], full(vector, 0.0)
            for v in range(pieces(channels, lanes)):
                c = v * lanes
                prefetch(held + (c + a.dst.row))  # The next row is probably marked here too, and long out of the cache.
                moved = masked_load(vector, fresh + c, channels - c) - masked_load(vector, held + c, channels - c)
                moved = moved * masked_load(vector, a.weights.data + c, channels - c)
                squares = fma(moved, moved, squares)
            if not lane_sum(squares) < limit * limit * channels:
                replaced[x] = 1
                for v in range(pieces(channels, lanes)):
                    c = v * lanes
                    masked_store(held + c, channels - c, masked_load(vector, fresh + c, channels - c))
        start, stop = next_run(vector, a.marks, y, stop, width)
