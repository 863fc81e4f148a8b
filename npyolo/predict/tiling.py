"""Small objects in a large picture: run overlapping tiles and the whole, and merge what they find."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice
from time import perf_counter
from typing import Any

import numpy as np

from npyolo.arrays import Array, Pair
from npyolo.media.frame import Frame
from npyolo.predict.stitch import Stitched, stitch
from npyolo.results.containers import OBB, Masks, Patches
from npyolo.results.results import Results

MIN_TILE = 32
MAX_OVERLAP = 0.9
MAX_TILES = 20_000
EDGE = 0.01  # A box this near to a tile's edge, as a share of the tile, is taken to be cut by it.
# Only the best detections wait to be merged: so many for each of `max_det`, as several views show one object.
POOL_PER_OBJECT, LEAST_POOL = 8, 2000

Found = dict[int, Results]  # By view: its detections, in its own pixels.


def predict_tiled(
    predict: Callable[[Sequence[Frame]], list[Results]],
    batch: int,
    frame: Frame,
    tile: int,
    overlap: float,
    iou: float,
    max_det: int,
    agnostic: bool,
) -> Results:
    """What `predict` finds in the whole frame and in its tiles, merged. Masks come at the frame's size."""
    shape = frame.image.shape[:2]
    views = plan_views(shape, tile, overlap)
    (whole,) = predict([frame])
    if len(views) == 1:
        return whole[:max_det]
    speed, found, waiting = dict(whole.speed), {0: whole}, len(whole)
    pool = max(POOL_PER_OBJECT * max_det, LEAST_POOL)
    groups_of_views = (views[start : start + batch] for start in range(1, len(views), batch))
    each = (results for some in groups_of_views for results in predict([_cut_out(frame, view) for view in some]))
    for view, results in enumerate(each, 1):
        speed = {stage: (time or 0) + (results.speed[stage] or 0) for stage, time in speed.items()}
        if len(results):
            found[view] = results
            waiting += len(results)
        if waiting > 2 * pool:
            found, waiting = _best(found, pool), pool

    if "work" in speed:
        speed["work"] /= len(views)
    began = perf_counter()
    merged = whole.new()
    pieces = _Pieces(found, views)
    groups = np.zeros(len(pieces.rows)) if agnostic else pieces.rows[:, -1]
    rotated = None if whole.obb is None else pieces.rows[:, :5]
    objects = stitch(pieces.hulls, groups, pieces.seen_in, views, EDGE * tile, iou, rotated)
    merged.update(**pieces.assemble(list(islice(objects, max_det)), whole))
    merged.speed = speed | {"postprocess": speed["postprocess"] + (perf_counter() - began) * 1000}
    return merged


def _cut_out(frame: Frame, view: Array) -> Frame:
    left, top, right, bottom = view
    return replace(frame, image=frame.image[top:bottom, left:right], tensor=None, view=(left, top, right, bottom))


def plan_views(shape: Pair, tile: int, overlap: float) -> Array:
    """Corners (V, 4): the whole picture, then its tiles row by row, unless one tile holds it all."""
    if tile < MIN_TILE:
        raise ValueError(f"tile is a size in pixels, and must be {MIN_TILE} or more, not {tile}")
    if not 0 <= overlap <= MAX_OVERLAP:
        raise ValueError(f"overlap must be from 0 to {MAX_OVERLAP}, not {overlap}")
    height, width = shape
    step = tile - round(tile * overlap)
    tops, lefts = ([*range(0, side - tile, step), max(side - tile, 0)] for side in shape)
    count = len(tops) * len(lefts)
    if count > MAX_TILES:
        raise ValueError(f"that makes {count:,} tiles, and the limit is {MAX_TILES:,}: raise tile or lower overlap")
    tiles = [(x, y, min(x + tile, width), min(y + tile, height)) for y in tops for x in lefts]
    return np.array([(0, 0, width, height), *(tiles if count > 1 else [])])


def _rows(results: Results) -> Array:
    assert results.objects is not None
    return results.objects.data.numpy()


def _best(found: Found, count: int) -> Found:
    """Only the `count` highest scores of all views. The first view stays, even if it is left empty."""
    scores = [_rows(results)[:, -2] for results in found.values()]
    ranks = np.argsort(np.argsort(-np.concatenate(scores), kind="stable"))
    chosen = np.split(ranks < count, np.cumsum([len(some) for some in scores])[:-1])
    return {view: found[view][keep] for view, keep in zip(found, chosen, strict=True) if keep.any() or view == 0}


class _Pieces:
    """The detections of all views, best first, in the picture's pixels."""

    def __init__(self, found: Found, views: Array) -> None:
        rows = np.concatenate([_rows(results) for results in found.values()])
        order = np.argsort(-rows[:, -2], kind="stable")
        owners = [(results, index) for results in found.values() for index in range(len(results))]
        self._owners = [owners[index] for index in order]
        self.seen_in = np.repeat(list(found), [len(results) for results in found.values()])[order]
        self._origins = views[self.seen_in, :2]
        self.rows = rows[order]
        self.rows[:, :2] += self._origins
        if found[0].obb is None:
            self.rows[:, 2:4] += self._origins
            self.hulls = self.rows[:, :4]
        else:
            self.hulls = OBB(self.rows, found[0].orig_shape).xyxy.numpy()

    def assemble(self, objects: list[Stitched], whole: Results) -> dict[str, Any]:
        """The arguments of `Results.update` for these objects. `whole` shows which parts the task has."""
        rows = self.rows[[one.best for one in objects]]
        for row, one in zip(rows, objects, strict=True):
            row[:-2] = one.box if whole.obb is None else _enclose(OBB(self.rows[one.parts], whole.orig_shape))
        parts: dict[str, Any] = {"boxes" if whole.obb is None else "obb": rows}
        if objects and self._owners[0][0].masks is not None:
            corners, patches = zip(*(self._mask(one.parts) for one in objects), strict=True)
            parts["masks"] = Masks(Patches(whole.orig_shape, np.array(corners), patches), whole.orig_shape)
        if objects and self._owners[0][0].keypoints is not None:
            parts["keypoints"] = np.array([self._keypoints(one.parts) for one in objects])
        elif whole.keypoints is not None:
            parts["keypoints"] = whole.keypoints[:0]
        return parts

    def _mask(self, parts: Array) -> tuple[Array, Array]:
        """The union of the parts' masks: a corner and a patch."""
        corners, patches = [], []
        for part in parts:
            results, index = self._owners[part]
            assert results.masks is not None
            left, top, patch = results.masks.in_picture(index)
            corners.append(self._origins[part] + (left, top))
            patches.append(patch)
        corner = np.min(corners, axis=0)
        starts = np.array(corners) - corner
        ends = starts + np.array([patch.shape[::-1] for patch in patches])
        union = np.zeros(ends.max(axis=0)[::-1], np.uint8)
        for (left, top), (right, bottom), patch in zip(starts, ends, patches, strict=True):
            union[top:bottom, left:right] |= patch
        return corner, union

    def _keypoints(self, parts: Array) -> Array:
        """Each point from the part that is surest of it or, with no confidences, has it furthest inside its view."""
        points, trust = [], []
        for part in parts:
            results, index = self._owners[part]
            assert results.keypoints is not None
            own = results.keypoints.data.numpy()[index].copy()
            depth = np.minimum(own[:, :2], results.orig_shape[::-1] - own[:, :2]).min(axis=1)
            trust.append(own[:, 2] if own.shape[1] == 3 else depth)
            own[:, :2] += self._origins[part]
            points.append(own)
        chosen: Array = np.array(points)[np.argmax(trust, axis=0), np.arange(len(points[0]))]
        return chosen


def _enclose(parts: OBB) -> Array:
    """The rotated box around these, at the angle of the longest, which shows the direction best."""
    boxes = parts.xywhr.numpy()
    if len(boxes) == 1:
        only: Array = boxes[0]
        return only
    angle = boxes[boxes[:, 2:4].max(axis=1).argmax(), 4]
    axes = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]], np.float64)
    along = parts.xyxyxyxy.numpy().reshape(-1, 2) @ axes.T
    low, high = along.min(axis=0), along.max(axis=0)
    return np.array([*((low + high) / 2 @ axes), *(high - low), angle])
