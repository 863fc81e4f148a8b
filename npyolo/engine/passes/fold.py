"""BatchNorm folds into the weights of the convolution before it, and RepConv's branches into one another."""

from npyolo.engine.passes.graph import Convolution, Graph
from npyolo.graph.folding import foldings
from npyolo.graph.ops import BatchNorm, Op


def fold(graph: Graph) -> Graph:
    found = foldings(graph.ops, graph.can_vanish)
    rewritten: dict[Op, Op] = {}

    def rule(op: Op, new: Op) -> Op:
        if whole := found.get(op):
            conv, filter = whole.conv, graph.filters.folded(whole)
            geometry = conv.stride, conv.padding, conv.dilation, conv.groups, conv.name in graph.near_end
            new = Convolution(conv.name, (rewritten[conv.inputs[0]],), op.channels, filter, *geometry, grid=op.grid)
        elif isinstance(op, BatchNorm):
            filter = graph.filters.scaling(op)
            new = Convolution(op.name, new.inputs, op.channels, filter, groups=op.channels, grid=op.grid)
        return rewritten.setdefault(op, new)

    return graph.rewrite(rule)
