"""The network on an array, with nothing around it."""

from typing import Any

import numpy as np

from npyolo.engine.runner import Runner
from npyolo.net.anchors import anchor_grid, decode
from npyolo.net.graph import Array, Op, in_order
from npyolo.net.network import Head, Network
from npyolo.vision.letterbox import MAX_IMGSZ
from npyolo.vision.postprocess import classify


def checked_input(network: Network, x: Any) -> Array:
    """An array or a torch tensor, as an array that the network can take. Its values are not read."""
    array: Array = np.asarray(x.detach().cpu() if hasattr(x, "detach") else x)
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


def forward(runner: Runner, network: Network, x: Array, head: Head | None = None) -> Any:
    """What torch gives in eval mode: (N, 4 + nc + extra, anchors), with the prototypes if any, or probabilities."""
    head = head or network.head
    if head.logits is not None:
        return classify(runner, network, x)
    values, protos = runner.predictions(network.input, head, x)
    decode(head, values, *anchor_grid(head, *x.shape[2:]))
    return values if protos is None else (values, protos)


def raw_maps(runner: Runner, network: Network, x: Array, head: Head) -> Any:
    """What training sees: (N, 4 * reg_max + nc, H, W) for each level, or a classifier's logits (N, nc)."""
    if head.logits is not None:
        return runner.run({network.input: x}, [head.logits])[0][:, :, 0, 0]
    maps = runner.run({network.input: x}, [op for level in head.levels for op in (level.box, level.cls)])
    return [np.concatenate(pair, axis=1) for pair in zip(maps[::2], maps[1::2], strict=True)]


def trace(runner: Runner, network: Network, x: Array, ops: bool) -> dict[Any, Array]:
    """The map of each layer before the head, by index; or that of every op, by name."""
    wanted: dict[Any, Op] = {layer.index: layer.outputs[0] for layer in network.layers[:-1]}
    if ops:
        every = in_order(op for layer in network.layers for op in layer.outputs)
        wanted = {op.name: op for op in every if op is not network.input}
    return dict(zip(wanted, runner.run({network.input: x}, list(wanted.values())), strict=True))
