"""A detector in eager torch, rebuilt from our graph, with BatchNorm folded as Ultralytics' `fuse` does."""

from collections import Counter
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from npyolo.arrays import Array
from npyolo.graph import ops
from npyolo.graph.network import Network
from npyolo.graph.ops import Op, in_order


class TorchHead:
    """`values` and `candidates` do the work of a Runner's head requests, dense and sparse."""

    def __init__(self, network: Network, device: str, layout: torch.memory_format) -> None:
        self.source, self.head, self.device, self.layout = network.input, network.head, device, layout
        self.bins = torch.arange(self.head.reg_max, dtype=torch.float32, device=device)[:, None]
        outputs = self.head.maps
        order = in_order(outputs)[1:]  # The first is the input.
        readers = Counter([*outputs, *(source for op in order for source in op.inputs)])
        norms = [op for op in order if isinstance(op, ops.BatchNorm)]
        folded = {op: conv for op in norms if isinstance(conv := op.inputs[0], ops.Conv) and readers[conv] == 1}
        self.calls = [
            (op, folded[op].inputs, self._conv(folded[op], op)) if op in folded else (op, op.inputs, self._call(op))
            for op in order
            if op not in folded.values()
        ]

    @torch.inference_mode()
    def values(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        maps, head = {self.source: x}, self.head
        for op, inputs, call in self.calls:
            maps[op] = call(*[maps[source] for source in inputs])
        boxes, scores, *extra = (
            torch.cat([maps[op].flatten(2) for op in branch], 2)
            for branch in zip(*((level.box, level.cls, level.extra) for level in head.levels), strict=True)
            if branch[0]
        )
        if head.reg_max > 1:
            boxes = (boxes.unflatten(1, (4, head.reg_max)).softmax(2) * self.bins).sum(2)
        return torch.cat([boxes, scores.sigmoid(), *extra], 1), maps[head.protos] if head.protos else None

    @torch.inference_mode()
    def candidates(self, pictures: Array, conf: float) -> list[Tensor]:
        """The (picture, anchor) of each candidate, its values, and any prototypes, on the host."""
        rgb = torch.from_numpy(pictures).to(self.device).flip(3).permute(0, 3, 1, 2)
        values, protos = self.values(rgb.contiguous(memory_format=self.layout) / 255)
        where = (values[:, 4 : 4 + self.head.nc].amax(1) > conf).nonzero()
        return [found.cpu() for found in (where, values[where[:, 0], :, where[:, 1]], protos) if found is not None]

    def _tensor(self, array: Array) -> Tensor:
        tensor = torch.tensor(np.array(array, np.float32), device=self.device)
        return tensor.contiguous(memory_format=self.layout) if array.ndim == 4 else tensor

    def _conv(self, op: ops.Conv, norm: ops.BatchNorm | None = None) -> Callable[..., Tensor]:
        weight, bias = op.weight, np.zeros(op.channels) if op.bias is None else op.bias.astype(np.float64)
        if norm:
            scale = norm.weight / np.sqrt(norm.var.astype(np.float64) + norm.eps)
            weight, bias = weight * scale[:, None, None, None], (bias - norm.mean) * scale + norm.bias
        rest = self._tensor(weight), self._tensor(bias), op.stride, op.padding, op.dilation, op.groups
        return lambda x: functional.conv2d(x, *rest)

    def _call(self, op: Op) -> Callable[..., Tensor]:
        match op:
            case ops.Conv():
                return self._conv(op)
            case ops.ConvTranspose():
                weight, bias = self._tensor(op.weight), None if op.bias is None else self._tensor(op.bias)
                return lambda x: functional.conv_transpose2d(x, weight, bias, op.weight.shape[2:])
            case ops.BatchNorm():
                arrays = [self._tensor(array) for array in (op.mean, op.var, op.weight, op.bias)]
                return lambda x: functional.batch_norm(x, *arrays, eps=op.eps)
            case ops.Activate() if op.function.kind in ("leaky_relu", "prelu"):
                return partial(functional.leaky_relu, negative_slope=op.function.slope)
            case ops.Activate() if op.function.kind == "elu":
                return partial(functional.elu, alpha=op.function.slope)
            case ops.Activate():
                return getattr(functional, op.function.kind)
            case ops.MaxPool():
                return lambda x: functional.max_pool2d(x, op.size, op.stride, op.padding)
            case ops.Upsample():
                return partial(functional.interpolate, scale_factor=op.factor)
            case ops.Attention():
                return partial(_attention, op)
            case ops.Add():
                return torch.add
            case ops.Slice():
                return lambda x: x[:, op.start : op.start + op.channels]
            case ops.Concat():
                return lambda *maps: torch.cat(maps, 1)
        raise TypeError(f"there is no torch call for {op!r}")


def _attention(op: ops.Attention, x: Tensor) -> Tensor:
    heads = x.flatten(2).unflatten(2, (op.areas, -1)).unflatten(1, (op.heads, -1)).transpose(2, 3)
    queries, keys, values = heads.split([op.key_dim, op.key_dim, op.channels // op.heads], 3)
    weights = (queries.mT @ keys * op.scale).softmax(4)
    return (values @ weights.mT).transpose(2, 3).reshape(len(x), op.channels, *x.shape[2:])
