"""Detections that another program has saved, as YOLO text or in COCO's results format."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from npyolo.arrays import Array, Pair
from npyolo.graph.network import Head
from npyolo.vision.letterbox import Letterbox

# COCO numbers its 80 classes from 1 to 90.
COCO_CATEGORIES = [number for number in range(1, 91) if number not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]
MAX_BYTES = 2 << 30

Record = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Saved:
    """One detection. Coordinates are fractions of the picture's width and height."""

    number: int  # Its class.
    score: float  # NaN if it has none.
    corners: Array  # (2, 2); of a rotated box (4, 2).
    keypoints: Array | None = None  # (points, 2 or 3)
    outlines: Sequence[Array] = ()  # A mask, as polygons (points, 2),
    runs: tuple[Pair, Array] | None = None  # or as a shape and the alternating runs of 0 and 1 down its columns.
    has_box: bool = True  # A line with an outline has none, and its corners are the outline's.

    @property
    def has_mask(self) -> bool:
        return bool(self.outlines or self.runs)

    def mask_on(self, letterbox: Letterbox) -> Array:
        """Its mask, as booleans of the canvas's shape."""
        canvas = Image.new("1", letterbox.canvas[::-1])
        for outline in self.outlines:
            ImageDraw.Draw(canvas).polygon(_on(letterbox, outline).round().clip(-1e5, 1e5).ravel().tolist(), fill=1)
        if self.runs:
            shape, runs = self.runs
            mask = Image.fromarray(np.repeat(np.arange(len(runs)) % 2 > 0, runs).reshape(shape[::-1]).T)
            canvas.paste(mask.resize(letterbox.size[::-1]), letterbox.corner[::-1])
        return np.asarray(canvas)


def rows_on(letterbox: Letterbox, detections: Sequence[Saved], head: Head) -> Array:
    """As `nms` gives them, in the canvas's pixels. They have no mask coefficients, and missing keypoints are NaN."""
    points = head.kpt_shape or (0, 0)
    rows = np.full((len(detections), 6 + (head.task == "obb") + points[0] * points[1]), np.nan, np.float32)
    for row, one in zip(rows, detections, strict=True):
        corners, row[4:6] = _on(letterbox, one.corners), (one.score, one.number)
        if head.task == "obb":
            along, across = corners[0] - corners[3], corners[0] - corners[1]
            row[:4], row[6] = (*corners.mean(0), np.hypot(*along), np.hypot(*across)), np.arctan2(*along[::-1])
        else:
            row[:4] = corners.ravel()
        if one.keypoints is not None:
            row[6:] = np.hstack([_on(letterbox, one.keypoints[:, :2]), one.keypoints[:, 2:]]).ravel()
    return rows


def read_text(path: Path, head: Head) -> list[Saved]:
    """The lines that `save_txt` writes, with or without scores."""
    found = []
    for number, line in enumerate(_contents(path).splitlines(), 1):
        try:
            found += [_from_line(_finite(line.split()), head)] if line.strip() else []
        except ValueError as error:
            raise ValueError(f"{path}:{number}: {error}") from None
    return found


def read_records(path: Path) -> dict[str, list[Record]]:
    """A results file's records, by the stem of their `file_name`, or else by their `image_id`."""
    try:
        records = json.loads(_contents(path))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not JSON: {error}") from None
    by_picture: dict[str, list[Record]] = {}
    for record in records if isinstance(records, list) else [None]:
        if not isinstance(record, dict) or not isinstance(record.get("category_id"), int):
            raise ValueError(
                f"{path} must be a list of COCO's results, each with image_id, category_id, bbox and score"
            )
        name = Path(str(record["file_name"])).stem if "file_name" in record else str(record.get("image_id"))
        by_picture.setdefault(picture_key(name), []).append(record)
    return by_picture


def picture_key(stem: str) -> str:
    """An `image_id` of 139 is 000000000139.jpg."""
    return stem.lstrip("0") if stem.isdecimal() else stem


def numberings(path: Path, records: Iterable[Record], nc: int, coco: bool = False) -> dict[str, dict[int, int]]:
    """Each way from categories to classes that fits all the records, by its name. The likeliest is first."""
    ways = {
        "from 1": range(1, nc + 1),
        "as COCO's 80": COCO_CATEGORIES[:nc] if coco or nc == 80 else [],
        "from 0": range(nc),
    }
    used = {record["category_id"] for record in records}
    fitting = [name for name in sorted(ways, key=lambda name: not (coco and "COCO" in name)) if used <= {*ways[name]}]
    if not fitting:
        raise ValueError(f"{path} has categories from {min(used)} to {max(used)}, which cannot be {nc} classes")
    return {name: {category: number for number, category in enumerate(ways[name])} for name in fitting}


def from_records(
    path: Path, records: Iterable[Record], classes: dict[int, int], head: Head, shape: Pair
) -> list[Saved]:
    """`shape` is that of their picture."""
    found = []
    for record in records:
        try:
            found.append(_from_record(record, classes, head, shape))
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            problem = f"it has no {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"{path}: a result for picture {record.get('image_id')} is unusable: {problem}") from None
    return found


def _from_line(values: Array, head: Head) -> Saved:
    number, rest = values[0], values[1:]
    if number % 1 or not 0 <= number < head.nc:
        raise ValueError(f"the class is {number:g}, but the model's classes are 0 to {head.nc - 1}")
    points = head.kpt_shape or (0, 0)
    is_outline = head.task == "segment" and len(rest) > 5
    length = 8 if head.task == "obb" else len(rest) // 2 * 2 if is_outline else 4
    length += points[0] * points[1] * (len(rest) > 5)
    if len(rest) not in (length, length + 1):
        raise ValueError(f"expected a class, {length} coordinates and perhaps a score, not {len(values)} values")
    score = float(rest[length]) if len(rest) > length else np.nan
    if score > 1 or np.median(rest[: length if is_outline else 4]) > 4:
        raise ValueError("coordinates are fractions of the picture's size, and the score comes last")
    if head.task == "obb":
        return Saved(int(number), score, rest[:8].reshape(4, 2))
    if is_outline:
        outline = rest[:length].reshape(-1, 2)
        return Saved(int(number), score, np.array([outline.min(0), outline.max(0)]), outlines=[outline], has_box=False)
    keypoints = rest[4:length].reshape(points) if length > 4 else None
    return Saved(int(number), score, rest[:2] + rest[2:4] * [[-0.5], [0.5]], keypoints)


def _from_record(record: Record, classes: dict[int, int], head: Head, shape: Pair) -> Saved:
    number, score, sides = classes[record["category_id"]], float(_finite(record["score"]).item()), shape[::-1]
    if head.task == "obb":
        return Saved(number, score, _finite(record["poly"]).reshape(4, 2) / sides)
    corners, mask = _finite(record["bbox"]).reshape(2, 2).cumsum(0) / sides, record.get("segmentation")
    if head.kpt_shape and "keypoints" in record:
        points = _finite(record["keypoints"]).reshape(head.kpt_shape[0], -1)[:, : head.kpt_shape[1]]
        return Saved(number, score, corners, points / (*sides, 1)[: head.kpt_shape[1]])
    if head.task != "segment" or not mask:
        return Saved(number, score, corners)
    if isinstance(mask, list):
        return Saved(number, score, corners, outlines=[_finite(one).reshape(-1, 2) / sides for one in mask])
    runs = np.array(_expanded(mask["counts"]) if isinstance(mask["counts"], str) else mask["counts"], np.int64)
    if not 0 <= runs.min() <= runs.max() <= runs.sum() == shape[0] * shape[1]:
        raise ValueError(f"its mask is not of the picture's size, {shape[1]}x{shape[0]}")
    return Saved(number, score, corners, runs=(shape, runs))


def _expanded(text: str) -> list[int]:
    """Run lengths from COCO's text for them, which `measure.val.coco.compress` describes."""
    runs: list[int] = []
    for number in _numbers(text):
        runs.append(number + (runs[-2] if len(runs) > 2 else 0))
    return runs


def _numbers(text: str) -> Iterator[int]:
    number = shift = 0
    for code in (ord(character) - 48 for character in text):
        number, shift = number | (code & 31) << shift, min(shift + 5, 60)
        if not code & 32:
            yield number - (1 << shift if code & 16 else 0)
            number = shift = 0


def _finite(values: Any) -> Array:
    numbers = np.array(values, np.float64)
    if not (np.abs(numbers) < 1e9).all():
        raise ValueError("a number is not finite, or far too large")
    return numbers


def _contents(path: Path) -> str:
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is over {MAX_BYTES >> 30} GiB, the limit for detections")
    return path.read_text("utf-8-sig", "replace")


def _on(letterbox: Letterbox, fractions: Array) -> Array:
    return np.asarray(fractions * letterbox.size[::-1] + letterbox.corner[::-1])
