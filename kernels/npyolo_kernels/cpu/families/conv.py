"""Direct convolution: a matrix product whose left matrix, im2col, is read in place.

    out[pixel, n] = bias[n] + sum over (tap, c) of src[pixel + tap, c] * weights[tap, c, n]

A *tap* is one position in the filter's window: a 3x3 filter has nine. With channels last, the part of an im2col row
that belongs to one tap is one pixel of the source. So a pointer for each pixel and tap stands in for the matrix, and
padding is a pointer to zeros.

The work is cut up three times, so that what is used again is still near:

    a tile    a few pixels times a few output channels, whose sums stay in registers while the inner loop runs
    a pass    as many of one panel's weights as fit the first-level cache; all tiles of a block use them in turn
    a chunk   a *block* of pixels times some of the panels: what one thread takes at a time

A *panel* is the weights of as many output channels as a tile is wide, packed in the order in which they are read:

    panel 0: | tap 0, c 0: n 0..width | tap 0, c 1: n 0..width | ... | tap 1, c 0: n 0..width | ...
    panel 1: | tap 0, c 0: n width..2 width | ...

`tile` describes the tile: `rows` pixels by `width` output channels, which lie in `vecs` vectors of `lanes` numbers.
`tile.column`, `tile.vector` and `tile.short` are smaller ones: one vector wide, a single vector, and with fewer rows.
`tile.dot` is how many input channels one instruction takes, which for floats is 1. `pieces` divides and rounds up.

The float32 path comes first, from `convolve` down to the inner loop, and then `lower`, which sets it up. Four
variations follow, each entered by one line of that path: bytes, sparse pixels, groups of pictures and late weights.

Python never runs a kernel. Numba compiles it, and supplies the words that are imported below only for their types.
Every field of `tile` is then a constant, so an `if` on one costs nothing. Helpers are inlined unless marked `@outline`.
"""

from math import prod
from typing import TYPE_CHECKING, NamedTuple

from npyolo_kernels import steps
from npyolo_kernels.cpu.calls import ALONE, Call, Group, Pointer, Scratch, for_integers, kernel, outline
from npyolo_kernels.cpu.families.epilogue import Epilogue, epilogue, epilogue_of
from npyolo_kernels.cpu.families.lowering import Lowering
from npyolo_kernels.cpu.families.maps import (
    FLOATS_A_LINE,
    PIXELS_AHEAD,
    Axis,
    Map,
    Rows,
    Tile,
    at,
    axes,
    flops_of,
    map_of,
    padding_of,
)
from npyolo_kernels.cpu.families.weights import Weights, depth_of, expand, finished, first_sums, in_panels
from npyolo_kernels.cpu.families.work import Work, cut, share
from npyolo_kernels.cpu.target import Shape, best_tile
from npyolo_kernels.steps import pieces, round_up

if TYPE_CHECKING:
    from npyolo_kernels.cpu.compiling.dialect import (
        a_line,  # How many of a pointer's elements fill a cache line.
        address,  # A pointer as an integer.
        listed,  # A pointer for each row of a tile, read from a list of addresses.
        load,  # A tile from memory, given the step from one of its rows to the next.
        masked_load,  # A vector from each of a tile's pointers, but only so many of its lanes.
        outer,  # sums += (one input channel of each pixel) * (one row of weights)
        outer_run,  # The same for `tile.run` input channels, unrolled.
        prefetch,  # Start fetching a cache line that is needed soon.
        prefetch_to_write,  # The same for a line that is soon to be written.
        store,
    )

BLOCK = 120  # About so many pixels share each pass.
PASS_WEIGHTS = 6144  # Floats in a pass: 24 kB leaves room for the inputs in a 32 kB first-level cache.
DST, RESIDUAL, ADDEND, TAPS = range(4)  # The lines of the table of pointers. Tap k has the line TAPS + k.


class Convolve(NamedTuple):
    src: Map
    weights: Weights
    down: Axis  # The window's size, stride, padding and dilation, down the map
    across: Axis  # and across it.
    zeros: Pointer  # One pixel of padding.
    addend: Map  # Added before the activation, and upsampled if it is smaller than dst. Most steps have none.
    epilogue: Epilogue  # The activation, the residual and dst.
    work: Work  # Which pixels and panels each chunk has.
    channels: int  # The source's, as the weights are packed.
    pass_taps: int  # The taps in a pass.
    pass_depth: int  # The input channels in a pass. If they are not all of the source's, the pass has only one tap.
    table: Pointer  # Scratch: (lines, block) addresses, which say where each pixel of the block reads and writes.
    sums: Pointer  # Scratch: (block, tile width), where sums wait for the next pass, and then for the epilogue.
    # For the variations:
    inputs: Pointer  # src's data, or the scratch for widened bytes. The table's addresses are read as its type.
    group: Group  # The pictures that are convolved together: usually one.
    expanded: Pointer  # Scratch for one pass of late weights.


class Pass(NamedTuple):
    """A part of one panel's weights."""

    weights: Pointer
    channel: int  # The panel's first output channel.
    tap: int  # The first tap,
    taps: int  # and how many follow from it.
    c: int  # The first input channel,
    depth: int  # and how many follow from it.


@kernel
def convolve(tile: Shape, a: Convolve, chunk: int) -> None:
    """One block of pixels times some of the panels.

    Each output is summed tap by tap and channel by channel, whatever the tile, the block or the number of threads.
    So none of those changes a bit of the result.
    """
    first, count, first_panel, end_panel = share(a.work, chunk)
    if count <= 0:
        return
    taps, padded = a.down.size * a.across.size, pieces(count, tile.rows) * tile.rows
    locate(a, first, count, padded)
    if tile.dot == 2:
        widen_inputs(a.inputs, tile, a, padded)
    for panel in range(first_panel, end_panel):
        for i in range(pieces(taps, a.pass_taps)):
            for j in range(pieces(a.channels, a.pass_depth)):
                run_pass(tile, a, count, panel, i * a.pass_taps, j * a.pass_depth, panel == first_panel)
        finish_block(tile, a, count, panel * tile.width)


@outline
def locate(a: Convolve, first: int, count: int, padded: int) -> None:
    """Fill the table for `count` output pixels from `first` on. The last repeats up to `padded`: whole tiles."""
    width, block, done = a.epilogue.dst.width, a.work.block, 0
    if a.work.is_sparse:
        locate_sparse(a, first, count)
    elif a.group.pictures > 1:
        locate_group(a, first, count)
    else:
        while done < count:
            y, x = divmod(first + done, width)
            run = min(width - x, count - done)
            locate_run(a, a.table + done, y, x, run)
            done += run
    # A tile always computes all its rows. The spare ones redo the last pixel, so they touch only memory that is ours.
    for p in range(count, padded):
        for line in range(TAPS + a.down.size * a.across.size):
            a.table[line * block + p] = a.table[line * block + count - 1]


@outline
def locate_run(a: Convolve, table: Pointer, y: int, x: int, run: int) -> None:
    """Fill the table's columns for `run` neighbouring pixels of one row, from output pixel (y, x) on."""
    dst, addend, block = a.epilogue.dst, a.addend, a.work.block
    list_pixels(table + DST * block, dst, y, x, 1, run)
    list_pixels(table + RESIDUAL * block, a.epilogue.residual, y, x, 1, run)
    if addend.channels:
        addend_y = divmod(y * addend.height, dst.height)[0]
        for p in range(run):
            table[ADDEND * block + p] = address(at(addend, addend_y, divmod((x + p) * addend.width, dst.width)[0]))
    for i in range(a.down.size):
        src_y = y * a.down.stride + i * a.down.dilation - a.down.padding
        for j in range(a.across.size):
            src_x = x * a.across.stride + j * a.across.dilation - a.across.padding
            locate_tap(a, table + (TAPS + i * a.across.size + j) * block, src_y, src_x, run)


def locate_tap(a: Convolve, line: Pointer, y: int, x: int, run: int) -> None:
    """List one tap's source pixels as if the map had no edges. Then, from both ends, point those outside to zeros."""
    src, stride, left, right = a.src, a.across.stride, 0, run - 1
    list_pixels(line, src, y, x, stride, run)
    while left < run and (x + left * stride < 0 or not 0 <= y < src.height):
        line[left] = address(a.zeros)
        left += 1
    while right >= left and x + right * stride >= src.width:
        line[right] = address(a.zeros)
        right -= 1


def list_pixels(line: Pointer, map: Map, y: int, x: int, stride: int, run: int) -> None:
    """The addresses of `run` pixels, a stride apart from (y, x) on. A loop this plain does several at once."""
    place = address(at(map, y, x))
    step = address(at(map, y, x + stride)) - place
    for p in range(run):
        line[p] = place
        place += step


def run_pass(tile: Shape, a: Convolve, count: int, panel: int, tap: int, c: int, meets_inputs: bool) -> None:
    """Take every tile of the block through the pass that starts at that tap and input channel of the panel."""
    all_taps, channel = a.down.size * a.across.size, panel * tile.width
    taps, depth = min(a.pass_taps, all_taps - tap), min(a.pass_depth, a.channels - c)
    start, size = ((panel * all_taps + tap) * a.channels + c) * tile.width, taps * depth * tile.width
    weights = late_weights(tile, a, start, size, channel) if a.weights.is_late else a.weights.data + start
    p = Pass(weights=weights, channel=channel, tap=tap, taps=taps, c=c, depth=depth)
    # The next pass's weights follow in memory, and each tile prefetches an equal share of them while it multiplies.
    # Its share starts at `ahead`, and it moves on by `pace` bytes with each input channel.
    tiles, following = pieces(count, tile.rows), a.weights.bytes + (start + size) * a.weights.item_size
    pace = pieces(tile.width * a.weights.item_size, tiles)
    for t in range(tiles):
        pixel, ahead = t * tile.rows, following + t * taps * depth * pace
        if tap == 0 and c == 0:
            prefetch_tile(tile, a, pixel, channel)
        # Widened inputs were just written, and so are in the cache already.
        if tap == 0 and meets_inputs and tile.dot != 2:
            prefetch_inputs(tile, a, p, pixel)
        # If few pixels are left, a tile with fewer rows does them. On a tiny map that saves much of the work.
        if tile.short.rows < tile.rows and count - pixel <= tile.short.rows:
            multiply_tile(tile.short, a, p, pixel, ahead, pace)
        else:
            multiply_tile(tile, a, p, pixel, ahead, pace)


def prefetch_tile(tile: Shape, a: Convolve, pixel: int, channel: int) -> None:
    """Start to fetch the places that this tile is written to, once the whole block is summed."""
    table, block, e = a.table + pixel, a.work.block, a.epilogue
    line = a_line(e.dst.data)
    for i in range(pieces(tile.width, line)):
        prefetch_to_write(listed(tile, table + DST * block, e.dst.data) + (channel + i * line))
        if e.residual.channels:
            prefetch(listed(tile, table + RESIDUAL * block, e.residual.data) + (channel + i * line))


def prefetch_inputs(tile: Shape, a: Convolve, p: Pass, pixel: int) -> None:
    """Start to fetch the inputs of a later tile. Only a window's last taps are new: its neighbours read the others."""
    for i in range(max(a.down.size - a.down.stride, 0), a.down.size):
        for j in range(max(a.across.size - a.across.stride, 0), a.across.size):
            x = listed(tile, a.table + ((TAPS + i * a.across.size + j) * a.work.block + pixel), a.inputs)
            for line in range(pieces(p.depth, a_line(x))):
                prefetch(x + (p.c + PIXELS_AHEAD * a.across.stride * a.src.pixel + line * a_line(x)))


def multiply_tile(tile: Shape, a: Convolve, p: Pass, pixel: int, ahead: Pointer, pace: int) -> None:
    """Add one pass to the sums of the tile that starts at that pixel of the block."""
    place, is_start = a.sums + pixel * tile.width, p.tap == 0 and p.c == 0
    sums = first_sums(p.weights, tile, a.weights, p.channel) if is_start else load(tile, place, tile.width)
    for k in range(p.taps):
        entries = a.table + ((TAPS + p.tap + k) * a.work.block + pixel)
        # Only floats can skip the padding. A map of bytes pads with its zero point, and the bias expects that product.
        if tile.dot == 1 and is_all_padding(tile, entries, address(a.zeros)):
            continue
        x = listed(tile, entries, a.inputs) + p.c
        sums = multiply(tile, sums, x, p.weights + k * p.depth * tile.width, p.depth, ahead + k * p.depth * pace, pace)
    store(place, tile.width, sums)


def is_all_padding(tile: Shape, entries: Pointer, zeros: int) -> bool:
    """Whether this tap lies outside the map for all of the tile's pixels, as most taps of a tiny map do."""
    if entries[0] != zeros:
        return False
    found = True
    for r in range(1, tile.rows):
        found &= entries[r] == zeros
    return found


def multiply(tile: Shape, sums: Tile, x: Rows, weights: Pointer, depth: int, ahead: Pointer, pace: int) -> Tile:
    """sums + x[:, :depth] @ weights[:depth]: the loop in which the network spends its time.

    Meanwhile it prefetches the weights that are needed next, from `ahead` on, `pace` elements for each channel.
    """
    c, line = 0, a_line(ahead)
    while c + tile.run <= depth:
        sums = outer_run(tile, sums, x + c, weights + c * tile.width)
        # One prefetch for each cache line in a row of weights. A tile of one vector does none: it already has a load
        # for each multiply-add, and a prefetch would wait for the same unit of the CPU.
        if tile.vecs > 1:
            prefetch(ahead + c * pace)
        if tile.width > FLOATS_A_LINE:
            prefetch(ahead + (c * pace + line))
        if tile.width > 2 * FLOATS_A_LINE:
            prefetch(ahead + (c * pace + 2 * line))
            prefetch(ahead + (c * pace + 3 * line))
        c += tile.run
    while c < depth:
        sums = outer(tile, sums, x + c, weights + c * tile.width)
        c += tile.dot
    return sums


@outline
def finish_block(tile: Shape, a: Convolve, count: int, channel: int) -> None:
    """Hand a panel's finished sums to the epilogue, which activates them and writes them to dst.

    It takes one column of a tile at a time, because the activation needs registers that the whole tile would fill.
    """
    block, column = a.work.block, tile.column.floats
    for t in range(pieces(count, tile.rows)):
        table, sums = a.table + t * tile.rows, a.sums + t * tile.rows * tile.width
        dst = listed(tile, table + DST * block, a.epilogue.dst.data)
        residual = listed(tile, table + RESIDUAL * block, a.epilogue.residual.data)
        for v in range(pieces(min(tile.width, a.epilogue.dst.channels - channel), tile.lanes)):
            n = channel + v * tile.lanes
            values = finished(load(tile.column, sums + v * tile.lanes, tile.width), column, a.weights, n)
            if a.addend.channels:
                addend = listed(tile, table + ADDEND * block, a.addend.data)
                values += masked_load(column, addend + n, a.addend.channels - n)
            epilogue(column, values, a.epilogue, dst, residual, n)


def lower(step: steps.Convolve, src: steps.View, plan: Lowering, widens: bool, is_late: bool) -> list[Call]:
    """Choose the tile, cut the work, pack the weights and lay out the scratch. This runs in Python, once for a plan.

    `widens` and `is_late` ask for two of the variations below. A sparse step gets a call before its own, which lists
    the pixels to do.
    """
    # Widened bytes are 16-bit integers. Winograd's algorithm multiplies those too, so they take its tiles.
    tiles = plan.target.tiles(winograd=widens, integers=step.filter.scale is not None)
    tile, taps, channels = best_tile(step.dst.channels, tiles), prod(step.filter.shape[2:]), depth_of(step.filter)
    # A sparse step (`only`) has a list for each picture, and an int8 step counts each picture's clipped values.
    group = ALONE if step.only or step.clips else plan.group
    work, calls_before = cut(step, 1, BLOCK, tile, plan, group.pictures)
    weights = in_panels(step, tile, plan, is_late=widens or is_late)
    pass_taps, pass_depth = even_passes(taps, channels, tile)
    scratch = Scratch()
    row = Convolve(
        src=map_of(src),
        weights=weights,
        down=axes(step)[0],
        across=axes(step)[1],
        zeros=padding_of(src, plan),
        addend=map_of(step.addend),
        epilogue=epilogue_of(step, plan),
        work=work,
        channels=channels,
        pass_taps=pass_taps,
        pass_depth=pass_depth,
        table=scratch.take((TAPS + taps) * work.block, "int64"),
        inputs=scratch.take(taps * work.block * channels + steps.LINE, "int16") if widens else map_of(src).data,
        group=group,
        expanded=scratch.take(pass_taps * pass_depth * tile.width if weights.is_late else 0, weights.data.dtype),
        sums=scratch.take(work.block * tile.width, tile.dtype),
    )
    call = Call(convolve, tile, row, work.chunks, scratch.size, flops_of(step), tiles, does_group=group is plan.group)
    return [*calls_before, call]


def even_passes(taps: int, channels: int, tile: Shape) -> tuple[int, int]:
    """The taps and the channels of a pass, such that a panel takes the fewest passes, all of about one size.

    Each pass loads and stores the sums, which on a few channels of bytes can take as long as multiplying a whole tap.
    """
    most = PASS_WEIGHTS // tile.width * tile.dot
    if channels <= most:
        return pieces(taps, pieces(taps, most // channels)), channels
    return 1, round_up(pieces(channels, pieces(channels, most)), tile.run)


# Bytes. An int8 model takes the same path, with 32-bit integers for sums. Each lane then multiplies `tile.dot` input
# channels at once, where it took one float: four bytes, which lie side by side in the source and in the panel.
# `first_sums`, `finished` and the epilogue have twins for integers, which the compiler chooses by the types.
#
# A CPU without a dot product for bytes has one for two 16-bit integers, so `tile.dot` is 2. A block's inputs are then
# widened once, rather than once for each panel, and its weights are late.


def widen_inputs(out: Pointer, tile: Shape, a: Convolve, count: int) -> None:
    """Only bytes are ever widened. This empty twin is there because the call must compile for floats too."""


@for_integers(widen_inputs)
def widen_bytes(out: Pointer, tile: Shape, a: Convolve, count: int) -> None:
    """Copy each pixel that the table's taps point to into 16-bit integers, and point to the copy instead."""
    vector = tile.vector.shorts
    for tap in range(a.down.size * a.across.size):
        entries = a.table + (TAPS + tap) * a.work.block
        for p in range(count):
            pixel = listed(vector, entries + p, a.src.data)
            for v in range(pieces(a.channels, vector.lanes)):
                store(out + v * vector.lanes, 0, masked_load(vector, pixel + v * vector.lanes, vector.lanes))
            entries[p] = address(out)
            out += a.channels


# Sparse pixels. Where only some outputs are wanted, such as those near a detection, an earlier call has listed them in
# `work.chosen`. Each pixel has its own pointers in the table, so only the filling of the table changes.


def locate_sparse(a: Convolve, first: int, count: int) -> None:
    chosen, width, done = a.work.chosen + first, a.epilogue.dst.width, 0
    while done < count:
        y, x = divmod(chosen[done], width)
        run = 1
        while run < min(width - x, count - done) and chosen[done + run] == chosen[done] + run:
            run += 1
        locate_run(a, a.table + done, y, x, run)
        done += run


# Groups of pictures. A tiny map has too few pixels to pay for fetching the weights. So several pictures fill a block
# together: each pixel is followed by the same pixel of the next picture, whose maps lie `group.stride` bytes further.


def locate_group(a: Convolve, first: int, count: int) -> None:
    for p in range(count):
        pixel, picture = divmod(first + p, a.group.pictures)
        y, x = divmod(pixel, a.epilogue.dst.width)
        locate_run(a, a.table + p, y, x, 1)
        for line in range(TAPS + a.down.size * a.across.size):
            entry = a.table + (line * a.work.block + p)
            if entry[0] != address(a.zeros):
                entry[0] += picture * a.group.stride


# Late weights. They stay in memory as the model stores them, in float16 or int8, which takes half the room of the type
# that the tile multiplies. Each pass first expands its part of them into scratch, which is in the cache. That pays on
# small maps, where fetching the weights takes longer than using them.


def late_weights(tile: Shape, a: Convolve, start: int, size: int, channel: int) -> Pointer:
    expand(a.expanded, tile, a.weights, start, size, channel)
    return a.expanded
