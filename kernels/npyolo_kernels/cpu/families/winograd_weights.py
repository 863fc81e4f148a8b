"""Winograd's weights, G g GT, from those that are packed for direct convolution."""

from typing import TYPE_CHECKING, Any, NamedTuple

from numpy.typing import NDArray

from npyolo_kernels import steps
from npyolo_kernels.cpu.calls import Call, Pointer, outline, slot
from npyolo_kernels.cpu.families.panels import Weights, fill_panels, packed
from npyolo_kernels.cpu.lowering import Lowering
from npyolo_kernels.cpu.schemes import Scheme, kin
from npyolo_kernels.cpu.table import aligned, run_alone
from npyolo_kernels.cpu.target import Shape
from npyolo_kernels.steps import pieces, round_up

if TYPE_CHECKING:
    from npyolo_kernels.cpu.dialect import fma, load, mix, store


class Form(NamedTuple):
    scheme: Scheme
    taps: Shape  # A row of the filter.

    def __str__(self) -> str:
        return f"{self.scheme.name}_{self.taps}"


class Transform(NamedTuple):
    src: Pointer  # (panels, 9, size)
    dst: Pointer  # (panels, points, size)
    factors: Pointer  # G
    size: int


def pack(step: steps.Convolve, scheme: Scheme, tile: Shape, taps: Shape, plan: Lowering) -> Weights:
    """As (panel, point, c, tile width)."""
    panels, size = pieces(step.filter.shape[0], tile.width), round_up(step.filter.shape[1], tile.dot) * tile.width
    dtypes = "float32" if step.filter.scale is None else "int8", taps.dtype, taps.dtype
    row, family = Transform._make([*map(slot, range(3), dtypes), size]), [Form(other, taps) for other in kin(scheme)]
    call, library = Call(transform_weights, Form(scheme, taps), row, panels, family=family), plan.library
    library.address(call, dtypes)  # Compiled now, since the threads that pack cannot take the lock for that.

    def fill(weight: NDArray[Any], out: NDArray[Any]) -> None:
        fill_panels(weight, tile, direct := aligned(panels * 9 * size, dtypes[0]))
        run_alone(library, call, [direct, out, scheme.factors])

    layout = panels * scheme.patch**2 * size, taps.dtype
    return packed(step, tile, (scheme, tile), layout, fill, plan, scheme.gain)


@outline
def transform_row(taps: Shape, scheme: Scheme, factors: Pointer, src: Pointer, size: int, dst: Pointer) -> None:
    """The row of points that has those three `factors` in G, for one panel. Each tap and point has `size` weights."""
    first, second, third = factors[0], factors[1], factors[2]
    for v in range(pieces(size, taps.lanes)):
        at = src + v * taps.lanes
        row = fma(load(taps, at + 3 * size, size), second, load(taps, at, size) * first)
        store(dst + v * taps.lanes, size, mix(scheme.weights, fma(load(taps, at + 6 * size, size), third, row)))


def transform_weights(form: Form, a: Transform, panel: int) -> None:
    side = form.scheme.patch
    for i in range(side):
        dst = a.dst + (panel * side + i) * side * a.size
        transform_row(form.taps, form.scheme, a.factors + 3 * i, a.src + panel * 9 * a.size, a.size, dst)
