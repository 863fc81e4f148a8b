"""The epilogue: what becomes of a finished sum. Every convolution ends with it."""

from typing import TYPE_CHECKING, NamedTuple

from npyolo_kernels import steps
from npyolo_kernels.cpu.families.activations import Activation, activate, activation_of
from npyolo_kernels.cpu.families.maps import FLOATS_A_LINE, Map, Rows, Tile, map_of
from npyolo_kernels.cpu.target import Shape

if TYPE_CHECKING:
    from npyolo_kernels.cpu.dialect import masked_load, masked_store, prefetch


class Epilogue(NamedTuple):
    """dst = activation(sum) + residual"""

    dst: Map
    activation: Activation
    residual: Map


def epilogue_of(step: steps.Convolve | steps.Depthwise | steps.Copy) -> Epilogue:
    return Epilogue(map_of(step.dst), activation_of(step.activation), map_of(step.residual))


def epilogue(column: Shape, sums: Tile, e: Epilogue, dst: Rows, residual: Rows, channel: int, lead: int) -> None:
    """Activate one vector of channels for a few pixels, add the residual, and write them.

    The same channels of the pixels `lead` further on are prefetched.
    """
    count = e.dst.channels - channel
    if channel % FLOATS_A_LINE == 0:
        prefetch(dst + (channel + lead * e.dst.pixel))
    out = activate(sums, e.activation)
    if e.residual.channels:
        prefetch(residual + (channel + lead * e.residual.pixel))
        out += masked_load(column, residual + channel, count)
    masked_store(dst + channel, count, out)
