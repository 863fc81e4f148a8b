"""Winograd's weights, G g GT, from those that are packed for direct convolution."""

from functools import cache
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from npyolo_kernels import steps
from npyolo_kernels.cpu.calls import Call, Pointer, Scratch, outline, slot
from npyolo_kernels.cpu.families.panels import Weights, depth_of, packed, widen_panel
from npyolo_kernels.cpu.lowering import Lowering
from npyolo_kernels.cpu.schemes import SCHEMES, Scheme
from npyolo_kernels.cpu.table import run_alone
from npyolo_kernels.cpu.target import Shape
from npyolo_kernels.packed import fill_panels
from npyolo_kernels.steps import pieces

if TYPE_CHECKING:
    from npyolo_kernels.cpu.dialect import fma, load, mix, store


class Form(NamedTuple):
    scheme: Scheme
    tile: Shape

    @property
    def line(self) -> Shape:
        """A side of a patch of sums."""
        return self.tile.vector.of(self.tile.dtype)._replace(rows=self.scheme.patch)

    @property
    def inputs(self) -> Shape:
        """A side of an input patch."""
        return self.line.of("float32" if self.tile.dtype == "float32" else "int16")

    @property
    def taps(self) -> Shape:
        """A row of the filter."""
        return self.inputs._replace(rows=3)

    @property
    def column(self) -> Shape:
        """A side of an output patch."""
        return self.line.floats._replace(rows=self.scheme.side)

    def __str__(self) -> str:
        return f"{self.scheme.name}_{self.tile}"


@cache
def family(scheme: Scheme, *tiles: Shape) -> list[Form]:
    """Those that are compiled together. No network uses F2, so no first prediction waits for it."""
    kin = [s for s in SCHEMES.values() if (s.multiple > 1, s.side == 2) == (scheme.multiple > 1, scheme.side == 2)]
    return [Form(*pair) for pair in product(kin, tiles)]


class Transform(NamedTuple):
    src: Pointer  # (panels, 9, size)
    dst: Pointer  # (panels, points, size)
    factors: Pointer  # G
    scale: Pointer
    size: int
    narrow: int
    wide: Pointer  # One panel.


def pack(step: steps.Convolve, form: Form, forms: list[Form], plan: Lowering) -> Weights:
    """As (panel, point, c, tile width)."""
    (scheme, tile), filter, scratch, library = form, step.filter, Scratch(), plan.library
    panels, size = pieces(filter.shape[0], tile.width), depth_of(filter) * tile.width
    dtype, is_narrow = "float32" if filter.scale is None else "int16", bool(filter.halves) or filter.scale is not None
    dtypes = dtype, dtype, dtype, "float32"
    row = Transform._make([*map(slot, range(4), dtypes), size, is_narrow, scratch.take(9 * spaced_out(size), dtype)])
    call = Call(transform_weights, form, row, panels, scratch.size, family=forms)
    library.address(call, (*dtypes, dtype))  # Compiled now, since the threads that pack cannot take the lock for that.

    def fill(weight: Any, out: NDArray[Any], scales: steps.Floats) -> None:
        fill_panels(np.asarray(weight), tile.width, direct := np.empty(panels * 9 * size, weight.dtype))
        run_alone(library, call, [direct, out, scheme.factors, scales])

    layout = panels * scheme.patch**2 * size, dtype
    return Weights._make([*packed(step, tile, form, layout, fill, plan, bool(filter.halves), scheme.gain), 0])


def spaced_out(size: int) -> int:
    """The step from one tap or point to the next in scratch. Two more lines or so keep them off the same cache sets."""
    return size + 32


def wide_panel(tile: Shape, src: Pointer, scale: Pointer, narrow: int, size: int, wide: Pointer) -> tuple[Pointer, int]:
    """A panel's first tap and the step to the next: where they lie, or else widened into `wide`."""
    for tap in range(9 * narrow):
        widen_panel(wide + tap * spaced_out(size), tile, src + (tap * size >> 1), size, scale)
    return (wide, spaced_out(size)) if narrow else (src, size)


@outline
def transform_row(
    taps: Shape, scheme: Scheme, factors: Pointer, src: Pointer, tap: int, size: int, dst: Pointer, point: int
) -> None:
    """The row of points that has those three `factors` in G, for one panel. Each tap and point has `size` weights."""
    first, second, third = factors[0], factors[1], factors[2]
    for v in range(pieces(size, taps.lanes)):
        at = src + v * taps.lanes
        row = fma(load(taps, at + 3 * tap, tap), second, load(taps, at, tap) * first)
        store(dst + v * taps.lanes, point, mix(scheme.weights, fma(load(taps, at + 6 * tap, tap), third, row)))


def transform_weights(form: Form, a: Transform, panel: int) -> None:
    side, size, scale = form.scheme.patch, a.size, a.scale + panel * form.tile.width
    src, tap = wide_panel(form.tile, a.src + (panel * 9 * size >> a.narrow), scale, a.narrow, size, a.wide)
    for i in range(side):
        dst = a.dst + (panel * side + i) * side * size
        transform_row(form.taps, form.scheme, a.factors + 3 * i, src, tap, size, dst, size)
