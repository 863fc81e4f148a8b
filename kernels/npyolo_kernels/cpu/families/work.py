"""The cut of a convolution into chunks. Its items are pixels, or for Winograd's algorithm square patches of them."""

from typing import NamedTuple

from npyolo_kernels import steps
from npyolo_kernels.cpu.calls import Call, Pointer
from npyolo_kernels.cpu.families.lowering import Lowering
from npyolo_kernels.cpu.families.sparse import lower_choose
from npyolo_kernels.cpu.target import Shape
from npyolo_kernels.steps import pieces, round_up


class Work(NamedTuple):
    """A chunk is one block of the items times one share of the panels."""

    items: int
    block: int  # Items in a block.
    panels: int
    shares: int  # How many parts the panels are split into.
    share: int  # Panels in a share.
    is_sparse: bool  # Whether to do only the items that an earlier call has listed.
    count: Pointer  # Where that call leaves the length of its list,
    chosen: Pointer  # and the items' indices.
    even: int  # The listed items are cut into a multiple of this many blocks, so that each thread gets as many.
    tile_rows: int  # Such a block's size is rounded up to a multiple of this.

    @property
    def chunks(self) -> int:
        return round_up(pieces(self.items, self.block), self.even) * self.shares


def cut(
    step: steps.Convolve, side: int, block: int, tile: Shape, plan: Lowering, pictures: int = 1
) -> tuple[Work, list[Call]]:
    """Of the cuts into blocks of about `block` items or fewer, the one with which the threads finish first.

    An item is `side` pixels square. The cut changes no bit of the result. A sparse step also gets the call that must
    run before it, to list its items.
    """
    items, threads = pictures * pieces(step.dst.height, side) * pieces(step.dst.width, side), plan.threads
    panels, fewest = pieces(step.dst.channels, tile.width), max(1, round(items / block))
    count = plan.handover(1 + items if step.only else 0)
    chosen = count._replace(offset=count.offset + 8)

    def into(blocks: int, shares: int) -> Work:
        size, share = round_up(pieces(items, blocks), tile.rows), pieces(panels, shares)
        shares = pieces(panels, share)
        rounds = pieces(threads, shares) if step.only else 1
        return Work(items, size, panels, shares, share, bool(step.only), count, chosen, rounds, tile.rows)

    def duration(work: Work) -> float:
        """An estimate. A chunk's weights cost as much to fetch as 4 more items, and its inputs as 12 more channels."""
        return pieces(work.chunks, threads) * (work.block + 4) * (work.share * tile.width + 12)

    cuts = (into(fewest + more, shares) for more in range(threads) for shares in range(1, min(panels, threads) + 1))
    if not step.only:
        return min(cuts, key=duration), []
    # The list's length is not known yet. A small map has too few to share out, so its panels are split instead.
    work = into(fewest, min(panels, threads) if fewest <= threads else 1)
    return work, [lower_choose(step.only, side, count, chosen, plan)]


def share(work: Work, chunk: int) -> tuple[int, int, int, int]:
    """A chunk's first item and how many it has, which may be none; and its first panel and the one after its last."""
    block, part = divmod(chunk, work.shares)
    items, size = work.items, work.block
    if work.is_sparse:
        items = work.count[0]
        blocks = pieces(pieces(max(items, 1), size), work.even) * work.even
        size = pieces(pieces(items, blocks), work.tile_rows) * work.tile_rows
    first = block * size
    return first, min(size, items - first), part * work.share, min((part + 1) * work.share, work.panels)
