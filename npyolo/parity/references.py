"""What `compare` asks of a reference, the reference that needs no torch, and the input that both sides get."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from npyolo.arrays import Array
from npyolo.engine.head import forward
from npyolo.engine.runner import Runner
from npyolo.graph.network import Layer, Network
from npyolo.graph.ops import Op
from npyolo.predict.forward import checked_input
from npyolo.predict.loaded import Loaded
from npyolo.predict.options import Options
from npyolo.predict.predictor import Predictor
from npyolo.vision.letterbox import image_size


@dataclass(frozen=True)
class Outcome:
    """One pass through a network."""

    maps: dict[Op, Array]  # The input, and the outputs of every layer.
    output: Array  # Decoded: (N, 4 + nc + extra, anchors), or a classifier's (N, nc).
    protos: Array | None


class Reference(Protocol):
    name: str

    def run(self, x: Array) -> Outcome:
        """The whole network, in the precision of x."""

    def inside(self, layer: Layer, maps: Mapping[Op, Array]) -> dict[str, Array]:
        """Given the `maps` of a run, what it can show of one layer's ops, by name. NumPy fills in the rest."""


class NumpyReference:
    name = "numpy"

    def __init__(self, network: Network) -> None:
        self.network = network

    def run(self, x: Array) -> Outcome:
        return outcome(Runner(), self.network, x)

    def inside(self, layer: Layer, maps: Mapping[Op, Array]) -> dict[str, Array]:
        return {}


def outcome(runner: Runner, network: Network, x: Array) -> Outcome:
    """Two passes: one that keeps every layer's map, and `forward`'s own."""
    ops = list(dict.fromkeys(op for layer in network.layers for op in layer.outputs))
    return Outcome({network.input: x, **run_ops(runner, {network.input: x}, ops)}, *decoded(runner, network, x))


def run_ops(runner: Runner, feeds: Mapping[Op, Array], ops: Sequence[Op]) -> dict[Op, Array]:
    return dict(zip(ops, runner.run(feeds, ops), strict=True))


def decoded(runner: Runner, network: Network, x: Array) -> tuple[Array, Array | None]:
    """What `forward` gives, and the prototypes or None."""
    result = forward(runner, {network.input: x}, network.head)
    return (result, None) if network.head.protos is None else result


def input_for(model: Loaded, picture: Any, options: Options) -> Array:
    """The float32 NCHW input for a picture. A float NCHW array is that already, and None is a seeded pattern."""
    if isinstance(picture, np.ndarray) and picture.ndim == 4 and picture.dtype.kind == "f":
        return checked_input(model.network, picture).astype(np.float32)
    if picture is None:
        picture = _pattern(
            *image_size(options.imgsz or model.checkpoint.imgsz, model.network.stride), model.network.input.channels
        )
        options = replace(options, imgsz=picture.shape[:2])
    return Predictor(model, options).preprocess(picture)


def _pattern(height: int, width: int, channels: int) -> Array:
    """Squares of several sizes laid over one another, so that every stride has edges to see."""
    rng = np.random.default_rng(0)
    y, x = np.ogrid[:height, :width]
    squares = [
        rng.integers(0, 64, (height // side + 1, width // side + 1, 3 if channels == 1 else channels), np.uint8)[
            y // side, x // side
        ]
        for side in (1, 7, 29, 83)
    ]
    return np.asarray(sum(squares))
