"""The activations that a network may have been trained with: one table, for the readers and for every device."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np


@dataclass(eq=False)
class Kind:
    module: str  # torch's class
    formula: Callable[[Any, float], Any]  # Of the values and the slope.
    setting: str = ""  # The module's attribute that holds the slope,
    default: float = 0.0  # and its default.


def _leaky(x: Any, slope: float) -> Any:
    return np.where(x > 0, x, x * slope)


def _gelu(x: Any, _: float) -> Any:
    """NumPy has no error function, so Python's takes one value at a time."""
    tails = np.fromiter(map(math.erfc, (x / -math.sqrt(2)).flat), x.dtype, x.size)
    return x * (tails.reshape(x.shape) / 2)


KINDS = {
    "identity": Kind("Identity", lambda x, _: x.copy()),
    "silu": Kind("SiLU", lambda x, _: x / (1 + np.exp(-x))),
    "leaky_relu": Kind("LeakyReLU", _leaky, "negative_slope", 0.01),
    "prelu": Kind("PReLU", _leaky, "weight", 0.25),
    # Those that clamp
    "relu": Kind("ReLU", lambda x, _: np.maximum(x, 0)),
    "relu6": Kind("ReLU6", lambda x, _: np.clip(x, 0, 6)),
    "hardsigmoid": Kind("Hardsigmoid", lambda x, _: np.clip(x + 3, 0, 6) / 6),
    "hardswish": Kind("Hardswish", lambda x, _: x * np.clip(x + 3, 0, 6) / 6),
    # The others that take an exponential
    "sigmoid": Kind("Sigmoid", lambda x, _: 1 / (1 + np.exp(-x))),
    "mish": Kind("Mish", lambda x, _: x * np.tanh(np.log1p(np.exp(x)))),
    "gelu": Kind("GELU", _gelu),
    "elu": Kind("ELU", lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x)), "alpha", 1.0),
}
code = list(KINDS).index  # The number by which kernels know a kind. They rely on the order of the groups.


@dataclass(frozen=True)
class Activation:
    kind: str = "identity"
    slope: float = 0.0


IDENTITY = Activation()
RAMPS = {"relu": (1, 0, math.inf), "relu6": (1, 0, 6), "hardsigmoid": (1 / 6, 0.5, 1), "hardswish": (1 / 6, 0.5, 1)}


class Coded(NamedTuple):
    """An activation as kernels get it."""

    kind: int
    slope: float
    shift: float  # The kinds that clamp compute slope * x + shift,
    top: float  # and clamp that between 0 and this.


def coded(function: Activation) -> Coded:
    return Coded(code(function.kind), *map(float, RAMPS.get(function.kind, (function.slope, 0, 0))))
