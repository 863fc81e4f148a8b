"""What kernels are told about maps, windows and activations: tuples of numbers, passed in registers."""

from typing import NamedTuple

import numpy as np

from npyolo_kernels.activations import code
from npyolo_kernels.cuda.primitives import ONE, ZERO, Float, exp, i32, inlined


class Map(NamedTuple):
    """Value (n, y, x, c) of a batch is element offset + n * item + y * row + x * pixel + c * plane."""

    offset: int
    height: int
    width: int
    channels: int
    item: int
    row: int
    pixel: int
    plane: int


NO_MAP = Map(0, 0, 0, 0, 0, 0, 0, 0)


class Window(NamedTuple):
    height: int
    width: int
    stride_y: int
    stride_x: int
    padding_y: int
    padding_x: int
    dilation_y: int
    dilation_x: int


class Activation(NamedTuple):
    kind: int
    slope: float


IDENTITY, SILU, SIGMOID, RELU, HARDSWISH = map(code, ("identity", "silu", "sigmoid", "relu", "hardswish"))
THREE, SIX = np.float32(3), np.float32(6)


@inlined
def place(of: Map, n: int, y: int, x: int, c: int) -> int:
    return i32(of.offset + n * of.item + y * of.row + x * of.pixel + c * of.plane)


@inlined
def inside(of: Map, y: int, x: int) -> bool:
    return (y >= 0) & (y < of.height) & (x >= 0) & (x < of.width)


@inlined
def activate(activation: Activation, x: Float) -> Float:
    """All threads take the same branch, so choosing at run time costs little. A NaN stays one."""
    y = x
    if activation.kind == SILU or activation.kind == SIGMOID:
        y = (x if activation.kind == SILU else ONE) / (ONE + exp(-x))
    elif activation.kind == HARDSWISH:
        y = x * min(max(x + THREE, ZERO), SIX) / SIX
    elif activation.kind != IDENTITY and x < ZERO:
        y = ZERO if activation.kind == RELU else x * activation.slope
    return y
