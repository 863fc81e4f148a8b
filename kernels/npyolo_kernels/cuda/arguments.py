"""What kernels are told about maps, windows and activations: tuples of numbers, passed in registers."""

from typing import NamedTuple

import numpy as np

from npyolo_kernels.activations import code
from npyolo_kernels.cuda.primitives import ONE, ZERO, Float, erfc, exp, i32, inlined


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


IDENTITY, SILU, RELU, RELU6, HARDSWISH, SIGMOID, MISH, GELU = map(
    code, ("identity", "silu", "relu", "relu6", "hardswish", "sigmoid", "mish", "gelu")
)
HALF, THREE, SIX, ROOT_HALF = map(np.float32, (0.5, 3, 6, 0.5**0.5))


@inlined
def place(of: Map, n: int, y: int, x: int, c: int) -> int:
    return i32(of.offset + n * of.item + y * of.row + x * of.pixel + c * of.plane)


@inlined
def inside(of: Map, y: int, x: int) -> bool:
    return (y >= 0) & (y < of.height) & (x >= 0) & (x < of.width)


@inlined
def activate(activation: Activation, x: Float) -> Float:
    """All threads take the same branch, so choosing at run time costs little. A NaN stays one."""
    kind, y = activation.kind, x
    if kind == SILU or SIGMOID <= kind <= MISH:
        odds = exp(-x)
        if kind == MISH:
            odds = ZERO if odds == ZERO else odds / (ONE + HALF / odds)
        y = (ONE if kind == SIGMOID else x) / (ONE + odds)
    elif kind == GELU:
        y = x * (HALF * erfc(-x * ROOT_HALF))
    elif RELU6 < kind <= HARDSWISH:
        y = (x if kind == HARDSWISH or x != x else ONE) * min(max(x + THREE, ZERO), SIX) / SIX
    elif RELU <= kind <= RELU6:
        y = ZERO if x < ZERO else SIX if kind == RELU6 and x > SIX else x
    elif kind != IDENTITY and x < ZERO:
        y = activation.slope * (x if kind < RELU else exp(x) - ONE)
    return y
