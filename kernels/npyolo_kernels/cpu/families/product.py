"""The product of two maps, as gates need it."""

from typing import TYPE_CHECKING, NamedTuple

from npyolo_kernels import steps
from npyolo_kernels.cpu.calls import Call
from npyolo_kernels.cpu.families.maps import Map, at, map_of
from npyolo_kernels.cpu.lowering import Lowering
from npyolo_kernels.cpu.target import Shape
from npyolo_kernels.steps import pieces

if TYPE_CHECKING:
    from npyolo_kernels.cpu.dialect import full, masked_load, masked_store


class Product(NamedTuple):
    src: Map
    factor: Map
    dst: Map


def lower(step: steps.Multiply, plan: Lowering) -> Call:
    def stretched(view: steps.View) -> Map:
        return map_of(view)._replace(row=view.row * (view.height > 1), pixel=view.pixel * (view.width > 1))

    row = Product(stretched(step.src), stretched(step.factor), map_of(step.dst))
    return Call(product, plan.target.vector, row, step.dst.height)


def product(vector: Shape, a: Product, y: int) -> None:
    """Row y of dst = src * factor. A map repeats along an axis whose stride is 0."""
    for x in range(a.dst.width):
        src, factor, dst = at(a.src, y, x), at(a.factor, y, x), at(a.dst, y, x)
        for v in range(pieces(a.dst.channels, vector.lanes)):
            c, left = v * vector.lanes, a.dst.channels - v * vector.lanes
            gate = full(vector, factor[0]) if a.factor.channels == 1 else masked_load(vector, factor + c, left)
            masked_store(dst + c, left, masked_load(vector, src + c, left) * gate)
