"""How well each prediction of a picture fits each of its labels, in the network's pixels, for every task."""

import numpy as np

from npyolo.arrays import Array, Pair
from npyolo.graph.network import Task
from npyolo.measure.metrics import keypoint_similarity
from npyolo.measure.val.labels import Labels
from npyolo.measure.val.outlines import MASK_SAMPLES, RECTANGLE_SAMPLES, owner_map, resample, smallest_rectangle
from npyolo.predict.postprocess import Found
from npyolo.vision.letterbox import Letterbox
from npyolo.vision.masks import canvas_masks
from npyolo.vision.overlap import box_iou, probiou
from npyolo.vision.patches import Patches


def overlaps(
    task: Task, labels: Labels, found: Found, letterbox: Letterbox, sigmas: Array, masks: Patches | None = None
) -> dict[str, Array]:
    """A matrix (labels, predictions) for "box", and one for "seg" or "pose" where the task has those.

    `masks` are those of predictions that come with no prototypes, at a quarter of the canvas's size.
    """
    rows = found.rows
    if task == "obb":
        return {"box": probiou(rectangles_on_canvas(labels, letterbox)[:, None], rows[:, [0, 1, 2, 3, 6]])}
    boxes = boxes_on_canvas(labels, letterbox)
    result = {"box": box_iou(boxes[:, None], rows[:, :4])}
    if found.protos is not None:
        shape = found.protos.shape[1], found.protos.shape[2]
        masks = canvas_masks(found.protos, rows[:, 6:], rows[:, :4] * np.float32(shape[0] / letterbox.canvas[0]), shape)
    if masks is not None:
        outlines = [on_canvas(outline, letterbox) for outline in resample(labels.points, MASK_SAMPLES)]
        result["seg"] = _mask_iou(outlines, masks, letterbox.canvas)
    if task == "pose":
        points = np.array(labels.points, np.float32).reshape(-1, len(sigmas), 3)
        points[..., :2] = on_canvas(points[..., :2], letterbox)
        predicted = rows[:, 6:].reshape(len(rows), len(sigmas), (rows.shape[1] - 6) // len(sigmas))
        result["pose"] = keypoint_similarity(points, boxes, predicted, sigmas)
    return result


def boxes_on_canvas(labels: Labels, letterbox: Letterbox) -> Array:
    return on_canvas(labels.boxes.reshape(-1, 2), letterbox).reshape(-1, 4)


def rectangles_on_canvas(labels: Labels, letterbox: Letterbox) -> Array:
    outlines = resample(labels.points, RECTANGLE_SAMPLES)
    rectangles = [smallest_rectangle(on_canvas(outline, letterbox)) for outline in outlines]
    return np.array(rectangles, np.float32).reshape(-1, 5)


def on_canvas(fractions: Array, letterbox: Letterbox) -> Array:
    """Points (..., 2) in fractions of the picture, in the canvas's pixels."""
    size, corner = np.array([letterbox.size[::-1], letterbox.corner[::-1]], np.float32)
    points: Array = fractions * size + corner
    return points


def _mask_iou(outlines: list[Array], masks: Patches, canvas: Pair) -> Array:
    """Masks are compared at the size of the prototypes, a quarter of the canvas's."""
    owners = owner_map(outlines, canvas, masks.shape) + 1  # 0 is the background.
    areas = np.bincount(owners.ravel(), minlength=len(outlines) + 1)
    iou = np.zeros((len(areas), len(masks)), np.float32)
    for column, (x, y), patch in zip(iou.T, masks.corners, masks.patches, strict=True):
        beneath = owners[y : y + patch.shape[0], x : x + patch.shape[1]][patch > 0]
        shared = np.bincount(beneath, minlength=len(areas))
        column[:] = shared / np.maximum(areas + len(beneath) - shared, 1)  # Exact: 3 of 5 pixels must reach 0.6.
    return iou[1:]
