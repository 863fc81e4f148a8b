"""Which boxes, found in overlapping views of one picture, are the same object.

A box that reaches an inner edge of its view is cut: a piece of something that goes on. So two boxes
are compared only within the area that both their views see. There, pieces of one object coincide
however much of it each view misses, and two objects that merely touch do not.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from npyolo.arrays import Array
from npyolo.vision.overlap import area, box_iou, shared_area

SAME = 0.5  # The IoU above which two views show the same object.
COVERED = 0.7  # A stray piece with this share inside a better box is part of that one.
SAMPLES = (np.arange(32) + 0.5) / 32
OUTWARD = np.array([-1, -1, 1, 1])  # For x1, y1, x2, y2.


class Stitched(NamedTuple):
    """One object."""

    best: int  # The box with its highest score.
    parts: Array  # One box that shows it whole, or else the pieces that make it up.
    box: Array


def stitch(
    boxes: Array, groups: Array, seen_in: Array, views: Array, margin: float, iou: float, rotated: Array | None
) -> Iterator[Stitched]:
    """The objects, best first, among `boxes` (N, 4), which come best first and merge only within equal `groups`.

    seen_in: each box's row in `views` (V, 4), of which the first is the whole picture.
    margin:  how near to a view's edge a box counts as cut.
    iou:     above this overlap with a better one, an object that was pieced together is dropped.
    rotated: (N, 5), if `boxes` are only the hulls of these.
    """
    seams = _Seams(boxes, groups, seen_in, views, margin, rotated)
    kept = np.zeros(boxes.shape)  # At the row of each object's best box.
    for best in range(len(boxes)):
        if not seams.free[best]:
            continue
        members = seams.claim(best)
        whole = members[~seams.is_cut[members]]
        parts = whole[:1] if len(whole) else members
        outermost = parts[(boxes[parts] * OUTWARD).argmax(axis=0)], np.arange(4)
        box = boxes[outermost]
        if seams.is_cut[best]:
            # Rotated boxes have no rivals, as their hulls overlap where they do not.
            rivals = kept[:best][(groups[:best] == groups[best]) & (rotated is None)]
            if (box_iou(box, rivals) > iou).any():
                continue
            if seams.cut[outermost].any() and (seams.a_tile_holds(box) or _is_covered(box, rivals)):
                continue  # Still a loose piece, and a better look at the same place did not confirm it.
        kept[best] = box
        yield Stitched(best, parts, box)


def _is_covered(box: Array, others: Array) -> bool:
    return bool((shared_area(box, others) > COVERED * area(box)).any())


class _Seams:
    """Where the boxes are cut, and which of them no object has claimed yet."""

    def __init__(
        self, boxes: Array, groups: Array, seen_in: Array, views: Array, margin: float, rotated: Array | None
    ) -> None:
        self._groups, self._seen_in = groups, seen_in
        is_inner = views != views[0]
        self.cut = is_inner[seen_in] & ((views[seen_in] - boxes) * OUTWARD < margin)  # (N, 4), by side.
        self.is_cut = self.cut.any(axis=1)
        self.free = np.ones(len(boxes), bool)
        # Views and cut sides reach a little further, so that pieces meet even where tiles only abut.
        self._views = views + OUTWARD * margin
        self._reach = self._views[seen_in]
        self._boxes = np.where(self.cut, self._reach, boxes)
        self._rotated = None if rotated is None else rotated + self.is_cut[:, None] * [0, 0, 2 * margin, 2 * margin, 0]
        self._cores = np.where(is_inner, views - OUTWARD * margin, OUTWARD * np.inf)[1:]
        starts = np.bincount(seen_in, minlength=len(views)).cumsum()[:-1]
        self._by_view = np.split(np.argsort(seen_in, kind="stable"), starts)

    def a_tile_holds(self, box: Array) -> bool:
        """Whether some tile sees all of the box, clear of its edges."""
        return bool(((self._cores - box) * OUTWARD >= 0).all(axis=1).any())

    def claim(self, first: int) -> Array:
        """Take box `first` and its likeness in each other view. From a piece, follow the object on, view by view."""
        self.free[first] = False
        members, views = [first], {self._seen_in[first]}
        for member in members:
            for other in self._alike(member):
                if self._seen_in[other] not in views:
                    self.free[other] = False
                    members.append(other)
                    views.add(self._seen_in[other])
            if not self.is_cut[first]:
                break
        return np.sort(members)

    def _alike(self, index: int) -> Array:
        """The free boxes that coincide with this one wherever both views see, best first."""
        box = self._boxes[index]
        near = np.flatnonzero(shared_area(box, self._views))  # So that the work follows the box's surroundings.
        others = np.concatenate([self._by_view[view] for view in (0, *near[near > 0])])
        others = others[self.free[others] & (self._groups[others] == self._groups[index])]
        others = np.sort(others[shared_area(box, self._boxes[others]) > 0])
        if not len(others):
            return others
        mine, theirs = _within(box, self._reach[others]), _within(self._boxes[others], self._reach[index])
        if self._rotated is None:
            overlap = box_iou(mine, theirs)
        else:
            windows = np.maximum(mine * OUTWARD, theirs * OUTWARD) * OUTWARD
            overlap = _sampled_iou(self._rotated[index, None], self._rotated[others], windows)
        alike: Array = others[overlap > SAME]
        return alike


def _within(boxes: Array, bounds: Array) -> Array:
    clipped: Array = np.minimum(np.maximum(boxes, bounds[..., [0, 1, 0, 1]]), bounds[..., [2, 3, 2, 3]])
    return clipped


def _sampled_iou(first: Array, second: Array, windows: Array) -> Array:
    """The IoU of rotated boxes (N, 5) within upright windows (N, 4), counted on a grid of points."""
    left, top, right, bottom = windows.T[..., None, None]
    x, y = left + (right - left) * SAMPLES, top + (bottom - top) * SAMPLES[:, None]

    def inside(boxes: Array) -> Array:
        cx, cy, width, height, angle = boxes.T[..., None, None]
        dx, dy, cos, sin = x - cx, y - cy, np.cos(angle), np.sin(angle)
        points: Array = (abs(dx * cos + dy * sin) < width / 2) & (abs(dy * cos - dx * sin) < height / 2)
        return points

    a, b = inside(first), inside(second)
    ratio: Array = (a & b).sum(axis=(1, 2)) / np.maximum((a | b).sum(axis=(1, 2)), 1)
    return ratio
