"""The steps that make each output pixel from one pixel of each input: a copy, a product and a shuffle."""

from typing import TYPE_CHECKING, NamedTuple

from npyolo_kernels import steps
from npyolo_kernels.cpu.calls import Call, kernel
from npyolo_kernels.cpu.families.epilogue import Epilogue, epilogue, epilogue_of, prefetch_outputs
from npyolo_kernels.cpu.families.levels import Scaling, read, to_values
from npyolo_kernels.cpu.families.lowering import Lowering
from npyolo_kernels.cpu.families.maps import PIXELS_AHEAD, Map, at, map_of, pixels
from npyolo_kernels.cpu.families.sparse import marks_of
from npyolo_kernels.cpu.target import Shape
from npyolo_kernels.steps import pieces

if TYPE_CHECKING:
    from npyolo_kernels.cpu.compiling.dialect import full, masked_load, masked_store


class Copy(NamedTuple):
    src: Map
    values: Scaling
    epilogue: Epilogue
    marks: Map


def lower_copy(step: steps.Copy, plan: Lowering) -> Call:
    row = Copy(
        src=map_of(step.src), values=to_values(step.src, plan), epilogue=epilogue_of(step, plan), marks=marks_of(step)
    )
    return Call(copy, plan.target.vector, row, step.dst.height)


@kernel
def copy(vector: Shape, a: Copy, y: int) -> None:
    """Row y of dst = activation(the nearest pixel of src) + residual: a copy, upsampling, an activation or a sum."""
    src, dst = a.src, a.epilogue.dst
    src_y = divmod(y * src.height, dst.height)[0]
    for x in range(dst.width):
        if a.marks.channels and at(a.marks, y, x)[0] == 0:
            continue
        pixel = at(src, src_y, x if src.width == dst.width else divmod(x * src.width, dst.width)[0])
        out, residual = pixels(vector, dst, y, x), pixels(vector, a.epilogue.residual, y, x)
        for v in range(pieces(dst.channels, vector.lanes)):
            c = v * vector.lanes
            values = read(vector, pixel, a.values, c, dst.channels - c)
            prefetch_outputs(a.epilogue, out, residual, c, PIXELS_AHEAD)
            epilogue(vector, values, a.epilogue, out, residual, c)


class Product(NamedTuple):
    src: Map
    factor: Map
    dst: Map


def lower_product(step: steps.Multiply, plan: Lowering) -> Call:
    def stretched(view: steps.View) -> Map:
        return map_of(view)._replace(row=view.row * (view.height > 1), pixel=view.pixel * (view.width > 1))

    row = Product(src=stretched(step.src), factor=stretched(step.factor), dst=map_of(step.dst))
    return Call(product, plan.target.vector, row, step.dst.height)


@kernel
def product(vector: Shape, a: Product, y: int) -> None:
    """Row y of dst = src * factor. A map repeats along an axis whose stride is 0."""
    for x in range(a.dst.width):
        src, factor, dst = at(a.src, y, x), at(a.factor, y, x), at(a.dst, y, x)
        for v in range(pieces(a.dst.channels, vector.lanes)):
            c, left = v * vector.lanes, a.dst.channels - v * vector.lanes
            gate = full(vector, factor[0]) if a.factor.channels == 1 else masked_load(vector, factor + c, left)
            masked_store(dst + c, left, masked_load(vector, src + c, left) * gate)


class Shuffle(NamedTuple):
    src: Map
    dst: Map
    groups: int
    size: int  # Of a group.


def lower_shuffle(step: steps.Shuffle, plan: Lowering) -> Call:
    row = Shuffle(src=map_of(step.src), dst=map_of(step.dst), groups=step.groups, size=step.dst.channels // step.groups)
    return Call(shuffle, None, row, step.dst.height)


@kernel
def shuffle(_: None, a: Shuffle, y: int) -> None:
    """Row y of ShuffleNet's shuffle. A pixel's channels are a matrix with a row for each group: transpose it."""
    for x in range(a.dst.width):
        for j in range(a.groups):
            src, dst = at(a.src, y, x) + j * a.size, at(a.dst, y, x) + j
            for i in range(a.size):
                dst[i * a.groups] = src[i]
