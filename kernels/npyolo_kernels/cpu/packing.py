"""Weights, rearranged into the order in which a kernel reads them."""

from math import prod
from typing import NamedTuple

from npyolo_kernels.cpu import arguments
from npyolo_kernels.cpu.library import Library
from npyolo_kernels.cpu.schemes import Scheme
from npyolo_kernels.cpu.table import Call, Table, Workspaces, aligned
from npyolo_kernels.cpu.threads import for_each
from npyolo_kernels.steps import LINE, Filter, Floats, round_up

Layout = tuple[Filter, int, Scheme | None]  # A filter, the width of its panels, and its algorithm.


class Packed(NamedTuple):
    weights: Floats
    bias: Floats


def panels(weight: Floats, width: int, out: Floats) -> None:
    """Fill `out` with (out, in, height, width) weights as (panel, tap, in, `width` outputs), padded with zeros."""
    c_out, c_in = weight.shape[:2]
    taps = weight.reshape(c_out, c_in, -1)
    for panel, packed in enumerate(out.reshape(-1, taps.shape[2], c_in, width)):
        some = taps[panel * width : (panel + 1) * width]
        packed[..., : len(some)] = some.T
        packed[..., len(some) :] = 0


class Packer:
    """A model's packed weights. Each filter is packed once for each layout that a plan asks for."""

    def __init__(self, library: Library) -> None:
        self.library = library
        self.known: dict[Layout, Packed] = {}
        self.unfilled: dict[Layout, None] = {}

    def reserve(self, weights: Filter, width: int, scheme: Scheme | None = None) -> Packed:
        """Where the weights will be after `fill`."""
        layout = weights, width, scheme
        if layout not in self.known:
            c_out, c_in, *taps = weights.shape
            padded, points = round_up(c_out, width), scheme.patch**2 if scheme else prod(taps)
            self.unfilled[layout] = None
            self.known[layout] = Packed(aligned(padded * points * c_in), aligned(padded))
        return self.known[layout]

    def fill(self, threads: int) -> None:
        """Pack all that is reserved. It is most of a first call's time, and NumPy lets threads share it."""
        layouts = [layout for layout in self.unfilled if layout in self.known]
        for_each(self._pack, sorted(layouts, key=lambda layout: -len(self.known[layout].weights)), threads)
        self.unfilled.clear()

    def _pack(self, layout: Layout) -> None:
        (weights, width, scheme), packed = layout, self.known[layout]
        weight, bias = weights.load()
        packed.bias[: len(bias)], packed.bias[len(bias) :] = bias, 0
        direct = aligned(len(packed.bias) * weight[0].size) if scheme else packed.weights
        panels(weight, width, direct)
        if scheme:
            slots = arguments.address(arguments.SLOTS, 0), arguments.address(arguments.SLOTS + 1, 0)
            row = arguments.WinogradWeights(*slots, weights.shape[1] * width, arguments.address(arguments.SCRATCH, 0))
            call = Call(f"winograd_weights_{scheme.name}", row, len(packed.bias) // width, 3 * scheme.patch * LINE)
            Table(self.library, [call], 0, 1, Workspaces()).run([direct[None]], [packed.weights[None]])
