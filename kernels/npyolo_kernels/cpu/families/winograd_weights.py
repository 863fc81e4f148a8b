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
    from npyolo_kernels.cpu.compiling.dialect import load, mix, store


def spaced_out(size: int) -> int:
    """The step from one tap or point to the next in scratch. The gap keeps them off the same sets of the cache."""
    return size + 32


def transform_down(form: Form, weights: Weights, panel: int, size: int, half: Pointer) -> None:
    """G g for one panel, whose taps have `size` weights each. Row i of it lies in `half` at 3i, 3i + 1 and 3i + 2."""
    step = spaced_out(size)
    for tap in range(9):
        expand(half + tap * step, form.tile, weights, (panel * 9 + tap) * size, size, panel * form.tile.width)
    for j in range(3):
        mix_taps(form.taps, form.scheme, size, half + j * step, 3 * step, half + j * step, 3 * step)


def transform_across(form: Form, half: Pointer, i: int, size: int, dst: Pointer, step: int) -> None:
    """Row i of G g GT, with its points `step` apart in dst."""
    mix_taps(form.taps, form.scheme, size, half + 3 * i * spaced_out(size), spaced_out(size), dst, step)


@outline
def mix_taps(taps: Shape, scheme: Scheme, size: int, src: Pointer, src_step: int, dst: Pointer, dst_step: int) -> None:
    """Apply G to three runs of `size` weights. dst may be src, since all three are loaded before any is stored."""
    for v in range(pieces(size, taps.lanes)):
        store(dst + v * taps.lanes, dst_step, mix(scheme.weights, load(taps, src + v * taps.lanes, src_step)))


class Transform(NamedTuple):
    src: Weights  # (panels, 9, size)
    dst: Pointer  # (panels, distinct points, size)
    size: int
    half: Pointer  # Scratch for one half-transformed panel.


@kernel
def transform_weights(form: Form, a: Transform, panel: int) -> None:
    side = form.scheme.distinct
    transform_down(form, a.src, panel, a.size, a.half)
    for i in range(side):
        transform_across(form, a.half, i, a.size, a.dst + (panel * side + i) * side * a.size, a.size)


def lower_transform(filter: steps.Filter, form: Form, family: Sequence[Form], src: Weights, dst: Pointer) -> Call:
    scratch, size, dtype = Scratch(), depth_of(filter) * form.tile.width, form.inputs.dtype
    floats = src.scale  # The kernel reads no bias and no start. With one type for them, there is one family.
    src = src._replace(data=src.data._replace(dtype=dtype), bias=floats, start=floats)
    row = Transform(src=src, dst=dst, size=size, half=scratch.take(3 * form.scheme.distinct * spaced_out(size), dtype))
    return Call(transform_weights, form, row, pieces(filter.shape[0], form.tile.width), scratch.size, family=family)


def transformed(step: steps.Convolve, form: Form, family: list[Form], plan: Lowering) -> Weights:
    """Early weights, as (panel, distinct point, input channel, tile width)."""
    (scheme, tile), filter, library = form, step.filter, plan.library
    panels, size = pieces(filter.shape[0], tile.width), depth_of(filter) * tile.width
    dtype, as_float16 = form.inputs.dtype, filter.load_float16 is not None
    item_size, scales = 1 if filter.scale is not None else 2 if as_float16 else 4, slot(2)
    src = Weights(slot(0, dtype), slot(0, "uint8"), item_size, is_late=True, bias=scales, scale=scales, start=scales)
    call, dtypes = lower_transform(filter, form, family, src, slot(1, dtype)), list[str]()
    flatten(call.row, [], dtypes)
    library.address(call, tuple(dtypes))  # Compile it now. The threads that pack would wait for the lock that we hold.

    def fill(weight: NDArray[Any], out: NDArray[Any], scales: steps.Floats) -> None:
        fill_panels(weight, tile.width, direct := np.empty(panels * 9 * size, weight.dtype))
        run_alone(library, call, [direct, out, scales])

    return pack(step, tile, plan, form, (panels * scheme.distinct**2 * size, dtype), fill, as_float16, scheme.gain)
