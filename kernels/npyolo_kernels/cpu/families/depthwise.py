"""Depthwise convolution. Each channel has its own filter, so the work is elementwise, with no matrix product."""

from math import prod
from typing import TYPE_CHECKING, NamedTuple

from npyolo_kernels import steps
from npyolo_kernels.cpu.calls import Call, Pointer, Scratch, kernel, outline
from npyolo_kernels.cpu.families.epilogue import Epilogue, epilogue, epilogue_of, prefetch_outputs
from npyolo_kernels.cpu.families.levels import Scaling, read, to_values
from npyolo_kernels.cpu.families.lowering import Lowering
from npyolo_kernels.cpu.families.maps import PIXELS_AHEAD, Axis, Map, at, axes, flops_of, map_of
from npyolo_kernels.cpu.families.sparse import marks_of, next_run
from npyolo_kernels.cpu.families.weights import Weights, in_panels
from npyolo_kernels.cpu.target import Shape
from npyolo_kernels.steps import pieces

if TYPE_CHECKING:
    from npyolo_kernels.cpu.compiling.dialect import fma, full, load, spaced


class Depthwise(NamedTuple):
    src: Map
    values: Scaling
    epilogue: Epilogue
    down: Axis
    across: Axis
    weights: Weights  # (vectors, taps, lanes)
    marks: Map
    taps: Pointer  # Scratch for what `list_taps` lists.


def lower(step: steps.Depthwise, plan: Lowering) -> Call:
    scratch, weights = Scratch(), in_panels(step, plan.target.vector, plan)
    row = Depthwise(
        src=map_of(step.src),
        values=to_values(step.src, plan),
        epilogue=epilogue_of(step, plan),
        down=axes(step)[0],
        across=axes(step)[1],
        weights=weights,
        marks=marks_of(step),
        taps=scratch.take(2 * prod(step.filter.shape[2:]), "int64"),
    )
    return Call(depthwise, plan.target.shape(6, 1), row, step.dst.height, scratch.size, flops_of(step))


@outline
def list_taps(a: Depthwise, y: int, x: int, lanes: int) -> int:
    """Count the taps of output pixel (y, x) that are inside the map, and list the offsets of their input and weight."""
    src, down, across, count = a.src, a.down, a.across, 0
    for i in range(down.size):
        src_y = y * down.stride + i * down.dilation - down.padding
        for j in range(across.size):
            src_x = x * across.stride + j * across.dilation - across.padding
            if 0 <= src_y < src.height and 0 <= src_x < src.width:
                a.taps[2 * count] = src_y * src.row + src_x * src.pixel
                a.taps[2 * count + 1] = (i * across.size + j) * lanes
                count += 1
    return count


def convolve_run(column: Shape, a: Depthwise, y: int, first: int, count: int) -> None:
    """`count` pixels from (y, first) on. Each tap must be inside for all of them or for none."""
    taps, step = list_taps(a, y, first, column.lanes), a.across.stride * a.src.pixel
    for t in range(pieces(count, column.rows)):
        done, e = t * column.rows, a.epilogue
        windows = spaced(column, a.src.data + done * step, step, count - done)
        dst = spaced(column, at(e.dst, y, first + done), e.dst.pixel, count - done)
        residual = spaced(column, at(e.residual, y, first + done), e.residual.pixel, count - done)
        for v in range(pieces(a.src.channels, column.lanes)):
            c = v * column.lanes
            weights = a.weights.data + c * a.down.size * a.across.size
            sums = full(column, load(column.vector, a.weights.bias + c, 0))
            for k in range(taps):
                seen = read(column, windows + a.taps[2 * k], a.values, c, a.src.channels - c)
                sums = fma(seen, load(column.vector, weights + a.taps[2 * k + 1], 0), sums)
            prefetch_outputs(a.epilogue, dst, residual, c, PIXELS_AHEAD)
            epilogue(column, sums, a.epilogue, dst, residual, c)


@kernel
def depthwise(column: Shape, a: Depthwise, y: int) -> None:
    """Row y of the output: several pixels at a time where their windows are inside, and singly at the sides."""
    across, width = a.across, a.epilogue.dst.width
    last_corner = a.src.width + across.padding - 1 - (across.size - 1) * across.dilation
    start, stop = next_run(column.vector, a.marks, y, 0, width)
    while start < stop:
        first = max(pieces(across.padding, across.stride), start)
        inside = min(last_corner // across.stride + 1, stop) - first
        if inside > 1:
            convolve_run(column, a, y, first, inside)
        for x in range(start, stop):
            if inside <= 1 or not first <= x < first + inside:
                convolve_run(column.vector, a, y, x, 1)
        start, stop = next_run(column.vector, a.marks, y, stop, width)
