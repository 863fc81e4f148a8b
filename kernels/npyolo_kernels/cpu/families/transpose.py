"""Moving maps between the arena (channels last) and the caller (channels first)."""

from typing import TYPE_CHECKING, NamedTuple

from npyolo_kernels import steps
from npyolo_kernels.cpu.calls import Call, Pointer, Scratch, kernel, slot
from npyolo_kernels.cpu.families.activations import Activation, activate, activation_of
from npyolo_kernels.cpu.families.lowering import Lowering
from npyolo_kernels.cpu.families.maps import FLOATS_A_LINE, Map, at, map_of
from npyolo_kernels.cpu.families.softmax import exponentials
from npyolo_kernels.cpu.target import Shape
from npyolo_kernels.steps import pieces, round_up

if TYPE_CHECKING:
    from npyolo_kernels.cpu.compiling.dialect import (
        all_below,
        fma,
        full,
        load,
        masked_load,
        masked_store,
        prefetch,
        spaced,
        store,
        transpose,
    )

BLOCK = 256  # Pixels in a chunk.


class Transpose(NamedTuple):
    """The map's rows follow one another without a gap. Value (c, pixel) of the planes is planes[c * plane + pixel]."""

    map: Map
    planes: Pointer
    plane: int
    activation: Activation
    bins: int
    marks: Map
    staged: Pointer  # One vector for each channel.


class LoadPicture(NamedTuple):
    picture: Pointer
    dst: Map


def lower_store(step: steps.Store, plan: Lowering) -> Call:
    scratch, view, dst, lanes = Scratch(), step.src, step.dst, plan.target.lanes
    row = Transpose(
        map=map_of(view),
        planes=slot(dst.slot, "float32", dst.offset),
        plane=dst.plane,
        activation=activation_of(step.activation),
        bins=step.bins,
        marks=map_of(step.only.marks if step.only else None),
        staged=scratch.take(round_up(view.channels, lanes) * lanes),
    )
    return Call(store_planes, plan.target.shape(lanes, 1), row, pieces(view.height * view.width, BLOCK), scratch.size)


def lower_load(step: steps.Load, plan: Lowering) -> Call:
    if isinstance(step.src, steps.Picture):
        return Call(load_picture, None, LoadPicture(slot(step.src.slot, "uint8"), map_of(step.dst)), step.dst.height)
    return lower_store(steps.Store(step.dst, step.src), plan)._replace(kernel=load_planes)


@kernel
def load_picture(_: None, a: LoadPicture, y: int) -> None:
    """Row y of dst = bytes / 255, channels reversed. Only a network that `stem` cannot start needs this."""
    dst = a.dst
    for x in range(dst.width):
        for c in range(dst.channels):
            at(dst, y, x)[c] = a.picture[(y * dst.width + x + 1) * dst.channels - 1 - c] / 255


@kernel
def load_planes(square: Shape, a: Transpose, chunk: int) -> None:
    """One block of pixels, in squares of as many pixels and channels as a vector has lanes."""
    map, first, lanes = a.map, chunk * BLOCK, square.lanes
    count = min(BLOCK, map.height * map.width - first)
    for v in range(pieces(map.channels, lanes)):
        for t in range(pieces(count, lanes)):
            c, p, left = v * lanes, first + t * lanes, count - t * lanes
            planes = spaced(square, a.planes + (c * a.plane + p), a.plane, map.channels - c)
            out = spaced(square, map.data + (p * map.pixel + c), map.pixel, left)
            masked_store(out, map.channels - c, transpose(masked_load(square, planes, left)))


def expectation(vector: Shape, logits: Pointer, bins: int) -> None:
    """DFL: replace the first of `bins` vectors by the mean bin under their softmax."""
    total = exponentials(vector, logits, bins)
    weighted = full(vector, 0.0)
    for i in range(1, bins):
        weighted = fma(load(vector, logits + i * vector.lanes, 0), i, weighted)
    store(logits, 0, weighted / total)


@kernel
def store_planes(square: Shape, a: Transpose, chunk: int) -> None:
    """One block of pixels. Once transposed, a vector holds one channel of several pixels, as softmax wants it."""
    map, first, vector, lanes = a.map, chunk * BLOCK, square.vector, square.lanes
    count = min(BLOCK, map.height * map.width - first)
    for t in range(pieces(count, lanes)):
        p, left = first + t * lanes, count - t * lanes
        if a.marks.channels and all_below(masked_load(vector, a.marks.data + p, left), 0.5):
            continue
        some = spaced(square, map.data + p * map.pixel, map.pixel, left)
        for v in range(pieces(map.channels, lanes)):
            prefetch(some + (lanes * map.pixel + v * lanes))
            turned = transpose(masked_load(square, some + v * lanes, map.channels - v * lanes))
            store(a.staged + v * lanes * lanes, lanes, turned)
        for c in range(divmod(map.channels, a.bins)[0]):
            values, out = a.staged + c * a.bins * lanes, a.planes + (c * a.plane + p)
            prefetch(out + 2 * FLOATS_A_LINE)
            if a.bins > 1:
                expectation(vector, values, a.bins)
            masked_store(out, left, activate(load(vector, values, 0), a.activation))
