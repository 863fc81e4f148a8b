"""Rewrites a graph into fewer, larger ops that do less arithmetic and touch memory less often.

Only a map that one op alone reads is fused away, so whatever the caller asks for stays visible.
"""

from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import replace
from typing import TypeVar

from npyolo.engine.folding import Filters
from npyolo.net.graph import Activate, Add, BatchNorm, Concat, Conv, Input, Op, Pair, Slice, Upsample
from npyolo_kernels.record import record
from npyolo_kernels.steps import IDENTITY, Activation, Filter, Planes

AnyOp = TypeVar("AnyOp", bound=Op)


@record
class Fused(Op):
    """activation(convolution + bias + before) + after. `roles` says which input is which."""

    filter: Filter
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)
    dilation: Pair = (1, 1)
    groups: int = 1
    activation: Activation = IDENTITY
    roles: tuple[str, ...] = ("src",)  # Also "before", "after" and "marks".
    depth: int = 0  # With marks: how many 3x3 convolutions follow.


@record
class Marks(Op):
    """The pixels at which some channel reaches the threshold in the caller's array number `slot`."""

    slot: int


@record
class Output(Op):
    """Hands its first input to the caller. If a second input holds Marks, only those pixels matter."""

    dst: Planes
    activation: Activation = IDENTITY
    bins: int = 1


def fuse(sizes: dict[Op, Pair], given: Container[Op], filters: Filters) -> tuple[dict[Op, Op], dict[Op, Pair]]:
    """For the ops of `sizes`, in running order: what stands for each in the fused graph, and the new sizes."""
    fuser = _Fuser(sizes, given, filters)
    for op in sizes:
        if op not in fuser.absorbed:
            fuser.rewrite(op)
    return fuser.new, fuser.sizes


class _Fuser:
    def __init__(self, sizes: dict[Op, Pair], given: Container[Op], filters: Filters) -> None:
        self.sizes, self.given, self.filters = dict(sizes), given, filters
        self.new: dict[Op, Op] = {}
        self.absorbed: set[Op] = set()
        self.readers: dict[Op, list[Op]] = defaultdict(list)
        for op in sizes:
            for source in () if op in given else op.inputs:
                self.readers[source].append(op)
        self.sparse: dict[Op, tuple[Op, int]] = {}
        for op in sizes:
            if isinstance(op, Output) and len(op.inputs) == 2:
                self.find_sparse(*op.inputs)

    def rewrite(self, op: Op) -> None:
        if op in self.given:
            self.new[op] = self.sized(Input(op.name, (), op.channels), op)
            return
        if isinstance(op, Conv):
            self.convolution(op)
            return
        inputs = tuple(self.new[source] for source in op.inputs)
        match op:
            case BatchNorm():
                new: Op = Fused(op.name, inputs, op.channels, self.filters.scaling(op), groups=op.channels)
            case Add():
                new = self.residual(op) or replace(op, inputs=inputs)
            case Concat():
                new = self.concat(op.name, inputs)
            case _:
                new = replace(op, inputs=inputs)
        self.new[op] = self.sized(new, op)

    def sized(self, op: AnyOp, like: Op) -> AnyOp:
        self.sizes[op] = self.sizes[like]
        return op

    def private(self, op: Op) -> bool:
        """Whether the map is computed here for a single reader."""
        return op not in self.given and len(self.readers[op]) == 1

    def tail(self, conv: Conv) -> tuple[list[Op], Filter, Activation]:
        """A convolution with the BatchNorm and activation that can join it: those ops, and their effect."""
        chain: list[Op] = [conv]
        norm, activation = None, IDENTITY
        if self.private(conv) and isinstance(reader := self.readers[conv][0], BatchNorm):
            chain.append(norm := reader)
        if self.private(chain[-1]) and isinstance(reader := self.readers[chain[-1]][0], Activate):
            chain.append(reader)
            activation = reader.function
        return chain, self.filters.folded(conv, norm), activation

    def convolution(self, conv: Conv) -> None:
        tails = [self.tail(twin) for twin in self.twins(conv)]
        _, weights, activation = tails[0]
        if len(tails) > 1:
            weights = self.filters.stacked(*(tail[1] for tail in tails))
        name = " + ".join(chain[0].name for chain, _, _ in tails)
        geometry = conv.stride, conv.padding, conv.dilation, conv.groups
        fused = Fused(name, (self.new[conv.inputs[0]],), weights.shape[0], weights, *geometry, activation)
        fused = self.before_upsampling(fused)
        if conv in self.sparse:
            marks, depth = self.sparse[conv]
            fused = replace(_with_input(fused, "marks", self.new[marks]), depth=depth)
        self.sized(fused, conv)
        start = 0
        for chain, _, _ in tails:
            last = chain[-1]
            self.new[last] = fused if len(tails) == 1 else self.sized(Slice(name, (fused,), last.channels, start), conv)
            self.absorbed.update(chain)
            start += last.channels

    def twins(self, conv: Conv) -> list[Conv]:
        """The 3x3 convolutions that can run as one with `conv`, and so share Winograd's input transform."""

        def same_kind(op: Conv) -> bool:
            plain = (op.weight.shape[2:], op.stride, op.padding, op.dilation) == ((3, 3), (1, 1), (1, 1), (1, 1))
            return plain and op.groups == 1 and op not in self.sparse and self.tail(op)[2] == self.tail(conv)[2]

        if not same_kind(conv):
            return [conv]
        return [op for op in self.readers[conv.inputs[0]] if isinstance(op, Conv) and same_kind(op)]

    def before_upsampling(self, op: Fused) -> Fused:
        """conv1x1(upsample(a) | b) = upsample(conv1x1(a)) + conv1x1(b), and a has a quarter of the pixels."""
        source = op.inputs[0]
        pointwise = (op.filter.shape[2:], op.stride, op.padding, op.groups) == ((1, 1), (1, 1), (0, 0), 1)
        if not (pointwise and isinstance(source, Concat) and isinstance(source.inputs[0], Upsample)):
            return op
        small = source.inputs[0].inputs[0]
        coarse = Fused(f"{op.name} (coarse)", (small,), op.channels, self.filters.inputs(op.filter, 0, small.channels))
        rest = self.sized(self.concat(source.name, source.inputs[1:]), source)
        fine = replace(op, inputs=(rest,), filter=self.filters.inputs(op.filter, small.channels, source.channels))
        return _with_input(fine, "before", self.sized(coarse, small))

    def residual(self, add: Add) -> Fused | None:
        """The sum as part of the convolution that makes one of its two terms."""
        for term, other in (add.inputs[::-1], add.inputs):
            if self.private(term) and isinstance(fused := self.new[term], Fused) and "after" not in fused.roles:
                return _with_input(fused, "after", self.new[other])
        return None

    def concat(self, name: str, inputs: Sequence[Op]) -> Op:
        """Join maps. Slices that lie side by side, as C2f's halves do, become their source again."""
        parts: list[Op] = []
        for part in inputs:
            last = parts[-1] if parts else None
            if isinstance(last, Slice) and isinstance(part, Slice) and _follows(last, part):
                part = self.sized(replace(parts.pop(), channels=last.channels + part.channels), part)
            parts.append(part)
        parts = [op.inputs[0] if isinstance(op, Slice) and op.channels == op.inputs[0].channels else op for op in parts]
        return parts[0] if len(parts) == 1 else Concat(name, tuple(parts), sum(op.channels for op in parts))

    def find_sparse(self, op: Op, marks: Op) -> None:
        """Note the convolutions whose only purpose is `op`, which is wanted only at `marks`."""
        depth = 0
        while self.private(op) and isinstance(op, Conv | BatchNorm | Activate):
            if isinstance(op, Conv):
                window = op.weight.shape[2:], op.padding
                if window not in (((1, 1), (0, 0)), ((3, 3), (1, 1))) or max(*op.stride, *op.dilation) > 1:
                    return
                self.sparse[op] = marks, depth
                depth += op.padding[0]
            op = op.inputs[0]


def _with_input(op: Fused, role: str, source: Op) -> Fused:
    return replace(op, inputs=(*op.inputs, source), roles=(*op.roles, role))


def _follows(first: Slice, second: Slice) -> bool:
    return first.inputs == second.inputs and first.start + first.channels == second.start
