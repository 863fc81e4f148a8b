"""YOLO label files: a line for each object, a class and then coordinates as fractions of the picture's size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from npyolo.arrays import Array
from npyolo.graph.network import Task

SLACK = 0.01  # Rounding may put a coordinate this far outside 0..1.
MAX_BYTES = 64 << 20


@dataclass(frozen=True)
class LabelFormat:
    """What the lines of a data set must hold."""

    task: Task
    nc: int
    kpt_shape: tuple[int, int] | None = None


@dataclass(frozen=True, eq=False)
class Labels:
    """The objects of one picture, in fractions of its width and height."""

    classes: Array  # (N,)
    boxes: Array  # (N, 4): x1, y1, x2, y2
    points: list[Array]  # For each object its outline (P, 2), or its keypoints (K, 3): x, y, and 0 if not labelled.
    repeats: int  # how many lines were dropped for repeating an earlier one

    def only(self, classes: Sequence[int]) -> "Labels":
        kept = np.flatnonzero(np.isin(self.classes, classes))
        return Labels(self.classes[kept], self.boxes[kept], [self.points[index] for index in kept], self.repeats)


class LabelError(ValueError):
    """A label file with bad lines. `problems` has a message for each."""

    def __init__(self, *problems: str) -> None:
        super().__init__(problems[0])
        self.problems = problems


def label_path(picture: Path) -> Path:
    """Where a picture's labels are: the last `images` folder of its path becomes `labels`, and the suffix .txt."""
    folders = list(picture.parent.parts)
    if "images" in folders:
        folders[-1 - folders[::-1].index("images")] = "labels"
    return Path(*folders, f"{picture.stem}.txt")


def read_labels(path: Path, form: LabelFormat) -> Labels:
    """The objects in a label file. A picture without one has no objects."""
    objects: dict[tuple[float, ...], tuple[Array, Array]] = {}
    problems = []
    path = path if path.exists() else path.with_suffix(".TXT")
    lines = _lines(path)
    for number, line in lines:
        try:
            values = _numbers(line)
            objects[values] = _object(values, form)
        except ValueError as error:
            problems.append(f"{path}:{number}: {error}")
    if problems:
        raise LabelError(*problems)
    return Labels(
        classes=np.array([values[0] for values in objects], np.int64),
        boxes=np.array([box for box, _ in objects.values()], np.float32).reshape(-1, 4),
        points=[points for _, points in objects.values()],
        repeats=len(lines) - len(objects),
    )


def _lines(path: Path) -> list[tuple[int, bytes]]:
    """The numbered lines that are neither blank nor comments."""
    if not path.exists():
        return []
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        raise LabelError(f"{path}: labels must be a text file of at most {MAX_BYTES >> 20} MB")
    content = path.read_bytes()
    if b"\0\0" in content:
        raise LabelError(f"{path}: this is not a text file")
    # Numbers are ASCII in every encoding, but for byte-order marks, UTF-16's zeros and DOS's end mark.
    lines = (
        line.partition(b"#")[0].strip() for line in content.translate(None, b"\xef\xbb\xbf\xfe\xff\0\x1a").splitlines()
    )
    return [(number, line) for number, line in enumerate(lines, 1) if line]


def _numbers(line: bytes) -> tuple[float, ...]:
    """A line's values. A comma is a decimal mark where it can be nothing else: among spaces, with no full stop."""
    line = line.replace(b";", b" ").replace(b"\xc2\xa0", b" ")
    decimal_commas = b"." not in line and len(line.split()) > 1
    values = []
    for field in line.replace(b",", b"." if decimal_commas else b" ").split():
        try:
            value = float(field)
        except ValueError:
            value = math.nan
        if not abs(value) < 1e30:
            raise ValueError(f"expected a number, found {repr(field[:30])[1:]}")
        values.append(value)
    return tuple(values)


def _object(values: tuple[float, ...], form: LabelFormat) -> tuple[Array, Array]:
    """A line's box and points."""
    coordinates = np.array(values[1:], np.float32)
    points, per_point = form.kpt_shape or (0, 2)
    with_keypoints = 4 + points * per_point
    if form.task == "pose" and len(coordinates) == with_keypoints:
        found = _corners(coordinates[:4]), _keypoints(coordinates[4:].reshape(points, per_point))
    elif form.task == "detect" and len(coordinates) in (4, with_keypoints):
        found = _corners(coordinates[:4]), np.empty((0, 2), np.float32)
    elif form.task != "pose" and len(coordinates) >= 6 and len(coordinates) % 2 == 0:
        outline = coordinates.reshape(-1, 2)
        low, high = outline.min(0), outline.max(0)
        found = _corners(np.concatenate([(low + high) / 2, high - low])), outline
    else:
        expected = {
            "detect": "cx cy w h",
            "segment": "an outline of three or more x y pairs",
            "obb": "the x y of four corners",
            "pose": f"cx cy w h and {points} keypoints of {per_point} values",
        }
        raise ValueError(f"expected a class and {expected[form.task]}, found {len(values)} values")
    if not (values[0].is_integer() and 0 <= values[0] < form.nc):
        raise ValueError(f"the class is {values[0]:g}, but the data set's classes are 0 to {form.nc - 1}")
    return found


def _corners(box: Array) -> Array:
    centre, size = _fractions(box).reshape(2, 2)
    if size.min() < 0:
        raise ValueError("the box has a negative width or height")
    return np.concatenate([centre - size / 2, centre + size / 2])


def _keypoints(points: Array) -> Array:
    xy = _fractions(points[:, :2])
    return np.column_stack([xy, points[:, 2] if points.shape[1] == 3 else (xy >= 0).all(1)])


def _fractions(values: Array) -> Array:
    outside = values[(values < -SLACK) | (values > 1 + SLACK)]
    if outside.size:
        raise ValueError(f"{outside[0]:g} is outside 0 to 1: coordinates are fractions of the picture's size")
    return values
