"""Convolution as a matrix product, (pixels x depth) times (depth x channels), with no im2col in memory.

The pixels of the whole batch are the rows. Depth counts (window row, window column, input channel).
A block owns one tile of the output and walks the depth in chunks of 16: while it multiplies one chunk
from shared memory, the next is on its way from global memory. Each thread keeps its share of the tile in
registers, so that one 16-byte read of shared memory feeds 8 to 11 multiply-adds.

Every output is summed in one order, whatever the tile: four consecutive parts of the depth, each from
zero, and then the parts in turn. A big tile does the parts one after another. The small one gives them to
four groups of threads, which is what fills a large GPU on a 20x20 map. So the tile can follow the batch
size and the GPU, and no bit of the result does.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from numba import cuda

from npyolo_kernels.cuda.arguments import Activation, Map, Window, activate, inside, place
from npyolo_kernels.cuda.primitives import QUAD_BYTES, ZERO, Pointer, Quad, divide, fma, i32, inlined, load4, store4
from npyolo_kernels.steps import Floats, Pair, round_up

CHUNK = 16
PARTS = 4
WIDEST = 64  # Every tile's channels divide this.
ZEROS = (ZERO, ZERO, ZERO, ZERO)


class Tile(NamedTuple):
    pixels: int
    channels: int
    rows: int  # A thread has this many pixels of 4 channels.
    groups: int  # 1 or PARTS

    @property
    def threads(self) -> int:
        """In one group."""
        return self.pixels // self.rows * self.channels // 4

    def grid(self, pixels: int, channels: int) -> Pair:
        return -(-pixels // self.pixels), -(-channels // self.channels)


# 8 x 4 sums for the running part and as many for the total leave registers for three blocks on a processor.
WIDE, NARROW, SMALL = TILES = Tile(64, 64, 8, 1), Tile(128, 32, 8, 1), Tile(32, 32, 4, PARTS)


class Product(NamedTuple):
    pixels: int  # of the whole batch
    chunks: int  # in the whole depth
    part: int  # chunks in a part
    pitch: int  # floats in a row of the packed weights
    aligned: int  # 1 if dst, addend and residual can be used four channels at a time


def product_of(shape: tuple[int, ...], pixels: int = 0, aligned: bool = False) -> Product:
    """The sizes of the product for weights (out, in, height, width)."""
    out, into, height, width = shape
    chunks = -(-height * width * round_up(into, 4) // CHUNK)
    return Product(pixels, chunks, -(-chunks // PARTS), round_up(out, WIDEST), int(aligned))


def pack(weight: Floats, bias: Floats) -> Floats:
    """A matrix with the output channels along its rows: first the bias, then the depth. Zeros pad it."""
    out, into, height, width = weight.shape
    product = product_of(weight.shape)
    packed = np.zeros((1 + PARTS * product.part * CHUNK, product.pitch), np.float32)
    packed[0, :out] = bias
    taps = packed[1 : 1 + height * width * round_up(into, 4)].reshape(height, width, -1, product.pitch)
    taps[:, :, :into, :out] = weight.transpose(2, 3, 1, 0)
    return packed


def choose_tile(product: Product, channels: int, processors: int) -> Tile:
    """The small tile if a big one would leave processors idle, else the big one that wastes fewest channels."""
    big = WIDE if round_up(channels, NARROW.channels) % WIDE.channels == 0 else NARROW
    idle = math.prod(big.grid(product.pixels, channels)) < processors
    return SMALL if idle and product.chunks >= PARTS else big


@inlined
def get(registers: Pointer, i: int) -> Quad:
    return registers[i, 0], registers[i, 1], registers[i, 2], registers[i, 3]


@inlined
def put(registers: Pointer, i: int, quad: Quad) -> None:
    registers[i, 0], registers[i, 1], registers[i, 2], registers[i, 3] = quad


@inlined
def add(a: Quad, b: Quad) -> Quad:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3]


@inlined
def multiply(sums: Pointer, shared: Pointer, patches: int, patch_step: int, weights: int, weight_step: int) -> None:
    """The register tile: sums += (its pixels x 4 of the depth) times (4 of the depth x 4 channels)."""
    w0, w1 = load4(shared, weights), load4(shared, weights + weight_step)
    w2, w3 = load4(shared, weights + 2 * weight_step), load4(shared, weights + 3 * weight_step)
    for i in range(len(sums)):
        p0, p1, p2, p3 = load4(shared, patches + i * patch_step)
        sums[i, 0] = fma(p3, w3[0], fma(p2, w2[0], fma(p1, w1[0], fma(p0, w0[0], sums[i, 0]))))
        sums[i, 1] = fma(p3, w3[1], fma(p2, w2[1], fma(p1, w1[1], fma(p0, w0[1], sums[i, 1]))))
        sums[i, 2] = fma(p3, w3[2], fma(p2, w2[2], fma(p1, w1[2], fma(p0, w0[2], sums[i, 2]))))
        sums[i, 3] = fma(p3, w3[3], fma(p2, w2[3], fma(p1, w1[3], fma(p0, w0[3], sums[i, 3]))))


@inlined
def locate(dst: Map, pixel: int) -> tuple[int, int, int]:
    """The picture, row and column of a pixel of the batch."""
    line, x = divide(pixel, dst.width)
    n, y = divide(line, dst.height)
    return n, y, x


@inlined
def read(arena: Pointer, at: int, count: int, aligned: int) -> Quad:
    """Four floats, of which only the first `count` exist."""
    if aligned:
        return load4(arena, at)
    return (
        arena[at],
        arena[at + 1] if count > 1 else ZERO,
        arena[at + 2] if count > 2 else ZERO,
        arena[at + 3] if count > 3 else ZERO,
    )


@inlined
def finish(
    arena: Pointer,
    dst: Map,
    addend: Map,
    residual: Map,
    activation: Activation,
    aligned: int,
    pixel: int,
    c: int,
    sums: Quad,
) -> None:
    """Four channels of dst = activation(sums + addend) + residual."""
    n, y, x = locate(dst, pixel)
    count = i32(dst.channels - c)
    if addend.channels:
        coarse_y = divide(y, divide(dst.height, addend.height)[0])[0]
        coarse_x = divide(x, divide(dst.width, addend.width)[0])[0]
        sums = add(sums, read(arena, place(addend, n, coarse_y, coarse_x, c), count, aligned))
    shortcut = read(arena, place(residual, n, y, x, c), count, aligned) if residual.channels else ZEROS
    bent = (
        activate(activation, sums[0]),
        activate(activation, sums[1]),
        activate(activation, sums[2]),
        activate(activation, sums[3]),
    )
    values = add(bent, shortcut)
    at = place(dst, n, y, x, c)
    if aligned:
        store4(arena, at, values)
    else:
        arena[at] = values[0]
        if count > 1:
            arena[at + 1] = values[1]
        if count > 2:
            arena[at + 2] = values[2]
        if count > 3:
            arena[at + 3] = values[3]


@cache
def convolve_with(tile: Tile) -> Callable[..., None]:
    """The kernel for one tile. Its sizes are constants, so loops unroll and local arrays become registers."""
    pixels, channels, rows, groups = tile
    threads, columns = tile.threads, channels // 4
    row_step = pixels // rows
    patch_quads, weight_quads = pixels * CHUNK // 4 // threads, channels * CHUNK // 4 // threads  # for each thread
    stage = CHUNK * (pixels + channels)  # One chunk in shared memory: [pixel][depth], and then [depth][channel].
    shared_floats = groups * max(2 * stage, pixels * channels)

    def convolve(
        arena: Pointer,
        weights: Pointer,
        src: Map,
        dst: Map,
        addend: Map,
        residual: Map,
        window: Window,
        activation: Activation,
        product: Product,
    ) -> None:
        """dst = activation(src * weights + bias + addend) + residual.

        Launch:  blocks of (threads, groups), on a grid of (pixel tiles, channel tiles).
        Layout:  src's offset, strides and channels are multiples of 4; `pack` made the weights.
        Padding: none is stored. A tap outside src counts as zero.
        Writes:  all of dst and nothing else, each value once.
        """
        shared = cuda.shared.array(shared_floats, np.float32, alignment=QUAD_BYTES)
        corners = cuda.local.array((patch_quads, 3), np.int32)
        next_patches = cuda.local.array((patch_quads, 4), np.float32)
        next_weights = cuda.local.array((weight_quads, 4), np.float32)
        sums = cuda.local.array((rows, 4), np.float32)
        totals = cuda.local.array((rows, 4), np.float32)

        thread, group = cuda.threadIdx.x, cuda.threadIdx.y if groups > 1 else 0
        first_pixel, first_channel = i32(cuda.blockIdx.x * pixels), i32(cuda.blockIdx.y * channels)

        # To fetch, four neighbours take the 64 consecutive bytes of one pixel's chunk. Threads store in their
        # own order, so no two meet in a bank. Pixels past the end repeat the last one and are dropped later.
        for i in range(patch_quads):
            n, y, x = locate(dst, min(i32(first_pixel + ((thread + i * threads) >> 2)), i32(product.pixels - 1)))
            top, left = i32(y * window.stride_y - window.padding_y), i32(x * window.stride_x - window.padding_x)
            corners[i, 0], corners[i, 1], corners[i, 2] = top, left, place(src, n, top, left, 0)
        first_depth = i32(group * product.part * CHUNK)
        tap, c = divide(first_depth + 4 * (thread & 3), src.channels)
        tap_y, tap_x = divide(tap, window.width)
        line, quad = divide(thread, columns)
        channel = i32(first_channel + 4 * quad)
        weight_at = i32((1 + first_depth + line) * product.pitch + channel)

        # To multiply, neighbours share either their pixels or their channels. Half a warp then reads two pixels
        # and 32 consecutive channels: broadcasts, from different banks.
        pair, column = divide(thread >> 1, columns)
        row = i32(2 * pair + (thread & 1))
        for i in range(rows):
            put(sums, i, ZEROS)
            put(totals, i, ZEROS)

        count = product.chunks if groups == 1 else product.part
        part_end = product.part
        turn = i32(0)
        while turn <= count:  # Each turn fetches chunk `turn` and multiplies the one before it.
            if turn < count:
                down, across = i32(tap_y * window.dilation_y), i32(tap_x * window.dilation_x)
                shift = i32(down * src.row + across * src.pixel + c)
                for i in range(patch_quads):
                    put(next_patches, i, ZEROS)
                    if (tap_y < window.height) & inside(src, i32(corners[i, 0] + down), i32(corners[i, 1] + across)):
                        put(next_patches, i, load4(arena, i32(corners[i, 2] + shift)))
                for i in range(weight_quads):
                    put(next_weights, i, load4(weights, i32(weight_at + (turn * CHUNK + i * row_step) * product.pitch)))
                c = i32(c + CHUNK)
                while c >= src.channels:  # Cheaper than dividing again.
                    c, tap_x = i32(c - src.channels), i32(tap_x + 1)
                    if tap_x == window.width:
                        tap_y, tap_x = i32(tap_y + 1), i32(0)

            if turn > 0:
                ready = i32((2 * group + ((turn - 1) & 1)) * stage)
                my_patches, my_weights = i32(ready + row * CHUNK), i32(ready + pixels * CHUNK + 4 * column)
                multiply(sums, shared, my_patches, row_step * CHUNK, my_weights, channels)
                multiply(sums, shared, my_patches + 4, row_step * CHUNK, my_weights + 4 * channels, channels)
                multiply(sums, shared, my_patches + 8, row_step * CHUNK, my_weights + 8 * channels, channels)
                multiply(sums, shared, my_patches + 12, row_step * CHUNK, my_weights + 12 * channels, channels)
                if turn == min(part_end, count):
                    part_end = i32(part_end + product.part)
                    for i in range(rows):
                        put(totals, i, add(get(totals, i), get(sums, i)))
                        put(sums, i, ZEROS)

            if turn < count:
                free = i32((2 * group + (turn & 1)) * stage + 4 * thread)
                for i in range(patch_quads):
                    store4(shared, free + 4 * i * threads, get(next_patches, i))
                for i in range(weight_quads):
                    store4(shared, free + pixels * CHUNK + 4 * i * threads, get(next_weights, i))
            cuda.syncthreads()
            turn = i32(turn + 1)

        # The totals meet in shared memory, as [group][pixel][channel], and leave it with neighbours on one pixel.
        for i in range(rows):
            store4(shared, (group * pixels + row + i * row_step) * channels + 4 * column, get(totals, i))
        cuda.syncthreads()
        line = i32(line + group * row_step)
        bias = load4(weights, channel)
        while line < min(pixels, product.pixels - first_pixel) and channel < dst.channels:
            total = load4(shared, line * channels + 4 * quad)
            for other in range(1, groups):
                total = add(total, load4(shared, (other * pixels + line) * channels + 4 * quad))
            pixel = i32(first_pixel + line)
            finish(arena, dst, addend, residual, activation, product.aligned, pixel, channel, add(total, bias))
            line = i32(line + groups * row_step)

    convolve.__name__ = f"convolve_{pixels}x{channels}"
    return convolve
