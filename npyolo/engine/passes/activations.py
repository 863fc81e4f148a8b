"""An activation joins the epilogue of the convolution before it, while the sums are still in registers."""

from npyolo.engine.passes.graph import Convolution, Graph
from npyolo.graph.ops import Activate, Op
from npyolo_kernels.activations import IDENTITY


def fuse_activations(graph: Graph) -> Graph:
    def rule(op: Op, new: Op) -> Op:
        if not (isinstance(op, Activate) and graph.is_private(op.inputs[0])):
            return new
        conv = new.inputs[0]
        return (
            conv.but(activation=op.function) if isinstance(conv, Convolution) and conv.activation == IDENTITY else new
        )

    return graph.rewrite(rule)
