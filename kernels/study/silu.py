"""SiLU, x / (1 + e^-x), one idea a rung: python kernels/study/silu.py [--small]

Each rung computes silu(x) + residual on (H, W, C) maps, which is how a Bottleneck ends. That is little
arithmetic for each value, so the limit is the speed of memory. A second table gives the error of SiLU alone in
ulps: units in the last place, the distance from one float32 to the next.
"""

import math

import numpy as np
from numba import njit

from ladder import Array, Run, Rung, blank, climb, memory_limit, print_head, print_row, shipped, wants_small
from npyolo_kernels import reference
from npyolo_kernels.activations import Activation
from npyolo_kernels.steps import Copy, View

f32 = np.float32  # To Numba a plain 1.0 is a float64, which would halve the lanes of the whole loop.
ONE, LOG2_E = f32(1), f32(1 / math.log(2))
LN2_HIGH = f32(355 / 512)  # Nine bits, so that its product with n is exact.
LN2_LOW = f32(math.log(2) - 355 / 512)
TAYLOR = tuple(f32(1 / math.factorial(power)) for power in range(7, -1, -1))


def in_numpy(x: Array, residual: Array) -> Run:
    """Rung 1. NumPy's exp is fast, but each of the five operations is a pass over memory, into a new array."""
    return lambda: x / (1 + np.exp(-x)) + residual


@njit(error_model="numpy")  # Python's model tests every divisor for zero.
def silu_by_libm(x: Array, out: Array) -> Array:
    for i in range(x.size):
        out.flat[i] = x.flat[i] / (ONE + math.exp(-x.flat[i]))
    return out


def scalar_exp(x: Array, residual: Array) -> Run:
    """Rung 2. One loop for SiLU, and yet no faster: exp is a call to the C library, for one value at a time."""
    out = blank(*x.shape)
    return lambda: np.add(silu_by_libm(x, out), residual, out=out)


@njit(error_model="numpy", fastmath={"contract"}, forceinline=True)
def silu(x: np.float32) -> np.float32:
    """With e^t = 2^n * e^r, where n is whole and r = t - n ln 2 is within 0.35 of zero.

    So near zero, eight terms of Taylor's series are all that float32 can tell. 2^n needs no arithmetic: it
    is the float whose exponent field holds n + 127. The clamp keeps n inside that field.
    """
    t = min(f32(88), max(f32(-87), -x))
    n = np.floor(t * LOG2_E + f32(0.5))
    r = t - n * LN2_HIGH - n * LN2_LOW
    series = f32(0)
    for coefficient in TAYLOR:
        series = series * r + coefficient
    power = np.int32((np.int32(n) + 127) << 23).view(np.float32)
    return f32(x / (ONE + series * power))


@njit(error_model="numpy")
def silu_by_polynomial(x: Array, out: Array) -> Array:
    for i in range(x.size):
        out.flat[i] = silu(x.flat[i])
    return out


def polynomial(x: Array, residual: Array) -> Run:
    """Rung 3. An exp of our own has no call and no branch, so the compiler does 4, 8 or 16 values at once."""
    out = blank(*x.shape)
    return lambda: np.add(silu_by_polynomial(x, out), residual, out=out)


@njit(error_model="numpy")
def silu_and_add(x: Array, residual: Array, out: Array) -> Array:
    for i in range(x.size):
        out.flat[i] = silu(x.flat[i]) + residual.flat[i]
    return out


def fused(x: Array, residual: Array) -> Run:
    """Rung 4. Add the residual while SiLU's result is in a register, and a whole pass over memory is gone."""
    out = blank(*x.shape)
    return lambda: silu_and_add(x, residual, out)


def shipped_kernel(x: Array, residual: Array) -> Run:
    """Rung 5, `silu` in cpu/families/activations.py: a fitted fraction for the polynomial, and ln 2 in one piece.

    That trades some ulps, most of them far below zero where SiLU is nearly nothing, for fewer instructions. Alone,
    it gains little, since it goes pixel by pixel to allow for strided maps. Its gain is in a network: there it is
    part of the convolution, so that x never leaves the first-level cache.
    """
    src, shortcut, dst = (View.dense(i * x.nbytes, *x.shape) for i in range(3))
    return shipped([Copy(src, dst, Activation("silu"), shortcut)], np.stack([x, residual]), dst)


RUNGS = [
    Rung("NumPy", in_numpy),
    Rung("a loop with scalar exp", scalar_exp),
    Rung("a polynomial", polynomial),
    Rung("fused with the residual", fused),
    Rung("the shipped kernel", shipped_kernel),
]
RANGES = (-80, -10), (-10, 0), (0, 80)


def exact(x: Array, residual: Array) -> Array:
    return np.asarray(reference.silu(x) + residual)


def ulps(rung: Rung, low: float, high: float, count: int) -> float:
    x = np.linspace(low, high, count, dtype=np.float32).reshape(1, -1, 16)
    true = reference.silu(x.astype(np.float64))
    error = np.abs(rung.prepare(x, np.zeros_like(x))() - true)
    return float((error / np.spacing(np.abs(true).astype(np.float32))).max())


def case(*shape: int) -> list[Array]:
    return list(4 * np.random.default_rng(0).standard_normal((2, *shape), np.float32))


def main() -> None:
    small = wants_small(__doc__)
    cases = [case(3, 7, 19)] + ([] if small else [case(80, 80, 64)])
    x = cases[-1][0]
    climb("SiLU and a residual on {}x{}x{}".format(*x.shape), RUNGS, exact, cases, memory_limit(3 * x.nbytes))
    count = 2**10 if small else 2**20
    print_head(f"\nSiLU's worst error in ulps, of {count} values in each range", "Rung", *map(str, RANGES))
    for number, rung in enumerate(RUNGS, 1):
        print_row(f"{number}. {rung.name}", *(f"{ulps(rung, low, high, count):.1f}" for low, high in RANGES))


if __name__ == "__main__":
    main()
