"""What int8 costs in accuracy on the 128 photos: drift from float32, pictures that need float32 maps, and mAP."""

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


def needs_floats(model: YOLO, photo: Path) -> bool:
    """Whether `predict` itself gives up on int8 for that photo."""
    network, picture = model.network, np.rint(255 * model.preprocess(photo)[:, ::-1]).astype(np.uint8)
    prepared = model.runner.prepare_head(network.input, network.head, picture.shape[2:], sparse=True)
    threshold = np.float32([[np.log(0.25 / 0.75)]])
    return bool(prepared.clipping(np.ascontiguousarray(picture.transpose(0, 2, 3, 1)), threshold)[0][0])


def measure(models: Models, name: str, calibrated: bool) -> Row:
    exact, files = YOLO(models.checkpoint(name)), sorted(models.shared.glob("coco128/images/val/*.jpg"))
    start = time.perf_counter()
    fast = exact.quantize(files[: CALIBRATION * 5 // 4] if calibrated else None)
    seconds, inputs = time.perf_counter() - start, [exact.preprocess(file, rect=False) for file in files]
    found = drift(fast.loaded(), exact.loaded(), inputs)
    return {
        "model": name,
        "pictures": CALIBRATION * calibrated,
        "seconds": seconds,
        "score drift": found.score,
        "box drift, px": found.box,
        "in float32": sum(needs_floats(fast, file) for file in files),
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
