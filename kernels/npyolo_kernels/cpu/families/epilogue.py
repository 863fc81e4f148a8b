"""The epilogue: what becomes of a finished sum. Every convolution ends with it."""

from typing import TYPE_CHECKING, NamedTuple

from npyolo_kernels import steps
from npyolo_kernels.cpu.calls import for_integers
from npyolo_kernels.cpu.families.activations import Activation, activate, activate_coarsely, activation_of
from npyolo_kernels.cpu.families.levels import Clipping, Scaling, clipping_of, read, scale, to_rounded, to_values
from npyolo_kernels.cpu.families.lowering import Lowering
from npyolo_kernels.cpu.families.maps import Map, Rows, Tile, map_of
from npyolo_kernels.cpu.target import Shape

if TYPE_CHECKING:
    from npyolo_kernels.cpu.compiling.dialect import a_line, masked_store, prefetch, prefetch_to_write, to_levels


class Epilogue(NamedTuple):
    """dst = activation(sum) + residual"""

    dst: Map
    activation: Activation
    residual: Map
    # For bytes:
    residual_values: Scaling  # From the residual's levels to its values.
    rounding: Scaling  # From values to dst's levels.
    clipping: Clipping


def epilogue_of(step: steps.Convolve | steps.Depthwise | steps.Copy, plan: Lowering) -> Epilogue:
    return Epilogue(
        dst=map_of(step.dst),
        activation=activation_of(step.activation),
        residual=map_of(step.residual, step.dst.dtype),
        residual_values=to_values(step.residual, plan),
        rounding=to_rounded(step.dst.grid, plan),
        clipping=clipping_of(step.clips, plan),
    )


def prefetch_outputs(e: Epilogue, dst: Rows, residual: Rows, channel: int, lead: int) -> None:
    """Start to fetch what `epilogue` will need for that channel of the pixels `lead` further on."""
    if channel % a_line(dst) == 0:
        prefetch_to_write(dst + (channel + lead * e.dst.pixel))
    if e.residual.channels:
        prefetch(residual + (channel + lead * e.residual.pixel))


def epilogue(column: Shape, sums: Tile, e: Epilogue, dst: Rows, residual: Rows, channel: int) -> None:
    """Activate one vector of channels for a few pixels, add the residual, and write them."""
    count, out = e.dst.channels - channel, activate_for(dst, sums, e.activation)
    if e.residual.channels:
        out += read(column, residual, e.residual_values, channel, count)
    masked_store(dst + channel, count, as_stored(dst, column, out, e, channel))


def activate_for(dst: Rows, x: Tile, function: Activation) -> Tile:
    """The activation, as exact as dst's type can tell."""
    return activate(x, function)


@for_integers(activate_for)
def activate_for_bytes(dst: Rows, x: Tile, function: Activation) -> Tile:
    return activate_coarsely(x, function)


def as_stored(dst: Rows, column: Shape, values: Tile, e: Epilogue, channel: int) -> Tile:
    """The values in dst's type."""
    return values


@for_integers(as_stored)
def as_levels(dst: Rows, column: Shape, values: Tile, e: Epilogue, channel: int) -> Tile:
    return to_levels(scale(column, values, e.rounding, channel), dst, e.clipping)
