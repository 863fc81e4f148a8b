"""The few primitive ops that every block is made of.

An op stands for the feature map that it produces, so a graph is no more than its last ops: each one
points to its inputs. Ops know their channels but no picture size. Arrays stay as the checkpoint stored
them, often float16: whoever computes with them widens them first.
"""

from collections.abc import Container, Iterable, Mapping
from typing import Any

from numpy.typing import NDArray

from npyolo_kernels.record import record
from npyolo_kernels.steps import Activation, output_size
from npyolo_kernels.steps import Pair as Pair

Array = NDArray[Any]


@record
class Op:
    name: str  # The checkpoint path, such as "model.2.cv1.conv". No two ops of a network share one.
    inputs: tuple["Op", ...]
    channels: int

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name})"


@record
class Input(Op):
    """A map that the caller supplies."""


@record
class Conv(Op):
    """torch's conv2d with zero padding. A Linear layer is a 1x1 Conv on a 1x1 map."""

    weight: Array  # (out, in / groups, height, width)
    bias: Array | None = None
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)
    dilation: Pair = (1, 1)
    groups: int = 1


@record
class ConvTranspose(Op):
    """A transposed convolution whose stride equals its kernel size, so that no two patches overlap."""

    weight: Array  # (in, out, height, width)
    bias: Array | None = None


@record
class BatchNorm(Op):
    """(x - mean) / sqrt(var + eps) * weight + bias, for each channel."""

    weight: Array
    bias: Array
    mean: Array
    var: Array
    eps: float


@record
class Activate(Op):
    function: Activation


@record
class MaxPool(Op):
    """The largest value of each window. The padding counts as minus infinity."""

    size: Pair
    stride: Pair
    padding: Pair


@record
class AvgPool(Op):
    """The mean of each whole channel: a 1x1 map."""


@record
class Upsample(Op):
    """Each pixel repeated `factor` times down and across."""

    factor: int


@record
class Attention(Op):
    """Self-attention over all pixels. For each head in turn, the input holds `key_dim` channels of
    queries, as many of keys, and `channels / heads` of values; the output is v softmax(scale q'k)'.
    """

    heads: int
    key_dim: int
    scale: float


@record
class Add(Op):
    """The sum of two maps of one shape."""


@record
class Slice(Op):
    """Channels `start` to `start + channels` of the input."""

    start: int


@record
class Concat(Op):
    """The inputs' channels, one after another."""


def in_order(outputs: Iterable[Op], given: Container[Op] = ()) -> list[Op]:
    """Every op that the outputs need, each after its inputs. The search stops at the `given` ops."""
    done: dict[Op, None] = {}
    stack = [(op, False) for op in reversed(list(outputs))]
    while stack:
        op, expanded = stack.pop()
        if op in done:
            continue
        if expanded or op in given:
            done[op] = None
        else:
            stack += [(op, True), *((source, False) for source in reversed(op.inputs))]
    return list(done)


def map_sizes(outputs: Iterable[Op], given: Mapping[Op, Pair]) -> dict[Op, Pair]:
    """The (height, width) of every op that the outputs need, in running order, from those of `given`."""
    sizes: dict[Op, Pair] = {}
    for op in in_order(outputs, given):
        if op in given:
            sizes[op] = given[op]
            continue
        found = [sizes[source] for source in op.inputs]
        if len(set(found)) != 1:
            shown = " and ".join(f"{h}x{w}" for h, w in found)
            raise ValueError(
                f"{op.name} joins maps of {shown}: the input's sides must be multiples of the largest stride"
            )
        sizes[op] = _size_after(op, *found[0])
        if min(sizes[op]) < 1:
            raise ValueError(f"{op.name} gets a {found[0][0]}x{found[0][1]} map, which is smaller than its window")
    return sizes


def _size_after(op: Op, height: int, width: int) -> Pair:
    match op:
        case Conv():
            height, width = map(output_size, (height, width), op.weight.shape[2:], op.stride, op.padding, op.dilation)
        case MaxPool():
            height, width = map(output_size, (height, width), op.size, op.stride, op.padding)
        case ConvTranspose():
            return height * op.weight.shape[2], width * op.weight.shape[3]
        case Upsample():
            return height * op.factor, width * op.factor
        case AvgPool():
            return 1, 1
    return height, width
