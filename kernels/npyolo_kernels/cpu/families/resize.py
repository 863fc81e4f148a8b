"""The letterbox's resize, and a classifier's. Each works out its own weights, so a picture's size is just numbers."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from npyolo_kernels.cpu.calls import Call, Pointer, Scratch, kernel, outline, slot
from npyolo_kernels.cpu.families.pixels import Source, nearest, row_of, source_of
from npyolo_kernels.cpu.target import Shape
from npyolo_kernels.reference.pictures import BITS, ONE
from npyolo_kernels.steps import Pair, pieces

if TYPE_CHECKING:
    from npyolo_kernels.cpu.compiling.dialect import fma, full, load, store

BLOCK, TALL_BLOCK = 64, 128  # Output rows in a chunk of `resize`, and of `resample`.
QUAD = Shape(1, 1, 4)


class Staging(NamedTuple):
    columns: Pointer  # For each output column: where its two source pixels start in a row,
    weights: Pointer  # and their weights.
    rows: Pointer  # The last even and the last odd source row, resized across.


class Resize(NamedTuple):
    src: Source
    dst: Pointer
    dst_row: int
    height: int
    width: int
    staged: Staging


def staging(scratch: Scratch, width: int, channels: int) -> Staging:
    rows = scratch.take(2 * (width * channels + QUAD.lanes))
    return Staging(columns=scratch.take(2 * width, "int64"), weights=scratch.take(2 * width), rows=rows)


def run(call: Callable[..., None], picture: NDArray[np.uint8], out: NDArray[np.uint8]) -> None:
    """Resize the picture into `out`. In either array, the rows may have gaps between them."""
    (height, width, channels), (source, src), scratch = out.shape, source_of(picture), Scratch()
    if source.channels != channels:
        raise ValueError(f"cannot resize {picture.dtype} {picture.shape} into {out.dtype} {out.shape}")
    dst = out if out.dtype == np.uint8 and out[0].flags.c_contiguous else out.astype(np.uint8, "C")
    row = Resize(source, slot(1, "uint8"), dst.strides[0], height, width, staging(scratch, width, channels))
    call(Call(resize, QUAD, row, pieces(height, BLOCK), scratch.size), src, dst)
    if dst is not out:
        out[...] = dst


def tap(n: int, m: int, output: int, is_across: bool) -> tuple[int, int, int, int]:
    """One row of `reference.pictures.taps`."""
    position = np.float32((output + 0.5) * (1 / (m / n)) - 0.5)
    index = int(position + 1.0) - 1
    fraction = np.float32(0 if is_across and not 0 <= index < n - 1 else position - index)
    weight, other = nearest(float(np.float32(1 - fraction)) * ONE), nearest(float(fraction) * ONE)
    return min(max(index, 0), n - 1), min(index + 1, n - 1), weight, other


def list_columns(a: Resize) -> int:
    """Fill in the columns and their weights, and return how many columns can load four bytes of each source pixel."""
    staged, channels, whole = a.staged, a.src.channels, 0
    for x in range(a.width):
        left, right, staged.weights[2 * x], staged.weights[2 * x + 1] = tap(a.src.width, a.width, x, True)
        staged.columns[2 * x], staged.columns[2 * x + 1] = left * channels, right * channels
        whole += channels <= 4 <= (a.src.width - right) * channels
    return whole


def resize_across(quad: Shape, a: Resize, whole: int, src: Pointer, out: Pointer) -> None:
    """One source row. The sums are whole numbers below 2 ** 24, so floats hold them exactly.

    A pixel is one vector of four lanes, whose spare lanes the next pixel overwrites. Near the row's
    end, where four bytes would reach past it, each channel goes by itself.
    """
    columns, weights, channels = a.staged.columns, a.staged.weights, a.src.channels
    for x in range(whole):
        left, right = load(quad, src + columns[2 * x], 0), load(quad, src + columns[2 * x + 1], 0)
        store(out + x * channels, 0, fma(left, weights[2 * x], right * weights[2 * x + 1]))
    for x in range(whole, a.width):
        for c in range(channels):
            first, second = src[columns[2 * x] + c], src[columns[2 * x + 1] + c]
            out[x * channels + c] = first * weights[2 * x] + second * weights[2 * x + 1]


@kernel
def resize(quad: Shape, a: Resize, chunk: int) -> None:
    """A block of rows of OpenCV's bilinear resize, in its fixed-point arithmetic and so with its very bytes."""
    size, is_same = a.width * a.src.channels, a.width == a.src.width and a.height == a.src.height
    staged, step, done, whole = a.staged.rows, size + quad.lanes, -1, 0 if is_same else list_columns(a)
    for y in range(chunk * BLOCK, min((chunk + 1) * BLOCK, a.height)):
        out = a.dst + y * a.dst_row
        if is_same:
            same = row_of(a.src, y)
            for i in range(size):
                out[i] = same[i]
            continue
        top, bottom, above, below = tap(a.src.height, a.height, y, False)
        for src_y in range(max(top, done + 1), bottom + 1):
            resize_across(quad, a, whole, row_of(a.src, src_y), staged + (src_y & 1) * step)
        done, upper, lower = bottom, staged + (top & 1) * step, staged + (bottom & 1) * step
        for i in range(size):
            first, second = np.int32(above * (np.int32(upper[i]) >> 4)), np.int32(below * (np.int32(lower[i]) >> 4))
            out[i] = ((first >> 16) + (second >> 16) + 2) >> 2


class Tents(NamedTuple):
    """Along one axis, output j is the sum over k of weights[j * taps + k] * input[first[j] + k]."""

    first: Pointer
    weights: Pointer


class Tenting(NamedTuple):
    down: Tents
    across: Tents
    sums: Pointer  # A chunk's output rows, or one source row.
    across_sums: Pointer
    passed: Pointer  # One row of the first pass's bytes.


class Resample(NamedTuple):
    src: Source
    resized_height: int
    resized_width: int
    dst: Pointer  # The centre of the resized picture: (height, width, channels).
    height: int
    width: int
    staged: Tenting


def tenting(scratch: Scratch, src: Pair, dst: Pair, channels: int) -> Tenting:
    """Room for a source of at most that size. A tent covers two outputs' pixels, and at most two more."""
    down, across = (
        Tents(scratch.take(m, "int64"), scratch.take(2 * n + 4 * m, "int32")) for n, m in zip(src, dst, strict=True)
    )
    sums = scratch.take(max(TALL_BLOCK * dst[1], src[1]) * channels, "int32")
    across_sums = scratch.take(dst[1] * channels + QUAD.lanes, "int32")
    return Tenting(down, across, sums, across_sums, scratch.take(max(src[1], dst[1]) * channels, "uint8"))


def run_resample(call: Callable[..., None], picture: NDArray[np.uint8], resized: Pair, size: Pair) -> NDArray[np.uint8]:
    (source, src), scratch = source_of(picture), Scratch()
    out, staged = np.empty((*size, source.channels), np.uint8), tenting(scratch, src.shape[:2], size, source.channels)
    row = Resample(source, *resized, slot(1, "uint8"), *size, staged)
    call(Call(resample, QUAD.of("int32"), row, pieces(size[0], TALL_BLOCK), scratch.size), src, out)
    return out


def tent(n: int, m: int, output: int) -> tuple[float, float, int, int]:
    """An output's centre and reach among the n inputs, its first input, and the one after its last."""
    centre, reach = (output + 0.5) * (n / m), n / m if n > m else 1.0
    return centre, reach, max(int(centre - reach + 0.5), 0), min(int(centre + reach + 0.5), n)


def slope(centre: float, reach: float, pixel: int) -> float:
    weight = 1 - abs(pixel + 0.5 - centre) / reach
    return weight if weight > 0 else 0.0


@outline
def list_tents(tents: Tents, n: int, m: int, start: int, count: int) -> int:
    """Fill in `count` of the m outputs, from `start` on, and return how many taps each has."""
    taps = 0
    for j in range(count):
        centre, reach, first, stop = tent(n, m, start + j)
        taps = max(taps, stop - first)
    for j in range(count):
        centre, reach, first, stop = tent(n, m, start + j)
        tents.first[j], total = first, 0.0
        for pixel in range(first, stop):
            total += slope(centre, reach, pixel)
        for k in range(taps):
            weight = slope(centre, reach, first + k) / total if first + k < stop else 0.0
            tents.weights[j * taps + k] = int(weight * (1 << BITS) + 0.5)
    return taps


@outline
def add_row(sums: Pointer, weight: int, src: Pointer, size: int) -> None:
    """A plain loop, which LLVM vectorises."""
    for i in range(size):
        sums[i] += np.int32(weight * np.int32(src[i]))


@outline
def take_sums(sums: Pointer, out: Pointer, size: int) -> None:
    """Round them to bytes, and leave zeros for the next."""
    for i in range(size):
        out[i], sums[i] = np.int32(sums[i] + (1 << (BITS - 1))) >> BITS, 0


@outline
def resample_across(quad: Shape, a: Resample, taps: int, line: Pointer, out: Pointer) -> None:
    """A pixel is one vector, as in `resize_across`, unless it has more channels or that would reach past the row."""
    tents, channels = a.staged.across, a.src.channels
    for x in range(a.width):
        src, weights = line + tents.first[x] * channels, tents.weights + x * taps
        left, sums = a.src.width - tents.first[x], a.staged.across_sums + x * channels
        if channels <= quad.lanes <= (left - taps + 1) * channels:
            pixel = full(quad, 0)
            for k in range(taps):
                pixel = fma(load(quad, src + k * channels, 0), weights[k], pixel)
            store(sums, 0, pixel)
            continue
        for c in range(channels):
            total, k = 0, 0
            while k < min(taps, left):
                total, k = total + weights[k] * src[k * channels + c], k + 1
            sums[c] = total
    take_sums(a.staged.across_sums, out, a.width * channels)


@kernel
def resample(quad: Shape, a: Resample, chunk: int) -> None:
    """A block of rows of `reference.resample`. No more than one row of the first pass is ever held."""
    src, down, sums, passed, top = a.src, a.staged.down, a.staged.sums, a.staged.passed, chunk * TALL_BLOCK
    count, size = min(TALL_BLOCK, a.height - top), a.width * src.channels
    taps = list_tents(down, src.height, a.resized_height, nearest((a.resized_height - a.height) / 2) + top, count)
    wide = list_tents(a.staged.across, src.width, a.resized_width, nearest((a.resized_width - a.width) / 2), a.width)
    if src.height - a.resized_height > max(0, 2 * (src.width - a.resized_width)):
        start = a.staged.across.first[0] * src.channels
        span = min(a.staged.across.first[a.width - 1] + wide, src.width) * src.channels - start
        for i in range(span):
            sums[i] = 0
        for j in range(count):
            for k in range(min(taps, src.height - down.first[j])):
                add_row(sums, down.weights[j * taps + k], row_of(src, down.first[j] + k) + start, span)
            take_sums(sums, passed + start, span)
            resample_across(quad, a, wide, passed, a.dst + (top + j) * size)
        return
    for i in range(count * size):
        sums[i] = 0
    for y in range(down.first[0], min(down.first[count - 1] + taps, src.height)):
        resample_across(quad, a, wide, row_of(src, y), passed)
        for j in range(count):
            if 0 <= y - down.first[j] < taps:
                add_row(sums + j * size, down.weights[j * taps + y - down.first[j]], passed, size)
    take_sums(sums, a.dst + top * size, count * size)
