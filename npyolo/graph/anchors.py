"""From the head's maps to boxes.

Every pixel of every level is an anchor: a point that predicts its distance to the four sides of a box.
Arrays here have the anchors on their last axis, row by row and finest level first.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from npyolo.arrays import Array, Pair
from npyolo.graph.network import Head
from npyolo_kernels import reference


def make_anchors(
    feats: Sequence[Array | Pair], strides: Sequence[float] | Array, grid_cell_offset: float = 0.5
) -> tuple[Array, Array]:
    """The centre (x, y) of each anchor in its level's pixels, (anchors, 2), and its stride, (anchors, 1).

    `feats` has each level's map, or just its (height, width).
    """
    points, scales = [], []
    for level, stride in zip(feats, strides, strict=True):
        height, width = level if isinstance(level, tuple | list) else level.shape[-2:]
        rows, columns = np.indices((height, width), np.float32).reshape(2, -1)
        points.append(np.stack([columns, rows], axis=1) + grid_cell_offset)
        scales.append(np.full((height * width, 1), stride, np.float32))
    return np.concatenate(points), np.concatenate(scales)


@lru_cache(maxsize=8)
def anchor_grid(strides: tuple[int, ...], sizes: tuple[Pair, ...]) -> tuple[Array, Array]:
    """The read-only centres (2, anchors) and strides (anchors,) of levels of these sizes."""
    points, scales = make_anchors(sizes, strides)
    points, scales = points.T.copy(), scales.ravel()
    points.flags.writeable = scales.flags.writeable = False
    return points, scales


def dfl(logits: Array, bins: int, softmax: Callable[[Array, int], Array] = reference.softmax) -> Array:
    """Distances, (N, sides, anchors), from each side's logits for 0, 1, 2, ... strides, (N, sides * bins, anchors).

    The softmax makes them a distribution, whose mean can fall between the bins.
    """
    chances = softmax(logits.reshape(len(logits), logits.shape[1] // bins, bins, logits.shape[2]), 2)
    return np.asarray((chances * np.arange(bins, dtype=chances.dtype)[:, None]).sum(axis=2))


def dist2bbox(distance: Array, anchor_points: Array, xywh: bool = True, dim: int = -1) -> Array:
    """From distances (left, top, right, bottom) along the axis `dim` to (cx, cy, w, h), or to corners."""
    before, after = np.split(np.asarray(distance), 2, axis=dim)
    first, last = anchor_points - before, anchor_points + after
    return np.concatenate([(first + last) / 2, last - first] if xywh else [first, last], axis=dim)


def decode(head: Head, values: Array, anchors_xy: Array, strides: Array) -> Array:
    """Turn anchors' values (..., 4 + nc + extra, K) into pixels, in place, and return them.

    The rows become cx, cy, w, h, the scores, and then mask coefficients, keypoints or the angle.
    """
    boxes, extra = values[..., :4, :], values[..., 4 + head.nc :, :]
    with np.errstate(all="ignore"):
        if head.task == "obb":
            if not head.plain_extra:
                extra[...] = (reference.sigmoid(extra) - 0.25) * np.pi
            boxes[...] = rotated_boxes(boxes, extra, anchors_xy) * strides
        else:
            boxes[...] = dist2bbox(boxes, anchors_xy, dim=-2) * strides
        if head.kpt_shape is not None:
            _decode_keypoints(extra, head.kpt_shape[1], head.plain_extra, anchors_xy, strides)
    return values


def rotated_boxes(distances: Array, angle: Array, anchors_xy: Array) -> Array:
    """The distances run along the box's own sides, so its centre's offset from the anchor turns with it."""
    before, after = np.split(distances, 2, axis=-2)
    along, across = np.split((after - before) / 2, 2, axis=-2)
    cos, sin = np.cos(angle), np.sin(angle)
    offset = np.concatenate([along * cos - across * sin, along * sin + across * cos], axis=-2)
    return np.concatenate([offset + anchors_xy, before + after], axis=-2)


def _decode_keypoints(points: Array, step: int, is_plain: bool, anchors_xy: Array, strides: Array) -> None:
    """The rows are x, y and, if `step` is 3, the visibility, for one keypoint after another."""
    for axis, anchor in enumerate(anchors_xy):
        offsets = points[..., axis::step, :]
        offsets[...] = (offsets + anchor if is_plain else offsets * 2 + (anchor - 0.5)) * strides
    if step == 3:
        points[..., 2::3, :] = reference.sigmoid(points[..., 2::3, :])
