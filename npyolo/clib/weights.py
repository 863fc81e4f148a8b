"""The library's weights. Its file holds each filter once, as compact panels. Kernels make the other forms from those.

Winograd's early weights are made when a handle is opened. The float32 filters with which int8's guard runs a picture
again are made when that first happens: the int8 panels are widened to plain rows of floats, and those are packed.
"""

from collections.abc import Callable, Iterable
from math import prod
from typing import Any, NamedTuple

import numpy as np

from npyolo.arrays import Array
from npyolo_kernels import steps
from npyolo_kernels.cpu.calls import Address, Call, Pointer
from npyolo_kernels.cpu.families.lowering import Lowering
from npyolo_kernels.cpu.families.weights import Weights, in_panels
from npyolo_kernels.cpu.families.winograd_weights import lower_transform
from npyolo_kernels.cpu.schemes import Form
from npyolo_kernels.steps import pieces

Take = Callable[[int, str], Address]  # Gives room in a handle's memory.


class Widen(NamedTuple):
    panels: Pointer  # (panel, tap, inputs / 4, width, 4)
    scale: Pointer
    step: Pointer
    dst: Pointer  # (outputs, inputs, taps)
    inputs: int
    taps: int
    width: int


def widen(_: None, a: Widen, output: int) -> None:
    """One output's floats, as `levels.with_float_map` gives them."""
    (panel, lane), quads = divmod(output, a.width), pieces(a.inputs, 4)
    for tap in range(a.taps):
        src = a.panels + 4 * ((panel * a.taps + tap) * quads * a.width + lane)
        for i in range(a.inputs):
            weight = np.float32(src[(i >> 2) * 4 * a.width + (i & 3)])
            a.dst[(output * a.inputs + i) * a.taps + tap] = weight * a.scale[output] / a.step[i]


class Pack(NamedTuple):
    floats: Pointer
    rows: Pointer  # Where each output's (inputs, taps) start among them.
    dst: Pointer  # (panel, tap, inputs, width)
    outputs: int
    inputs: int
    taps: int
    width: int


def pack(_: None, a: Pack, panel: int) -> None:
    """One panel, as `fill_panels` lays it out. A handle's memory starts as zeros, which are the padding."""
    for lane in range(min(a.width, a.outputs - panel * a.width)):
        src = a.floats + a.rows[panel * a.width + lane]
        for tap in range(a.taps):
            for i in range(a.inputs):
                a.dst[((panel * a.taps + tap) * a.inputs + i) * a.width + lane] = src[i * a.taps + tap]


class Widened:
    """An int8 plan's filters as floats, end to end from `start`, and the calls that put them there.

    The float32 plan joins and splits filters in its own way. So its rows are looked up here by their bytes.
    """

    def __init__(self, start: Address) -> None:
        self.start, self.floats, self._last = start, bytearray(), 0
        self.calls: list[Call] = []

    def add(self, filter: steps.Filter, step: Array, panels: Address, width: int, plan: Lowering) -> None:
        assert filter.scale is not None
        scale, step = (np.ascontiguousarray(x, np.float32) for x in (filter.scale, step))
        panels = panels._replace(dtype="int8")
        dst, taps = self.start._replace(offset=self.start.offset + len(self.floats)), prod(filter.shape[2:])
        row = Widen(panels, plan.constant(scale), plan.constant(step), dst, len(step), taps, width)
        self.calls.append(Call(widen, None, row, len(scale)))
        self.floats += (filter.load()[0] * scale[:, None, None, None] / step[:, None, None]).tobytes()

    def find(self, rows: Iterable[Array]) -> Array | None:
        """Where each row starts, or None if one is missing. Most follow the one before."""
        starts = []
        for wanted in (row.tobytes() for row in rows):
            at = self._last if self.floats.startswith(wanted, self._last) else self.floats.find(wanted)
            while at > 0 and at % 4:
                at = self.floats.find(wanted, at + 1)
            if at < 0:
                return None
            starts.append(at // 4)
            self._last = at + len(wanted)
        return np.array(starts, np.int64)


def compact(step: steps.Convolve, call: Call, plan: Lowering) -> tuple[Weights, int]:
    """The panels that the call's weights are, or are made from, and their width."""
    row: Any = call.row
    if not isinstance(call.form, Form):
        return row.weights, call.form.width
    return in_panels(step, call.form.tile, plan, is_late=True, gain=call.form.scheme.gain), call.form.tile.width


def from_compact(step: steps.Convolve, call: Call, plan: Lowering, take: Take, known: Widened) -> list[Call]:
    """The calls that make the step's weights in a handle's memory, if any, and last the step's own call on those."""
    row: Any = call.row
    (weights, width), (outputs, inputs, *window), calls = compact(step, call, plan), step.filter.shape, []
    panels, taps = pieces(outputs, width), prod(window)
    if weights.item_size == 4 and known.floats and (starts := known.find(step.filter.load()[0])) is not None:
        made = take(panels * taps * inputs * width, "float32")
        calls.append(
            Call(pack, None, Pack(known.start, plan.constant(starts), made, outputs, inputs, taps, width), panels)
        )
        weights = weights._replace(data=made, bytes=made._replace(dtype="uint8"))
    if isinstance(call.form, Form) and not row.weights.is_late:
        made = take(panels * call.form.scheme.distinct**2 * row.channels * width, row.weights.data.dtype)
        calls.append(lower_transform(step.filter, call.form, call.family, weights, made))
        weights = weights._replace(data=made, bytes=made._replace(dtype="uint8"))
    moved = row.weights._replace(data=weights.data._replace(dtype=row.weights.data.dtype), bytes=weights.bytes)
    return [*calls, call._replace(row=row._replace(weights=moved))]
