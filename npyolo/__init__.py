"""YOLOv8 inference on NumPy and its own kernels.

from npyolo import YOLO

for result in YOLO("yolov8n.pt")("bus.jpg"):
    print(result.boxes.xyxy)
"""

from typing import TYPE_CHECKING

from npyolo_kernels.lazy import on_first_use

if TYPE_CHECKING:
    from npyolo.drawing.palette import colors
    from npyolo.model import YOLO, compare
    from npyolo.results.annotator import Annotator
    from npyolo.results.containers import OBB, Boxes, Keypoints, Masks, Probs
    from npyolo.results.results import Results
    from npyolo.track.counting import Line, Zone
    from npyolo.vision.nms import nms
    from npyolo_convert import ModelError
else:
    __getattr__ = on_first_use(
        __name__,
        {
            "npyolo.model": "YOLO compare",
            "npyolo.results.annotator": "Annotator",
            "npyolo.results.containers": "Boxes Keypoints Masks OBB Probs",
            "npyolo.drawing.palette": "colors",
            "npyolo.results.results": "Results",
            "npyolo.track.counting": "Line Zone",
            "npyolo.vision.nms": "nms",
            "npyolo_convert": "ModelError",
        },
    )

__all__ = [
    "OBB",
    "YOLO",
    "Annotator",
    "Boxes",
    "Keypoints",
    "Line",
    "Masks",
    "ModelError",
    "Probs",
    "Results",
    "Zone",
    "colors",
    "compare",
    "nms",
]
__version__ = "0.1.0"
