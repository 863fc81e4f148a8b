"""Results as text and plain data: the log line, label files, the summary and CSV, laid out as Ultralytics does."""

from collections import Counter
from typing import Any

import numpy as np

from npyolo.arrays import Array
from npyolo.results.found import Found
from npyolo.text import printable


def top_classes(results: Found) -> list[tuple[int, str, float]]:
    """A classifier's best five: number, name and probability."""
    if results.probs is None:
        return []
    return [(index, results.class_name(index), float(results.probs.data[index])) for index in results.probs.top5]


def log_text(results: Found) -> str:
    if results.probs is not None:
        parts = [f"{name} {probability:.2f}" for _, name, probability in top_classes(results)]
    else:
        counts = Counter(results.objects.cls.tolist() if results.objects else [])
        parts = [f"{count} {results.class_name(cls)}{'s' * (count > 1)}" for cls, count in sorted(counts.items())]
    return printable(", ".join(parts or ["(no detections)"]) + ", ")


def label_text(results: Found, with_scores: bool) -> str:
    """For each object: the class, its shape in fractions of the picture, keypoints, the score and the track id."""
    objects = results.objects
    if objects is None:
        return "".join(f"{probability:.2f} {printable(name)}\n" for _, name, probability in top_classes(results))
    after = []  # Blocks of columns.
    if results.keypoints:
        points = results.keypoints.data.numpy().copy()
        points[..., :2] = results.keypoints.xyn
        after.append(points.reshape(len(points), -1))
    if with_scores:
        after.append(objects.conf.numpy()[:, None])
    lines = []
    for index, (cls, shape) in enumerate(zip(objects.cls.tolist(), _label_shapes(results), strict=True)):
        if shape is not None:
            numbers = np.concatenate([shape.ravel(), *(block[index] for block in after)]).tolist()
            track = "" if objects.id is None else f" {int(objects.id[index])}"
            lines.append(f"{int(cls)} {' '.join(f'{number:g}' for number in numbers)}{track}\n")
    return "".join(lines)


def _label_shapes(results: Found) -> list[Array | None]:
    """A polygon needs three points, or a trainer would read its line as a box. One with fewer is None."""
    if results.masks:
        return [polygon if len(polygon) >= 3 else None for polygon in results.masks.xyn]
    if results.obb is not None:
        return list(results.obb.xyxyxyxyn.numpy())
    return list(results.boxes.xywhn.numpy()) if results.boxes else []


def summary(results: Found, normalize: bool, decimals: int) -> list[dict[str, Any]]:
    objects = results.objects
    if objects is None:
        best = top_classes(results)
        return [{"name": name, "class": cls, "confidence": round(score, decimals)} for cls, name, score in best]
    sides = results.orig_shape[::-1] if normalize else (1, 1)

    def columns(points: Array) -> dict[str, list[float]]:
        """Points (P, 2 or 3) as a list for each of their columns."""
        scaled = np.asarray(points, np.float64) / (*sides, 1)[: points.shape[1]]
        return dict(zip(("x", "y", "visible"), scaled.round(decimals).T.tolist(), strict=False))

    corners = objects.data[:, :4].reshape(-1, 2, 2) if results.obb is None else results.obb.xyxyxyxy
    polygons = results.masks.xy if results.masks else None
    rows = []
    for index, (*_, score, cls) in enumerate(objects.data.tolist()):
        box = columns(corners[index])
        row: dict[str, Any] = {"name": results.class_name(cls), "class": int(cls), "confidence": round(score, decimals)}
        row["box"] = {f"{axis}{corner + 1}": box[axis][corner] for corner in range(len(box["x"])) for axis in "xy"}
        if objects.id is not None:
            row["track_id"] = int(objects.id[index])
        if polygons:
            row["segments"] = columns(polygons[index])
        if results.keypoints:
            row["keypoints"] = columns(results.keypoints.data[index])
        rows.append(row)
    return rows
