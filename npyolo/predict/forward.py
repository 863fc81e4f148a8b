"""The network on an array, with nothing around it."""

from typing import Any

from npyolo.arrays import Array, as_array
from npyolo.engine.runner import Runner
from npyolo.graph.network import Network
from npyolo.graph.ops import Op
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
