"""Weights, rearranged into the order in which a kernel reads them."""

from dataclasses import dataclass

from npyolo_kernels.cpu import rows
from npyolo_kernels.cpu.library import Library
from npyolo_kernels.cpu.rows import LINE
from npyolo_kernels.cpu.schemes import Scheme
from npyolo_kernels.cpu.table import Call, Table, Workspaces, aligned, round_up
from npyolo_kernels.steps import Filter, Floats

SLAB = 1 << 21  # Floats. NumPy asks Linux for huge pages for an array this large, so streaming weights miss no TLB.


@dataclass(frozen=True)
class Packed:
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
        self.known: dict[tuple[Filter, int, str], Packed] = {}
        self.slab = aligned(0)

    def pack(self, weights: Filter, width: int, scheme: Scheme | None = None) -> Packed:
        key = weights, width, scheme.name if scheme else ""
        if key not in self.known:
            weight, bias = weights.load()
            padded = round_up(len(bias), width)
            size = padded * weight[0].size
            packed = Packed(self._take(size // 9 * scheme.patch**2 if scheme else size), self._take(padded))
            packed.bias[: len(bias)], packed.bias[len(bias) :] = bias, 0
            direct = aligned(size) if scheme else packed.weights
            panels(weight, width, direct)
            if scheme:
                self._transform(scheme, direct, packed.weights, padded // width)
            self.known[key] = packed
        return self.known[key]

    def _take(self, floats: int) -> Floats:
        if floats > len(self.slab):
            self.slab = aligned(round_up(floats, SLAB) if self.known else round_up(floats, LINE))
        taken, self.slab = self.slab[:floats], self.slab[round_up(floats, LINE) :]
        return taken

    def _transform(self, scheme: Scheme, src: Floats, dst: Floats, count: int) -> None:
        slots = rows.address(rows.SLOTS, 0), rows.address(rows.SLOTS + 1, 0)
        row = rows.WinogradWeights(*slots, len(src) // count // 9, rows.address(rows.SCRATCH, 0))
        call = Call(f"winograd_weights_{scheme.name}", row, count, scratch=3 * scheme.patch * LINE)
        Table(self.library, [call], 0, 1, Workspaces()).run([src[None]], [dst[None]])
