"""A sum joins the epilogue of the convolution that makes one of its two terms."""

from npyolo.engine.passes.graph import Convolution, Graph
from npyolo.graph.ops import Add, Op


def fuse_residuals(graph: Graph) -> Graph:
    def rule(op: Op, new: Op) -> Op:
        for term in (1, 0) if isinstance(op, Add) else ():
            conv = new.inputs[term]
            if isinstance(conv, Convolution) and graph.can_vanish(op.inputs[term]) and not conv.residual:
                return conv.but(residual=new.inputs[1 - term], grid=op.grid)
        return new

    return graph.rewrite(rule)
