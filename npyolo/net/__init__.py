"""YOLO's blocks and heads, and the graph of primitive ops that they record. Start with blocks.py, then heads.py."""

from npyolo.graph.anchors import dist2bbox, make_anchors
from npyolo.net.blocks import block
from npyolo.net.callables import C3, DFL, SPP, SPPF, Bottleneck, C2f, Concat, Conv, Detect
from npyolo.net.own import load_blocks, load_bundled
from npyolo.vision.nms import nms
from npyolo_kernels import autopad

__all__ = [
    "C3", "DFL", "SPP", "SPPF", "Bottleneck", "C2f", "Concat", "Conv", "Detect", "autopad", "block", "dist2bbox",
    "load_blocks", "make_anchors", "nms",
]  # fmt: skip

load_bundled()
