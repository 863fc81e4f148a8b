"""Ops that together are one convolution: a Conv and its BatchNorm, or RepConv's branches and their sum.

A convolution is linear in its weights. So a scale and a shift after it go into them, a smaller window is a larger one
with zeros around it, and the map itself is a window with a single 1 in it.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from npyolo.arrays import Array
from npyolo.graph.ops import Add, BatchNorm, Conv, Op

Branch = tuple[Conv | None, tuple[BatchNorm, ...]]  # None stands for the map itself.


@dataclass(eq=False)
class Folded:
    conv: Conv  # The branch whose input, window and groups the whole has.
    branches: tuple[Branch, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(op.name for conv, norms in self.branches for op in (conv, *norms) if op)

    def weights(self) -> tuple[Array, Array]:
        """Its weight and bias, in float32. An int8 filter, which is always alone, stays as it is."""
        weight, bias = self._branch(*self.branches[0])
        for branch in self.branches[1:]:
            more_weight, more_bias = self._branch(*branch)
            weight, bias = weight + more_weight, bias + more_bias
        return weight, bias

    @property
    def is_float16(self) -> bool:
        (conv, norms), *others = self.branches
        return conv is self.conv and conv.weight.dtype == np.float16 and len(norms) <= 1 and not others

    def float16(self) -> tuple[Array, Array, Array]:
        """The stored float16 weight, the bias, and what each output's weights are still to be multiplied by."""
        ones = np.ones((self.conv.channels, 1, 1, 1), np.float32)
        factors, bias = _normalise(ones, *self.branches[0])
        return self.conv.weight, bias, factors.ravel()

    def _branch(self, conv: Conv | None, norms: tuple[BatchNorm, ...]) -> tuple[Array, Array]:
        shape = self.conv.weight.shape
        if conv is None:
            weight = np.tile(np.eye(shape[1], dtype=np.float32), (self.conv.groups, 1))[:, :, None, None]
        else:
            weight = conv.weight.astype(np.float32) if conv.scale is None else conv.weight
        weight, bias = _normalise(weight, conv, norms)
        margins = [((whole - part) // 2,) * 2 for whole, part in zip(shape, weight.shape, strict=True)]
        return weight if weight.shape == shape else np.pad(weight, margins), bias


def _normalise(weight: Array, conv: Conv | None, norms: tuple[BatchNorm, ...]) -> tuple[Array, Array]:
    """That weight, changed in place, and the convolution's bias, after each BatchNorm in turn."""
    bias = np.zeros(len(weight), np.float32) if conv is None or conv.bias is None else conv.bias.astype(np.float32)
    for gain, shift in map(scale_and_shift, norms):
        weight *= gain[:, None, None, None]
        bias = bias * gain + shift
    return weight, bias


def scale_and_shift(norm: BatchNorm) -> tuple[Array, Array]:
    gain = norm.weight.astype(np.float64) / np.sqrt(norm.var.astype(np.float64) + norm.eps)
    return gain.astype(np.float32), (norm.bias - gain * norm.mean).astype(np.float32)


def foldings(listed: Iterable[Op], can_vanish: Callable[[Op], bool]) -> dict[Op, Folded]:
    """Of ops in running order, each that ends such a convolution. Only maps that `can_vanish` go into one."""
    found: dict[Op, Folded] = {}

    def inner(op: Op) -> Folded | None:
        return found[op] if op in found and can_vanish(op) and found[op].conv.scale is None else None

    for op in listed:
        whole = None
        if isinstance(op, Conv):
            found[op] = Folded(op, ((op, ()),))
        elif isinstance(op, BatchNorm) and (before := inner(op.inputs[0])):
            whole = _normalised(before, op)
        elif isinstance(op, Add) and op.inputs[0] is not op.inputs[1]:
            for first, second in (op.inputs, op.inputs[::-1]):
                if not (wide := inner(first)):
                    continue
                if (narrow := inner(second)) and _covers(wide.conv, narrow.conv):
                    whole = Folded(wide.conv, wide.branches + narrow.branches)
                elif (
                    isinstance(second, BatchNorm) and can_vanish(second) and _covers_input(wide.conv, second.inputs[0])
                ):
                    whole = Folded(wide.conv, (*wide.branches, (None, (second,))))
        if whole:
            found[op] = whole
            for source in op.inputs:
                found.pop(source, None)
    return found


def _normalised(before: Folded, norm: BatchNorm) -> Folded:
    """Every branch is scaled, but only the first is shifted."""
    zeros = np.zeros_like(norm.bias)
    unshifted = replace(norm, bias=zeros, mean=zeros) if len(before.branches) > 1 else norm
    branches = ((conv, (*norms, unshifted if index else norm)) for index, (conv, norms) in enumerate(before.branches))
    return Folded(before.conv, tuple(branches))


def _covers(wide: Conv, narrow: Conv) -> bool:
    """Whether both read one map alike, and the narrow window lies in the middle of the wide one."""
    is_alike = (wide.inputs, wide.stride, wide.groups) == (narrow.inputs, narrow.stride, narrow.groups)
    is_alike &= wide.dilation == narrow.dilation or narrow.weight.shape[2:] == (1, 1)
    return is_alike and _is_centred(wide, narrow.weight.shape[2:], narrow.padding)


def _covers_input(wide: Conv, x: Op) -> bool:
    return wide.inputs == (x,) and wide.stride == (1, 1) and _is_centred(wide, (1, 1), (0, 0))


def _is_centred(wide: Conv, size: tuple[int, ...], padding: tuple[int, ...]) -> bool:
    axes = zip(wide.weight.shape[2:], size, wide.dilation, wide.padding, padding, strict=True)
    return all(k >= j and (k - j) % 2 == 0 and p - q == (k - j) // 2 * d for k, j, d, p, q in axes)
