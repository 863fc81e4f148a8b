"""The graph that the passes hand on, and the ops that only they make."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from npyolo.arrays import Pair
from npyolo.engine.filters import Filters
from npyolo.graph.ops import Op, in_order, map_sizes, windows
from npyolo_kernels.activations import IDENTITY, Activation
from npyolo_kernels.steps import Filter, Picture, Planes


@dataclass(eq=False, repr=False)
class Feed(Op):
    """A map in one of the caller's arrays."""

    array: Planes | Picture

    def size_from(self, sizes: list[Pair]) -> Pair:
        return self.array.height, self.array.width


@dataclass(eq=False, repr=False)
class Convert(Op):
    """The same map in floats, or with a grid in bytes."""


@dataclass(eq=False, repr=False)
class Convolution(Op):
    """activation(src * filter + bias + addend) + residual, as in `steps.Convolve`. Its first input is src."""

    filter: Filter
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)
    dilation: Pair = (1, 1)
    groups: int = 1
    is_near_end: bool = False  # In the whole network, too few layers follow to magnify its rounding.
    activation: Activation = IDENTITY
    addend: Op | None = None
    residual: Op | None = None
    marks: Op | None = None  # With these, the output is needed only near the marked pixels,
    depth: int = 0  # as far away as this many later 3x3 convolutions can see.

    @property
    def is_int8(self) -> bool:
        return self.filter.scale is not None

    @property
    def window(self) -> tuple[Pair, Pair, Pair, Pair]:
        return self.filter.shape[2:], self.stride, self.padding, self.dilation

    def size_from(self, sizes: list[Pair]) -> Pair:
        return windows(sizes[0], *self.window)

    def but(self, src: Op | None = None, **changes: Any) -> "Convolution":
        """A changed copy, whose `inputs` follow its source and its other maps."""
        new = replace(self, **changes)
        new.inputs = src or self.inputs[0], *filter(None, (new.addend, new.marks, new.residual))
        return new

    def rewired(self, new: Mapping[Op, Op]) -> Op:
        if len(self.inputs) == 1:
            return super().rewired(new)
        if all(new[source] is source for source in self.inputs):
            return self
        others = {name: new[op] for name in ("addend", "marks", "residual") if (op := getattr(self, name))}
        return self.but(new[self.inputs[0]], **others)


@dataclass(eq=False)
class Graph:
    outputs: tuple[Op, ...]
    filters: Filters  # The model's, so that all of its plans share their packed weights.
    near_end: frozenset[str]  # The names of the convolutions that few others follow in the whole network.

    @cached_property
    def ops(self) -> list[Op]:
        return in_order(self.outputs)

    @cached_property
    def sizes(self) -> dict[Op, Pair]:
        return map_sizes(self.outputs, {})

    @cached_property
    def readers(self) -> dict[Op, list[Op]]:
        readers = defaultdict(list)
        for op in self.ops:
            for source in op.inputs:
                readers[source].append(op)
        return readers

    def is_private(self, op: Op) -> bool:
        """Whether one op alone reads the map. An Output is a reader too, so a map that the caller asks for stays."""
        return len(self.readers[op]) == 1

    def can_vanish(self, op: Op) -> bool:
        """Whether the map may be fused away. One with a grid may not, since its rounding is part of the model."""
        return self.is_private(op) and not op.grid

    def is_read_in_place(self, feed: Feed) -> bool:
        """Whether the first convolution can take the picture straight from the caller's array."""
        return feed.channels <= 4 and all(
            isinstance(op, Convolution) and len(op.inputs) == op.groups == 1 and op.is_int8 == bool(feed.grid)
            for op in self.readers[feed]
        )

    def rewrite(self, rule: Callable[[Op, Any], Op]) -> "Graph":
        """Put `rule(op, new)` in the place of each op, where `new` is the op on its rewritten inputs."""
        new: dict[Op, Op] = {}
        for op in self.ops:
            new[op] = rule(op, op.rewired(new))
        outputs = tuple(new[op] for op in self.outputs)
        return self if outputs == self.outputs else replace(self, outputs=outputs)

    def __str__(self) -> str:
        numbers = {op: number for number, op in enumerate(self.ops)}
        return "\n".join(f"{numbers[op]:3} {op!r} of {[numbers[source] for source in op.inputs]}" for op in self.ops)
