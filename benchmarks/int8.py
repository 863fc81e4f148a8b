"""What int8 costs in accuracy on the 128 photos: drift from float32, pictures that run twice, and mAP."""

import shutil
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

from benchmarks.harness import Row, options, publish
from benchmarks.int8_models import CALIBRATION
from benchmarks.models import Models
from npyolo import YOLO
from npyolo.engine.requests import MOST_CLIPPED, for_maps
from npyolo.quantize.calibration import drift

CASES = ("yolov8n", False), ("yolo26n", False), ("yolo26n-seg", False), ("yolo11n", False), ("yolo11n", True)


def mean_precision(model: YOLO, photos: Path) -> float:
    """mAP50-95 in points: of a segmenter's masks, or else of boxes."""
    with tempfile.TemporaryDirectory() as folder:
        data = Path(shutil.copytree(photos, Path(folder, "data")))
        if model.task == "segment":
            shutil.rmtree(data / "labels")
            shutil.copytree(data / "polygons", data / "labels" / "val")
        report = model.val(data / "data.yaml", verbose=False)
    return 100 * float((report.seg if model.task == "segment" else report.box).map)


def measure(models: Models, name: str, calibrated: bool) -> Row:
    exact, files = YOLO(models.checkpoint(name)), sorted(models.shared.glob("coco128/images/val/*.jpg"))
    start = time.perf_counter()
    fast = exact.quantize(files[: CALIBRATION * 5 // 4] if calibrated else None)
    seconds, inputs = time.perf_counter() - start, [exact.preprocess(file, rect=False) for file in files]
    prepared = fast.runner.prepare(for_maps, ((fast.network.input, (640, 640)),), tuple(fast.network.head.maps))
    found = drift(fast.loaded(), exact.loaded(), inputs)
    return {
        "model": name,
        "pictures": CALIBRATION * calibrated,
        "seconds": seconds,
        "score drift": found.score,
        "box drift, px": found.box,
        "run twice": int(np.sum([prepared.run(x)[1].max() > MOST_CLIPPED for x in inputs])),
        "mAP50-95, float32": mean_precision(exact, models.shared / "coco128"),
        "int8": mean_precision(fast, models.shared / "coco128"),
    }


def main() -> None:
    args = options(__doc__).parse_args()
    models = Models(args.shared, args.cache)
    warnings.filterwarnings("ignore", "a picture's values did not fit")
    publish(args.out, "int8", {"int8 against float32": [measure(models, *case) for case in CASES]})


if __name__ == "__main__":
    main()
