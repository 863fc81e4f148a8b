"""Which algorithm, tile and block a convolution gets. The rules depend on shapes alone, never on a clock.

The algorithm decides the result's last bits, so it may not depend on the threads either, nor on the
output channels, which change when two convolutions are joined. Tiles and blocks change no bit.
"""

from typing import NamedTuple

from npyolo_kernels.cpu.schemes import F4, F4_STRIDE2, F6, Scheme
from npyolo_kernels.cpu.target import Shape
from npyolo_kernels.steps import Convolve, View, pieces, round_up

PASS_WEIGHTS = 6144  # Floats: 24 kB leaves room for the inputs in a 32 kB first-level cache.
DIRECT_BLOCK = 120  # Pixels that share each pass.
STEM_BLOCK = 2  # Output rows, whose input rows fit the first-level cache.


class Cut(NamedTuple):
    """A step's chunks are `blocks` of `block` pixels or patches, times `shares` of `panels` panels."""

    block: int
    blocks: int
    shares: int
    panels: int


def patches(dst: View, side: int) -> int:
    return pieces(dst.height, side) * pieces(dst.width, side)


def scheme_for(step: Convolve) -> Scheme | None:
    """Winograd's scheme for the step, or None for direct convolution.

    A scheme's weights are 4 (F4), 7.1 (F6) or 9 (stride 2) times as large as the filter, and are read from
    memory for every picture. That pays only if enough patches share them, and the transforms pay only
    on enough channels. The widest layers keep their small weights, which saves the most memory.

    F6 rounds five times as much as F4, and the more so the more channels it sums. Up to 32 that does not
    show at the network's end. Up to 96 a layer stays under 1e-5, which will do where little follows it.
    """
    if step.direct or step.before or (step.filter.shape[2:], step.padding, step.dilation) != ((3, 3), (1, 1), (1, 1)):
        return None
    channels, pixels = step.src.channels, step.dst.height * step.dst.width
    if step.stride == (1, 1) and 8 <= channels <= (96 if step.late else 32) and pixels >= 3600:
        return F6
    if step.stride == (1, 1) and 8 <= channels <= 512 and pixels >= 80:
        return F4
    if step.stride == (2, 2) and 32 <= channels <= 256 and pixels >= (400 if channels <= 128 else 900):
        return F4_STRIDE2
    return None


def tile_for(channels: int, tiles: list[Shape]) -> Shape:
    """The tile that wastes the least on padding, allowing for the extra loads of a narrow one."""
    return min(tiles, key=lambda tile: round_up(channels, tile.width) * (1 + 0.15 / min(tile.vecs, 4)))


def passes(taps: int, channels: int, tile: Shape) -> tuple[int, int]:
    """The taps and channels of one pass of direct convolution."""
    depth = PASS_WEIGHTS // tile.width
    if channels <= depth:
        return pieces(taps, pieces(taps, depth // channels)), channels
    return 1, round_up(pieces(channels, pieces(channels, depth)), tile.run)


def direct_cut(step: Convolve, tile: Shape, threads: int) -> Cut:
    return _cut(step.dst.height * step.dst.width, DIRECT_BLOCK, step.dst.channels, tile, threads)


def winograd_cut(step: Convolve, scheme: Scheme, tile: Shape, threads: int) -> Cut:
    """A small block stays in the second-level cache. Large weights do not, and a longer block reads them less."""
    weights = scheme.patch**2 * step.src.channels * step.dst.channels
    block = 10 if weights < 80_000 else 20 if weights < 500_000 else 30
    return _cut(patches(step.dst, scheme.side), block, step.dst.channels, tile, threads)


def _cut(count: int, block: int, channels: int, tile: Shape, threads: int) -> Cut:
    """Of the cuts into blocks of about that size or less, the one with which the threads finish first."""
    panels, fewest = pieces(channels, tile.width), max(1, round(count / block))

    def even(blocks: int, shares: int) -> Cut:
        size, some = round_up(pieces(count, blocks), tile.rows), pieces(panels, shares)
        return Cut(size, pieces(count, size), pieces(panels, some), some)

    def duration(cut: Cut) -> float:
        """Each chunk also fetches its weights (as 4 more pixels would cost) and its inputs (as 12 more channels)."""
        return pieces(cut.blocks * cut.shares, threads) * (cut.block + 4) * (cut.panels * tile.width + 12)

    cuts = (even(fewest + more, shares) for more in range(threads) for shares in range(1, min(panels, threads) + 1))
    return min(cuts, key=duration)
