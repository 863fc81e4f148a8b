"""YOLO's blocks and heads, and the graph of primitive ops that they record. Start with blocks.py, then heads.py."""

from typing import TYPE_CHECKING

from npyolo_kernels.lazy import on_first_use

if TYPE_CHECKING:
    from npyolo.graph.anchors import dist2bbox, make_anchors
    from npyolo.net.blocks import block
    from npyolo.net.build import renamed
    from npyolo.net.callables import C3, DFL, SPP, SPPF, Bottleneck, C2f, Concat, Conv, Detect
    from npyolo.net.own import load_blocks
    from npyolo.vision.nms import nms
    from npyolo_kernels import autopad
else:
    __getattr__ = on_first_use(
        __name__,
        {
            "npyolo.graph.anchors": "dist2bbox make_anchors",
            "npyolo.net.blocks": "block",
            "npyolo.net.build": "renamed",
            "npyolo.net.callables": "C3 DFL SPP SPPF Bottleneck C2f Concat Conv Detect",
            "npyolo.net.own": "load_blocks",
            "npyolo.vision.nms": "nms",
            "npyolo_kernels": "autopad",
        },
    )

__all__ = [
    "C3", "DFL", "SPP", "SPPF", "Bottleneck", "C2f", "Concat", "Conv", "Detect", "autopad", "block", "dist2bbox",
    "load_blocks", "make_anchors", "nms", "renamed",
]  # fmt: skip
