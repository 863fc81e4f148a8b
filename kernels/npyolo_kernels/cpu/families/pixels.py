"""A picture's rows as a resize reads them, from the layouts that cameras and decoders give."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from npyolo_kernels.cpu.calls import Pointer, outline, slot

AS_STORED, BGR, RGB, BGRA, RGBA, GREY, NV12, I420 = range(8)


class Source(NamedTuple):
    """A window of a picture. Any layout but AS_STORED is converted a row at a time, to B, G, R or to grey."""

    data: Pointer
    row: int
    layout: int
    u: Pointer  # The chroma of NV12 and I420: a sample for each square of four pixels.
    v: Pointer
    chroma_row: int
    top: int
    left: int
    height: int
    width: int
    channels: int  # Once converted.
    line: Pointer  # Scratch for a converted row: three bytes for each pixel of the window, and two pixels more.


def source_of(picture: NDArray[np.uint8]) -> tuple[Source, NDArray[np.uint8]]:
    """A picture in slot 0, and the array for that slot. Its rows may have gaps between them."""
    if picture.dtype != np.uint8 or picture.ndim != 3 or not picture.size:
        raise ValueError(f"cannot resize {picture.dtype} {picture.shape}")
    array, data = picture if picture[0].flags.c_contiguous else np.ascontiguousarray(picture), slot(0, "uint8")
    height, width, channels = picture.shape
    return Source(data, array.strides[0], AS_STORED, data, data, 0, 0, 0, height, width, channels, data), array


def nearest(x: float) -> int:
    """`round`, which a kernel lacks. A float64 of this size has no bits for a fraction."""
    return int((x + 1.5 * 2**52) - 1.5 * 2**52)


def grey_of(blue: Any, green: Any, red: Any) -> Any:
    """OpenCV's: BT.601 in 15 bits. It takes numbers or arrays."""
    return (3735 * blue + 19235 * green + 9798 * red + (1 << 14)) >> 15


def row_of(a: Source, y: int) -> Pointer:
    """The window's row y. A converted one lasts until the next is asked for."""
    if a.layout == AS_STORED:
        return a.data + ((a.top + y) * a.row + a.left * a.channels)
    return converted(a, a.top + y)


@outline
def converted(a: Source, y: int) -> Pointer:
    """Each layout has a call of its own, with constants, so that LLVM can vectorise its loop."""
    src, line = a.data + y * a.row, a.line
    if a.layout == BGR:
        reorder(src + 3 * a.left, line, a.width, 3, 0, 1, 2)
    elif a.layout == RGB:
        reorder(src + 3 * a.left, line, a.width, 3, 2, 1, 0)
    elif a.layout == BGRA:
        reorder(src + 4 * a.left, line, a.width, 4, 0, 1, 2)
    elif a.layout == RGBA:
        reorder(src + 4 * a.left, line, a.width, 4, 2, 1, 0)
    elif a.layout == GREY:
        reorder(src + a.left, line, a.width, 1, 0, 0, 0)
    else:
        first, stop, chroma = a.left >> 1, (a.left + a.width + 1) >> 1, (y >> 1) * a.chroma_row
        if a.layout == NV12:
            from_yuv(src + 2 * first, a.u + (chroma + 2 * first), a.u + (chroma + 2 * first + 1), 2, line, stop - first)
        else:
            from_yuv(src + 2 * first, a.u + (chroma + first), a.v + (chroma + first), 1, line, stop - first)
        line += 3 * (a.left & 1)
    if a.channels == 1:
        for x in range(a.width):
            line[x] = grey_of(line[3 * x], line[3 * x + 1], line[3 * x + 2])
    return line


def reorder(src: Pointer, out: Pointer, width: int, size: int, blue: int, green: int, red: int) -> None:
    for x in range(width):
        pixel = src + size * x
        out[3 * x], out[3 * x + 1], out[3 * x + 2] = pixel[blue], pixel[green], pixel[red]


def from_yuv(luma: Pointer, us: Pointer, vs: Pointer, step: int, out: Pointer, pairs: int) -> None:
    """BT.601 with luma from 16 to 235, in 20 bits, which gives the bytes that OpenCV does."""
    for pair in range(pairs):
        u, v = us[pair * step] - 128, vs[pair * step] - 128
        blue, green, red = 2116026 * u, -409993 * u - 852492 * v, 1673527 * v
        put_pixel(out + 6 * pair, luma[2 * pair], blue, green, red)
        put_pixel(out + (6 * pair + 3), luma[2 * pair + 1], blue, green, red)


def put_pixel(out: Pointer, luma: int, blue: int, green: int, red: int) -> None:
    y = max(luma - 16, 0) * 1220542 + (1 << 19)
    out[0], out[1], out[2] = as_byte(y + blue), as_byte(y + green), as_byte(y + red)


def as_byte(fixed: int) -> int:
    return min(max(int(np.int32(fixed) >> 20), 0), 255)
