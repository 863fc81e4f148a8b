"""The exponential, and the activations."""

from typing import TYPE_CHECKING, NamedTuple

from npyolo_kernels import activations
from npyolo_kernels.cpu.families.maps import Tile

if TYPE_CHECKING:
    from npyolo_kernels.cpu.dialect import absolute, as_exponent, fma, where_less

SILU, SIGMOID, RELU, LEAKY_RELU, HARDSWISH = map(
    activations.code, ("silu", "sigmoid", "relu", "leaky_relu", "hardswish")
)
LOG2_E = 1.4426950408889634
ROUND = 1.5 * 2**23 + 127  # Adding this leaves no bits for a fraction, and a float's biased exponent in the low ones.


class Activation(NamedTuple):
    kind: int
    slope: float


def activation_of(function: activations.Activation) -> Activation:
    return Activation(activations.code(function.kind), float(function.slope))


def clamp(x: Tile, low: float, high: float) -> Tile:
    """NaN stays NaN."""
    x = where_less(x, low, low, x)
    return where_less(high, x, high, x)


def exp_factors(x: Tile, sign: float) -> tuple[Tile, Tile]:
    """e ** (sign * x) = 2 ** n * 2 ** r, with n whole and |r| <= 1/2. A sign of -1 costs no instruction.

    2 ** n is n written into a float's exponent, and 2 ** r is a polynomial, fitted to a relative error of 1e-7.
    The clamp ends n at -127 and 128, whose exponents mean exactly zero and infinity.
    """
    x = clamp(x, -88.0 if sign > 0 else -88.7, 88.7 if sign > 0 else 88.0)
    rounded = fma(x, sign * LOG2_E, ROUND)
    r = fma(x, sign * LOG2_E, ROUND - rounded)
    p = fma(r, 0.0013264727, 0.009671513)
    p = fma(fma(fma(fma(p, r, 0.055507336), r, 0.24022242), r, 0.693147), r, 1.0)
    return as_exponent(rounded), p


def exp(x: Tile) -> Tile:
    whole, rest = exp_factors(x, 1.0)
    return whole * rest


def over_one_plus_exp(numerator: Tile, x: Tile) -> Tile:
    """numerator / (1 + e ** -x)"""
    whole, rest = exp_factors(x, -1.0)
    return numerator / fma(whole, rest, 1.0)


def activate(x: Tile, function: Activation) -> Tile:
    if function.kind == SILU:
        return over_one_plus_exp(x, x)
    if function.kind == SIGMOID:
        return over_one_plus_exp(1.0, x)
    if function.kind == RELU:
        return where_less(x, 0.0, 0.0, x)
    if function.kind == LEAKY_RELU:
        return where_less(x, 0.0, x * function.slope, x)
    if function.kind == HARDSWISH:
        return x * clamp(x + 3.0, 0.0, 6.0) / 6.0
    return x


def activate_coarsely(x: Tile, function: Activation) -> Tile:
    """For what is about to become a byte: SiLU to within 0.0032, with no exponential and no division.

    SiLU is ReLU less a bump, which is the same on both sides of 0 and has all but gone at 10.875.
    """
    if function.kind != SILU:
        return activate(x, function)
    v = 10.875 - absolute(x)
    v = where_less(0.0, v, v, 0.0)
    bump = fma(fma(fma(v, 1.0218203e-06, -2.144497e-05), v, 1.4299363e-04), v, -3.328284e-04)
    square = v * v
    return fma(square * square, bump, where_less(0.0, x, x, 0.0))
