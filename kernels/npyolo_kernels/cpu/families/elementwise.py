"""An activation from one of the caller's arrays to another. In a network it is part of some other step."""

from typing import TYPE_CHECKING, NamedTuple

from npyolo_kernels import activations
from npyolo_kernels.cpu.calls import Call, Pointer, slot
from npyolo_kernels.cpu.families.activations import Activation, activate, activation_of
from npyolo_kernels.cpu.target import Shape, Target
from npyolo_kernels.steps import pieces

if TYPE_CHECKING:
    from npyolo_kernels.cpu.dialect import load, masked_load, masked_store, store

CHUNK = 1 << 16  # Values


class Elementwise(NamedTuple):
    src: Pointer
    dst: Pointer
    size: int
    activation: Activation


def over(size: int, function: activations.Activation, target: Target) -> Call:
    row = Elementwise(slot(0), slot(1), size, activation_of(function))
    return Call(elementwise, target.shape(4, 1), row, pieces(size, CHUNK))


def elementwise(column: Shape, a: Elementwise, chunk: int) -> None:
    """A few vectors at a time, so that one's long chain of instructions fills the waits of another's."""
    i, stop, lanes = chunk * CHUNK, min((chunk + 1) * CHUNK, a.size), column.lanes
    while i + column.rows * lanes <= stop:
        store(a.dst + i, lanes, activate(load(column, a.src + i, lanes), a.activation))
        i += column.rows * lanes
    while i < stop:
        masked_store(a.dst + i, stop - i, activate(masked_load(column.vector, a.src + i, stop - i), a.activation))
        i += lanes
