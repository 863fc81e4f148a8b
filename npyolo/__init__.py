"""YOLOv8 inference on NumPy and its own kernels.

from npyolo import YOLO

for result in YOLO("yolov8n.pt")("bus.jpg"):
    print(result.boxes.xyxy)
"""

from importlib import import_module
from typing import TYPE_CHECKING

from npyolo.lacking import advice

if TYPE_CHECKING:
    from npyolo.model import YOLO, compare
    from npyolo.results.annotator import Annotator
    from npyolo.results.containers import OBB, Boxes, Keypoints, Masks, Probs
    from npyolo.results.palette import colors
    from npyolo.results.results import Results
    from npyolo.track.counting import Line, Zone
    from npyolo.vision.nms import nms
    from npyolo_convert import ModelError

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

_HOMES = {
    "YOLO": "npyolo.model",
    "Line": "npyolo.track.counting",
    "Zone": "npyolo.track.counting",
    "ModelError": "npyolo_convert",
    "Results": "npyolo.results.results",
    "Annotator": "npyolo.results.annotator",
    "colors": "npyolo.results.palette",
    **dict.fromkeys(("Boxes", "Keypoints", "Masks", "OBB", "Probs"), "npyolo.results.containers"),
    "compare": "npyolo.model",
    "nms": "npyolo.vision.nms",
}

if not TYPE_CHECKING:

    def __getattr__(name):
        """Import each name on first use, so that a command loads only what it needs."""
        if name not in _HOMES:
            if message := advice("npyolo", name):
                raise ImportError(message)  # `from npyolo import` would drop the words of an AttributeError.
            raise AttributeError(f"module 'npyolo' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)
