"""Direct convolution: a matrix product whose left matrix, im2col, is read in place.

    out[pixel, n] = bias[n] + sum over (tap, c) of src[pixel + tap, c] * weights[tap, c, n]

With channels last, the part of an im2col row that belongs to one tap is one pixel of the source. So a
pointer for each pixel and tap stands in for the matrix, and padding is a pointer to zeros. The weights
are packed in panels as wide as the tile, in the order in which they are read:

    panel 0: | tap 0, c 0: n 0..width | tap 0, c 1: n 0..width | ... | tap 1, c 0: n 0..width | ...
    panel 1: | tap 0, c 0: n width..2 width | ...
"""

from npyolo_kernels.cpu import arguments
from npyolo_kernels.cpu.arguments import Floats
from npyolo_kernels.cpu.code.language import divide, inline, least, outline, pieces
from npyolo_kernels.cpu.code.maps import PIXELS_AHEAD, at, finish
from npyolo_kernels.cpu.code.memory import gather, listed, load, prefetch, prefetch_channels, spaced, store
from npyolo_kernels.cpu.code.simd import Rows, Tile, full, outer, outer_run
from npyolo_kernels.cpu.target import Shape
from npyolo_kernels.steps import LINE

DST, AFTER, BEFORE, TAPS = range(4)  # The lines of a chunk's table of pointers.


@inline
def multiply(tile: Shape, sums: Tile, x: Rows, weights: Floats, depth: int, ahead: Floats, pace: int) -> Tile:
    """sums + x[:, :depth] @ weights[:depth]: the loop in which the network spends its time.

    Meanwhile it prefetches from `ahead`, `pace` floats for each channel, the weights that are needed next.
    """
    c = 0
    while c + tile.run <= depth:
        sums = outer_run(sums, x + c, weights + c * tile.width)
        if tile.vecs > 1:  # A prefetch for each cache line in a row of weights. The tests are on constants.
            prefetch(ahead + c * pace)
        if tile.width > LINE:
            prefetch(ahead + (c * pace + LINE))
        if tile.width > 2 * LINE:
            prefetch(ahead + (c * pace + 2 * LINE))
            prefetch(ahead + (c * pace + 3 * LINE))
        c += tile.run
    while c < depth:
        sums = outer(sums, x + c, weights + c * tile.width)
        c += 1
    return sums


@inline
def share(work: arguments.Work, total: int, chunk: int) -> tuple[int, int, int]:
    """A chunk's first pixel or patch, how many it has (maybe none), and its first panel."""
    block, part = divide(chunk, work.shares)
    first = block * work.block
    return first, least(work.block, (work.chosen[0] if work.sparse else total) - first), part * work.panels


@outline
def locate(a: arguments.Convolve, first: int, count: int, tile_rows: int) -> None:
    """Fill the table for `count` output pixels, and repeat the last one to complete the last tile."""
    src, dst, block = a.src, a.end.dst, a.work.block
    done = 0
    while done < count:
        y, x = divide(a.work.chosen[1 + first + done] if a.work.sparse else first + done, dst.width)
        run = 1 if a.work.sparse else least(dst.width - x, count - done)
        table = a.table + done
        for p in range(run):
            table[DST * block + p] = at(dst, y, x + p)
        for p in range(run if a.end.after.channels else 0):
            table[AFTER * block + p] = at(a.end.after, y, x + p)
        for p in range(run if a.before.channels else 0):
            coarse_y = divide(y * a.before.height, dst.height)[0]
            table[BEFORE * block + p] = at(a.before, coarse_y, divide((x + p) * a.before.width, dst.width)[0])
        table += TAPS * block
        for i in range(a.down.size):
            src_y = y * a.down.stride + i * a.down.dilation - a.down.padding
            width = src.width if 0 <= src_y < src.height else 0
            for j in range(a.across.size):
                for p in range(run):
                    src_x = (x + p) * a.across.stride + j * a.across.dilation - a.across.padding
                    table[p] = at(src, src_y, src_x) if (src_x >= 0) & (src_x < width) else a.zeros
                table += block
        done += run
    for p in range(count, pieces(count, tile_rows) * tile_rows):
        for line in range(TAPS + a.down.size * a.across.size):
            a.table[line * block + p] = a.table[line * block + count - 1]


@inline
def finish_tile(tile: Shape, a: arguments.Convolve, sums: Floats, pixel: int, channel: int) -> None:
    """A column at a time, because the activation needs the registers that the whole tile would fill."""
    table, block = a.table + pixel, a.work.block
    dst, after = listed(tile, table + DST * block), listed(tile, table + AFTER * block)
    for v in range(pieces(least(tile.width, a.end.dst.channels - channel), tile.lanes)):
        n = channel + v * tile.lanes
        column = load(tile.column, sums + v * tile.lanes, tile.width)
        if a.before.channels:
            column += gather(tile.column, listed(tile, table + BEFORE * block) + n, a.before.channels - n)
        finish(tile.column, column, a.end, dst, after, n, PIXELS_AHEAD)


def convolve(tile: Shape, a: arguments.Convolve, chunk: int) -> None:
    """One block of pixels times one share of the panels.

    Each panel is taken in passes small enough for the first-level cache, and every tile of the block
    uses a pass before the next is loaded. Between passes the sums wait in scratch, so each output is
    summed in the same order whatever the tile, the block or the number of threads.
    """
    first, count, first_panel = share(a.work, a.end.dst.height * a.end.dst.width, chunk)
    if count <= 0:
        return
    locate(a, first, count, tile.rows)
    taps, channels, tiles = a.down.size * a.across.size, a.src.channels, pieces(count, tile.rows)
    pace = pieces(tile.width, tiles)
    weights = a.weights + first_panel * taps * channels * tile.width
    for panel in range(first_panel, least(first_panel + a.work.panels, pieces(a.end.dst.channels, tile.width))):
        tap = c = 0
        while tap < taps:
            pass_taps, depth = least(a.taps, taps - tap), least(a.depth, channels - c)
            last = tap + pass_taps == taps and c + depth == channels
            ahead = next_weights = weights + pass_taps * depth * tile.width
            for t in range(tiles):
                place = a.sums + t * tile.rows * a.sums_step
                if tap + c == 0:
                    sums = full(tile, load(tile.row, a.bias + panel * tile.width, 0))
                else:
                    sums = load(tile, place, tile.width)
                for k in range(pass_taps):
                    x = listed(tile, a.table + ((TAPS + tap + k) * a.work.block + t * tile.rows))
                    if panel == first_panel:
                        prefetch_channels(x + (c + PIXELS_AHEAD * a.across.stride * a.src.pixel), depth)
                    sums = multiply(tile, sums, x + c, weights + k * depth * tile.width, depth, ahead, pace)
                    ahead += depth * pace
                store(place, tile.width, sums)
                if last:
                    finish_tile(tile, a, place, t * tile.rows, panel * tile.width)
            weights = next_weights
            tap, c = (tap, c + depth) if c + depth < channels else (tap + pass_taps, 0)


def peak(tile: Shape, a: arguments.Peak, chunk: int) -> None:
    """The inner loop alone, on 64 channels that stay in the cache: as fast as this core multiplies and adds."""
    sums = full(tile, 0.0)
    for _ in range(a.repeats):
        sums = multiply(tile, sums, spaced(tile, a.scratch, 64, tile.rows), a.scratch, 64, a.scratch, 0)
    store(a.scratch, tile.width, sums)
