"""An ONNX graph as plain data, and the ways to look through the nodes that only change a tensor's type."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

CONVERSIONS = ("QuantizeLinear", "DequantizeLinear", "Cast", "Identity")


class Node(NamedTuple):
    name: str
    op_type: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]

    @property
    def kind(self) -> str:
        """QLinearConv is a Conv."""
        return self.op_type.removeprefix("QLinear").replace("QGemm", "Gemm")

    @property
    def is_integer(self) -> bool:
        return self.kind != self.op_type


class Graph:
    def __init__(self, nodes: Sequence[Node], source: str) -> None:
        self.nodes, self.input = nodes, source
        self.makers = {tensor: node for node in nodes for tensor in node.outputs}
        self._direct: dict[str, list[Node]] = defaultdict(list)
        self.readers: dict[str, list[Node]] = defaultdict(list)  # Of a tensor, or of any conversion of it.
        for node in nodes:
            for tensor in set(node.inputs):
                self._direct[tensor].append(node)
            for tensor in set(map(self.origin, node.inputs)) if node.op_type not in CONVERSIONS else ():
                self.readers[tensor].append(node)

    def origin(self, tensor: str) -> str:
        """The tensor before any conversions."""
        while (node := self.makers.get(tensor)) and node.op_type in CONVERSIONS:
            tensor = node.inputs[0]
        return tensor

    def stored(self, tensor: str) -> str:
        """The tensor after it has been rounded to integers and widened again, if it is."""
        rounded = (node.outputs[0] for node in self._direct[tensor] if node.op_type == "QuantizeLinear")
        widened = (node for one in rounded for node in self._direct[one] if node.op_type == "DequantizeLinear")
        return next((node.outputs[0] for node in widened), tensor)

    def rounded_weights(self, tensor: str) -> str | None:
        """The weights of the convolution that gives a tensor, if they are kept as integers."""
        node = self.makers[tensor]
        while node.op_type in ("Add", "Mul", "Cast") and node.inputs[0] in self.makers:  # Its bias and its scale.
            node = self.makers[node.inputs[0]]
        if node.op_type in ("QLinearConv", "ConvInteger"):
            return node.inputs[3 if node.is_integer else 1]
        maker = self.makers.get(node.inputs[1]) if node.op_type in ("Conv", "ConvTranspose") else None
        return node.inputs[1] if maker and maker.op_type == "DequantizeLinear" else None

    def after(self, tensors: Iterable[str]) -> list[Node]:
        """The nodes that depend on any of the tensors."""
        found: dict[Node, None] = {}
        waiting = list(tensors)
        while waiting:
            new = [node for node in self._direct[waiting.pop()] if node not in found]
            found |= dict.fromkeys(new)
            waiting += [tensor for node in new for tensor in node.outputs]
        return list(found)

    def quantisation(self, tensor: str) -> tuple[str, ...]:
        """An integer tensor's scale and zero point, which follow it among the inputs of a node that reads it."""
        for node in self._direct[tensor]:
            if node.op_type == "ConvInteger":  # Its weights' scale is no input, but is named after them.
                return (tensor.removesuffix("_quantized") + "_scale", *node.inputs[3:])
            if node.op_type == "DequantizeLinear" or node.is_integer:
                return tuple(filter(None, node.inputs[node.inputs.index(tensor) + 1 :][:2]))
        return ()
