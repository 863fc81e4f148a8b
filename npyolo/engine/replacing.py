"""`ops=`: each op that a user's function replaces becomes a Python op, on the CPU and in the reference alike."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from npyolo.arrays import Array
from npyolo.checks import suggestion
from npyolo.engine.reference import Functions, compute
from npyolo.engine.requests import Output, Request
from npyolo.graph import ops
from npyolo.graph.anchors import dfl
from npyolo.graph.ops import Op, Python, in_order
from npyolo_kernels.activations import IDENTITY

NAMES: dict[type[Op], str] = {  # Of the functions in `npyolo_kernels.reference`.
    ops.Conv: "conv2d",
    ops.ConvTranspose: "conv_transpose2d",
    ops.BatchNorm: "batch_norm",
    ops.MaxPool: "max_pool2d",
    ops.AvgPool: "avg_pool",
    ops.Upsample: "upsample_nearest",
    ops.Attention: "attention",
}
REPLACEABLE = (*NAMES.values(), "silu", "sigmoid", "softmax")


def checked_functions(functions: Functions, whole: Iterable[Op]) -> Functions:
    """A key is the name of a function of the reference, or the checkpoint path of one op that calls such a function."""
    if not isinstance(functions, Mapping):
        raise TypeError(f'ops must be a dict such as {{"conv2d": mine}}, not {type(functions).__name__}')
    for key, function in functions.items():
        if key not in REPLACEABLE and key not in (paths := [op.name for op in in_order(whole) if _name_of(op)]):
            is_path = paths and str(key).startswith("model.")
            advice = suggestion(key, paths) if is_path else f": choose from {', '.join(REPLACEABLE)}, or an op's path"
            raise ValueError(f"ops has no {key!r} to replace{advice}")
        if not callable(function):
            raise TypeError(f"ops[{key!r}] must be a function, not {type(function).__name__}")
    return dict(functions)


def function_for(op: Op, functions: Functions) -> Callable[..., Array] | None:
    name = _name_of(op)
    return functions.get(op.name, functions.get(name)) if name else None


def _name_of(op: Op) -> str | None:
    return op.function.kind if isinstance(op, ops.Activate) else NAMES.get(type(op))


@dataclass(eq=False, repr=False)
class _Selecting(Python, ops.Selection):
    """In place of a pool or an upsampling, whose map has its input's grid and no count of clipped values."""


class Replacer:
    """Rewrites one model's requests."""

    def __init__(self, functions: Functions) -> None:
        self._functions = functions
        self._widened: dict[str, Array] = {}  # So that float16 weights are not converted again for every picture.

    def __call__(self, request: Request) -> Request:
        if not self._functions:
            return request
        new: dict[Op, Any] = {}
        for op in in_order(request.outputs, request.feeds):
            new[op] = op if op in request.feeds else self._replaced(op, op.rewired(new))
        return replace(request, outputs=tuple(self._decoding(new[op]) for op in request.outputs))

    def _replaced(self, op: Op, new: Op) -> Op:
        if not (function := function_for(op, self._functions)):
            return new
        if isinstance(op, ops.Conv | ops.ConvTranspose) and op.weight.dtype == np.float16:
            op = replace(op, weight=self._widened.setdefault(op.name, op.weight.astype(np.float32)))
        kind = _Selecting if isinstance(op, ops.Selection) else Python
        return kind(op.name, new.inputs, op.channels, partial(compute, op, own=function), op.size_from, grid=op.grid)

    def _decoding(self, op: Output) -> Output:
        """DFL's softmax and the scores' sigmoid are no ops of the network, but part of handing its maps over."""
        name = "softmax" if op.bins > 1 else op.activation.kind
        if not (function := self._functions.get(name)):
            return op

        def distances(x: Array) -> Array:
            return dfl(x.reshape(1, x.shape[1], -1), op.bins, function).reshape(1, -1, *x.shape[2:])

        call = distances if op.bins > 1 else function
        decoded = Python(f"{op.name}.{name}", op.inputs[:1], op.dst.channels, call)
        return replace(op, inputs=(decoded, *op.inputs[1:]), activation=IDENTITY, bins=1)
