"""A filter's weights in panels as wide as a tile, and the cut of a convolution into chunks."""

from math import prod
from typing import NamedTuple

from npyolo_kernels import steps
from npyolo_kernels.cpu.calls import Address, Call, Pointer
from npyolo_kernels.cpu.families import marks
from npyolo_kernels.cpu.lowering import Lowering
from npyolo_kernels.cpu.target import Shape
from npyolo_kernels.steps import pieces, round_up


def fill_panels(filter: steps.Filter, width: int, weights: steps.Floats, biases: steps.Floats) -> None:
    """Lay (out, in, height, width) weights out as (panel, tap, in, `width` outputs), padded with zeros."""
    weight, bias = filter.load()
    biases[: len(bias)], biases[len(bias) :] = bias, 0
    taps = weight.reshape(*weight.shape[:2], -1)
    for panel, packed in enumerate(weights.reshape(-1, taps.shape[2], taps.shape[1], width)):
        some = taps[panel * width : (panel + 1) * width]
        packed[..., : len(some)] = some.T
        packed[..., len(some) :] = 0


def panels(filter: steps.Filter, width: int, plan: Lowering) -> list[Address]:
    """The packed weights and bias."""
    outputs = round_up(filter.shape[0], width)
    sizes = (outputs * prod(filter.shape[1:]), "float32"), (outputs, "float32")
    return plan.packed((filter, width), sizes, lambda *arrays: fill_panels(filter, width, *arrays))


class Work(NamedTuple):
    """The chunks are `blocks` of `block` pixels or patches, times `shares` of `panels` panels."""

    block: int
    blocks: int
    shares: int
    panels: int
    sparse: int  # Whether to do only the pixels or patches in `chosen`.
    chosen: Pointer  # Their count, then their indices.


def cut(step: steps.Convolve, side: int, block: int, tile: Shape, plan: Lowering) -> tuple[Work, list[Call]]:
    """Of the cuts into blocks of about so many patches or less, the one with which the threads finish first.

    It changes no bit of the result. A sparse step needs a call before it, which chooses its patches.
    """
    count, threads = pieces(step.dst.height, side) * pieces(step.dst.width, side), plan.threads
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
