"""The two kernels around the network: the letterbox's resize, and non-maximum suppression."""

import numpy as np

from npyolo_kernels.cpu import arguments
from npyolo_kernels.cpu.arguments import Bytes, Floats
from npyolo_kernels.cpu.code.language import inline, least, most
from npyolo_kernels.cpu.code.memory import load_bytes, store
from npyolo_kernels.cpu.code.simd import fma
from npyolo_kernels.cpu.target import Shape


@inline
def resize_across(quad: Shape, a: arguments.Resize, src: Bytes, out: Floats) -> None:
    """One source row. The sums are whole numbers below 2 ** 24, so floats hold them exactly.

    A pixel is one vector of four lanes, whose spare lanes the next pixel overwrites. Near the row's
    end, where four bytes would reach past it, each channel goes by itself.
    """
    for x in range(a.whole):
        left, right = load_bytes(quad, src + a.columns[2 * x]), load_bytes(quad, src + a.columns[2 * x + 1])
        store(out + x * a.channels, 0, fma(left, a.weights[2 * x], right * a.weights[2 * x + 1]))
    for x in range(a.whole, a.width):
        for c in range(a.channels):
            first, second = src[a.columns[2 * x] + c], src[a.columns[2 * x + 1] + c]
            out[x * a.channels + c] = first * a.weights[2 * x] + second * a.weights[2 * x + 1]


def resize(quad: Shape, a: arguments.Resize, chunk: int) -> None:
    """A block of rows of OpenCV's bilinear resize, in its fixed-point arithmetic and so with its very bytes."""
    size, done = a.width * a.channels, -1
    for y in range(chunk * a.block, least((chunk + 1) * a.block, a.height)):
        taps = a.down + 4 * y
        for src_y in range(most(taps[0], done + 1), taps[1] + 1):
            resize_across(quad, a, a.src + src_y * a.src_row, a.staged + (src_y & 1) * (size + quad.lanes))
        done = taps[1]
        upper, lower = a.staged + (taps[0] & 1) * (size + quad.lanes), a.staged + (taps[1] & 1) * (size + quad.lanes)
        out, above, below = a.dst + y * a.dst_row, taps[2], taps[3]
        for i in range(size):
            first, second = np.int32(above * (np.int32(upper[i]) >> 4)), np.int32(below * (np.int32(lower[i]) >> 4))
            out[i] = ((first >> 16) + (second >> 16) + 2) >> 2


@inline
def overlap(start: float, stop: float, other_start: float, other_stop: float) -> float:
    length = (stop if stop < other_stop else other_stop) - (start if start > other_start else other_start)
    return length if length > 0 else length - length


def suppress(a: arguments.Suppress, chunk: int) -> None:
    """Keep each box, best first, unless a kept box of its group overlaps it by more than the IoU limit."""
    kept, count = a.kept + 1, 0
    for i in range(a.total):
        if count == a.limit:
            break
        box = a.boxes + 4 * i
        area = (box[2] - box[0]) * (box[3] - box[1])
        for k in range(count):
            if a.groups[kept[k]] == a.groups[i]:
                other = a.boxes + 4 * kept[k]
                common = overlap(box[0], box[2], other[0], other[2]) * overlap(box[1], box[3], other[1], other[3])
                if common / ((other[2] - other[0]) * (other[3] - other[1]) + area - common) > a.iou:
                    break
        else:
            kept[count] = i
            count += 1
    a.kept[0] = count
