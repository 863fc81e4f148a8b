"""What kernels are told about maps, windows and activations: tuples of numbers, passed in registers."""

from typing import NamedTuple

import numpy as np

from npyolo_kernels.activations import Coded, code
from npyolo_kernels.cuda.primitives import ONE, ZERO, Float, erfc, exp, fma, i32, inlined, pick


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


Activation = Coded
IDENTITY, SILU, RELU, HARDSWISH, SIGMOID, MISH, ELU = map(
    code, ("identity", "silu", "relu", "hardswish", "sigmoid", "mish", "elu")
)
HALF, ROOT_HALF, TINY = map(np.float32, (0.5, 0.5**0.5, 1e-30))


@inlined
def place(of: Map, n: int, y: int, x: int, c: int) -> int:
    return i32(of.offset + n * of.item + y * of.row + x * of.pixel + c * of.plane)


@inlined
def inside(of: Map, y: int, x: int) -> bool:
    return (y >= 0) & (y < of.height) & (x >= 0) & (x < of.width)


@inlined
def activate(activation: Activation, x: Float) -> Float:
    """All threads take the same branch, so choosing at run time costs little. A NaN stays one.

    It has few branches, because each is compiled again for every use.
    """
    kind, y = activation.kind, x
    if (kind == SILU) | (kind == SIGMOID) | (kind == MISH):
        odds = exp(-x)
        if kind == MISH:
            odds = odds / (ONE + HALF / (odds + TINY))
        y = pick(kind == SIGMOID, ONE, x) / (ONE + odds)
    elif kind > MISH:
        y = pick(x < ZERO, activation.slope * (exp(x) - ONE), x)
        y = pick(kind == ELU, y, x * (HALF * erfc(-x * ROOT_HALF)))
    elif kind != IDENTITY:
        ramp = fma(x, activation.slope, activation.shift)
        held = pick(ramp < ZERO, ZERO, pick(ramp > activation.top, activation.top, ramp))
        y = pick(kind < RELU, pick(x < ZERO, ramp, x), held * pick(kind == HARDSWISH, x, ONE))
    return y
