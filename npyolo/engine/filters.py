"""Weights as the kernels want them: float32 with BatchNorm folded in, or int8 with their scales."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from npyolo.arrays import Array
from npyolo.graph.folding import Folded, scale_and_shift
from npyolo.graph.ops import BatchNorm, Conv, ConvTranspose
from npyolo_kernels.steps import Filter, Floats

Arrays = tuple[Array, ...]


def fold(conv: Conv, norm: BatchNorm | None) -> tuple[Array, Floats]:
    """The weight and bias of one convolution that equals `conv` followed by `norm`."""
    return Folded(conv, ((conv, (norm,) if norm else ()),)).weights()


class Filters:
    """A model's filters. The same request gets the same object, so every plan shares its packed weights."""

    def __init__(self) -> None:
        self._of_ops: dict[tuple[object, ...], Filter] = {}  # By name, as each plan has its own copy of an op.
        self.stacked, self.outputs, self.inputs = cache(_stacked), cache(_outputs), cache(_inputs)

    def folded(self, whole: Folded) -> Filter:
        conv, float16 = whole.conv, whole.float16 if whole.is_float16 else None
        return self._of_ops.setdefault(whole.names, Filter(conv.weight.shape, whole.weights, conv.scale, float16))

    def scaling(self, norm: BatchNorm) -> Filter:
        return self._of_ops.setdefault((norm.name,), _scaling(norm))

    def tap(self, op: ConvTranspose, y: int, x: int) -> Filter:
        return self._of_ops.setdefault((op.name, y, x), _tap(op, y, x))


def _scaling(norm: BatchNorm) -> Filter:
    """A BatchNorm with no convolution to fold into, as a 1x1 depthwise filter."""

    def load() -> tuple[Floats, Floats]:
        gain, shift = scale_and_shift(norm)
        return gain.reshape(-1, 1, 1, 1), shift

    return Filter((norm.channels, 1, 1, 1), load)


def _tap(op: ConvTranspose, y: int, x: int) -> Filter:
    """The 1x1 filter that makes pixel (y, x) of every patch of a transposed convolution."""

    def load() -> tuple[Floats, Floats]:
        bias = np.zeros(op.channels) if op.bias is None else op.bias
        weight = op.weight[:, :, y, x].T[:, :, None, None]
        return weight.astype(np.float32) if op.scale is None else weight, bias.astype(np.float32)

    return Filter((op.channels, op.weight.shape[0], 1, 1), load, op.scale)


def _derived(shape: Any, scale: Floats | None, make: Callable[..., Arrays], *parts: Filter) -> Filter:
    """A filter made from others: `make` turns the arrays that each part loads into those of the new filter."""

    def load() -> Arrays:
        return make(*(part.load() for part in parts))

    def load_float16() -> Arrays:
        return make(*(part.load_float16() for part in parts if part.load_float16))

    return Filter(shape, load, scale, load_float16 if all(part.load_float16 for part in parts) else None)


def _stacked(*parts: Filter) -> Filter:
    """One filter with the output channels of all the parts."""
    shape = sum(part.shape[0] for part in parts), *parts[0].shape[1:]
    return _derived(shape, None, lambda *loaded: tuple(map(np.concatenate, zip(*loaded, strict=True))), *parts)


def _outputs(whole: Filter, start: int, stop: int) -> Filter:
    """The part that makes output channels `start` to `stop`."""
    shape, scale = (stop - start, *whole.shape[1:]), None if whole.scale is None else whole.scale[start:stop]
    return _derived(shape, scale, lambda loaded: tuple(array[start:stop] for array in loaded), whole)


def _inputs(whole: Filter, start: int, stop: int) -> Filter:
    """The part that reads input channels `start` to `stop`. Only the first part has the bias."""

    def make(loaded: Arrays) -> Arrays:
        weight, bias, *factors = loaded
        return weight[:, start:stop], bias if start == 0 else np.zeros_like(bias), *factors

    return _derived((whole.shape[0], stop - start, *whole.shape[2:]), whole.scale, make, whole)
