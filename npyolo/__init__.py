"""YOLOv8 inference on NumPy and its own kernels.

from npyolo import YOLO

for result in YOLO("yolov8n.pt")("bus.jpg"):
    print(result.boxes.xyxy)
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from npyolo.model import YOLO, compare
    from npyolo.results.results import Results
    from npyolo.track.counting import Line, Zone
    from npyolo.vision.nms import nms
    from npyolo_convert import ModelError

__all__ = ["YOLO", "Line", "ModelError", "Results", "Zone", "compare", "nms"]
__version__ = "0.1.0"

_HOMES = {
    "YOLO": "npyolo.model",
    "Line": "npyolo.track.counting",
    "Zone": "npyolo.track.counting",
    "ModelError": "npyolo_convert",
    "Results": "npyolo.results.results",
    "compare": "npyolo.model",
    "nms": "npyolo.vision.nms",
}

if not TYPE_CHECKING:

    def __getattr__(name):
        """Import each name on first use, so that a command loads only what it needs."""
        if name not in _HOMES:
            raise AttributeError(f"module 'npyolo' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)
