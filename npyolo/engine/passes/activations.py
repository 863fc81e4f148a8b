"""An activation joins the epilogue of the convolution before it, while the sums are still in registers."""

from typing import Any

from npyolo.engine.passes.graph import Convolution, Graph
from npyolo.graph.ops import Activate, Op
from npyolo_kernels.activations import IDENTITY


def fuse_activations(graph: Graph) -> Graph:
    def rule(op: Op, new: Any) -> Any:
        if not (isinstance(op, Activate) and graph.can_vanish(op.inputs[0])):
            return new
        conv = new.inputs[0]
        is_free = isinstance(conv, Convolution) and conv.activation == IDENTITY
        return conv.but(activation=op.function, grid=op.grid) if is_free else new

    return graph.rewrite(rule)
