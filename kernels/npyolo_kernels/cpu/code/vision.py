"""The two kernels around the network: the letterbox's resize, and non-maximum suppression."""

import numpy as np

from npyolo_kernels.cpu import rows
from npyolo_kernels.cpu.code.language import inline, least, most, outline
from npyolo_kernels.cpu.rows import Bytes, Int32s


@inline
def blend(left: Bytes, right: Bytes, taps: Int32s, c: int) -> int:
    blended: int = (taps[2] * left[c] + taps[3] * right[c]) >> 4
    return blended


@outline
def resize_across(a: rows.Resize, y: int, out: Int32s) -> None:
    src, channels = a.src + y * a.src_row, a.channels
    for x in range(a.width):
        taps = a.across + 4 * x
        left, right = src + taps[0] * channels, src + taps[1] * channels
        if channels == 3:
            out[0], out[1], out[2] = (
                blend(left, right, taps, 0),
                blend(left, right, taps, 1),
                blend(left, right, taps, 2),
            )
        else:
            for c in range(channels):
                out[c] = blend(left, right, taps, c)
        out += channels


def resize(a: rows.Resize, chunk: int) -> None:
    """A block of rows of OpenCV's bilinear resize, in its fixed-point arithmetic and so with its very bytes."""
    size, done = a.width * a.channels, -1
    for y in range(chunk * a.block, least((chunk + 1) * a.block, a.height)):
        taps = a.down + 4 * y
        for src_y in range(most(taps[0], done + 1), taps[1] + 1):
            resize_across(a, src_y, a.staged + (src_y & 1) * size)
        done = taps[1]
        upper, lower = a.staged + (taps[0] & 1) * size, a.staged + (taps[1] & 1) * size
        out, above, below = a.dst + y * a.dst_row, taps[2], taps[3]
        for i in range(size):
            out[i] = ((np.int32(above * upper[i]) >> 16) + (np.int32(below * lower[i]) >> 16) + 2) >> 2


@inline
def overlap(start: float, stop: float, other_start: float, other_stop: float) -> float:
    length = (stop if stop < other_stop else other_stop) - (start if start > other_start else other_start)
    return length if length > 0 else length - length


def suppress(a: rows.Suppress, chunk: int) -> None:
    """Keep each box, best first, unless a kept box of its group overlaps it by more than the IoU limit."""
    kept, count = a.kept + 1, 0
    for i in range(a.count):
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
