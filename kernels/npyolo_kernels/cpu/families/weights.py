"""A filter's weights as the kernels read them: packed into panels, each as wide as a tile.

Weights are usually *early*: packed once, in the very type that the tile multiplies. *Late* weights are packed as the
model stores them, in float16 or int8, and the kernel expands them each time it needs them. Both give the same bits.
"""

from collections.abc import Callable, Hashable
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from npyolo_kernels import steps
from npyolo_kernels.cpu.calls import Pointer, for_integers, outline
from npyolo_kernels.cpu.families.lowering import Lowering
from npyolo_kernels.cpu.families.maps import Tile
from npyolo_kernels.cpu.target import Shape
from npyolo_kernels.steps import ITEM_BYTES, pieces, round_up

if TYPE_CHECKING:
    from npyolo_kernels.cpu.compiling.dialect import fma, full, load, load_float16, load_quads, store, to_float

Filtering = steps.Convolve | steps.Depthwise
Fill = Callable[[NDArray[Any], NDArray[Any], steps.Floats], None]


class Weights(NamedTuple):
    """A packed filter. Its result is bias + the sum, or for integers bias + scale * the sum."""

    data: Pointer  # The panels. Its type is the one that the tile multiplies, also where late weights have another.
    bytes: Pointer  # The same address, as a pointer to bytes.
    item_size: int  # The bytes that one weight takes there.
    is_late: bool
    bias: Pointer
    scale: Pointer  # For each output: the scale of its integer sum, or for late float16 weights BatchNorm's gain.
    start: Pointer  # What a sum of integers starts from. It makes up for a tile that takes 128 off each level.


def depth_of(filter: steps.Filter) -> int:
    """The input channels as they are packed. int8 comes in fours, with weights of 0 for channels that do not exist."""
    return round_up(filter.shape[1], 1 if filter.scale is None else 4)


def in_panels(
    step: Filtering, tile: Shape, plan: Lowering, is_late: bool = False, backwards: bool = False, gain: int = 1
) -> Weights:
    """The filter as (panel, tap, input channel, tile width). `backwards` reverses the input channels."""
    filter, is_int8 = step.filter, step.filter.scale is not None
    as_float16 = is_late and filter.load_float16 is not None
    count = round_up(filter.shape[0], tile.width) * depth_of(filter) * prod(filter.shape[2:])
    stored = "int8" if is_int8 else "int16" if as_float16 else "float32"  # The kernels know float16 only by its bits.

    def fill(weight: NDArray[Any], out: NDArray[Any], _: steps.Floats) -> None:
        fill_panels(weight[:, ::-1] if backwards else weight, tile.width, out)

    weights = pack(
        step, tile, plan, ("panels", tile.width, tile.centred, backwards), (count, stored), fill, as_float16, gain
    )
    multiplied = "float32" if not is_int8 else "int8" if tile.dot == 4 else "int16"
    return weights._replace(data=weights.data._replace(dtype=multiplied), is_late=stored != multiplied)


def pack(
    step: Filtering,
    tile: Shape,
    plan: Lowering,
    layout: Hashable,
    size: tuple[int, str],
    fill: Fill,
    as_float16: bool,
    gain: int,
) -> Weights:
    """The filter in any layout, which `fill(weight, out, scales)` writes into an array of that size and type.

    `gain` is the factor by which that layout's integer sums come out too large.
    """
    filter, grid, count = step.filter, step.src.grid, step.filter.shape[0]

    def fill_all(data: NDArray[Any], biases: steps.Floats, scales: steps.Floats, starts: NDArray[Any]) -> None:
        weight, bias, *gains = filter.load_float16() if as_float16 and filter.load_float16 else filter.load()
        scale, start = gains[0] if gains else np.ones(count), np.zeros(count)
        if filter.scale is not None and grid:
            # The kernels sum weight * level, not weight * (level - zero), so the zero points go into the bias.
            totals = weight.sum(axis=(2, 3), dtype=np.int32)
            bias, scale = bias - filter.scale * (totals @ grid.zero), filter.scale / gain
            start = 128 * totals.sum(axis=1) if tile.centred else start
        for vector, values in (biases, bias), (scales, scale), (starts, start):
            vector[:count], vector[count:] = values, 0
        fill(weight, data, scales)

    padded = round_up(count, tile.width)
    sizes = [size, (padded, "float32"), (padded, "float32"), (padded, "int32")]
    arrays = plan.weights.reserve((filter, layout, as_float16, gain), sizes, fill_all)
    data, bias, scale, start = map(plan.constant, arrays)
    as_bytes, item_size = data._replace(dtype="uint8"), ITEM_BYTES[data.dtype]
    return Weights(data, as_bytes, item_size, is_late=False, bias=bias, scale=scale, start=start)


def fill_panels(weight: NDArray[Any], width: int, out: NDArray[Any]) -> None:
    """Lay (out, in, height, width) weights out as (panel, tap, in, width), padded with zeros.

    int8 is (panel, tap, in / 4, width, 4), since each lane multiplies four input channels at once.
    """
    taps, dot = weight.reshape(*weight.shape[:2], -1), 4 if weight.dtype == np.int8 else 1
    if missing := -taps.shape[1] % dot:
        taps = np.pad(taps, ((0, 0), (0, missing), (0, 0)))
    layout = out.view(weight.dtype).reshape(-1, taps.shape[2], taps.shape[1] // dot, width, dot)
    whole = len(taps) // width
    # Zero only the padding. After an interrupt this may run again while a kernel reads `out`, so no weight may change.
    layout[whole:, :, :, len(taps) % width :] = 0
    for panels, some in ((layout[:whole], taps[: whole * width]), (layout[whole:], taps[whole * width :])):
        if len(panels):
            some = some.reshape(len(panels), -1, layout.shape[2], dot, taps.shape[2]).transpose(0, 4, 2, 1, 3)
            panels[:, :, :, : some.shape[3]] = some


def first_sums(data: Pointer, tile: Shape, weights: Weights, channel: int) -> Tile:
    """What a tile's sums start from: the bias. `data` is only there to choose between this and its twin, by type."""
    return full(tile, load(tile.row, weights.bias + channel, 0))


@for_integers(first_sums)
def first_integers(data: Pointer, tile: Shape, weights: Weights, channel: int) -> Tile:
    return full(tile, load(tile.row, weights.start + channel, 0))


def finished(sums: Tile, column: Shape, weights: Weights, channel: int) -> Tile:
    """The convolution's result, from one vector of sums that started as `first_sums`. Floats are that already."""
    return sums


@for_integers(finished)
def rescaled(sums: Tile, column: Shape, weights: Weights, channel: int) -> Tile:
    scale, bias = load(column.vector, weights.scale + channel, 0), load(column.vector, weights.bias + channel, 0)
    return fma(to_float(sums), scale, bias)


@outline
def expand(out: Pointer, tile: Shape, weights: Weights, start: int, count: int, channel: int) -> None:
    """Write `count` late weights, from number `start` on, as the very floats that early packing gives.

    They belong to the panel whose first output is `channel`. Only Winograd's late weights can be float32 already.
    """
    gains = load(tile.row, weights.scale + channel, 0)
    if weights.item_size == 2:
        for c in range(pieces(count, tile.width)):
            store(out + c * tile.width, 0, load_float16(tile, weights.bytes + 2 * (start + c * tile.width)) * gains)
    else:
        for c in range(pieces(count, tile.width)):
            store(out + c * tile.width, 0, load(tile.row, weights.data + (start + c * tile.width), 0))


@for_integers(expand)
@outline
def expand_int8(out: Pointer, tile: Shape, weights: Weights, start: int, count: int, channel: int) -> None:
    """From four bytes to a lane, to `tile.dot` 16-bit integers to a lane."""
    for c in range(pieces(count, 4 * tile.width)):
        done = c * 4 * tile.width
        store(out + done, tile.dot * tile.width, load_quads(tile, weights.bytes + (start + done)))
