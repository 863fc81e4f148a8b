"""A filter's weights in panels as wide as a tile, and the cut of a convolution into chunks."""

from collections.abc import Callable, Hashable
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from npyolo_kernels import steps
from npyolo_kernels.cpu.calls import Call, Pointer, for_integers
from npyolo_kernels.cpu.families import marks
from npyolo_kernels.cpu.families.maps import Tile
from npyolo_kernels.cpu.lowering import Lowering
from npyolo_kernels.cpu.target import Shape, Target, best_tile
from npyolo_kernels.grid import Grid
from npyolo_kernels.packed import Packed
from npyolo_kernels.steps import pieces, round_up

if TYPE_CHECKING:
    from npyolo_kernels.cpu.dialect import fma, full, load, to_float


class Weights(NamedTuple):
    """A packed filter. Its result is bias + the sum, or for integers bias + scale * the sum."""

    data: Pointer
    bias: Pointer
    scale: Pointer
    start: Pointer  # Of a sum of integers. It makes up for centred levels, so that every tile ends on the same sum.


def fill_panels(weight: NDArray[Any], tile: Shape, out: NDArray[Any]) -> None:
    """Lay (out, in, height, width) weights out as (panel, tap, in / dot, tile.width, dot), padded with zeros."""
    taps, width, dot = weight.reshape(*weight.shape[:2], -1), tile.width, tile.dot
    if missing := -taps.shape[1] % dot:
        taps = np.pad(taps, ((0, 0), (0, missing), (0, 0)))
    for panel, packed in enumerate(out.reshape(-1, taps.shape[2], taps.shape[1] // dot, width, dot)):
        some = taps[panel * width : (panel + 1) * width]
        packed[:, :, : len(some)] = some.reshape(len(some), -1, dot, taps.shape[2]).transpose(3, 1, 0, 2)
        packed[:, :, len(some) :] = 0


def _sums(weight: NDArray[Any], grid: Grid) -> Any:
    """`Packed.sums`."""
    return np.stack([np.ones_like(grid.zero), grid.zero]) @ weight.sum(axis=(2, 3), dtype=np.int32).T


def packed(
    step: steps.Convolve | steps.Depthwise,
    tile: Shape,
    layout: Hashable,
    size: tuple[int, str],
    fill: Callable[[NDArray[Any], NDArray[Any]], None],
    plan: Lowering,
    gain: int = 1,
) -> Weights:
    """`fill` turns the filter's weights into an array of that size, whose sums come out `gain` times too large."""
    filter, grid, count = step.filter, step.src.grid, step.filter.shape[0]

    def fill_all(data: NDArray[Any], biases: steps.Floats, scales: steps.Floats, starts: NDArray[Any]) -> None:
        weight, bias = filter.load()
        fill(weight := np.asarray(weight), data)
        biases[count:] = scales[count:] = starts[count:] = 0
        if filter.scale is not None and grid:  # The kernels sum weight * level, so the zero points go into the bias.
            sums, zeros = _sums(weight, grid)
            bias, scales[:count] = bias - filter.scale * zeros, filter.scale / gain
            starts[:count] = 128 * tile.centred * sums
        biases[:count] = bias

    vector = round_up(count, tile.width), "float32"
    return Weights(*plan.packed((filter, layout), [size, vector, vector, (vector[0], "int32")], fill_all))


def pack_ahead(weight: NDArray[np.int8], grid: Grid, target: Target) -> Packed:
    """The layout is the same for a base and for each of its features."""
    (outputs, channels, rows, columns), tile = weight.shape, best_tile(len(weight), target.tiles(integers=True))
    out = np.empty((pieces(outputs, tile.width), rows * columns, pieces(channels, 4), tile.width, 4), np.int8)
    fill_panels(weight, tile, out)
    return Packed((outputs, channels, rows, columns), out, _sums(weight, grid))


def panels(step: steps.Convolve | steps.Depthwise, tile: Shape, plan: Lowering, backwards: bool = False) -> Weights:
    """For direct convolution. `backwards` reverses the input channels."""
    outputs, channels, *window = step.filter.shape
    stored, bias = step.filter.load() if step.filter.scale is not None else (None, None)
    if isinstance(stored, Packed) and stored.panels.shape[3:] == (tile.width, tile.dot) and not backwards:
        vectors, scale = np.zeros((2, round_up(outputs, tile.width)), np.float32), np.asarray(step.filter.scale)
        vectors[:, :outputs] = bias - scale * stored.sums[1], scale
        starts = np.zeros(vectors.shape[1], np.int32)
        starts[:outputs] = 128 * tile.centred * stored.sums[0]
        return Weights(*map(plan.constant, (stored.panels, *vectors, starts)))
    count = round_up(outputs, tile.width) * round_up(channels, tile.dot) * prod(window)

    def fill(weight: NDArray[Any], out: NDArray[Any]) -> None:
        fill_panels(weight[:, ::-1] if backwards else weight, tile, out)

    size = count, {1: "float32", 2: "int16", 4: "int8"}[tile.dot]
    return packed(step, tile, (tile.width, tile.dot, backwards), size, fill, plan)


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
