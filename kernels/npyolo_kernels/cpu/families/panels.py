"""A filter's weights in panels as wide as a tile, and the cut of a convolution into chunks."""

from collections.abc import Callable, Hashable
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from npyolo_kernels import steps
from npyolo_kernels.cpu.calls import Address, Call, Pointer, for_integers, outline
from npyolo_kernels.cpu.families import marks
from npyolo_kernels.cpu.families.maps import Tile
from npyolo_kernels.cpu.lowering import Lowering
from npyolo_kernels.cpu.target import Shape
from npyolo_kernels.grid import Grid
from npyolo_kernels.packed import fill_panels
from npyolo_kernels.steps import pieces, round_up

if TYPE_CHECKING:
    from npyolo_kernels.cpu.dialect import fma, full, load, load_halves, load_quads, store, to_float


class Weights(NamedTuple):
    """A packed filter. Its result is bias + the sum, or for integers bias + scale * the sum."""

    data: Pointer
    bias: Pointer
    scale: Pointer  # For float16, what each output's weights are still to be multiplied by.
    start: Pointer  # Of a sum of integers. It makes up for centred levels, so that every tile ends on the same sum.
    narrow: int  # 1 if `data` has half the bits of its type, float16 or int8, and so goes through `widen_panel`.


def _sums(weight: NDArray[Any], grid: Grid) -> Any:
    """For each output, the sum of its weights; and of its weights times their zero points."""
    return np.stack([np.ones_like(grid.zero), grid.zero]) @ weight.sum(axis=(2, 3), dtype=np.int32).T


def depth_of(filter: steps.Filter) -> int:
    """Its input channels as they are packed. The weights of those that it lacks are 0."""
    return round_up(filter.shape[1], 1 if filter.scale is None else 4)


def packed(
    step: steps.Convolve | steps.Depthwise,
    tile: Shape,
    layout: Hashable,
    size: tuple[int, str],
    fill: Callable[[Any, NDArray[Any], steps.Floats], None],
    plan: Lowering,
    halves: bool,
    gain: int = 1,
) -> list[Address]:
    """`fill(weight, out, scales)` makes an array of that size, whose sums come out `gain` times too large."""
    filter, grid, count = step.filter, step.src.grid, step.filter.shape[0]

    def fill_all(data: NDArray[Any], biases: steps.Floats, scales: steps.Floats, starts: NDArray[Any]) -> None:
        weight, bias, *factors = filter.halves() if halves and filter.halves else filter.load()
        biases[count:] = scales[count:] = starts[count:] = sums = 0
        if filter.scale is not None and grid:  # The kernels sum weight * level, so the zero points go into the bias.
            sums, zeros = _sums(weight, grid)
            bias, factors = bias - filter.scale * zeros, [filter.scale / gain]
        biases[:count], scales[:count], starts[:count] = bias, factors[0] if factors else 1, 128 * tile.centred * sums
        fill(weight, data, scales)

    vector = round_up(count, tile.width), "float32"
    return plan.packed((filter, layout, halves, gain), [size, vector, vector, (vector[0], "int32")], fill_all)


def panels(
    step: steps.Convolve | steps.Depthwise,
    tile: Shape,
    plan: Lowering,
    backwards: bool = False,
    halves: bool = False,
    gain: int = 1,
) -> Weights:
    """For direct convolution. `backwards` reverses the input channels, and with `halves` float16 may stay so."""
    filter, is_int8 = step.filter, step.filter.scale is not None
    count = round_up(filter.shape[0], tile.width) * depth_of(filter) * prod(filter.shape[2:])
    halves = halves and filter.halves is not None

    def fill(weight: Any, out: NDArray[Any], _: steps.Floats) -> None:
        fill_panels(np.asarray(weight)[:, :: -1 if backwards else 1], tile.width, out)

    size = count, "int8" if is_int8 else "int16" if halves else "float32"
    data, *vectors = packed(step, tile, (tile.width, tile.centred, backwards), size, fill, plan, halves, gain)
    wide = "float32" if not is_int8 else "int8" if tile.dot == 4 else "int16"
    return Weights._make([data._replace(dtype=wide), *vectors, data.dtype != wide])


@outline
def widen_panel(out: Pointer, tile: Shape, src: Pointer, count: int, scale: Pointer) -> None:
    """So many narrow weights of one panel, as the very floats that folding gives."""
    factors = load(tile.row, scale, 0)
    for c in range(pieces(count, tile.width)):
        store(out + c * tile.width, 0, load_halves(tile, src + (c * tile.width >> 1)) * factors)


@for_integers(widen_panel)
@outline
def widen_quads(out: Pointer, tile: Shape, src: Pointer, count: int, scale: Pointer) -> None:
    for c in range(pieces(count, 4 * tile.width)):
        store(out + c * 4 * tile.width, tile.dot * tile.width, load_quads(tile, src + c * 2 * tile.width))


def first_sums(data: Pointer, tile: Shape, weights: Weights, channel: int) -> Tile:
    return full(tile, load(tile.row, weights.bias + channel, 0))


@for_integers(first_sums)
def first_integers(data: Pointer, tile: Shape, weights: Weights, channel: int) -> Tile:
    return full(tile, load(tile.row, weights.start + channel, 0))


def finished(sums: Tile, column: Shape, weights: Weights, channel: int) -> Tile:
    """The convolution's result, from one vector of sums that started as `first_sums`."""
    return sums


@for_integers(finished)
def rescaled(sums: Tile, column: Shape, weights: Weights, channel: int) -> Tile:
    return fma(
        to_float(sums), load(column.vector, weights.scale + channel, 0), load(column.vector, weights.bias + channel, 0)
    )


class Work(NamedTuple):
    """The chunks are `blocks` of `block` pixels or patches, times `shares` of `panels` panels."""

    block: int
    blocks: int
    shares: int
    panels: int
    sparse: int  # Whether to do only the pixels or patches in `chosen`.
    chosen: Pointer  # Their count, then their indices.


def cut(
    step: steps.Convolve, side: int, block: int, tile: Shape, plan: Lowering, pictures: int = 1
) -> tuple[Work, list[Call]]:
    """Of the cuts into blocks of about so many patches or less, the one with which the threads finish first.

    It changes no bit of the result. A sparse step needs a call before it, which chooses its patches.
    """
    count, threads = pictures * pieces(step.dst.height, side) * pieces(step.dst.width, side), plan.threads
    panels, fewest = pieces(step.dst.channels, tile.width), max(1, round(count / block))
    chosen = plan.shared(1 + count if step.only else 0)

    def even(blocks: int, shares: int) -> Work:
        size, some = round_up(pieces(count, blocks), tile.rows), pieces(panels, shares)
        return Work(size, pieces(count, size), pieces(panels, some), some, bool(step.only), chosen)

    def duration(work: Work) -> float:
        """Each chunk also fetches its weights (as 4 more pixels would cost) and its inputs (as 12 more channels)."""
        return pieces(work.blocks * work.shares, threads) * (work.block + 4) * (work.panels * tile.width + 12)

    cuts = (even(fewest + more, shares) for more in range(threads) for shares in range(1, min(panels, threads) + 1))
    return min(cuts, key=duration), [marks.lower_choose(step.only, side, chosen)] if step.only else []


def share(work: Work, total: int, chunk: int) -> tuple[int, int, int]:
    """A chunk's first pixel or patch, how many it has (maybe none), and its first panel."""
    block, part = divmod(chunk, work.shares)
    first = block * work.block
    return first, min(work.block, (work.chosen[0] if work.sparse else total) - first), part * work.panels
