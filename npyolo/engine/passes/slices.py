"""Slices that are joined again side by side, as C2f's halves are, become their source again."""

from collections.abc import Sequence
from dataclasses import replace

from npyolo.engine.passes.graph import Graph
from npyolo.graph.ops import Concat, Op, Slice


def join_slices(graph: Graph) -> Graph:
    return graph.rewrite(lambda op, new: concat(new.name, new.inputs) if isinstance(new, Concat) else new)


def concat(name: str, inputs: Sequence[Op]) -> Op:
    parts: list[Op] = []
    for part in inputs:
        last = parts[-1] if parts else None
        if isinstance(last, Slice) and isinstance(part, Slice) and _follows(last, part):
            part = replace(parts.pop(), channels=last.channels + part.channels)
        parts.append(part)
    parts = [op.inputs[0] if isinstance(op, Slice) and op.channels == op.inputs[0].channels else op for op in parts]
    return parts[0] if len(parts) == 1 else Concat(name, tuple(parts), sum(op.channels for op in parts))


def _follows(first: Slice, second: Slice) -> bool:
    return first.inputs == second.inputs and first.start + first.channels == second.start
