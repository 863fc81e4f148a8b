"""Direct convolution: a matrix product whose left matrix, im2col, is read in place.

    out[pixel, n] = bias[n] + sum over (tap, c) of src[pixel + tap, c] * weights[tap, c, n]

With channels last, the part of an im2col row that belongs to one tap is one pixel of the source. So a
pointer for each pixel and tap stands in for the matrix, and padding is a pointer to zeros. The weights
are packed in panels as wide as the tile, in the order in which they are read:

    panel 0: | tap 0, c 0: n 0..width | tap 0, c 1: n 0..width | ... | tap 1, c 0: n 0..width | ...
    panel 1: | tap 0, c 0: n width..2 width | ...

Bytes go the same way, but that four input channels lie together wherever one float would. On a CPU that
has a dot product only for 16-bit integers, a block's inputs are first widened to those, once for all panels, and
each pass of weights once for all tiles.
"""

from math import prod
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from npyolo_kernels import steps
from npyolo_kernels.cpu.calls import Call, Pointer, Scratch, for_integers, outline
from npyolo_kernels.cpu.families.epilogue import Epilogue, epilogue, epilogue_of
from npyolo_kernels.cpu.families.maps import PIXELS_AHEAD, Axis, Map, Rows, Tile, at, axes, flops_of, map_of
from npyolo_kernels.cpu.families.panels import (
    Weights,
    Work,
    cut,
    depth_of,
    finished,
    first_sums,
    panels,
    share,
    widen_panel,
)
from npyolo_kernels.cpu.lowering import Lowering
from npyolo_kernels.cpu.table import ALONE, Group
from npyolo_kernels.cpu.target import Shape, best_tile
from npyolo_kernels.steps import pieces, round_up

if TYPE_CHECKING:
    from npyolo_kernels.cpu.dialect import (
        a_line,
        address,
        full,
        listed,
        load,
        masked_load,
        outer,
        outer_run,
        prefetch,
        spaced,
        store,
    )

DST, RESIDUAL, ADDEND, TAPS = range(4)  # The lines of a chunk's table of pointers.
PASS_WEIGHTS = 6144  # Groups of 32 bits: 24 kB leaves room for the inputs in a 32 kB first-level cache.
BLOCK = 120  # Pixels that share each pass.
FEW = 8  # So few pixels wait for their weights, and any do on a board. float16 then stays so, and gives the same bits.


class Convolve(NamedTuple):
    src: Map
    addend: Map
    epilogue: Epilogue
    down: Axis
    across: Axis
    weights: Weights
    zeros: Pointer  # One pixel of padding.
    work: Work
    group: Group  # In one of several pictures, each pixel is followed by the same pixel of the next.
    channels: int  # The source's, as the weights are packed.
    taps: int  # One pass over the block covers this many taps,
    depth: int  # and this many channels of each.
    table: Pointer
    inputs: Pointer  # Scratch for the widened inputs, or else any pointer of the source's type.
    wide: Pointer  # For one pass of narrow weights.
    sums: Pointer
    sums_step: int  # The tile width, or 0 where a single pass lets all tiles use the same place.


def lower(step: steps.Convolve, src: steps.View, plan: Lowering, widened: bool = False) -> list[Call]:
    scratch, tiles = Scratch(), plan.target.tiles(winograd=widened, integers=step.filter.scale is not None)
    tile, taps = best_tile(step.dst.channels, tiles), prod(step.filter.shape[2:])
    group = ALONE if step.only or step.clips else plan.group  # Marks and counters are each picture's own.
    work, calls = cut(step, 1, BLOCK, tile, plan, group.pictures)
    halves = plan.library.is_prebuilt or group.pictures * step.dst.height * step.dst.width <= FEW
    weights = panels(step, tile, plan, halves=halves)
    channels, most = depth_of(step.filter), PASS_WEIGHTS // tile.width * tile.dot
    if channels <= most:
        one_pass = pieces(taps, pieces(taps, most // channels)), channels
    else:
        one_pass = 1, round_up(pieces(channels, pieces(channels, most)), tile.run)
    row = Convolve(
        *(map_of(src), map_of(step.addend), epilogue_of(step, plan), *axes(step), weights),
        *(padding_of(src, plan), work, group, channels, *one_pass),
        table=scratch.take((TAPS + taps) * work.block, "int64"),
        inputs=scratch.take(taps * work.block * channels + steps.LINE, "int16") if widened else map_of(src).data,
        wide=scratch.take(weights.narrow * prod(one_pass) * tile.width, weights.data.dtype),
        sums=scratch.take(work.block * tile.width, tile.dtype),
        sums_step=0 if one_pass == (taps, channels) else tile.width,
    )
    chunks, is_for_all = work.blocks * work.shares, group is plan.group
    return [*calls, Call(convolve, tile, row, chunks, scratch.size, flops_of(step), tiles, is_for_all)]


def is_worth_widening(step: steps.Convolve, plan: Lowering) -> bool:
    """Otherwise each byte is widened inside the loop, every time that it is used. The copy must fit the cache."""
    return plan.target.tiles(integers=True)[0].instruction == "pmaddwd" and prod(step.filter.shape[1:]) <= 1536


def padding_of(src: steps.View, plan: Lowering) -> Pointer:
    """A pixel whose values are zero, with room to read a vector past its end."""
    pixel = np.zeros(src.channels + steps.LINE, src.dtype)
    pixel[: src.channels] = src.grid.zero if src.grid else 0
    return plan.constant(pixel)


def multiply(tile: Shape, sums: Tile, x: Rows, weights: Pointer, depth: int, ahead: Pointer, pace: int) -> Tile:
    """sums + x[:, :depth] @ weights[:depth]: the loop in which the network spends its time.

    Meanwhile it prefetches from `ahead`, `pace` elements for each channel, the weights that are needed next.
    """
    c, line = 0, a_line(weights)
    while c + tile.run <= depth:
        sums = outer_run(tile, sums, x + c, weights + c * tile.width)
        if tile.vecs > 1:  # A prefetch for each cache line in a row of weights. The tests are on constants.
            prefetch(ahead + c * pace)
        if tile.width * tile.dot > line:
            prefetch(ahead + (c * pace + line))
        if tile.width * tile.dot > 2 * line:
            prefetch(ahead + (c * pace + 2 * line))
            prefetch(ahead + (c * pace + 3 * line))
        c += tile.run
    while c < depth:
        sums = outer(tile, sums, x + c, weights + c * tile.width)
        c += tile.dot
    return sums


@outline
def locate(a: Convolve, first: int, count: int, tile_rows: int) -> None:
    """Fill the table for `count` output pixels, and repeat the last one to complete the last tile."""
    src, dst, block = a.src, a.epilogue.dst, a.work.block
    done = 0
    while done < count:
        pixel, picture = divmod(a.work.chosen[1 + first + done] if a.work.sparse else first + done, a.group.pictures)
        y, x = divmod(pixel, dst.width)
        run = 1 if a.work.sparse or a.group.pictures > 1 else min(dst.width - x, count - done)
        shift = picture * a.group.stride
        table = a.table + done
        for p in range(run):
            table[DST * block + p] = address(at(dst, y, x + p)) + shift
        for p in range(run if a.epilogue.residual.channels else 0):
            table[RESIDUAL * block + p] = address(at(a.epilogue.residual, y, x + p)) + shift
        for p in range(run if a.addend.channels else 0):
            coarse_y = divmod(y * a.addend.height, dst.height)[0]
            coarse_x = divmod((x + p) * a.addend.width, dst.width)[0]
            table[ADDEND * block + p] = address(at(a.addend, coarse_y, coarse_x)) + shift
        table += TAPS * block
        for i in range(a.down.size):
            src_y = y * a.down.stride + i * a.down.dilation - a.down.padding
            width = src.width if 0 <= src_y < src.height else 0
            for j in range(a.across.size):
                for p in range(run):
                    src_x = (x + p) * a.across.stride + j * a.across.dilation - a.across.padding
                    is_inside = (src_x >= 0) & (src_x < width)
                    table[p] = address(at(src, src_y, src_x)) + shift if is_inside else address(a.zeros)
                table += block
        done += run
    for p in range(count, pieces(count, tile_rows) * tile_rows):
        for line in range(TAPS + a.down.size * a.across.size):
            a.table[line * block + p] = a.table[line * block + count - 1]


def widen(sums: Pointer, tile: Shape, a: Convolve, count: int) -> None:
    """Floats are as wide as they need be."""


@for_integers(widen)
def widen_bytes(sums: Pointer, tile: Shape, a: Convolve, count: int) -> None:
    """For a tile of 16-bit integers, copy what the table points to into those, and point there instead."""
    vector, out = tile.vector.shorts, a.inputs
    for tap in range(a.down.size * a.across.size if tile.dot == 2 else 0):
        entry = a.table + (TAPS + tap) * a.work.block
        for p in range(count):
            pixel = listed(vector, entry + p, a.src.data)
            for v in range(pieces(a.channels, vector.lanes)):
                store(out + v * vector.lanes, 0, masked_load(vector, pixel + v * vector.lanes, vector.lanes))
            entry[p] = address(out)
            out += a.channels


def is_all_padding(tile: Shape, entries: Pointer, zeros: int) -> bool:
    """Most of a tiny map's taps are."""
    found: bool = entries[0] == zeros
    for r in range(1, tile.rows if found else 0):
        found &= entries[r] == zeros
    return found


def finish_tile(tile: Shape, a: Convolve, sums: Pointer, pixel: int, channel: int) -> None:
    """A column at a time, because the activation needs the registers that the whole tile would fill."""
    table, block, column = a.table + pixel, a.work.block, tile.column.floats
    dst = listed(tile, table + DST * block, a.epilogue.dst.data)
    residual = listed(tile, table + RESIDUAL * block, a.epilogue.residual.data)
    for v in range(pieces(min(tile.width, a.epilogue.dst.channels - channel), tile.lanes)):
        n = channel + v * tile.lanes
        values = finished(load(tile.column, sums + v * tile.lanes, tile.width), column, a.weights, n)
        if a.addend.channels:
            addend = listed(tile, table + ADDEND * block, a.addend.data)
            values += masked_load(column, addend + n, a.addend.channels - n)
        epilogue(column, values, a.epilogue, dst, residual, n, PIXELS_AHEAD)


class Pass(NamedTuple):
    """A part of one panel's weights."""

    weights: Pointer
    channel: int  # The panel's first.
    tap: int
    taps: int
    c: int
    depth: int
    is_first: bool  # Of the chunk's panels, and so the one that brings the inputs into the cache.


def multiply_tile(tile: Shape, a: Convolve, p: Pass, pixel: int, place: Pointer, ahead: Pointer, pace: int) -> None:
    """Add one pass to the sums of the tile that starts at that pixel of the block."""
    sums = first_sums(p.weights, tile, a.weights, p.channel) if p.tap + p.c == 0 else load(tile, place, tile.width)
    for k in range(p.taps):
        entries = a.table + ((TAPS + p.tap + k) * a.work.block + pixel)
        if tile.dot == 1 and is_all_padding(tile, entries, address(a.zeros)):
            continue
        x = listed(tile, entries, a.inputs)
        for line in range(pieces(p.depth, a_line(x)) if p.is_first and tile.dot != 2 else 0):
            prefetch(x + (p.c + PIXELS_AHEAD * a.across.stride * a.src.pixel + line * a_line(x)))
        sums = multiply(
            tile, sums, x + p.c, p.weights + k * p.depth * tile.width, p.depth, ahead + k * p.depth * pace, pace
        )
    store(place, tile.width, sums)


def convolve(tile: Shape, a: Convolve, chunk: int) -> None:
    """One block of pixels times one share of the panels.

    Each panel is taken in passes small enough for the first-level cache, and every tile of the block
    uses a pass before the next is loaded. Between passes the sums wait in scratch, so each output is
    summed in the same order whatever the tile, the block or the number of threads.
    """
    first, count, first_panel = share(a.work, a.group.pictures * a.epilogue.dst.height * a.epilogue.dst.width, chunk)
    if count <= 0:
        return
    locate(a, first, count, tile.rows)
    taps, channels, tiles = a.down.size * a.across.size, a.channels, pieces(count, tile.rows)
    widen(a.sums, tile, a, tiles * tile.rows)
    narrow = a.weights.narrow if tile.dot < 4 else 0
    pace, width = pieces(tile.width >> narrow, tiles), tile.width >> narrow
    weights = a.weights.data + first_panel * taps * channels * width
    for panel in range(first_panel, min(first_panel + a.work.panels, pieces(a.epilogue.dst.channels, tile.width))):
        tap = c = 0
        while tap < taps:
            n, some, depth = panel * tile.width, min(a.taps, taps - tap), min(a.depth, channels - c)
            if narrow:
                widen_panel(a.wide, tile, weights, some * depth * tile.width, a.weights.scale + n)
            p = Pass(a.wide if narrow else weights, n, tap, some, c, depth, panel == first_panel)
            weights += some * depth * width
            tap, c = (tap, c + p.depth) if c + p.depth < channels else (tap + p.taps, 0)
            for t in range(tiles):
                pixel, ahead = t * tile.rows, weights + t * p.taps * p.depth * pace
                place = a.sums + pixel * a.sums_step
                if tile.short.rows < tile.rows and count - pixel <= tile.short.rows:  # It counts on a tiny map.
                    multiply_tile(tile.short, a, p, pixel, place, ahead, pace)
                else:
                    multiply_tile(tile, a, p, pixel, place, ahead, pace)
                if tap == taps:
                    finish_tile(tile, a, place, pixel, p.channel)


class Peak(NamedTuple):
    repeats: int
    inputs: Pointer
    packed: Pointer
    sums: Pointer


def peak(tile: Shape, a: Peak, chunk: int) -> None:
    """The inner loop alone, on 64 channels that stay in the cache: as fast as this core multiplies and adds."""
    sums = full(tile, 0)
    for _ in range(a.repeats):
        sums = multiply(tile, sums, spaced(tile, a.inputs, 64, tile.rows), a.packed, 64, a.packed, 0)
    store(a.sums, tile.width, sums)
