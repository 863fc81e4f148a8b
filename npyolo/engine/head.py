"""Finishing the head: from a runner's arrays to what `forward` gives, or to the anchors that may pass a threshold."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from npyolo.arrays import Array
from npyolo.engine.requests import Request, for_head
from npyolo.engine.runner import Runner
from npyolo.graph.anchors import anchor_grid, decode
from npyolo.graph.network import Head
from npyolo.graph.ops import Op
from npyolo_kernels.reference import softmax


@dataclass(eq=False)
class Candidates:
    """Some of one picture's anchors."""

    head: Head
    anchors: Array  # (K,) rising indices into all anchors, which count row by row, finest level first
    table: Array  # What the runner gave, not yet decoded: a column for every anchor, or from a GPU for just these.
    grid: tuple[Array, Array]  # Of all anchors.
    protos: Array | None  # (channels, height, width)

    @property
    def total(self) -> int:
        """How many anchors there are."""
        return len(self.grid[1])

    @cached_property
    def values(self) -> Array:
        """(4 + nc + extra, K): those columns of what `forward` gives."""
        (points, strides), at, extra = self.grid, self.anchors, self.head.levels[0].extra
        table = self.table[: 4 + self.head.nc + (extra.channels if extra else 0)]
        taken = table.take(at, axis=1) if table.shape[1] == self.total else table.copy()
        return decode(self.head, taken, points[:, at], strides[at])


def forward(runner: Runner, feeds: Mapping[Op, Array], head: Head) -> Any:
    """What torch gives in eval mode: (N, 4 + nc + extra, anchors), with the prototypes if any, or probabilities."""
    if head.logits is not None:
        return softmax(raw_maps(runner, feeds, head))
    (values, *protos), request = runner.ask(for_head, feeds, head, False)
    decode(head, values, *grid(head, request))
    return (values, *protos) if protos else values


def raw_maps(runner: Runner, feeds: Mapping[Op, Array], head: Head) -> Any:
    """What training sees: (N, 4 * reg_max + nc, H, W) for each level, or a classifier's logits (N, nc)."""
    if head.logits is not None:
        return runner.run(feeds, [head.logits])[0][:, :, 0, 0]
    maps = runner.run(feeds, [op for level in head.levels for op in (level.box, level.cls)])
    return [np.concatenate(pair, axis=1) for pair in zip(maps[::2], maps[1::2], strict=True)]


def candidates(runner: Runner, source: Op, head: Head, pictures: Array, conf: float) -> list[Candidates]:
    """For uint8 BGR pictures (N, H, W, C), every anchor with a score above conf, and maybe a few more.

    A network's own float input gives all anchors.
    """
    if pictures.dtype != np.uint8:
        (tables, *protos), request = runner.ask(for_head, {source: pictures}, head, False)
        return _each(head, request, [(np.arange(rows.shape[1]), rows) for rows in tables], protos)
    if pictures.shape[3:] != (source.channels,):
        raise ValueError(f"expected uint8 (N, H, W, {source.channels}), not {pictures.shape}")
    prepared = runner.prepare_head(source, head, pictures.shape[1:3], sparse=True)
    inputs = [np.ascontiguousarray(pictures), np.full((len(pictures), 1), logit_below(conf), np.float32)]
    if select := getattr(prepared.program, "select", None):  # A GPU sends back only the anchors that pass.
        protos = [np.empty((len(pictures), *shape), np.float32) for shape in prepared.request.shapes[1:]]
        chosen = select(inputs, prepared.request.shapes[0], protos)
    else:
        tables, *protos = prepared.compute(*inputs)
        chosen = [(np.flatnonzero(rows[-1]), rows) for rows in tables]
    return _each(head, prepared.request, chosen, protos)


def _each(head: Head, request: Request, chosen: list[tuple[Array, Array]], protos: list[Array]) -> list[Candidates]:
    points = grid(head, request)
    return [Candidates(head, *pair, points, protos[0][i] if protos else None) for i, pair in enumerate(chosen)]


def grid(head: Head, request: Request) -> tuple[Array, Array]:
    return anchor_grid(tuple(level.stride for level in head.levels), request.levels)


def logit_below(conf: float) -> float:
    """A logit whose float32 sigmoid is safely under conf: the exact test on the scores comes later.

    The C library's kernels call this too, and have no logarithm. So it is the series log(odds) = 2 * atanh(z).
    """
    lower = conf * (1 - 1e-5)
    if lower <= 0:
        return -math.inf
    odds, logit = lower / (1 - lower), 0.0
    while not 0.6 < odds < 1.7:
        odds, logit = (odds / math.e, logit + 1) if odds > 1 else (odds * math.e, logit - 1)
    z = power = (odds - 1) / (odds + 1)
    for n in range(12):
        logit, power = logit + 2 * power / (2 * n + 1), power * z * z
    return logit
