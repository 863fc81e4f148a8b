"""Where slices are joined only to feed a depthwise filter, the filter runs on each slice, and nothing is copied.

Attention's values are such slices, one for each head.
"""

from npyolo.engine.passes.graph import Convolution, Graph
from npyolo.graph.ops import Concat, Op, Slice

LEAST = 16  # Channels in a slice. Fewer would leave vectors half empty.


def filter_in_parts(graph: Graph) -> Graph:
    def rule(op: Op, new: Op) -> Op:
        if not (isinstance(new, Convolution) and isinstance(joined := new.inputs[0], Concat)):
            return new
        is_depthwise = new.groups == new.channels == joined.channels and not new.grid
        if not (is_depthwise and graph.is_private(op.inputs[0])):
            return new
        if not all(isinstance(part, Slice) and part.channels >= LEAST for part in joined.inputs):
            return new
        parts, start = [], 0
        for part in joined.inputs:
            count = part.channels
            residual = new.residual and Slice(new.residual.name, (new.residual,), count, start)
            filter = graph.filters.outputs(new.filter, start, start + count)
            parts.append(new.but(part, channels=count, groups=count, filter=filter, residual=residual))
            start += count
        return Concat(op.name, tuple(parts), op.channels)

    return graph.rewrite(rule)
