"""One pass through a network, as `compare` looks at it, and the input that both sides get."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from npyolo.arrays import Array
from npyolo.engine.head import forward
from npyolo.engine.runner import Runner
from npyolo.graph.network import Head, Network
from npyolo.graph.ops import Op
from npyolo.media.sources import Frames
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


def outcome(runner: Runner, network: Network, x: Array) -> Outcome:
    """Two passes: one that keeps every layer's map, and `forward`'s own."""
    ops = list(dict.fromkeys(op for layer in network.layers for op in layer.outputs))
    return Outcome({network.input: x, **run_ops(runner, {network.input: x}, ops)}, *decoded(runner, network, x))


def run_ops(runner: Runner, feeds: Mapping[Op, Array], ops: Sequence[Op]) -> dict[Op, Array]:
    return dict(zip(ops, runner.run(feeds, ops), strict=True))


def decoded(runner: Runner, network: Network, x: Array) -> tuple[Array, Array | None]:
    return decoded_from(runner, {network.input: x}, network.head)


def decoded_from(runner: Runner, feeds: Mapping[Op, Array], head: Head) -> tuple[Array, Array | None]:
    """What `forward` gives, and the prototypes or None."""
    result = forward(runner, feeds, head)
    return (result, None) if head.protos is None else result


def input_for(model: Loaded, picture: Any, options: Options) -> Array:
    """The float32 NCHW input for a picture. A float NCHW array is that already, and None is a seeded pattern."""
    if isinstance(picture, np.ndarray) and picture.ndim == 4 and picture.dtype.kind == "f":
        return checked_input(model.network, picture).astype(np.float32)
    if picture is None:
        size = image_size(options.imgsz or model.checkpoint.imgsz, model.network.stride)
        picture, options = _pattern(*size, model.network.input.channels), replace(options, imgsz=size)
    return Predictor(model, options).preprocess(picture)


def pictures_of(predictor: Predictor, source: Any) -> list[Array]:
    options = predictor.options
    return [one.image for one in Frames(source, channels=options.channels, bands=predictor.bands, bits=options.bits)]


def _pattern(height: int, width: int, channels: int) -> Array:
    """Squares of several sizes laid over one another, so that every stride has edges to see."""
    rng = np.random.default_rng(0)
    y, x = np.ogrid[:height, :width]
    pattern = np.zeros((height, width, 3 if channels == 1 else channels), np.uint8)
    for side in (1, 7, 29, 83):
        shades = rng.integers(0, 64, (height // side + 1, width // side + 1, pattern.shape[2]), np.uint8)
        pattern += shades[y // side, x // side]
    return pattern
