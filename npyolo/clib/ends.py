"""The library's first and last kernels. They read what the C shell was given, and call the kernels of `predict`.

They are not marked with `@kernel`, which would put them into every bundle. Nor are those of `weights`.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from npyolo.engine.head import logit_below
from npyolo.predict.native_boxes import HALF, Columns, Detect, Place, Table, Wanted, cos_and_sin, detect, place
from npyolo.predict.native_masks import Mask, Protos, mask, window_of
from npyolo.vision.crop import centre_square, resized
from npyolo.vision.letterbox import GREY, spans
from npyolo_kernels.cpu.calls import Pointer
from npyolo_kernels.cpu.families.pixels import AS_STORED, BGR, Source
from npyolo_kernels.cpu.families.pixels import GREY as ONE_BYTE
from npyolo_kernels.cpu.families.resize import BLOCK, Resample, Resize, Staging, Tenting, resample, resize
from npyolo_kernels.cpu.target import Shape

if TYPE_CHECKING:
    from npyolo_kernels.cpu.compiling.dialect import address

# The integers that the shell and the kernels share. The kernels set only COUNT.
GIVEN = "FORMAT WIDTH HEIGHT STRIDE CHROMA_STRIDE MAX_DET INDEX COUNT"
FORMAT, WIDTH, HEIGHT, STRIDE, CHROMA_STRIDE, MAX_DET, INDEX, COUNT = range(8)
OBJECT = 14  # The header's struct for an object, in floats. The last two are a pointer.


class Canvas(NamedTuple):
    """The caller's picture, and the network's input in bytes."""

    given: Pointer
    pixels: Pointer
    u: Pointer
    v: Pointer
    line: Pointer
    data: Pointer
    height: int
    width: int
    channels: int


def source(a: Canvas, top: int, left: int, height: int, width: int) -> Source:
    layout = AS_STORED if a.given[FORMAT] == (BGR if a.channels == 3 else ONE_BYTE) else a.given[FORMAT]
    stride, chroma = a.given[STRIDE], a.given[CHROMA_STRIDE]
    return Source(a.pixels, stride, layout, a.u, a.v, chroma, top, left, height, width, a.channels, a.line)


class Paint(NamedTuple):
    canvas: Canvas
    staged: Staging
    limits: Pointer  # conf and iou, in float64.
    threshold: Pointer


def paint(quad: Shape, a: Paint, chunk: int) -> None:
    """A block of rows of the letterbox's padding, and a block of the picture's."""
    canvas, height, width = a.canvas, a.canvas.given[HEIGHT], a.canvas.given[WIDTH]
    (down, across), row = spans(height, width, canvas.height, canvas.width), canvas.width * canvas.channels
    if chunk == 0:
        a.threshold[0] = logit_below(a.limits[0])
    left, right = across.start * canvas.channels, (across.start + across.size) * canvas.channels
    for y in range(chunk * BLOCK, min((chunk + 1) * BLOCK, canvas.height)):
        fill(canvas.data + y * row, left if down.start <= y < down.start + down.size else right, GREY)
        fill(canvas.data + (y * row + right), row - right, GREY)
    inside = canvas.data + (down.start * row + left)
    resize(quad, Resize(source(canvas, 0, 0, height, width), inside, row, down.size, across.size, a.staged), chunk)


def fill(out: Pointer, count: int, value: int) -> None:
    for i in range(count):
        out[i] = value


class CutSquare(NamedTuple):
    canvas: Canvas
    staged: Staging


def cut_square(quad: Shape, a: CutSquare, chunk: int) -> None:
    """`Recipe.crop` for a recipe that is `square`."""
    c = a.canvas
    top, left, side = centre_square(c.given[HEIGHT], c.given[WIDTH])
    square = source(c, top, left, side, side)
    resize(quad, Resize(square, c.data, c.width * c.channels, c.height, c.width, a.staged), chunk)


class CutCentre(NamedTuple):
    canvas: Canvas
    staged: Tenting
    stretch: bool


def cut_centre(quad: Shape, a: CutCentre, chunk: int) -> None:
    """`Recipe.crop` for any other."""
    c, height, width = a.canvas, a.canvas.given[HEIGHT], a.canvas.given[WIDTH]
    whole, (rows, columns) = source(c, 0, 0, height, width), resized(height, width, c.height, c.width, a.stretch)
    resample(quad, Resample(whole, rows, columns, c.data, c.height, c.width, a.staged), chunk)


class Normalise(NamedTuple):
    canvas: Canvas
    mean: Pointer
    std: Pointer
    planes: Pointer


def normalise(_: None, a: Normalise, channel: int) -> None:
    """One plane of `network_input`, after `Recipe.normalise`."""
    pixels, channels = a.canvas.height * a.canvas.width, a.canvas.channels
    for i in range(pixels):
        value = np.float32(a.canvas.data[(i + 1) * channels - 1 - channel]) / np.float32(255)
        a.planes[channel * pixels + i] = (value - a.mean[channel]) / a.std[channel]


class Report(NamedTuple):
    canvas: Canvas
    limits: Pointer
    table: Table
    is_one2one: bool
    keys: Pointer
    rivals: Pointer
    rows: Pointer  # On the canvas,
    placed: Pointer  # and in the picture.
    protos: Protos  # It has no channels unless the model is a segmenter.
    patch: Pointer  # Scratch for one mask on the canvas.
    objects: Pointer  # The header's structs,
    classes: Pointer  # as int32 too,
    pointers: Pointer  # and as int64.


def report(single: Shape, a: Report, chunk: int) -> None:
    """`choose` and `in_picture`, which drops an object whose mask is empty."""
    given, columns, width, count = a.canvas.given, a.table.columns, 6 + a.table.columns.extra, 0
    conf, iou = np.float32(a.limits[0]), np.float32(a.limits[1])
    wanted = Wanted(conf, iou, given[MAX_DET], False, a.is_one2one, a.is_one2one, False, a.patch)  # type: ignore[arg-type]
    detect(single, Detect(a.table, wanted, a.keys, a.rivals, a.rows, given + COUNT), 0)
    down, across = spans(given[HEIGHT], given[WIDTH], a.canvas.height, a.canvas.width)
    for i in range(given[COUNT]):
        row, placed = a.rows + i * width, a.placed + count * width
        if not a.protos.channels or has_mask(a, row):
            place(None, Place(row, placed, 1, columns, down, across), 0)
            write_boxes(placed, columns, a.objects + count * OBJECT)
            a.classes[count * OBJECT + 5] = int(placed[5])
            a.pointers[(count + 1) * OBJECT // 2 - 1] = address(placed + 6) if columns.per_point else 0
            count += 1
    given[COUNT] = count


def has_mask(a: Report, row: Pointer) -> bool:
    window = window_of(row, a.canvas.height, a.canvas.width)
    width, height = max(window.right - window.left, 0), max(window.bottom - window.top, 0)
    mask(None, Mask(a.protos, row + 6, window, a.canvas.height, a.canvas.width, False, a.patch, width), 0)
    seen = 0
    while seen < width * height and not a.patch[seen]:
        seen += 1
    return seen < width * height


def write_boxes(row: Pointer, columns: Columns, out: Pointer) -> None:
    """An object's corners and score, and from number 6 on its centre, size and angle."""
    out[4], out[10] = row[4], row[6] if columns.is_rotated else np.float32(0)
    cos, sin = cos_and_sin(out[10])
    for axis in range(2):
        if columns.is_rotated:
            reach = (abs(row[2 + axis] * cos) + abs(row[3 - axis] * sin)) * HALF
            out[axis], out[2 + axis] = row[axis] - reach, row[axis] + reach
            out[6 + axis], out[8 + axis] = row[axis], row[2 + axis]
        else:
            out[axis], out[2 + axis] = row[axis], row[2 + axis]
            out[6 + axis], out[8 + axis] = (row[axis] + row[2 + axis]) * HALF, row[2 + axis] - row[axis]


class DrawMask(NamedTuple):
    given: Pointer
    protos: Protos
    placed: Pointer
    out: Pointer


def draw_mask(_: None, a: DrawMask, chunk: int) -> None:
    """One object's mask, as `retina_masks=True` gives it."""
    height, width, stride = a.given[HEIGHT], a.given[WIDTH], a.given[STRIDE]
    for y in range(height):
        fill(a.out + y * stride, width, 0)
    row = a.placed + a.given[INDEX] * (6 + a.protos.channels)
    window = window_of(row, height, width)
    corner = a.out + (window.top * stride + window.left)
    mask(None, Mask(a.protos, row + 6, window, height, width, True, corner, stride), 0)
