"""Winograd's weights, G g GT, made from the panels of direct convolution: early by a kernel of its own, or late."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from npyolo_kernels import steps
from npyolo_kernels.cpu.calls import Call, Pointer, Scratch, flatten, kernel, outline, slot
from npyolo_kernels.cpu.families.lowering import Lowering
from npyolo_kernels.cpu.families.weights import Weights, depth_of, expand, fill_panels, pack
from npyolo_kernels.cpu.running.program import run_alone
from npyolo_kernels.cpu.schemes import Form, Scheme
from npyolo_kernels.cpu.target import Shape
from npyolo_kernels.steps import pieces

if TYPE_CHECKING:
    from npyolo_kernels.cpu.compiling.dialect import fma, load, mix, store


def spaced_out(size: int) -> int:
    """The step from one tap or point to the next in scratch. The gap keeps them off the same sets of the cache."""
    return size + 32


def expand_taps(out: Pointer, tile: Shape, weights: Weights, panel: int, size: int) -> None:
    """The nine taps of one panel, each of `size` weights, `spaced_out` in the type that the tile multiplies."""
    for tap in range(9):
        expand(out + tap * spaced_out(size), tile, weights, (panel * 9 + tap) * size, size, panel * tile.width)


@outline
def transform_row(
    shape: Shape, scheme: Scheme, factors: Pointer, taps: Pointer, size: int, dst: Pointer, step: int
) -> None:
    """One row of points, `step` apart in dst, from the expanded taps. `factors` is that row of G."""
    first, second, third, tap = factors[0], factors[1], factors[2], spaced_out(size)
    for v in range(pieces(size, shape.lanes)):
        at = taps + v * shape.lanes
        row = fma(load(shape, at + 3 * tap, tap), second, load(shape, at, tap) * first)
        store(dst + v * shape.lanes, step, mix(scheme.weights, fma(load(shape, at + 6 * tap, tap), third, row)))


class Transform(NamedTuple):
    src: Weights  # (panels, 9, size)
    dst: Pointer  # (panels, points, size)
    factors: Pointer  # G
    size: int
    taps: Pointer  # Scratch for one expanded panel.


@kernel
def transform_weights(form: Form, a: Transform, panel: int) -> None:
    side = form.scheme.patch
    expand_taps(a.taps, form.tile, a.src, panel, a.size)
    for i in range(side):
        dst = a.dst + (panel * side + i) * side * a.size
        transform_row(form.taps, form.scheme, a.factors + 3 * i, a.taps, a.size, dst, a.size)


def lower_transform(
    filter: steps.Filter, form: Form, family: Sequence[Form], src: Weights, dst: Pointer, factors: Pointer
) -> Call:
    scratch, size, dtype = Scratch(), depth_of(filter) * form.tile.width, form.inputs.dtype
    floats = src.scale  # The kernel reads no bias and no start. With one type for them, there is one family.
    src = src._replace(data=src.data._replace(dtype=dtype), bias=floats, start=floats)
    row = Transform(src=src, dst=dst, factors=factors, size=size, taps=scratch.take(9 * spaced_out(size), dtype))
    return Call(transform_weights, form, row, pieces(filter.shape[0], form.tile.width), scratch.size, family=family)


def transformed(step: steps.Convolve, form: Form, family: list[Form], plan: Lowering) -> Weights:
    """Early weights, as (panel, point, input channel, tile width)."""
    (scheme, tile), filter, library = form, step.filter, plan.library
    panels, size = pieces(filter.shape[0], tile.width), depth_of(filter) * tile.width
    dtype, as_float16 = form.inputs.dtype, filter.load_float16 is not None
    item_size, scales = 1 if filter.scale is not None else 2 if as_float16 else 4, slot(3)
    src = Weights(slot(0, dtype), slot(0, "uint8"), item_size, is_late=True, bias=scales, scale=scales, start=scales)
    call, dtypes = lower_transform(filter, form, family, src, slot(1, dtype), slot(2, dtype)), list[str]()
    flatten(call.row, [], dtypes)
    library.address(call, tuple(dtypes))  # Compile it now. The threads that pack would wait for the lock that we hold.

    def fill(weight: NDArray[Any], out: NDArray[Any], scales: steps.Floats) -> None:
        fill_panels(weight, tile.width, direct := np.empty(panels * 9 * size, weight.dtype))
        run_alone(library, call, [direct, out, scheme.factors, scales])

    return pack(step, tile, plan, form, (panels * scheme.patch**2 * size, dtype), fill, as_float16, scheme.gain)
