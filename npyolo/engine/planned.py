"""A runner that plans once for each input size and lets a backend do the work."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial

import numpy as np

from npyolo.engine.folding import Filters
from npyolo.engine.fusion import Marks, Output
from npyolo.engine.planner import Plan, plan
from npyolo.engine.runner import Candidates, Runner
from npyolo.net.graph import Array, Op, Pair, map_sizes
from npyolo.net.network import Head
from npyolo_kernels.record import record
from npyolo_kernels.steps import Activation, Backend, Floats, Picture, Planes, Program

PLANS = 32  # Kept per model. A plan is a few kilobytes, and takes a few milliseconds to make again.


@record
class Prepared:
    plan: Plan
    program: Program
    shapes: tuple[tuple[int, ...], ...]  # Of each output, for one picture.

    def __call__(self, *inputs: Array) -> list[Floats]:
        outputs = [np.empty((len(inputs[0]), *shape), np.float32) for shape in self.shapes]
        self.program.run(inputs, outputs)
        return outputs


class PlannedRunner(Runner):
    def __init__(self, backend: Backend) -> None:
        filters = Filters()
        self.prepare_maps = lru_cache(PLANS)(partial(_prepare_maps, backend, filters))
        self.prepare_head = lru_cache(PLANS)(partial(_prepare_head, backend, filters))

    def run(self, feeds: Mapping[Op, Array], outputs: Sequence[Op]) -> list[Array]:
        arrays = [_checked(op, x) for op, x in feeds.items()]
        if len({len(x) for x in arrays}) != 1:
            raise ValueError(f"the inputs must have one batch size, not the shapes {[x.shape for x in arrays]}")
        sizes = tuple((op, x.shape[2:]) for op, x in zip(feeds, arrays, strict=True))
        return list(self.prepare_maps(sizes, tuple(outputs))(*arrays))

    def predictions(self, source: Op, head: Head, x: Array) -> tuple[Array, Array | None]:
        x = _checked(source, x)
        values, *protos = self.prepare_head(source, head, x.shape[2:], False)(x)
        return values, protos[0] if protos else None

    def candidates(self, source: Op, head: Head, pictures: Array, conf: float) -> list[Candidates]:
        prepared, inputs = self.prepare_sparse(source, head, pictures, conf)
        values, *protos = prepared(*inputs)
        found = []
        for index, rows in enumerate(values):
            anchors = np.flatnonzero(rows[-1])
            found.append(Candidates(anchors, rows[:-1].take(anchors, axis=1), protos[0][index] if protos else None))
        return found

    def prepare_sparse(self, source: Op, head: Head, pictures: Array, conf: float) -> tuple[Prepared, list[Array]]:
        """The plan for `candidates`, and its inputs. Its values have one more row: 1 for an anchor that passes."""
        if pictures.dtype != np.uint8 or pictures.shape[3:] != (source.channels,):
            raise ValueError(f"expected uint8 (N, H, W, {source.channels}), not {pictures.dtype} {pictures.shape}")
        thresholds = np.full((len(pictures), 1), _logit_below(conf), np.float32)
        return self.prepare_head(source, head, pictures.shape[1:3], True), [np.ascontiguousarray(pictures), thresholds]


def _checked(op: Op, x: Array) -> Floats:
    if x.ndim != 4 or x.shape[1] != op.channels or 0 in x.shape[2:]:
        raise ValueError(f"{op.name} takes an array of shape (N, {op.channels}, H, W), not {x.shape}")
    return np.require(x, np.float32, ["C", "A", "E"])


def _logit_below(conf: float) -> float:
    """A logit whose float32 sigmoid is safely under conf: the exact test on the scores comes later."""
    lower = conf * (1 - 1e-5)
    return math.log(lower / (1 - lower)) if lower > 0 else -math.inf


def _planes(slot: int, op: Op, size: Pair) -> Planes:
    return Planes(slot, *size, op.channels, plane=size[0] * size[1])


def _prepare_maps(
    backend: Backend, filters: Filters, given: tuple[tuple[Op, Pair], ...], ops: tuple[Op, ...]
) -> Prepared:
    sizes = map_sizes(ops, dict(given))
    feeds = {op: _planes(slot, op, size) for slot, (op, size) in enumerate(given)}
    outputs = [Output(op.name, (op,), 0, _planes(slot, op, sizes[op])) for slot, op in enumerate(ops, len(feeds))]
    made = plan(feeds, outputs, filters)
    return Prepared(made, backend.prepare(made.steps, made.arena), tuple((op.channels, *sizes[op]) for op in ops))


def _prepare_head(backend: Backend, filters: Filters, source: Op, head: Head, size: Pair, sparse: bool) -> Prepared:
    """Plan the head's maps straight into one array of (rows, anchors).

    A sparse plan takes bytes and a threshold. It runs each level's class branch first, marks the anchors
    that pass, and needs the other branches only there.
    """
    slot = 2 if sparse else 1
    sizes = map_sizes([op for level in head.levels for op in (level.cls, level.box, level.extra) if op], {source: size})
    anchors = sum(math.prod(sizes[level.cls]) for level in head.levels)
    extra = head.levels[0].extra
    rows = 4 + head.nc + (extra.channels if extra else 0)
    outputs: list[Output] = []
    first = 0
    for level in head.levels:
        marks = (Marks(f"{level.cls.name} (marks)", (level.cls,), 1, slot=1),) if sparse else ()
        for inputs, row, activation, bins in (
            (marks, rows, Activation(), 1),
            ((level.cls, *marks), 4, Activation("sigmoid"), 1),
            ((level.box, *marks), 0, Activation(), head.reg_max),
            ((level.extra, *marks) if level.extra else (), 4 + head.nc, Activation(), 1),
        ):
            if inputs:
                dst = Planes(slot, *sizes[level.cls], inputs[0].channels // bins, anchors, row * anchors + first)
                outputs.append(Output(inputs[0].name, inputs, 0, dst, activation, bins))
        first += math.prod(sizes[level.cls])
    shapes: list[tuple[int, ...]] = [(rows + sparse, anchors)]
    if head.protos:
        proto_size = map_sizes([head.protos], {source: size})[head.protos]
        outputs.append(Output(head.protos.name, (head.protos,), 0, _planes(slot + 1, head.protos, proto_size)))
        shapes.append((head.protos.channels, *proto_size))
    made = plan({source: Picture(0, *size, source.channels) if sparse else _planes(0, source, size)}, outputs, filters)
    return Prepared(made, backend.prepare(made.steps, made.arena), tuple(shapes))
