"""Which algorithm, tile and block a convolution gets. The rules depend on shapes alone, never on a clock.

The algorithm decides the result's last bits, so it may not depend on the threads either, nor (at stride 1)
on the output channels, which change when two convolutions are joined. Tiles and blocks change no bit.
"""

from typing import NamedTuple

from npyolo_kernels.cpu import schemes
from npyolo_kernels.cpu.schemes import Scheme
from npyolo_kernels.cpu.table import round_up
from npyolo_kernels.cpu.target import Shape
from npyolo_kernels.steps import Convolve, View

K = dict(PASS=6144, DBLOCK=96, WBLOCK=100_000, WMIN=25, S1="f4", S2=0, STEM=2)


class Cut(NamedTuple):
    """A step's chunks are `blocks` of `block` pixels or patches, times `shares` of `panels` panels."""

    block: int
    blocks: int
    shares: int
    panels: int


def pieces(number: int, size: int) -> int:
    return -(-number // size)


def patches(dst: View, side: int) -> int:
    return pieces(dst.height, side) * pieces(dst.width, side)


def scheme_for(step: Convolve) -> Scheme | None:
    """Winograd's scheme for the step, or None for direct convolution."""
    if step.direct or step.before or (step.filter.shape[2:], step.padding, step.dilation) != ((3, 3), (1, 1), (1, 1)):
        return None
    if step.src.channels < 8:
        return None
    if step.stride == (1, 1) and patches(step.dst, 4) >= 4:
        return next(s for s in schemes.SCHEMES if s.name == K["S1"])
    if step.stride == (2, 2) and K["S2"] and step.src.channels >= K["S2"]:
        return schemes.F4_STRIDE2
    return None


def tile_for(channels: int, tiles: list[Shape]) -> Shape:
    """The tile that wastes the least on padding, allowing for the extra loads of a narrow one."""
    return min(tiles, key=lambda tile: round_up(channels, tile.width) * (1 + 0.15 / tile.vecs))


def passes(taps: int, channels: int, tile: Shape) -> tuple[int, int]:
    """The taps and channels of one pass of direct convolution, whose weights fit the first-level cache."""
    depth = K["PASS"] // tile.width
    if channels <= depth:
        return pieces(taps, pieces(taps, depth // channels)), channels
    return 1, round_up(pieces(channels, pieces(channels, depth)), tile.run)


def direct_cut(step: Convolve, tile: Shape, threads: int) -> Cut:
    return _cut(step.dst.height * step.dst.width, K["DBLOCK"], step.dst.channels, tile, threads)


def winograd_cut(step: Convolve, scheme: Scheme, tile: Shape, threads: int) -> Cut:
    fit = K["WBLOCK"] // (scheme.patch**2 * (step.src.channels + tile.width))
    return _cut(patches(step.dst, scheme.side), max(fit, K["WMIN"]), step.dst.channels, tile, threads)


def _cut(count: int, most: int, channels: int, tile: Shape, threads: int) -> Cut:
    """Even blocks of about `most`. Where those are too few to keep the threads busy, the panels are shared out."""
    panels = pieces(channels, tile.width)
    blocks = max(1, round(count / most))
    shares = min(panels, pieces(threads, blocks))
    blocks = round_up(blocks, pieces(threads, shares))
    block = round_up(pieces(count, blocks), tile.rows)
    return Cut(block, pieces(count, block), pieces(panels, pieces(panels, shares)), pieces(panels, shares))
