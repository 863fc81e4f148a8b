"""The kernel that draws an object's mask, for `predict` and the C library. `vision.masks` is its NumPy reference."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from npyolo.arrays import Array, Pair
from npyolo.vision.letterbox import Span, spans
from npyolo.vision.masks import MOST_ENLARGED, enlargement
from npyolo.vision.patches import Patches
from npyolo_kernels.cpu.calls import Call, Pointer, Scratch, for_integers, kernel, outline, slot

ZERO, HALF, ONE = np.float32(0), np.float32(0.5), np.float32(1)


class Window(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int


class Protos(NamedTuple):
    data: Pointer  # (channels, height, width)
    channels: int
    height: int
    width: int
    logits: Pointer  # Scratch for a window of one mask at that size,
    enlarged: Pointer  # for the same once enlarged,
    staged: Pointer  # and for two rows.


class Mask(NamedTuple):
    protos: Protos
    coefficients: Pointer
    window: Window
    height: int  # Of the canvas, or if `in_picture` of the picture.
    width: int
    in_picture: bool
    out: Pointer  # The window's corner.
    out_row: int


def protos_of(data: Pointer, shape: tuple[int, ...], widest: int, scratch: Scratch) -> Protos:
    channels, height, width = shape
    logits, enlarged = scratch.take(height * width), scratch.take(MOST_ENLARGED**2 * height * width)
    return Protos(data, channels, height, width, logits, enlarged, scratch.take(2 * max(widest, MOST_ENLARGED * width)))


def run_masks(
    call: Callable[..., None], protos: Array, weights: Array, boxes: Array, shape: Pair, own: bool
) -> Patches:
    """`masks.picture_masks` if the shape is the picture's `own`, and otherwise `masks.canvas_masks`."""
    scratch, windows, patches = Scratch(), [window_of(box, *shape) for box in boxes.tolist()], []
    source, protos = protos_of(slot(0), protos.shape, shape[1], scratch), np.ascontiguousarray(protos, np.float32)
    for window, coefficients in zip(windows, np.ascontiguousarray(weights, np.float32), strict=True):
        patch = np.empty((max(window.bottom - window.top, 0), max(window.right - window.left, 0)), np.uint8)
        row = Mask(source, slot(1), window, *shape, own, slot(2, "uint8"), patch.shape[1])
        call(Call(mask, None, row, 1, scratch.size), protos, coefficients, patch)
        patches.append(patch)
    return Patches(shape, np.array(windows, np.intp).reshape(-1, 4)[:, :2], patches)


def window_of(box: Any, height: int, width: int) -> Window:
    """A box owns the pixels with x1 <= column < x2 and y1 <= row < y2."""
    return Window(edge(box[0], width), edge(box[1], height), edge(box[2], width), edge(box[3], height))


def edge(x: float, length: int) -> int:
    if not 0 < x < length:
        return length if x >= length else 0
    return int(x) + (int(x) < x)


@kernel
def mask(_: None, a: Mask, chunk: int) -> None:
    """1 where the logits, stretched to the whole canvas or picture, are positive."""
    protos, window = a.protos, a.window
    if window.right <= window.left or window.bottom <= window.top:
        return
    down, across, src = Span(a.height, protos.height, 0), Span(a.width, protos.width, 0), protos.logits
    if a.in_picture:
        factor = enlargement(a.height, a.width, protos.height, protos.width)
        down, across = spans(a.height, a.width, factor * protos.height, factor * protos.width)
        taller, wider = Span(factor * protos.height, protos.height, 0), Span(factor * protos.width, protos.width, 0)
        middle, src = needed(down, across, window), protos.enlarged
        combine(protos, a.coefficients, needed(taller, wider, middle))
        stretch(protos.logits, taller, wider, middle, protos.staged, src, middle.right - middle.left)
    else:
        combine(protos, a.coefficients, needed(down, across, window))
    stretch(src, down, across, window, protos.staged, a.out, a.out_row)


@outline
def combine(protos: Protos, coefficients: Pointer, window: Window) -> None:
    """The logits of a window: each prototype times its coefficient."""
    width = window.right - window.left
    for y in range(window.top, window.bottom):
        out = protos.logits + (y - window.top) * width
        for x in range(width):
            out[x] = 0
        for c in range(protos.channels):
            src, weight = protos.data + ((c * protos.height + y) * protos.width + window.left), coefficients[c]
            for x in range(width):
                out[x] += weight * src[x]


def tap(span: Span, output: int) -> tuple[int, int, Any]:
    """The two inputs that an output mixes, and the second one's share, as in `masks.Taps`."""
    position = (np.float32(output) + HALF) * np.float32(span.size / span.length) - HALF
    position = position if position > 0 else ZERO
    low = min(int(position), span.size - 1)
    return span.start + low, span.start + min(low + 1, span.size - 1), position - np.float32(low)


@outline
def needed(down: Span, across: Span, window: Window) -> Window:
    right, bottom = tap(across, window.right - 1)[1] + 1, tap(down, window.bottom - 1)[1] + 1
    return Window(tap(across, window.left)[0], tap(down, window.top)[0], right, bottom)


def stretch(src: Pointer, down: Span, across: Span, window: Window, staged: Pointer, out: Pointer, step: int) -> None:
    """A window of a bilinear resize. `src` holds just the window that is `needed` for it."""
    seen, width, done = needed(down, across, window), window.right - window.left, -1
    for y in range(window.top, window.bottom):
        top, bottom, share = tap(down, y)
        for row in range(max(top, done + 1), bottom + 1):
            line = src + ((row - seen.top) * (seen.right - seen.left) - seen.left)
            for x in range(width):
                left, right, part = tap(across, window.left + x)
                staged[(row & 1) * width + x] = line[left] * (ONE - part) + line[right] * part
        done, upper, lower = bottom, staged + (top & 1) * width, staged + (bottom & 1) * width
        for x in range(width):
            put(out + ((y - window.top) * step + x), upper[x] * (ONE - share) + lower[x] * share)


def put(out: Pointer, logit: float) -> None:
    out[0] = logit


@for_integers(put)
def put_sign(out: Pointer, logit: float) -> None:
    out[0] = logit > 0
