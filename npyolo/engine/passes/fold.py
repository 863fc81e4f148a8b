"""BatchNorm is a scale and a shift, so it folds into the weights of the convolution before it."""

from typing import Any

from npyolo.engine.passes.graph import Convolution, Graph
from npyolo.graph.ops import BatchNorm, Conv, Op


def fold(graph: Graph) -> Graph:
    def rule(op: Op, new: Any) -> Any:
        if isinstance(op, Conv):
            geometry = op.stride, op.padding, op.dilation, op.groups, op.name in graph.late
            return Convolution(
                op.name, new.inputs, op.channels, graph.filters.folded(op, None), *geometry, grid=op.grid
            )
        if not isinstance(op, BatchNorm):
            return new
        if isinstance(conv := op.inputs[0], Conv) and graph.can_vanish(conv) and conv.scale is None:
            return new.inputs[0].but(filter=graph.filters.folded(conv, op), grid=op.grid)
        return Convolution(
            op.name, new.inputs, op.channels, graph.filters.scaling(op), groups=op.channels, grid=op.grid
        )

    return graph.rewrite(rule)
