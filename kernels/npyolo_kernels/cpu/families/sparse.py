"""Sparse pixels: marking the anchors that pass the threshold, and finding the work that marks ask for."""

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


def marks_of(step: steps.Step) -> Map:
    """The marks for a kernel that skips pixels by itself. If their neighbours are needed too, it skips nothing."""
    return map_of(step.only.marks if step.only and not step.only.depth else None)


def next_run(vector: Shape, marks: Map, y: int, x: int, width: int) -> tuple[int, int]:
    """The start and the end of row y's first run of marked pixels from x on, or `width` twice if there is none.

    Without marks, all the rest of the row is one run.
    """
    if not marks.channels:
        return x, width
    row = at(marks, y, 0)
    while x + vector.lanes <= width and all_below(load(vector, row + x, 0), 0.5):
        x += vector.lanes
    while x < width and row[x] == 0:
        x += 1
    stop = x
    while stop + vector.lanes <= width and all_below(0.0 - load(vector, row + stop, 0), -0.5):
        stop += vector.lanes
    while stop < width and row[stop] != 0:
        stop += 1
    return x, stop


class Choose(NamedTuple):
    marks: Map
    side: int  # Of a patch.
    reach: int  # A patch is chosen if a marked pixel is within this many pixels of it.
    grow: bool  # Whether to mark all the pixels of the chosen patches.
    count: Pointer
    chosen: Pointer


def lower_choose(near: steps.Near, side: int, count: Pointer, chosen: Pointer, plan: Lowering) -> Call:
    """Each later 3x3 convolution may compute whole patches, and so reach a patch further than its window."""
    reach, grow = near.depth * WIDEST_PATCH, near.grow and side > 1
    row = Choose(marks=map_of(near.marks), side=side, reach=reach, grow=grow, count=count, chosen=chosen)
    return Call(choose, plan.target.vector, row, 1)


@kernel
def choose(vector: Shape, a: Choose, chunk: int) -> None:
    """List the patches that have a marked pixel within reach: flag them first, then close the gaps."""
    marks, side, flags = a.marks, a.side, a.chosen
    down, across = pieces(marks.height, side), pieces(marks.width, side)
    for patch in range(down * across):
        flags[patch] = 0
    for y in range(marks.height):
        top, bottom = divmod(max(y - a.reach, 0), side)[0], min(pieces(y + 1 + a.reach, side), down)
        start, stop = next_run(vector, marks, y, 0, marks.width)
        while start < stop:
            left, right = divmod(max(start - a.reach, 0), side)[0], min(pieces(stop + a.reach, side), across)
            for i in range(top, bottom):
                for j in range(left, right):
                    flags[i * across + j] = 1
            start, stop = next_run(vector, marks, y, stop, marks.width)
    count = 0
    for patch in range(down * across):
        flag = flags[patch]
        a.chosen[count] = patch
        count += flag
    a.count[0] = count
    if a.grow:
        for k in range(count):
            i, j = divmod(a.chosen[k], across)
            for y in range(i * side, min((i + 1) * side, marks.height)):
                for x in range(j * side, min((j + 1) * side, marks.width)):
                    at(marks, y, x)[0] = 1
