"""The letterbox's resize, and a classifier's."""

from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from npyolo_kernels.cpu.calls import Call, Pointer, Scratch, kernel, slot
from npyolo_kernels.cpu.target import Shape
from npyolo_kernels.reference.pictures import BITS, taps
from npyolo_kernels.steps import pieces

if TYPE_CHECKING:
    from npyolo_kernels.cpu.compiling.dialect import fma, full, load, store

BLOCK = 32  # Output rows in a chunk.
QUAD = Shape(1, 1, 4)


class Resize(NamedTuple):
    src: Pointer
    dst: Pointer
    down: Pointer  # For each output row: two source rows and their weights out of 2048.
    columns: Pointer  # For each output column: where its two source pixels start in a row,
    weights: Pointer  # and their weights.
    whole: int  # How many columns can load four bytes of each.
    src_row: int
    dst_row: int
    height: int
    width: int
    channels: int
    staged: Pointer  # The last even and the last odd source row, resized across.


def run(call: Callable[..., None], picture: NDArray[np.uint8], out: NDArray[np.uint8]) -> None:
    """Resize the picture into `out`. In either array, the rows may have gaps between them."""
    height, width, channels = out.shape
    if picture.dtype != np.uint8 or picture.shape[2:] != (channels,) or not picture.size:
        raise ValueError(f"cannot resize {picture.dtype} {picture.shape} into {out.dtype} {out.shape}")
    src, dst = (
        x if x.dtype == np.uint8 and x[0].flags.c_contiguous else x.astype(np.uint8, "C") for x in (picture, out)
    )
    *tables, whole = _tables(src.shape, out.shape)
    scratch = Scratch()
    row = Resize(
        src=slot(0, "uint8"),
        dst=slot(1, "uint8"),
        down=slot(2, "int32"),
        columns=slot(3, "int64"),
        weights=slot(4),
        whole=whole,
        src_row=src.strides[0],
        dst_row=dst.strides[0],
        height=height,
        width=width,
        channels=channels,
        staged=scratch.take(2 * (width * channels + QUAD.lanes)),
    )
    call(Call(resize, QUAD, row, pieces(height, BLOCK), scratch.size), src, dst, *tables)
    if dst is not out:
        out[...] = dst


@lru_cache(256)
def _tables(src: tuple[int, ...], dst: tuple[int, ...]) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any], int]:
    channels, across = src[2], taps(src[1], dst[1], horizontal=True)
    columns = across[:, :2].astype(np.int64) * channels
    whole = int(np.sum(columns[:, 1] + 4 <= src[1] * channels)) if channels <= 4 else 0
    return taps(src[0], dst[0], horizontal=False), columns, across[:, 2:].astype(np.float32), whole


def resize_across(quad: Shape, a: Resize, src: Pointer, out: Pointer) -> None:
    """One source row. The sums are whole numbers below 2 ** 24, so floats hold them exactly.

    A pixel is one vector of four lanes, whose spare lanes the next pixel overwrites. Near the row's
    end, where four bytes would reach past it, each channel goes by itself.
    """
    for x in range(a.whole):
        left, right = load(quad, src + a.columns[2 * x], 0), load(quad, src + a.columns[2 * x + 1], 0)
        store(out + x * a.channels, 0, fma(left, a.weights[2 * x], right * a.weights[2 * x + 1]))
    for x in range(a.whole, a.width):
        for c in range(a.channels):
            first, second = src[a.columns[2 * x] + c], src[a.columns[2 * x + 1] + c]
            out[x * a.channels + c] = first * a.weights[2 * x] + second * a.weights[2 * x + 1]


@kernel
def resize(quad: Shape, a: Resize, chunk: int) -> None:
    """A block of rows of OpenCV's bilinear resize, in its fixed-point arithmetic and so with its very bytes."""
    size, done = a.width * a.channels, -1
    for y in range(chunk * BLOCK, min((chunk + 1) * BLOCK, a.height)):
        pair = a.down + 4 * y
        for src_y in range(max(pair[0], done + 1), pair[1] + 1):
            resize_across(quad, a, a.src + src_y * a.src_row, a.staged + (src_y & 1) * (size + quad.lanes))
        done = pair[1]
        upper, lower = a.staged + (pair[0] & 1) * (size + quad.lanes), a.staged + (pair[1] & 1) * (size + quad.lanes)
        out, above, below = a.dst + y * a.dst_row, pair[2], pair[3]
        for i in range(size):
            first, second = np.int32(above * (np.int32(upper[i]) >> 4)), np.int32(below * (np.int32(lower[i]) >> 4))
            out[i] = ((first >> 16) + (second >> 16) + 2) >> 2


class Resample(NamedTuple):
    src: Pointer
    dst: Pointer  # (height, width, channels)
    first: Pointer
    weights: Pointer  # (outputs, taps)
    taps: int
    length: int  # Of the source, along the axis.
    step: int  # From one of its pixels to the next along the axis,
    other: int  # and across it.
    axis: int
    height: int
    width: int
    channels: int
    sums: Pointer


def run_resample(call: Callable[..., None], picture: NDArray[Any], axis: int, first: Any, weights: Any) -> NDArray[Any]:
    src = picture if picture[0].flags.c_contiguous else np.ascontiguousarray(picture)
    height, width = (len(first), src.shape[1]) if axis == 0 else (len(src), len(first))
    out, scratch = np.empty((height, width, src.shape[2]), np.uint8), Scratch()
    strides = src.strides[0], src.shape[2]
    row = Resample(
        src=slot(0, "uint8"),
        dst=slot(1, "uint8"),
        first=slot(2, "int64"),
        weights=slot(3, "int32"),
        taps=weights.shape[1],
        length=src.shape[axis],
        step=strides[axis],
        other=strides[1 - axis],
        axis=axis,
        height=height,
        width=width,
        channels=src.shape[2],
        sums=scratch.take(out[0].size + QUAD.lanes, "int32"),
    )
    call(Call(resample, QUAD.of("int32"), row, pieces(height, 4 * BLOCK), scratch.size), src, out, first, weights)
    return out


def sum_down(a: Resample, y: int, size: int) -> None:
    """Output row y as a weighted sum of whole source rows: a plain loop, which LLVM vectorises."""
    for i in range(size):
        a.sums[i] = 0
    for k in range(min(a.taps, a.length - a.first[y])):
        src, weight = a.src + (a.first[y] + k) * a.step, a.weights[y * a.taps + k]
        for i in range(size):
            a.sums[i] += np.int32(weight * np.int32(src[i]))


def sum_across(quad: Shape, a: Resample, y: int) -> None:
    """A pixel is one vector, as in `resize_across`, unless it has more channels or that would reach past the row."""
    for x in range(a.width):
        src, weights = a.src + (y * a.other + a.first[x] * a.step), a.weights + x * a.taps
        left, out = a.length - a.first[x], a.sums + x * a.channels
        if a.channels <= quad.lanes <= (left - a.taps + 1) * a.channels:
            pixel = full(quad, 0)
            for k in range(a.taps):
                pixel = fma(load(quad, src + k * a.step, 0), weights[k], pixel)
            store(out, 0, pixel)
            continue
        for c in range(a.channels):
            total, k = 0, 0
            while k < min(a.taps, left):
                total, k = total + weights[k] * src[k * a.step + c], k + 1
            out[c] = total


@kernel
def resample(quad: Shape, a: Resample, chunk: int) -> None:
    """A block of rows of one pass of Pillow's resize."""
    size = a.width * a.channels
    for y in range(chunk * 4 * BLOCK, min((chunk + 1) * 4 * BLOCK, a.height)):
        if a.axis == 0:
            sum_down(a, y, size)
        else:
            sum_across(quad, a, y)
        for i in range(size):
            a.dst[y * size + i] = np.int32(a.sums[i] + (1 << (BITS - 1))) >> BITS
