"""Kernels that move maps: within the arena, and between it (channels last) and the caller (channels first)."""

from npyolo_kernels.cpu import arguments
from npyolo_kernels.cpu.arguments import Floats
from npyolo_kernels.cpu.code.activations import activate
from npyolo_kernels.cpu.code.language import divide, inline, least, pieces
from npyolo_kernels.cpu.code.maps import PIXELS_AHEAD, at, finish, pixels
from npyolo_kernels.cpu.code.memory import gather, load, prefetch, scatter, spaced, store
from npyolo_kernels.cpu.code.simd import all_below, fma, full, transpose
from npyolo_kernels.cpu.code.softmax import exponentials
from npyolo_kernels.cpu.target import Shape
from npyolo_kernels.steps import LINE


def copy(vector: Shape, a: arguments.Copy, y: int) -> None:
    """Row y of dst = activation(the nearest pixel of src) + after."""
    src, dst = a.src, a.end.dst
    src_y = divide(y * src.height, dst.height)[0]
    for x in range(dst.width):
        pixel = at(src, src_y, x if src.width == dst.width else divide(x * src.width, dst.width)[0])
        out, after = pixels(vector, dst, y, x), pixels(vector, a.end.after, y, x)
        for v in range(pieces(dst.channels, vector.lanes)):
            c = v * vector.lanes
            finish(vector, gather(vector, pixel + c, dst.channels - c), a.end, out, after, c, PIXELS_AHEAD)


def load_picture(a: arguments.LoadPicture, y: int) -> None:
    """Row y of dst = bytes / 255, channels reversed. Only a network that `stem` cannot start needs this."""
    dst = a.dst
    for x in range(dst.width):
        for c in range(dst.channels):
            at(dst, y, x)[c] = a.picture[(y * dst.width + x + 1) * dst.channels - 1 - c] / 255


def load_planes(square: Shape, a: arguments.Turn, chunk: int) -> None:
    """One block of pixels, in squares of as many pixels and channels as a vector has lanes."""
    map, first, lanes = a.map, chunk * a.block, square.lanes
    count = least(a.block, map.height * map.width - first)
    for v in range(pieces(map.channels, lanes)):
        for t in range(pieces(count, lanes)):
            c, p, left = v * lanes, first + t * lanes, count - t * lanes
            planes = spaced(square, a.planes + (c * a.plane + p), a.plane, map.channels - c)
            out = spaced(square, map.data + (p * map.pixel + c), map.pixel, left)
            scatter(out, map.channels - c, transpose(gather(square, planes, left)))


@inline
def expectation(vector: Shape, logits: Floats, bins: int) -> None:
    """DFL: replace the first of `bins` vectors by the mean bin under their softmax."""
    total = exponentials(vector, logits, bins)
    weighted = full(vector, 0.0)
    for i in range(1, bins):
        weighted = fma(load(vector, logits + i * vector.lanes, 0), i, weighted)
    store(logits, 0, weighted / total)


def store_planes(square: Shape, a: arguments.Turn, chunk: int) -> None:
    """One block of pixels. Once transposed, a vector holds one channel of several pixels, as softmax wants it."""
    map, first, vector, lanes = a.map, chunk * a.block, square.vector, square.lanes
    count = least(a.block, map.height * map.width - first)
    for t in range(pieces(count, lanes)):
        p, left = first + t * lanes, count - t * lanes
        if a.marks.channels and all_below(gather(vector, a.marks.data + p, left), 0.5):
            continue
        some = spaced(square, map.data + p * map.pixel, map.pixel, left)
        for v in range(pieces(map.channels, lanes)):
            prefetch(some + (lanes * map.pixel + v * lanes))
            turned = transpose(gather(square, some + v * lanes, map.channels - v * lanes))
            store(a.staged + v * lanes * lanes, lanes, turned)
        for c in range(divide(map.channels, a.bins)[0]):
            values, out = a.staged + c * a.bins * lanes, a.planes + (c * a.plane + p)
            prefetch(out + 2 * LINE)
            if a.bins > 1:
                expectation(vector, values, a.bins)
            scatter(out, left, activate(load(vector, values, 0), a.activation))
