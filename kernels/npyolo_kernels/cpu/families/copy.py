"""A copy within the arena, which also serves for upsampling, an activation and a sum."""

from typing import NamedTuple

from npyolo_kernels import steps
from npyolo_kernels.cpu.calls import Call
from npyolo_kernels.cpu.families.epilogue import Epilogue, epilogue, epilogue_of
from npyolo_kernels.cpu.families.maps import PIXELS_AHEAD, Map, at, map_of, pixels
from npyolo_kernels.cpu.families.scaling import Scaling, read, to_values
from npyolo_kernels.cpu.lowering import Lowering
from npyolo_kernels.cpu.target import Shape
from npyolo_kernels.steps import pieces


class Copy(NamedTuple):
    src: Map
    values: Scaling
    epilogue: Epilogue


def lower(step: steps.Copy, plan: Lowering) -> Call:
    return Call(
        copy,
        plan.target.vector,
        Copy(map_of(step.src), to_values(step.src, plan), epilogue_of(step, plan)),
        step.dst.height,
    )


def copy(vector: Shape, a: Copy, y: int) -> None:
    """Row y of dst = activation(the nearest pixel of src) + residual."""
    src, dst = a.src, a.epilogue.dst
    src_y = divmod(y * src.height, dst.height)[0]
    for x in range(dst.width):
        pixel = at(src, src_y, x if src.width == dst.width else divmod(x * src.width, dst.width)[0])
        out, residual = pixels(vector, dst, y, x), pixels(vector, a.epilogue.residual, y, x)
        for v in range(pieces(dst.channels, vector.lanes)):
            c = v * vector.lanes
            epilogue(
                vector, read(vector, pixel, a.values, c, dst.channels - c), a.epilogue, out, residual, c, PIXELS_AHEAD
            )
