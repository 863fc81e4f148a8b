"""Sparse pixels: marking the anchors that pass the threshold, and listing the work that they need."""

from typing import TYPE_CHECKING, NamedTuple

from npyolo_kernels import steps
from npyolo_kernels.cpu.calls import Call, Pointer, kernel, slot
from npyolo_kernels.cpu.families.lowering import Lowering
from npyolo_kernels.cpu.families.maps import Map, at, map_of
from npyolo_kernels.cpu.schemes import SCHEMES
from npyolo_kernels.cpu.target import Shape
from npyolo_kernels.steps import pieces

if TYPE_CHECKING:
    from npyolo_kernels.cpu.compiling.dialect import all_below, load

WIDEST_PATCH = max(scheme.side for scheme in SCHEMES.values())


class Mark(NamedTuple):
    src: Map
    dst: Map
    threshold: Pointer


def lower_mark(step: steps.Mark, plan: Lowering) -> Call:
    return Call(mark, plan.target.vector, Mark(map_of(step.src), map_of(step.dst), slot(step.slot)), step.src.height)


@kernel
def mark(vector: Shape, a: Mark, y: int) -> None:
    """Row y of dst = 0 where every channel of src is below the threshold, else 1."""
    threshold, vectors = a.threshold[0], divmod(a.src.channels, vector.lanes)[0]
    for x in range(a.src.width):
        logits, below = at(a.src, y, x), True
        for v in range(vectors):
            below &= all_below(load(vector, logits + v * vector.lanes, 0), threshold)
        for c in range(vectors * vector.lanes, a.src.channels):
            below &= logits[c] < threshold
        at(a.dst, y, x)[0] = 0 if below else 1


class Choose(NamedTuple):
    marks: Map
    side: int  # Of a patch.
    reach: int  # A patch is chosen if a marked pixel is within this many pixels of it.
    count: Pointer
    chosen: Pointer


def lower_choose(near: steps.Near, side: int, count: Pointer, chosen: Pointer) -> Call:
    """Each later 3x3 convolution may compute whole patches, and so reach a patch further than its window."""
    row = Choose(marks=map_of(near.marks), side=side, reach=near.depth * WIDEST_PATCH, count=count, chosen=chosen)
    return Call(choose, None, row, 1)


@kernel
def choose(_: None, a: Choose, chunk: int) -> None:
    """List the patches that have a marked pixel within reach: flag them first, then close the gaps."""
    marks, side, flags = a.marks, a.side, a.chosen
    down, across = pieces(marks.height, side), pieces(marks.width, side)
    for patch in range(down * across):
        flags[patch] = 0
    for y in range(marks.height):
        for x in range(marks.width):
            if at(marks, y, x)[0] != 0:
                top, left = divmod(max(y - a.reach, 0), side)[0], divmod(max(x - a.reach, 0), side)[0]
                for i in range(top, min(pieces(y + a.reach + 1, side), down)):
                    for j in range(left, min(pieces(x + a.reach + 1, side), across)):
                        flags[i * across + j] = 1
    count = 0
    for patch in range(down * across):
        if flags[patch]:
            flags[count] = patch
            count += 1
    a.count[0] = count
