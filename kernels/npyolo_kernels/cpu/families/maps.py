"""Maps and windows as kernels see them."""

from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from npyolo_kernels import steps
from npyolo_kernels.cpu.calls import ARENA, Address, Pointer
from npyolo_kernels.cpu.families.lowering import Lowering
from npyolo_kernels.cpu.target import Shape

if TYPE_CHECKING:
    from npyolo_kernels.cpu.compiling.dialect import spaced

Tile = Any  # In a kernel: a few rows of vectors, in registers.
Rows = Any  # A pointer for each row of a tile.
FLOATS_A_LINE = steps.LINE // 4
PIXELS_AHEAD = 40  # How far ahead the maps are prefetched.


class Map(NamedTuple):
    """Value (y, x, c) is data[y * row + x * pixel + c]. A map that is absent has no channels."""

    data: Pointer
    height: int = 0
    width: int = 0
    channels: int = 0
    pixel: int = 0
    row: int = 0


def map_of(view: steps.View | None, dtype: str = "float32") -> Map:
    if view is None:
        return Map(Address(ARENA, 0, dtype))
    return Map(Address(ARENA, view.offset, view.dtype), view.height, view.width, view.channels, view.pixel, view.row)


def padding_of(src: steps.View, plan: Lowering) -> Pointer:
    """A pixel whose values are zero, with room to read a vector past its end."""
    pixel = np.zeros(src.channels + steps.LINE, src.dtype)
    pixel[: src.channels] = src.grid.zero if src.grid else 0
    return plan.constant(pixel)


class Axis(NamedTuple):
    """Along one axis, tap k of output i reads input i * stride + k * dilation - padding."""

    size: int
    stride: int
    padding: int
    dilation: int


def axes(step: steps.Convolve | steps.Depthwise | steps.Pool) -> tuple[Axis, Axis]:
    size = step.size if isinstance(step, steps.Pool) else step.filter.shape[2:]
    down, across = map(Axis, size, step.stride, step.padding, step.dilation)
    return down, across


def flops_of(step: steps.Convolve | steps.Depthwise) -> int:
    return 2 * prod(step.filter.shape) * step.dst.height * step.dst.width


def at(map: Map, y: int, x: int) -> Pointer:
    return map.data + (y * map.row + x * map.pixel)


def pixels(column: Shape, map: Map, y: int, x: int) -> Rows:
    """A pointer for each row of the column: the pixels from (y, x) to the right. Past the edge, the last repeats."""
    return spaced(column, at(map, y, x), map.pixel, map.width - x)
