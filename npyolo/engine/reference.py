"""The graph run op by op in plain NumPy: nothing fused, nothing planned. Every other device answers to this."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from npyolo.arrays import Array
from npyolo.engine.requests import Hold, Marks, Output, Request
from npyolo.graph import ops as graph
from npyolo.graph.anchors import dfl
from npyolo.graph.calling import called
from npyolo.graph.ops import Op, map_sizes
from npyolo.graph.validate import check_memory
from npyolo.vision.letterbox import network_input
from npyolo_kernels import reference
from npyolo_kernels.steps import Clips

Functions = Mapping[str, Callable[..., Array]]  # A user's own, as `ops=` takes them.


def _rounded(op: Op, x: Array, clips: Clips | None, counts: Array) -> Array:
    """The map on its grid, if it has one. What that clips goes into each picture's row of `counts`."""
    if not (op.grid and clips):
        return x
    levels, beyond = op.grid.levels(x)
    counts[:, clips.index] += np.count_nonzero(beyond, axis=(1, 2, 3))
    counts[:, 0] |= (counts[:, clips.index] > clips.most) | (beyond > clips.furthest).any(axis=(1, 2, 3))
    return op.grid.values(levels, x.dtype)


class Interpreter:
    """A `steps.Program` that has no steps. It computes in the type of its outputs."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self._sizes = map_sizes(request.outputs, request.sizes)
        self._todo = [op for op in self._sizes if op not in request.feeds]
        self._last_reader = {source: op for op in self._todo for source in op.inputs}
        self._check_memory()

    def run(
        self, inputs: Sequence[Array], outputs: Sequence[Array], hold: Callable[[Op, Array], Array] | None = None
    ) -> None:
        """`hold(op, fresh)` gives the map of each Hold, which only a fixed camera's request has."""
        if not outputs:
            return
        slots, dtype, feeds = [*inputs, *outputs], outputs[0].dtype, self.request.feeds
        given = {op: slots[where.slot] for op, where in feeds.items()}
        maps = {op: network_input(x) if x.dtype == np.uint8 else np.array(x, dtype) for op, x in given.items()}
        clips = self.request.clips
        maps = {op: _rounded(op, x, clips.get(op), slots[-1]) for op, x in maps.items()}
        for op in self._todo:
            sources = [maps[source] for source in op.inputs]
            if isinstance(op, Output):
                self._store(op, sources[0], slots[op.dst.slot])
            elif hold and isinstance(op, Hold):
                maps[op] = hold(op, sources[0])
            elif isinstance(op, Marks):  # A NaN is marked too, so that it is not lost.
                maps[op] = 1 - (sources[0] < slots[op.slot][..., None, None]).all(1, keepdims=True).astype(dtype)
            else:
                maps[op] = _rounded(op, self._computed(op, sources), clips.get(op), slots[-1])
            for source in self._done_after(op):
                del maps[source]

    def _done_after(self, op: Op) -> list[Op]:
        return [source for source in set(op.inputs) if self._last_reader.get(source) is op]

    def _check_memory(self) -> None:
        values = {op: op.channels * math.prod(size) for op, size in self._sizes.items()}
        alive = most = sum(map(math.prod, self.request.shapes))
        for op in values:
            most = max(most, alive := alive + values[op])
            alive -= sum(values[source] for source in self._done_after(op))
        check_memory(4 * most, max(self.request.sizes.values()))

    def _store(self, op: Output, x: Array, array: Array) -> None:
        dst, x = op.dst, x.reshape(*x.shape[:2], op.dst.height * op.dst.width)
        x = reference.activate(dfl(x, op.bins) if op.bins > 1 else x, op.activation)
        flat = array.reshape(len(array), math.prod(array.shape[1:]))[:, dst.offset :]
        as_strided(flat, x.shape, (flat.strides[0], dst.plane * flat.itemsize, flat.itemsize))[...] = x

    def _computed(self, op: Op, inputs: Sequence[Array]) -> Array:
        if not isinstance(op, graph.Python):
            return np.asarray(compute(op, *inputs), inputs[0].dtype)
        result = np.empty((len(inputs[0]), op.channels, *self._sizes[op]), inputs[0].dtype)
        for picture, *maps in zip(result[:, None], *inputs, strict=True):
            picture[...] = called(op.name, op.function, picture.shape, *(x[None].copy() for x in maps))
        return result


def compute(op: Op, *inputs: Array, own: Callable[..., Array] | None = None) -> Array:
    """One op's map. `own` stands in for the function of `npyolo_kernels.reference` that the op calls."""
    x = inputs[0]

    def widened(*arrays: Array | None) -> list[Any]:
        return [None if array is None else array.astype(x.dtype) for array in arrays]

    def like(shipped: Callable[..., Array]) -> Callable[..., Array]:
        return own or shipped

    match op:
        case graph.Conv() | graph.ConvTranspose() if op.scale is not None and (grid := op.inputs[0].grid):
            # Levels and weights are whole numbers, and float64 holds their sums exactly.
            centred = grid.levels(x)[0] - grid.zero[:, None, None].astype(np.float64)
            sums = compute(replace(op, scale=None, bias=None), centred, own=own)
            return np.asarray(sums * op.scale[:, None, None] + (0 if op.bias is None else op.bias[:, None, None]))
        case graph.Conv():
            geometry = op.stride, op.padding, op.dilation, op.groups
            return like(reference.conv2d)(x, *widened(op.weight, op.bias), *geometry)
        case graph.ConvTranspose():
            return like(reference.conv_transpose2d)(x, *widened(op.weight, op.bias))
        case graph.BatchNorm():
            return like(reference.batch_norm)(x, *widened(op.mean, op.var, op.weight, op.bias), op.eps)
        case graph.Activate():
            return own(x) if own else reference.activate(x, op.function)
        case graph.MaxPool():
            return like(reference.max_pool2d)(x, op.size, op.stride, op.padding)
        case graph.AvgPool():
            return like(reference.avg_pool)(x)
        case graph.Upsample():
            return like(reference.upsample_nearest)(x, (x.shape[2] * op.factor, x.shape[3] * op.factor))
        case graph.Attention():
            areas = np.split(x.reshape(*x.shape[:2], 1, -1), op.areas, axis=3) if op.areas > 1 else [x]
            mixed = [like(reference.attention)(area, op.heads, op.key_dim, op.scale) for area in areas]
            return np.concatenate(mixed, axis=3).reshape(len(x), -1, *x.shape[2:])
        case graph.PixelMax() | graph.ChannelMax():
            return np.asarray(x.max(axis=(2, 3) if isinstance(op, graph.PixelMax) else 1, keepdims=True))
        case graph.Shuffle():
            return x.reshape(len(x), op.groups, -1, *x.shape[2:]).swapaxes(1, 2).reshape(x.shape)
        case graph.Add() | graph.Multiply():
            with np.errstate(all="ignore"):
                return np.asarray(x + inputs[1] if isinstance(op, graph.Add) else x * inputs[1])
        case graph.Slice():
            return x[:, op.start : op.start + op.channels]
        case graph.Concat():
            return np.concatenate(inputs, axis=1)
    raise TypeError(f"the reference cannot compute {op!r}")
