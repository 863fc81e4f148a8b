"""The activations that a network may have been trained with: one table, for the readers and for every device."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np


class Kind(NamedTuple):
    module: str  # torch's class
    formula: Callable[[Any, float], Any]  # Of the values and the slope.
    setting: str = ""  # The module's attribute that holds the slope,
    default: float = 0.0  # and its default.


KINDS = {
    "identity": Kind("Identity", lambda x, _: x.copy()),
    "silu": Kind("SiLU", lambda x, _: x / (1 + np.exp(-x))),
    "sigmoid": Kind("Sigmoid", lambda x, _: 1 / (1 + np.exp(-x))),
    "relu": Kind("ReLU", lambda x, _: np.maximum(x, 0)),
    "leaky_relu": Kind("LeakyReLU", lambda x, slope: np.where(x > 0, x, x * slope), "negative_slope", 0.01),
    "hardswish": Kind("Hardswish", lambda x, _: x * np.clip(x + 3, 0, 6) / 6),
}
code = list(KINDS).index  # The number by which kernels know a kind.


@dataclass(frozen=True)
class Activation:
    kind: str = "identity"
    slope: float = 0.0


IDENTITY = Activation()
