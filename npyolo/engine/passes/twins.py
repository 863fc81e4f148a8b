"""3x3 convolutions of one map run as one, and so share Winograd's input transform."""

from typing import Any

from npyolo.engine.passes.graph import Convolution, Graph
from npyolo.graph.ops import Op, Slice


def join_twins(graph: Graph) -> Graph:
    joined: dict[Op, Op] = {}

    def kind(op: Op) -> object:
        """What two convolutions must have in common to be joined, or None for an op that has no twins."""
        is_plain = isinstance(op, Convolution) and op.window == ((3, 3), (1, 1), (1, 1), (1, 1)) and op.groups == 1
        if isinstance(op, Convolution) and is_plain and len(op.inputs) == 1 and not (op.is_int8 or op.grid):
            return op.activation, op.is_near_end
        return None

    def rule(op: Op, new: Any) -> Op:
        twins: list[Any] = [twin for twin in graph.readers[op.inputs[0]] if kind(twin) == kind(op)] if kind(op) else []
        if len(twins) > 1 and op not in joined:
            name, filter = (
                " + ".join(twin.name for twin in twins),
                graph.filters.stacked(*(twin.filter for twin in twins)),
            )
            whole, start = new.but(name=name, channels=filter.shape[0], filter=filter), 0
            for twin in twins:
                joined[twin], start = Slice(name, (whole,), twin.channels, start), start + twin.channels
        return joined.get(op, new)

    return graph.rewrite(rule)
