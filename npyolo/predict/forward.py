"""The network with no decoding: its input, its layers' maps, and their means as a vector for each picture."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np

from npyolo.arrays import Array, as_array
from npyolo.engine.runner import Runner
from npyolo.graph.network import Network
from npyolo.graph.ops import Op
from npyolo.predict.job import Job
from npyolo.results.tensor import Tensor, as_tensor
from npyolo_convert.limits import MAX_IMGSZ


def checked_input(network: Network, x: Any) -> Array:
    """An array or a torch tensor, as an array that the network can take. Its values are not read."""
    array = as_array(x)
    channels = network.input.channels
    if array.dtype.kind != "f" or array.ndim != 4 or array.shape[1] != channels or not array.size:
        raise ValueError(
            f"the network takes floats in 0..1 of shape (N, {channels}, H, W), not {array.dtype} of {array.shape}: "
            "model.preprocess(picture) makes them"
        )
    height, width = array.shape[2:]
    if max(height, width) > MAX_IMGSZ:
        raise ValueError(f"the input is {height}x{width}, and the limit is {MAX_IMGSZ} a side")
    if network.head.levels and (height % network.stride or width % network.stride):
        raise ValueError(f"the input is {height}x{width}, but its sides must be multiples of {network.stride}")
    return array


def trace(runner: Runner, network: Network, x: Array, ops: bool) -> dict[Any, Array]:
    """The map of each layer before the head, by index; or that of every op, by name."""
    wanted: dict[Any, Op] = {layer.index: layer.outputs[0] for layer in network.layers[:-1]}
    if ops:
        wanted = {op.name: op for op in network.ops}
    return dict(zip(wanted, runner.run({network.input: x}, list(wanted.values())), strict=True))


def embeddings(job: Job, layers: Any) -> Iterator[Tensor]:
    """From the layers of those indices, in the network's order, or else from the last before the head."""
    maps = [layer.outputs[0] for layer in job.predictor.network.layers[:-1]]
    indices = as_array(len(maps) - 1 if layers is None else layers)
    if indices.dtype.kind not in "iu" or not indices.size or not 0 <= indices.min() <= indices.max() < len(maps):
        raise ValueError(f"embed takes indices of layers before the head, 0 to {len(maps) - 1}, not {layers!r}")
    if job.options.tile:
        raise ValueError("tile= merges boxes, and embed gives none: leave it out")
    return _means(job, [maps[index] for index in np.unique(indices)])


def _means(job: Job, maps: list[Op]) -> Iterator[Tensor]:
    predictor = job.predictor
    with closing(job.frames) as frames:
        for frame in frames:
            found = predictor.runner.run({predictor.network.input: predictor.input([frame])}, maps)
            yield as_tensor(np.concatenate([values[0].mean(axis=(1, 2)) for values in found]))
