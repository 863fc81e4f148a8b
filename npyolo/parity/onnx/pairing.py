"""Find the tensor of an ONNX graph that each of our ops gives.

A convolution is found by its checkpoint path, in the name of its output or of its weights. The ops between
convolutions have no such names, or lose them in a simplifier, so each is found as the one node of its kind that reads
what has been paired already. Values are never used: a wrong tensor must pair as well as a right one.
"""

import re
from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

from npyolo.graph.folding import foldings
from npyolo.graph.network import Network
from npyolo.graph.ops import (
    Activate,
    Add,
    AvgPool,
    BatchNorm,
    Concat,
    Conv,
    ConvTranspose,
    MaxPool,
    Op,
    Slice,
    Upsample,
)
from npyolo.parity.onnx.graph import Graph, Node

CONVOLUTIONS = ("Conv", "ConvTranspose", "Gemm")
SCOPED = re.compile(r"/(model\.\d+/.*/)[A-Za-z]+(_\d+)?(_output_0(_quantized)?)?$")
# Any activation pairs with any other, since one may have been swapped for an NPU's sake.
KINDS: dict[type[Op], tuple[str, ...]] = {
    Activate: ("Mul", "Relu", "LeakyRelu", "PRelu", "Clip", "HardSwish", "Swish", "QuickGelu", "Gelu", "Elu", "Mish"),
    BatchNorm: ("BatchNormalization",),
    MaxPool: ("MaxPool",),
    AvgPool: ("GlobalAveragePool", "ReduceMean"),
    Upsample: ("Resize", "Upsample"),
    Add: ("Add",),
    Concat: ("Concat",),
    Slice: ("Split",),
}


class Pair(NamedTuple):
    first: Op  # The op itself; for a BatchNorm that the export has folded, its convolution.
    output: str
    stored: str  # The same, after any rounding to integers.
    weights: str | None  # Of a convolution that keeps them as integers.
    reads: str | None  # Of one that reads integers: its input, rounded and cut to their range.

    @property
    def tensors(self) -> list[str]:
        return [self.stored, *filter(None, [self.weights, self.reads])]


def pair_ops(network: Network, graph: Graph) -> dict[Op, Pair]:
    named, ops = _by_path(graph), network.ops
    for whole in foldings(ops, lambda _: True).values():
        branches = {conv.name for conv, _ in whole.branches if conv}
        if not branches <= named.keys():  # The export has merged them, perhaps under the name of one.
            named = {path: tensor for path, tensor in named.items() if path not in branches}
    norms = {op.inputs[0]: op for op in ops if isinstance(op, BatchNorm)}
    tensors, pairs = {network.input: graph.input}, dict[Op, Pair]()
    for first in (op for op in ops if op not in pairs):
        tensor = named.get(first.name) if isinstance(first, Conv | ConvTranspose | Activate) else None
        if tensor := tensor or _by_wiring(first, tensors, graph):
            unfolded = any(node.kind in KINDS[BatchNorm] for node in graph.readers[tensor])
            op = first if unfolded or not isinstance(first, Conv | ConvTranspose) else norms.get(first, first)
            node, is_conv = graph.makers[tensor], isinstance(first, Conv | ConvTranspose)
            is_rounded = node.op_type == "QLinearConv" and graph.origin(node.inputs[0]) == tensors.get(first.inputs[0])
            weights, reads = graph.rounded_weights(tensor) if is_conv else None, node.inputs[0] if is_rounded else None
            tensors[op], pairs[op] = tensor, Pair(first, tensor, graph.stored(tensor), weights, reads)
    return pairs


def _by_path(graph: Graph) -> dict[str, str]:
    """The last tensor of each module, by its path: /model.2/m/m.0/conv/Conv_output_0 is of model.2.m.0.conv."""
    by_weights, by_output = {}, {}
    for node in graph.nodes:
        for name in map(graph.origin, node.inputs) if node.kind in CONVOLUTIONS else ():
            if found := re.search(r"(model\.\d+\..*)\.weight(_quantized)?$", name):
                by_weights[found[1]] = node.outputs[0]
        found = SCOPED.search(node.outputs[0]) or SCOPED.search(node.name)
        if found and node.kind in (*CONVOLUTIONS, *KINDS[Activate], "Add"):  # The last is a bias of its own.
            scopes = pairwise(found[1].split("/"))
            path = ".".join(scope for scope, inner in scopes if not inner.startswith(f"{scope}."))
            by_output[path] = node.outputs[0]
    return by_weights | by_output


def _by_wiring(op: Op, tensors: Mapping[Op, str], graph: Graph) -> str | None:
    known = [tensors[source] for source in op.inputs if source in tensors]
    nodes = [node for node in graph.readers[known[0]] if _fits(op, node, known, graph)] if known else []
    if len(nodes) != 1:
        return None
    return nodes[0].outputs[op.start // op.channels if isinstance(op, Slice) else 0]


def _fits(op: Op, node: Node, known: list[str], graph: Graph) -> bool:
    origins = [graph.origin(name) for name in node.inputs]
    if node.kind not in KINDS.get(type(op), ()) or not set(known) <= set(origins):
        return False
    if node.kind == "Mul":  # SiLU and Hardswish, spelled out.
        return any(graph.makers[name].kind.endswith("Sigmoid") for name in origins if name in graph.makers)
    if isinstance(op, Slice):
        return op.start % op.channels == 0 and len(node.outputs) * op.channels == op.inputs[0].channels
    return not isinstance(op, Concat) or sum(name in graph.makers for name in origins) == len(op.inputs)
