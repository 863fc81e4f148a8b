"""What a caller asks of a runner: which maps it gives, and where in its arrays the results go."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from npyolo.arrays import Pair
from npyolo.graph.network import Head
from npyolo.graph.ops import Op, Selection, in_order, map_sizes
from npyolo_kernels.activations import IDENTITY, Activation
from npyolo_kernels.steps import Clips, Picture, Planes

Given = tuple[tuple[Op, Pair], ...]  # Maps, each with its size.
# In int8, nearly every photo clips a few values, and that is harmless. Clipping does harm when a map's range is plainly
# wrong, or when a small object loses the few large values that make it up. Such a picture gets float32 maps.
MOST_CLIPPED = 0.003  # The largest share of any one map's values that may be clipped.
# How many levels any one value may lie outside its map's range, by the map's stride. The finest maps are allowed more:
# each anchor draws on many of their values, so a single one matters less.
FURTHEST, FURTHEST_BY_STRIDE = 128, {1: 512, 2: 512, 4: 384}


@dataclass(eq=False, repr=False)
class Marks(Op):
    """The pixels at which some channel reaches the threshold in the caller's array number `slot`."""

    slot: int


@dataclass(eq=False, repr=False)
class Output(Op):
    """Hands its first input to the caller, as `steps.Store` does. A second input marks the only pixels that matter."""

    dst: Planes
    activation: Activation = IDENTITY
    bins: int = 1


@dataclass(eq=False, repr=False)
class Hold(Selection):
    """Its input as a fixed camera holds it: a pixel keeps its earlier value until it has moved far enough."""


@dataclass(eq=False)
class Request:
    feeds: dict[Op, Planes | Picture]
    outputs: tuple[Output, ...]
    shapes: tuple[tuple[int, ...], ...]  # Of each array of results, for one picture.
    levels: tuple[Pair, ...] = ()  # The size of each of a head's levels.
    stops: bool = False  # Whether to give a picture up as soon as it clips harmfully.
    is_held: bool = False  # Whether it is a fixed camera's.

    @property
    def sizes(self) -> dict[Op, Pair]:
        return {op: (array.height, array.width) for op, array in self.feeds.items()}

    @property
    def slots(self) -> int:
        """How many arrays the caller gives and gets."""
        return max(output.dst.slot for output in self.outputs) + 1 if self.outputs else len(self.feeds)

    @cached_property
    def rounded(self) -> dict[Op, Pair]:
        """The maps that are rounded to bytes, and their sizes."""
        ops = in_order(self.outputs, self.feeds)
        ops = [op for op in ops if op.grid and (op in self.feeds or not isinstance(op, Selection))]
        sizes = map_sizes(ops, self.sizes)
        return {op: sizes[op] for op in ops}

    @cached_property
    def clips(self) -> dict[Op, Clips]:
        """Each rounded map's limits. If there are any, an array of the alarm and the counts follows the results."""
        found, input_height = {}, max(self.sizes.values())[0]
        for index, (op, (height, width)) in enumerate(self.rounded.items(), 1):
            furthest = FURTHEST_BY_STRIDE.get(round(input_height / height), FURTHEST)
            found[op] = Clips(self.slots, index, int(MOST_CLIPPED * op.channels * height * width), furthest, self.stops)
        return found


def for_maps(given: Given, ops: Sequence[Op]) -> Request:
    """Each map in an NCHW array of its own."""
    sizes = map_sizes(ops, dict(given))
    feeds: dict[Op, Planes | Picture] = {op: _planes(slot, op, size) for slot, (op, size) in enumerate(given)}
    outputs = [Output(op.name, (op,), 0, _planes(slot, op, sizes[op])) for slot, op in enumerate(ops, len(given))]
    return Request(feeds, tuple(outputs), tuple((op.channels, *sizes[op]) for op in ops))


def for_head(given: Given, head: Head, sparse: bool) -> Request:
    """The head's maps straight into one array of (4 distances + nc scores + extra, anchors), and any prototypes.

    A sparse request gives bytes and a threshold. Each level's class branch runs first, a last row marks the
    anchors that pass, and the other branches are needed only there.
    """
    slot, sizes = len(given) + sparse, map_sizes(head.maps, dict(given))
    levels, extra = tuple(sizes[level.cls] for level in head.levels), head.levels[0].extra
    anchors, rows = sum(map(math.prod, levels)), 4 + head.nc + (extra.channels if extra else 0)
    outputs: list[Output] = []
    first = 0
    for level, size in zip(head.levels, levels, strict=True):
        marks = (Marks(f"{level.cls.name} (marks)", (level.cls,), 1, slot=1),) if sparse else ()
        for inputs, row, activation, bins in (
            (marks, rows, IDENTITY, 1),
            ((level.cls, *marks), 4, Activation("sigmoid"), 1),
            ((level.box, *marks), 0, IDENTITY, head.reg_max),
            ((level.extra, *marks) if level.extra else (), 4 + head.nc, IDENTITY, 1),
        ):
            if inputs:
                if sizes.get(inputs[0], size) != size:
                    raise ValueError(f"{inputs[0].name} is not the size of its level's other maps, for this input size")
                dst = Planes(slot, *size, inputs[0].channels // bins, anchors, row * anchors + first)
                outputs.append(Output(inputs[0].name, inputs, 0, dst, activation, bins))
        first += math.prod(size)
    shapes: list[tuple[int, ...]] = [(rows + sparse, anchors)]
    if head.protos:
        outputs.append(Output(head.protos.name, (head.protos,), 0, _planes(slot + 1, head.protos, sizes[head.protos])))
        shapes.append((head.protos.channels, *sizes[head.protos]))
    feeds = {
        op: Picture(0, *size, op.channels) if sparse else _planes(i, op, size) for i, (op, size) in enumerate(given)
    }
    return Request(feeds, tuple(outputs), tuple(shapes), levels)


def _planes(slot: int, op: Op, size: Pair) -> Planes:
    return Planes(slot, *size, op.channels, plane=size[0] * size[1])
