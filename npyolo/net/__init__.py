"""YOLO's blocks and heads, and the graph of primitive ops that they record.

To read it, start with blocks.py, then heads.py and anchors.py. Most names are imported on first use,
because the runners that they need import this package in turn.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from npyolo_kernels import autopad

if TYPE_CHECKING:
    from npyolo.net.anchors import dist2bbox, make_anchors
    from npyolo.net.callables import C3, DFL, SPP, SPPF, Bottleneck, C2f, Concat, Conv, Detect, layer_callables
    from npyolo.vision.nms import nms

__all__ = [
    "C3",
    "DFL",
    "SPP",
    "SPPF",
    "Bottleneck",
    "C2f",
    "Concat",
    "Conv",
    "Detect",
    "autopad",
    "dist2bbox",
    "layer_callables",
    "make_anchors",
    "nms",
]

_HOMES = {"dist2bbox": "net.anchors", "make_anchors": "net.anchors", "nms": "vision.nms"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"npyolo.{_HOMES.get(name, 'net.callables')}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
