"""Predictions in COCO's results format, which pycocotools and the evaluation servers read."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from npyolo.arrays import Array
from npyolo.graph.network import Head
from npyolo.predict.postprocess import Found, in_picture
from npyolo.predict.saved import COCO_CATEGORIES
from npyolo.results.containers import OBB
from npyolo.vision.letterbox import Letterbox
from npyolo.vision.masks import canvas_masks
from npyolo_convert.atomic import atomic_write


@contextmanager
def predictions_file(path: Path, head: Head, coco: bool) -> Iterator[Callable[[Path, Found, Letterbox], None]]:
    """Yield a function that adds one picture's predictions to a JSON list, which is never held in memory."""
    categories = COCO_CATEGORIES if coco and head.nc <= len(COCO_CATEGORIES) else list(range(1, head.nc + 1))
    separator = b"\n"

    def write(picture: Path, found: Found, letterbox: Letterbox) -> None:
        nonlocal separator
        identity = {
            "image_id": int(picture.stem) if picture.stem.isdecimal() else picture.stem,
            "file_name": picture.name,
        }
        for row, geometry in zip(found.rows, _geometries(found, head, letterbox), strict=True):
            record = {**identity, "category_id": categories[int(row[5])], "score": round(float(row[4]), 5), **geometry}
            file.write(separator + json.dumps(record).encode())
            separator = b",\n"

    with atomic_write(path) as file:
        file.write(b"[")
        yield write
        file.write(b"\n]\n")


def _geometries(found: Found, head: Head, letterbox: Letterbox) -> Iterator[dict[str, Any]]:
    """Each prediction's box, and its mask or keypoints, in the picture's pixels."""
    placed = in_picture(Found(found.rows, None), head, letterbox)
    if "obb" in placed:
        for row, corners in zip(placed["obb"], OBB(placed["obb"], letterbox.shape).xyxyxyxy, strict=True):
            yield {"rbox": _rounded(row[:5]), "poly": _rounded(corners)}
        return
    for index, box in enumerate(placed["boxes"]):
        geometry: dict[str, Any] = {"bbox": _rounded(np.concatenate([box[:2], box[2:4] - box[:2]]))}
        if "keypoints" in placed:
            geometry["keypoints"] = _rounded(placed["keypoints"][index])
        if found.protos is not None:
            row = found.rows[index, None]
            mask = canvas_masks(found.protos, row[:, 6:], row[:, :4], letterbox.canvas)
            runs = run_lengths(mask.patches[0], mask.corners[0], letterbox)
            geometry["segmentation"] = {"size": letterbox.shape, "counts": compress(runs)}
        yield geometry


def run_lengths(patch: Array, corner: Array, letterbox: Letterbox) -> list[int]:
    """The alternating runs of 0 and 1, down the picture's columns, of a patch at (x, y) on the canvas."""
    pixels, sources = [], []
    for axis, start in enumerate(corner[::-1]):
        centres = (np.arange(letterbox.shape[axis]) + 0.5) * letterbox.size[axis] / letterbox.shape[axis]
        source = centres.astype(int) + letterbox.corner[axis] - start
        pixels.append(np.flatnonzero((source >= 0) & (source < patch.shape[axis])))
        sources.append(source[pixels[-1]])
    height, width = letterbox.shape
    columns, rows = np.nonzero(np.diff(patch.T[np.ix_(*sources[::-1])] > 0, prepend=False, append=False))
    changes, times = np.unique(pixels[1][columns] * height + pixels[0][:1].sum() + rows, return_counts=True)
    # A run that leaves one column at the bottom and enters the next at the top is one run.
    changes = changes[(times == 1) & (changes < height * width)]
    runs: list[int] = np.diff(changes, prepend=0, append=height * width).tolist()
    return runs


def compress(runs: list[int]) -> str:
    """COCO's text for run lengths.

    From the fourth on, a run is stored less the run two before it. Each number goes out five bits a
    character, lowest first, in two's complement; 32 is added where more follows, and 48 to make it printable.
    """
    text = bytearray()
    for index, run in enumerate(runs):
        number = run - runs[index - 2] if index > 2 else run
        while not -16 <= number < 16:
            text.append(48 + 32 + number % 32)
            number >>= 5
        text.append(48 + number % 32)
    return text.decode()


def _rounded(values: Array) -> list[float]:
    return [round(value, 3) for value in values.ravel().tolist()]
