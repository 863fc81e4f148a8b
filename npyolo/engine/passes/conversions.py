"""Where a kernel cannot take or give the type of a map, a copy converts it.

Convolutions and copies convert in passing, so this is rare: it is needed around a pool, and after attention.
"""

from dataclasses import replace
from functools import cache
from typing import Any

from npyolo.engine.passes.graph import Convert, Convolution, Feed, Graph
from npyolo.engine.requests import Hold
from npyolo.graph import ops
from npyolo.graph.ops import Op
from npyolo_kernels.steps import Picture


def convert_types(graph: Graph) -> Graph:
    @cache
    def floats(op: Op) -> Op:
        return Convert(op.name, (op,), op.channels) if op.grid else op

    def rounded(op: Op, like: Op) -> Op:
        return Convert(op.name, (op,), op.channels, grid=like.grid) if like.grid and not op.grid else op

    def rule(op: Op, new: Any) -> Any:
        if isinstance(op, Feed):
            is_on_grid = not (op.grid and isinstance(op.array, Picture)) or op.grid.is_of_picture
            return op if is_on_grid and graph.is_read_in_place(op) else rounded(replace(op, grid=None), op)
        if _takes_any_type(op) or not any(each.grid for each in (op, *op.inputs)):
            return new
        if isinstance(op, Convolution):
            src, residual = new.inputs[0], new.residual
            is_able = op.is_int8 or 1 < op.groups == op.channels == src.channels
            can_round = is_able or op.filter.shape[2:] == (1, 1)
            grid = op.grid if can_round and (not residual or residual.grid) else None
            residual = residual if grid or not residual else floats(residual)
            return rounded(new.but(src if is_able else floats(src), residual=residual, grid=grid), op)
        if isinstance(op, ops.Add):
            src, residual = sorted(new.inputs, key=lambda term: bool(term.grid) == bool(op.grid))
            if bool(residual.grid) == bool(op.grid):
                return replace(op, inputs=(src, residual))
        return rounded(replace(op, inputs=tuple(map(floats, new.inputs)), grid=None), op)

    return graph.rewrite(rule) if any(op.grid for op in graph.ops) else graph


def _takes_any_type(op: Op) -> bool:
    is_int8 = isinstance(op, ops.ConvTranspose) and op.scale is not None
    return is_int8 or isinstance(op, ops.Slice | ops.Concat | ops.Upsample | ops.Activate | Hold)
