"""Finishing the head: from a runner's arrays to what `forward` gives, or to the anchors that may pass a threshold."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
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

    anchors: Array  # (K,) rising indices into all anchors, which count row by row, finest level first
    values: Array  # (4 + nc + extra, K): those columns of what `forward` gives
    protos: Array | None  # (channels, height, width)
    total: int  # How many anchors there are.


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
        found = forward(runner, {source: pictures}, head)
        pairs = zip(*found, strict=True) if head.protos else ((values, None) for values in found)
        return [Candidates(np.arange(values.shape[1]), values, protos, values.shape[1]) for values, protos in pairs]
    if pictures.shape[3:] != (source.channels,):
        raise ValueError(f"expected uint8 (N, H, W, {source.channels}), not {pictures.shape}")
    prepared = runner.prepare_head(source, head, pictures.shape[1:3], sparse=True)
    inputs = [np.ascontiguousarray(pictures), np.full((len(pictures), 1), _logit_below(conf), np.float32)]
    if select := getattr(prepared.program, "select", None):  # A GPU sends back only the anchors that pass.
        protos = [np.empty((len(pictures), *shape), np.float32) for shape in prepared.request.shapes[1:]]
        chosen = select(inputs, prepared.request.shapes[0], protos)
    else:
        tables, *protos = prepared.compute(*inputs)
        chosen = [(anchors := np.flatnonzero(rows[-1]), rows[:-1].take(anchors, axis=1)) for rows in tables]
    points, strides = grid(head, prepared.request)
    return [
        Candidates(at, decode(head, values, points[:, at], strides[at]), protos[0][i] if protos else None, len(strides))
        for i, (at, values) in enumerate(chosen)
    ]


def grid(head: Head, request: Request) -> tuple[Array, Array]:
    return anchor_grid(tuple(level.stride for level in head.levels), request.levels)


def _logit_below(conf: float) -> float:
    """A logit whose float32 sigmoid is safely under conf: the exact test on the scores comes later."""
    lower = conf * (1 - 1e-5)
    return math.log(lower / (1 - lower)) if lower > 0 else -math.inf
