"""Depthwise convolution with a large window, such as YOLO12's 7x7.

On a 20x20 map a third of those windows cross a side, where `depthwise` takes one pixel at a time. So this first
copies its input into scratch, with the padding. For a small window that copy costs more than it saves.
"""

from typing import TYPE_CHECKING, NamedTuple

from npyolo_kernels import steps
from npyolo_kernels.cpu.calls import Call, Pointer, Scratch, kernel
from npyolo_kernels.cpu.families.epilogue import Epilogue, epilogue, epilogue_of, prefetch_outputs
from npyolo_kernels.cpu.families.lowering import Lowering
from npyolo_kernels.cpu.families.maps import PIXELS_AHEAD, Axis, Map, axes, flops_of, map_of, pixels
from npyolo_kernels.cpu.families.weights import Weights, in_panels
from npyolo_kernels.cpu.target import Shape
from npyolo_kernels.steps import pieces

if TYPE_CHECKING:
    from npyolo_kernels.cpu.compiling.dialect import fma, full, load, masked_load, store

BAND = 10  # Output rows in a chunk,
GROUP = 16  # and channels: a cache line.


class LargeWindow(NamedTuple):
    src: Map
    epilogue: Epilogue
    down: Axis
    across: Axis
    weights: Weights  # (vectors, taps, lanes)
    staged: Pointer  # One vector of channels of the chunk's input rows, with the padding,
    line: int  # each this many pixels long.


def lower(step: steps.Depthwise, plan: Lowering) -> Call:
    scratch, column, (down, across), dst = Scratch(), plan.target.shape(10, 1), axes(step), step.dst
    line = max(dst.width + across.size, across.padding + step.src.width) + column.rows
    staged = scratch.take((BAND + down.size - 1) * line * column.lanes)
    weights = in_panels(step, plan.target.vector, plan)
    row = LargeWindow(
        src=map_of(step.src),
        epilogue=epilogue_of(step, plan),
        down=down,
        across=across,
        weights=weights,
        staged=staged,
        line=line,
    )
    chunks = pieces(dst.height, BAND) * pieces(dst.channels, GROUP)
    return Call(large_window, column, row, chunks, scratch.size, flops_of(step))


def stage(column: Shape, a: LargeWindow, y: int, c: int, out: Pointer) -> None:
    """One row of the source, between zeros."""
    src, lanes, left = a.src, column.lanes, a.across.padding
    width = src.width if 0 <= y < src.height else 0  # A row above or below the map is all padding.
    for x in range(left):
        store(out + x * lanes, 0, full(column.vector, 0.0))
    for t in range(pieces(width, column.rows)):
        seen = masked_load(column, pixels(column, src, y, t * column.rows) + c, src.channels - c)
        store(out + (left + t * column.rows) * lanes, lanes, seen)
    for x in range(left + width, a.line):
        store(out + x * lanes, 0, full(column.vector, 0.0))


@kernel
def large_window(column: Shape, a: LargeWindow, chunk: int) -> None:
    """A band of rows and a group of channels."""
    down, across, e, lanes = a.down, a.across, a.epilogue, column.lanes
    group, band = divmod(chunk, pieces(e.dst.height, BAND))
    top, row = band * BAND, a.line * lanes
    height = min(BAND, e.dst.height - top)
    for v in range(pieces(min(GROUP, e.dst.channels - group * GROUP), lanes)):
        c = group * GROUP + v * lanes
        for i in range(height + down.size - 1):
            stage(column, a, top - down.padding + i, c, a.staged + i * row)
        for y in range(top, top + height):
            for t in range(pieces(e.dst.width, column.rows)):
                x, weights = t * column.rows, a.weights.data + c * down.size * across.size
                sums = full(column, load(column.vector, a.weights.bias + c, 0))
                for i in range(down.size):
                    first = a.staged + ((y - top + i) * row + x * lanes)
                    for j in range(across.size):
                        sums = fma(load(column, first + j * lanes, lanes), load(column.vector, weights, 0), sums)
                        weights += lanes
                dst, residual = pixels(column, e.dst, y, x), pixels(column, e.residual, y, x)
                prefetch_outputs(e, dst, residual, c, PIXELS_AHEAD)
                epilogue(column, sums, e, dst, residual, c)
