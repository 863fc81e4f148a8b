"""A whole network as a graph: its input, its layers, and what its last maps mean."""

from dataclasses import dataclass
from typing import Literal

from npyolo.graph.ops import Op, in_order
from npyolo_convert.tree import Module

Task = Literal["detect", "segment", "pose", "obb", "classify"]


@dataclass(eq=False)
class Level:
    """The head's maps at one stride. Each pixel is an anchor."""

    stride: int
    box: Op  # 4 * reg_max logits: for left, top, right and bottom, a distribution of distances
    cls: Op  # one logit a class
    extra: Op | None = None  # mask coefficients, keypoints or an angle, not yet decoded


@dataclass(eq=False)
class Head:
    """The graph's outputs, and the facts that decoding needs."""

    task: Task
    nc: int
    levels: tuple[Level, ...] = ()  # Finest first. A classifier has none.
    reg_max: int = 16
    protos: Op | None = None  # segment: the mask prototypes
    logits: Op | None = None  # classify: a 1x1 map of nc channels
    kpt_shape: tuple[int, int] | None = None  # pose: (points, 2 or 3)
    plain_extra: bool = False  # Pose26 and OBB26: `extra` holds the offsets or the angle themselves.

    @property
    def maps(self) -> list[Op]:
        """Box, class and extra map of each level in turn, then the prototypes or a classifier's logits."""
        ops = [op for level in self.levels for op in (level.box, level.cls, level.extra)]
        return [op for op in (*ops, self.protos, self.logits) if op is not None]


@dataclass(eq=False)
class Layer:
    """One row of the architecture."""

    index: int
    module: Module
    sources: tuple[int, ...]  # The layers that it reads; -1 is the network's input.
    inputs: tuple[Op, ...]
    outputs: tuple[Op, ...]  # One map, but for the head: all of its maps.


@dataclass(eq=False)
class Network:
    input: Op  # RGB (or grey) in 0..1
    layers: tuple[Layer, ...]
    head: Head
    stride: int  # The input's sides must be multiples of this.
    one2one: Head | None = None  # YOLO26's branches that need no NMS. In a fused file it may be `head` itself.

    @property
    def ops(self) -> list[Op]:
        """All but the input, in running order."""
        return in_order(op for layer in self.layers for op in layer.outputs)[1:]

    @property
    def is_int8(self) -> bool:
        return any(op.grid for op in (self.input, *self.ops))

    def head_for(self, nms: bool) -> Head:
        return self.head if nms else self.one2one or self.head
