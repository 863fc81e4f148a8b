"""The exponential, and the activations."""

from typing import TYPE_CHECKING, NamedTuple

from npyolo_kernels import activations
from npyolo_kernels.cpu.calls import Call, Pointer, by_vector, kernel, slot
from npyolo_kernels.cpu.families.maps import Tile
from npyolo_kernels.cpu.target import Shape, Target
from npyolo_kernels.steps import pieces

if TYPE_CHECKING:
    from npyolo_kernels.cpu.compiling.dialect import (
        absolute,
        as_exponent,
        fma,
        load,
        masked_load,
        masked_store,
        store,
        where_less,
    )

IDENTITY, SILU, RELU, HARDSWISH, SIGMOID, MISH, GELU, ELU = map(
    activations.code, ("identity", "silu", "relu", "hardswish", "sigmoid", "mish", "gelu", "elu")
)
CHUNK = 1 << 16  # Values in a chunk of `elementwise`.
LOG2_E = 1.4426950408889634
ROUND = 1.5 * 2**23 + 127  # Adding this leaves no bits for a fraction, and a float's biased exponent in the low ones.
Activation = activations.Coded
activation_of = activations.coded


def clamp(x: Tile, low: float, high: float) -> Tile:
    """x held between the two limits. NaN stays NaN."""
    x = where_less(x, low, low, x)
    return where_less(high, x, high, x)


def split(x: Tile, sign: float, unit: float) -> tuple[Tile, Tile]:
    """2 ** n and r * unit, where e ** (sign * x) = 2 ** n * 2 ** r, n is whole and |r| <= 1/2.

    2 ** n is n written into a float's exponent. The clamp ends n at -127 and 128, which mean exactly zero and infinity.
    A sign of -1 costs no instruction, and nor does a unit that is a power of two.
    """
    x = clamp(x, -88.0 if sign > 0 else -88.7, 88.7 if sign > 0 else 88.0)
    factor, base = sign * LOG2_E * unit, ROUND * unit
    rounded = fma(x, factor, base)
    return as_exponent(rounded), fma(x, factor, base - rounded)


def exp(x: Tile) -> Tile:
    """For 2 ** r it has a polynomial, fitted to a relative error of 1e-7."""
    whole, r = split(x, 1.0, 1.0)
    s = r * r  # Estrin's scheme: the terms go in pairs, which the CPU works out side by side.
    p = fma(fma(fma(r, 0.0013264727, 0.009671513), s, fma(r, 0.055507336, 0.24022242)), s, fma(r, 0.693147, 1.0))
    return whole * p


def silu(x: Tile) -> Tile:
    """x / (1 + e ** -x). It has to divide anyway, so 2 ** r can be a fraction, which needs half a polynomial's terms.

    That is (even + r) / (even - r), fitted to a relative error of 4e-7. `even` and r are both divided by 4, which
    keeps `below` under 1, so that x * below cannot overflow.
    """
    whole, r = split(x, -1.0, 0.25)
    even = fma(r * r, 0.46094426, 0.72135203)
    below = even - r
    return x * below / fma(whole, even + r, below)


def activate(x: Tile, function: Activation) -> Tile:
    """This is inlined into every tile of every convolution, so only the common kinds are spelled out here."""
    kind = function.kind
    if kind == SILU:
        return silu(x)
    if kind == IDENTITY:
        return x
    if kind < RELU:
        return where_less(x, 0.0, x * function.slope, x)
    if kind < SIGMOID:
        ramp = clamp(fma(x, function.slope, function.shift), 0.0, function.top)
        return x * ramp if kind == HARDSWISH else ramp
    return smooth(x, function)


@by_vector
def smooth(x: Tile, function: Activation) -> Tile:
    """The rarer kinds that need an exponential. Sigmoid is 1 / (1 + odds), and Mish and GELU are x / (1 + odds).

    For sigmoid the odds are exp(-x). Mish adjusts them. For GELU their logarithm is a polynomial, good to 7e-8.
    """
    kind, logit = function.kind, x
    if kind == GELU:
        s = x * x
        p = fma(fma(fma(s, 3.6111353e-09, -2.6688891e-07), s, 7.9381622e-06), s, -1.1047994e-04)
        logit = x * fma(fma(fma(p, s, -6.6261134e-05), s, 0.072668569), s, 1.5957684)
    odds = exp(0.0 - logit)
    if kind == ELU:
        return where_less(x, 0.0, function.slope / odds - function.slope, x)
    if kind == MISH:
        odds = odds / (1.0 + 0.5 / odds)
    share = 1.0 / (1.0 + odds)
    return share if kind == SIGMOID else x * share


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


class Elementwise(NamedTuple):
    """An activation from one of the caller's arrays to another. In a network it is part of some other step."""

    src: Pointer
    dst: Pointer
    size: int
    activation: Activation


def lower_elementwise(size: int, function: activations.Activation, target: Target) -> Call:
    row = Elementwise(src=slot(0), dst=slot(1), size=size, activation=activation_of(function))
    return Call(elementwise, target.shape(4, 1), row, pieces(size, CHUNK))


@kernel
def elementwise(column: Shape, a: Elementwise, chunk: int) -> None:
    """A few vectors at a time, so that one's long chain of instructions fills the waits of another's."""
    i, stop, lanes = chunk * CHUNK, min((chunk + 1) * CHUNK, a.size), column.lanes
    while i + column.rows * lanes <= stop:
        store(a.dst + i, lanes, activate(load(column, a.src + i, lanes), a.activation))
        i += column.rows * lanes
    while i < stop:
        masked_store(a.dst + i, stop - i, activate(masked_load(column.vector, a.src + i, stop - i), a.activation))
        i += lanes
