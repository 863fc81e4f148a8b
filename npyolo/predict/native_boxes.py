"""The kernels that turn the head's table into detections. `predict`, `val` and the C library all run them.

Their NumPy references are `anchors.decode`, `nms.select` and `postprocess.placed`. Boxes get the same float32
arithmetic in the same order, and so the same bits. Only what needs an exponential or a sine differs in its last ones.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from npyolo.arrays import Array
from npyolo.engine.head import Candidates
from npyolo.graph.network import Head
from npyolo.vision.letterbox import Letterbox, Span
from npyolo.vision.nms import CLASS_SHIFT, MAX_CANDIDATES, Rule, ranked_at_most
from npyolo.vision.overlap import EPS
from npyolo_kernels.cpu.calls import Call, Pointer, Scratch, kernel, outline, slot
from npyolo_kernels.cpu.families.activations import exp
from npyolo_kernels.cpu.families.pixels import nearest
from npyolo_kernels.cpu.target import Shape

if TYPE_CHECKING:
    from npyolo_kernels.cpu.compiling.dialect import all_below, full, store

SINGLE = Shape(1, 1, 1)  # A tile of one number, for the kernels' exponential.
HALF, QUARTER, PI = np.float32(0.5), np.float32(0.25), np.float32(np.pi)
RIVAL = 8  # Floats that describe a box which may suppress later ones. The first is its group.


class Columns(NamedTuple):
    """A detection's row: its box, score and class, and then `extra` values."""

    extra: int
    is_rotated: bool
    per_point: int  # How many values a keypoint has, or 0.


class Table(NamedTuple):
    """What the head gives: (4 + nc + extra, anchors), and for a sparse request a last row of marks."""

    values: Pointer
    bits: Pointer  # The same, as integers. Those of positive floats are in the floats' order.
    anchors: int
    nc: int
    columns: Columns
    is_plain: bool  # `Head.plain_extra`
    is_sparse: bool
    points: Pointer  # (2, anchors)
    strides: Pointer


class Wanted(NamedTuple):
    """A `Rule`, as the kernel sees it."""

    conf: float
    iou: float
    max_det: int
    is_agnostic: bool
    every_class: bool
    is_one2one: bool
    has_classes: bool
    classes: Pointer  # For each class, whether it is wanted.


class Detect(NamedTuple):
    table: Table
    wanted: Wanted
    keys: Pointer  # Scratch for twice as many candidates as are ranked.
    rivals: Pointer
    rows: Pointer  # With room for one more than are found.
    count: Pointer


def columns_of(head: Head) -> Columns:
    extra = head.levels[0].extra
    return Columns(extra.channels if extra else 0, head.task == "obb", head.kpt_shape[1] if head.kpt_shape else 0)


def table_of(head: Head, values: Pointer, shape: tuple[int, ...], points: Pointer, strides: Pointer) -> Table:
    columns, bits = columns_of(head), values._replace(dtype="int32")
    is_sparse = shape[0] > 4 + head.nc + columns.extra
    return Table(values, bits, shape[1], head.nc, columns, head.plain_extra, is_sparse, points, strides)


def run_detect(call: Callable[..., None], head: Head, some: Candidates, rule: Rule) -> Array:
    """`nms.select` of the decoded candidates."""
    table, scratch = table_of(head, slot(0), some.table.shape, slot(1), slot(2)), Scratch()
    max_det, classes = int(min(rule.max_det, 1 << 40)), np.zeros(head.nc, np.uint8)
    if rule.classes is not None:
        classes[list(rule.classes)] = 1
    flags = rule.agnostic, rule.every_class, rule.one2one, rule.classes is not None
    wanted = Wanted(float(rule.conf), float(rule.iou), max_det, *flags, slot(3, "uint8"))
    offered = len(some.anchors) * (head.nc if rule.every_class else 1)
    most = min(offered, ranked_at_most(rule.one2one, max_det, some.total))
    rows, count = np.empty((min(most, max_det) + 1, 6 + table.columns.extra), np.float32), np.zeros(1, np.int64)
    row = Detect(table, wanted, scratch.take(2 * most, "int64"), scratch.take(RIVAL * most), slot(4), slot(5, "int64"))
    call(Call(detect, SINGLE, row, 1, scratch.size), some.table, *some.grid, classes, rows, count)
    return rows[: count[0]].copy()


@kernel
def detect(single: Shape, a: Detect, chunk: int) -> None:
    """Take the candidates best first, and keep each that no earlier box of its group overlaps too much.

    Among upright boxes only those that are kept suppress others. Among rotated ones, all do.
    """
    table, wanted, width = a.table, a.wanted, 6 + a.table.columns.extra
    count = rivals = 0
    for rank in range(rank_candidates(table, wanted, a.keys)):
        if count == min(wanted.max_det, MAX_CANDIDATES):
            break
        anchor, label = divmod(~a.keys[rank] & 0xFFFFFFFF, table.nc)
        if wanted.has_classes and not wanted.classes[label]:
            continue
        row, rival = a.rows + count * width, a.rivals + rivals * RIVAL
        decode_box(single, table, anchor, row)
        if not wanted.is_one2one:
            describe(row, 0 if wanted.is_agnostic else label, table.columns.is_rotated, rival)
            is_beaten = is_suppressed(single, rival, a.rivals, rivals, table.columns.is_rotated, wanted.iou)
            rivals += table.columns.is_rotated or not is_beaten
            if is_beaten:
                continue
        row[4], row[5] = table.values[(4 + label) * table.anchors + anchor], label
        if not table.columns.is_rotated:
            decode_extra(single, table, anchor, row + 6)
        count += 1
    a.count[0] = count


def rank_candidates(table: Table, wanted: Wanted, keys: Pointer) -> int:
    """List the best candidates' keys in falling order, and return their count.

    A key is a score's bits, and then those of anchor * nc + class inverted, so that a tie goes to the first anchor.
    """
    anchors, room = table.anchors, ranked_at_most(wanted.is_one2one, wanted.max_det, table.anchors)
    marks, count, floor = table.values + (4 + table.nc + table.columns.extra) * anchors, 0, 0
    for anchor in range(anchors):
        if table.is_sparse and marks[anchor] == 0:
            continue
        scores, first, stop = table.values + (4 * anchors + anchor), 0, table.nc
        if not wanted.every_class:
            first = best_class(scores, table.nc, anchors)
            stop = first + 1
        for label in range(first, stop):
            # Without suppression, `classes` chooses among the best of all classes.
            is_wanted = wanted.is_one2one or not wanted.has_classes or wanted.classes[label] != 0
            key = table.bits[(4 + label) * anchors + anchor] << 32 | ~(anchor * table.nc + label) & 0xFFFFFFFF
            if scores[label * anchors] > wanted.conf and is_wanted and key > floor:
                keys[count] = key
                count += 1
                if count == 2 * room:
                    sort(keys, count)
                    count, floor = room, keys[room - 1]
    sort(keys, count)
    return min(count, room)


def best_class(scores: Pointer, count: int, step: int) -> int:
    """As `argmax`: the first of the best, or one that is NaN."""
    best, most = 0, scores[0]
    for label in range(1, count):
        score = scores[label * step]
        if score > most or score != score:
            best, most = label, score
    return best


@outline
def sort(keys: Pointer, count: int) -> None:
    """Heapsort, into falling order."""
    for i in range(count >> 1):
        sink(keys, (count >> 1) - 1 - i, count)
    for i in range(1, count):
        keys[0], keys[count - i] = keys[count - i], keys[0]
        sink(keys, 0, count - i)


def sink(heap: Pointer, at: int, count: int) -> None:
    key, child = heap[at], 2 * at + 1
    while child < count:
        child += heap[min(child + 1, count - 1)] < heap[child]
        if heap[child] >= key:
            break
        heap[at] = heap[child]
        at, child = child, 2 * child + 1
    heap[at] = key


def decode_box(single: Shape, table: Table, anchor: int, row: Pointer) -> None:
    """The corners, or else the centre, the size and the angle."""
    n, at, stride = table.anchors, table.values + anchor, table.strides[anchor]
    if table.columns.is_rotated:
        row[6] = at[(4 + table.nc) * n]
        if not table.is_plain:
            sigmoid(single, row + 6)
            row[6] = (row[6] - QUARTER) * PI
        cos, sin = cos_and_sin(row[6])
        along, across = (at[2 * n] - at[0]) * HALF, (at[3 * n] - at[n]) * HALF
        row[0] = (along * cos - across * sin + table.points[anchor]) * stride
        row[1] = (along * sin + across * cos + table.points[n + anchor]) * stride
        row[2], row[3] = (at[0] + at[2 * n]) * stride, (at[n] + at[3 * n]) * stride
        return
    for axis in range(2):
        point = table.points[axis * n + anchor]
        first, last = point - at[axis * n], point + at[(2 + axis) * n]
        centre, half = (first + last) * HALF * stride, (last - first) * stride * HALF
        row[axis], row[2 + axis] = centre - half, centre + half


def decode_extra(single: Shape, table: Table, anchor: int, out: Pointer) -> None:
    """Keypoints, or mask coefficients, which stay as they are."""
    for i in range(table.columns.extra):
        out[i] = value = table.values[(4 + table.nc + i) * table.anchors + anchor]
        if table.columns.per_point:
            axis = divmod(i, table.columns.per_point)[1]
            if axis == 2:
                sigmoid(single, out + i)
            else:
                point = table.points[axis * table.anchors + anchor]
                out[i] = (value + point if table.is_plain else value + value + (point - HALF)) * table.strides[anchor]


@outline
def sigmoid(single: Shape, value: Pointer) -> None:
    store(value, 0, 1.0 / (1.0 + exp(full(single, -value[0]))))


@outline
def cos_and_sin(angle: float) -> tuple[Any, Any]:
    """By their series, in float64, since the kernels link to no library of mathematics."""
    x = angle - math.tau * nearest(angle / math.tau)
    cos, sin, term = 0.0, 0.0, 1.0
    for n in range(12):
        cos += term
        term *= x / (2 * n + 1)
        sin += term
        term *= -x / (2 * n + 2)
    return np.float32(cos), np.float32(sin)


def describe(row: Pointer, group: int, is_rotated: bool, out: Pointer) -> None:
    """The group, then shifted corners and the area, or a shifted centre, the covariance and its determinant's root."""
    shift = np.float32(group * CLASS_SHIFT)
    out[0], out[1], out[2] = group, row[0] + shift, row[1] + shift
    if is_rotated:
        along, across = row[2] * row[2] / 12, row[3] * row[3] / 12
        cos, sin = cos_and_sin(row[6])
        out[3], out[4] = along * cos * cos + across * sin * sin, along * sin * sin + across * cos * cos
        out[5], out[6] = (along - across) * cos * sin, abs(row[2] * row[3]) / 12
    else:
        out[3], out[4] = row[2] + shift, row[3] + shift
        out[5] = (out[3] - out[1]) * (out[4] - out[2])


def is_suppressed(single: Shape, box: Pointer, rivals: Pointer, count: int, is_rotated: bool, iou: float) -> bool:
    for k in range(count):
        other = rivals + k * RIVAL
        if other[0] == box[0] and (are_close(single, box, other, iou) if is_rotated else box_iou(box, other) > iou):
            return True
    return False


def box_iou(box: Pointer, other: Pointer) -> Any:
    common = overlap(box[1], box[3], other[1], other[3]) * overlap(box[2], box[4], other[2], other[4])
    return common / (other[5] + box[5] - common)


def overlap(start: float, stop: float, other_start: float, other_stop: float) -> float:
    length = (stop if stop < other_stop else other_stop) - (start if start > other_start else other_start)
    return length if length > 0 else length - length  # A float32 zero: a literal would be float64.


def are_close(single: Shape, box: Pointer, other: Pointer, iou: float) -> bool:
    """Whether `probiou` exceeds `iou`, rearranged so that it needs no root and no logarithm.

    That is so if exp(-Bhattacharyya's distance) > least. The exponential's square is exp(-2 * apart) / unlike.
    """
    dx, dy = np.float64(box[1] - other[1]), np.float64(box[2] - other[2])
    xx, yy, xy = np.float64(box[3] + other[3]), np.float64(box[4] + other[4]), np.float64(box[5] + other[5])
    determinant, least = xx * yy - xy * xy, 1 + EPS - (1 - iou) * (1 - iou)
    apart = (xx * dy * dy + yy * dx * dx - 2 * xy * dx * dy) / (4 * (determinant + EPS))
    if least >= 1 - EPS or apart > 50:
        return False
    unlike = determinant / (4 * box[6] * other[6] + EPS) + EPS
    return unlike > 0 and bool(all_below(least * least * unlike - exp(full(single, -2 * apart)), np.float32(0)))


class Place(NamedTuple):
    src: Pointer
    dst: Pointer
    rows: int
    columns: Columns
    down: Span
    across: Span


def run_place(call: Callable[..., None], rows: Array, head: Head, letterbox: Letterbox) -> Array:
    """`postprocess.placed`."""
    row, out = Place(slot(0), slot(1), len(rows), columns_of(head), *letterbox.spans), np.empty(rows.shape, np.float32)
    call(Call(place, None, row, 1), np.ascontiguousarray(rows, np.float32), out)
    return out


@kernel
def place(_: None, a: Place, chunk: int) -> None:
    """The rows in the picture's pixels. Upright boxes and keypoints are clipped to it."""
    width, is_rotated, per_point = 6 + a.columns.extra, a.columns.is_rotated, a.columns.per_point
    for i in range(a.rows * width):
        column, value = divmod(i, width)[1], a.src[i]
        axis = column & 1 if column < 4 else divmod(column - 6, per_point)[1] if column >= 6 and per_point else 2
        if axis < 2:
            span = a.down if axis else a.across
            start, length = np.float32(0 if is_rotated and column >= 2 else span.start), np.float32(span.length)
            value = (value - start) / np.float32(span.size / span.length)
            if not is_rotated:
                value = np.float32(0) if value < 0 else length if value > length else value
        a.dst[i] = value
