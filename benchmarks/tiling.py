"""What tiling recovers: mAP on three 6×6 mosaics of COCO photos, against the same photos one by one."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.harness import options, publish
from npyolo import YOLO
from npyolo.arrays import Array
from npyolo.measure.metrics import Metric, Tally
from npyolo.measure.val.labels import LabelFormat, label_path, read_labels
from npyolo.media.pictures import read_picture
from npyolo.vision.letterbox import GREY, Letterbox
from npyolo.vision.overlap import box_iou
from npyolo_kernels import reference

CELL, SIDE, MOSAICS = 640, 6, 3
Labelled = tuple[Array, Array, Array]  # A picture, its objects' corners, and their classes.


def photos(model: YOLO, paths: list[Path]) -> Iterator[Labelled]:
    """Each photo with its long side resized to a cell's."""
    for path in paths:
        picture = read_picture(path)
        height, width = Letterbox.fit(picture.shape, (CELL, CELL)).size
        resized = np.empty((height, width, 3), np.uint8)
        reference.resize(picture, resized)
        labels = read_labels(label_path(path), LabelFormat("detect", len(model.names)))
        yield resized, labels.boxes * [width, height, width, height], labels.classes


def mosaic(cells: list[Labelled]) -> Labelled:
    canvas, boxes = np.full((SIDE * CELL, SIDE * CELL, 3), GREY, np.uint8), []
    for index, (picture, corners, _) in enumerate(cells):
        height, width = picture.shape[:2]
        top, left = index // SIDE * CELL + (CELL - height) // 2, index % SIDE * CELL + (CELL - width) // 2
        canvas[top : top + height, left : left + width] = picture
        boxes.append(corners + np.array([left, top, left, top]))
    return canvas, np.concatenate(boxes), np.concatenate([classes for _, _, classes in cells])


def accuracy(model: YOLO, pictures: list[Labelled], tile: int | None = None) -> Metric:
    tally = Tally(len(model.names))
    for picture, corners, classes in pictures:
        rows = model(picture, conf=0.001, max_det=3000, tile=tile)[0].boxes.data.numpy()
        tally.add(rows[:, 4], rows[:, 5].astype(int), classes, box_iou(corners[:, None], rows[:, :4]))
    return tally.metric()


def measure(shared: Path) -> dict[str, Metric]:
    model = YOLO(shared / "models" / "yolov8n.pt", verbose=False)
    cells = list(photos(model, sorted((shared / "coco128" / "images" / "val").glob("*.jpg"))[: MOSAICS * SIDE**2]))
    mosaics = [mosaic(cells[start : start + SIDE**2]) for start in range(0, len(cells), SIDE**2)]
    return {
        "one by one": accuracy(model, cells),
        "mosaics": accuracy(model, mosaics),
        "mosaics, tiled": accuracy(model, mosaics, CELL),
    }


def main() -> None:
    args = options(__doc__).parse_args()
    metrics = measure(args.shared)
    rows = [
        {
            "pictures": name,
            "mAP50": f"{metric.map50:.3f}",
            "mAP50-95": f"{metric.map:.3f}",
            "share of mAP50": f"{metric.map50 / metrics['one by one'].map50:.1%}",
        }
        for name, metric in metrics.items()
    ]
    publish(args.out, "tiling", {"yolov8n, conf=0.001, max_det=3000": rows})


if __name__ == "__main__":
    main()
