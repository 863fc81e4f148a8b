"""Between the levels of a map of bytes and their values."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from npyolo_kernels import steps
from npyolo_kernels.cpu.calls import ABSOLUTE, Address, Pointer, for_integers, slot
from npyolo_kernels.cpu.families.lowering import Lowering
from npyolo_kernels.cpu.families.maps import Rows, Tile
from npyolo_kernels.cpu.target import Shape
from npyolo_kernels.grid import Array, Grid

if TYPE_CHECKING:
    from npyolo_kernels.cpu.compiling.dialect import fma, load, masked_load

ROUNDER = 1.5 * 2**23  # A float of this size has no bits for a fraction, so adding it rounds to a whole number.


class Scaling(NamedTuple):
    """x * factor + offset, for each channel. Both are padded to whole vectors."""

    factor: Pointer = Address(ABSOLUTE, 0, "float32")
    offset: Pointer = Address(ABSOLUTE, 0, "float32")


class Clipping(NamedTuple):
    """`steps.Clips`, as a kernel sees it."""

    count: Pointer
    alarm: Pointer
    most: int
    furthest: int


def clipping_of(clips: steps.Clips | None, plan: Lowering) -> Clipping:
    if clips is None:
        return Clipping(count=plan.ignored, alarm=plan.ignored, most=0, furthest=0)
    plan.alarm = clips.slot if clips.stops else None
    count, alarm = slot(clips.slot, "int64", clips.index), slot(clips.slot, "int64")
    return Clipping(count=count, alarm=alarm, most=clips.most, furthest=clips.furthest)


def _scaling(factor: Array, offset: Array, plan: Lowering, base: float = 0) -> Scaling:
    both = np.zeros((2, steps.round_up(len(factor), plan.target.lanes)), np.float32)
    both[:, : len(factor)] = factor, offset
    both[1] += base
    return Scaling(*map(plan.constant, both))


def to_values(view: steps.View | None, plan: Lowering) -> Scaling:
    return _scaling(view.grid.step, -view.grid.step * view.grid.zero, plan) if view and view.grid else Scaling()


def to_rounded(grid: Grid | None, plan: Lowering) -> Scaling:
    """From a value to ROUNDER + its level."""
    return _scaling(1 / grid.step, grid.zero.astype(np.float32), plan, ROUNDER) if grid else Scaling()


def scale(column: Shape, x: Tile, scaling: Scaling, channel: int) -> Tile:
    return fma(x, load(column.vector, scaling.factor + channel, 0), load(column.vector, scaling.offset + channel, 0))


def read(column: Shape, pixels: Rows, scaling: Scaling, channel: int, count: int) -> Tile:
    """The values of one vector of channels, of which `count` exist."""
    return masked_load(column, pixels + channel, count)


@for_integers(read, 1)
def read_levels(column: Shape, pixels: Rows, scaling: Scaling, channel: int, count: int) -> Tile:
    return scale(column, masked_load(column, pixels + channel, count), scaling, channel)
