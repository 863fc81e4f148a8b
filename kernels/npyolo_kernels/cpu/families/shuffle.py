"""ShuffleNet's channel shuffle."""

from typing import NamedTuple

from npyolo_kernels import steps
from npyolo_kernels.cpu.calls import Call
from npyolo_kernels.cpu.families.maps import Map, at, map_of
from npyolo_kernels.cpu.lowering import Lowering


class Shuffle(NamedTuple):
    src: Map
    dst: Map
    groups: int
    size: int  # Of a group.


def lower(step: steps.Shuffle, plan: Lowering) -> Call:
    row = Shuffle(map_of(step.src), map_of(step.dst), step.groups, step.dst.channels // step.groups)
    return Call(shuffle, None, row, step.dst.height)


def shuffle(_: None, a: Shuffle, y: int) -> None:
    """Row y. A pixel's channels are a small matrix, with a row for each group, and this transposes it."""
    for x in range(a.dst.width):
        for j in range(a.groups):
            src, dst = at(a.src, y, x) + j * a.size, at(a.dst, y, x) + j
            for i in range(a.size):
                dst[i * a.groups] = src[i]
