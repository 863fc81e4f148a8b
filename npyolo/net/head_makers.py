"""New heads, with the sizes and the initial biases that training starts from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from npyolo.net.heads import ONE2ONE, ORDINARY
from npyolo.net.makers import Size, blank, conv, conv2d, dw_conv, identity, module, module_list, sequential
from npyolo_convert.tree import Module


@dataclass(frozen=True)
class Levels:
    """What a head takes from the network around it, rather than from its own arguments."""

    channels: Sequence[int]
    strides: Sequence[int]
    reg_max: int = 16
    end2end: bool = False  # Whether there is a second set of branches, for use without NMS.
    depthwise: bool = False  # Whether the class branch is YOLO11's lighter one.

    @property
    def prefixes(self) -> tuple[str, ...]:
        return (ORDINARY, ONE2ONE) if self.end2end else (ORDINARY,)


def detect(levels: Levels, nc: int = 80) -> Module:
    head = module("Detect", {"nc": nc, "reg_max": levels.reg_max})
    head.arrays["stride"] = np.array(levels.strides, np.float32)
    finest, logits = levels.channels[0], 4 * levels.reg_max
    for prefix in levels.prefixes:
        boxes = _branch(levels, max(16, finest // 4, logits), logits)
        classes = class_branch(levels, max(finest, min(nc, 100)), nc)
        for box, cls, stride in zip(boxes.children.values(), classes.children.values(), levels.strides, strict=True):
            # Training starts by expecting five objects in a 640x640 picture, over all classes and anchors.
            cls.children["2"].arrays["bias"] = np.full(nc, math.log(5 / nc / (640 / stride) ** 2), np.float32)
            box.children["2"].arrays["bias"] = np.ones(logits, np.float32)
        head.children |= {f"{prefix}cv2": boxes, f"{prefix}cv3": classes}
    head.children["dfl"] = dfl(levels.reg_max) if levels.reg_max > 1 else identity()
    return head


def class_branch(levels: Levels, hidden: int, nc: int) -> Module:
    if not levels.depthwise:
        return _branch(levels, hidden, nc)

    def separable(c: int) -> Module:
        return sequential([dw_conv(c, c, 3), conv(c, hidden)])

    return module_list(sequential([separable(c), separable(hidden), conv2d(hidden, nc)]) for c in levels.channels)


def dfl(c1: int = 16) -> Module:
    bins = conv2d(c1, 1)
    bins.arrays = {"weight": np.arange(c1, dtype=np.float32).reshape(1, c1, 1, 1)}
    return module("DFL", {"c1": c1}, conv=bins)


def segment(levels: Levels, nc: int = 80, nm: int = 32, npr: int = 256) -> Module:
    head = _extended("Segment", levels, nc, nm)
    head.children["proto"] = _proto("Proto", levels.channels[0], npr, nm)
    return head


def segment26(levels: Levels, nc: int = 80, nm: int = 32, npr: int = 256) -> Module:
    finest, *coarser = levels.channels
    head = _extended("Segment26", levels, nc, nm)
    proto = head.children["proto"] = _proto("Proto26", npr, npr, nm)
    proto.children |= {"feat_refine": module_list(conv(c, finest) for c in coarser), "feat_fuse": conv(finest, npr, 3)}
    return head


def _proto(kind: str, c1: int, hidden: int, c2: int) -> Module:
    arrays = {"weight": blank(hidden, hidden, 2, 2), "bias": blank(hidden)}
    enlarge = Module("ConvTranspose2d", {"kernel_size": [2, 2], "stride": [2, 2]}, arrays=arrays)
    return module(kind, cv1=conv(c1, hidden, 3), upsample=enlarge, cv2=conv(hidden, hidden, 3), cv3=conv(hidden, c2))


def pose(levels: Levels, nc: int = 80, kpt_shape: Sequence[int] = (17, 3)) -> Module:
    head = _extended("Pose", levels, nc, math.prod(kpt_shape))
    head.attrs["kpt_shape"] = list(kpt_shape)
    return head


def pose26(levels: Levels, nc: int = 80, kpt_shape: Sequence[int] = (17, 3)) -> Module:
    """The last convolution stands apart, because training has a second one beside it, two values a point."""
    points, values = kpt_shape
    head = _extended("Pose26", levels, nc, points * (values + 2))
    head.attrs["kpt_shape"] = list(kpt_shape)
    for prefix in levels.prefixes:
        lasts = [unit.children.pop("2") for unit in head.children[f"{prefix}cv4"].children.values()]
        offsets = (conv2d(last.arrays["weight"].shape[1], points * values) for last in lasts)
        head.children[f"{prefix}cv4_kpts"] = module_list(offsets)
    return head


def obb(levels: Levels, nc: int = 80, ne: int = 1) -> Module:
    return _extended("OBB", levels, nc, ne)


def obb26(levels: Levels, nc: int = 80, ne: int = 1) -> Module:
    return _extended("OBB26", levels, nc, ne)


def classify(levels: Levels, nc: int, k: Size = 1, s: Size = 1, p: Size | None = None, g: int = 1) -> Module:
    hidden = 1280
    return module(
        "Classify",
        conv=conv(sum(levels.channels), hidden, k, s, p, g),
        pool=Module("AdaptiveAvgPool2d", {"output_size": 1}),
        drop=Module("Dropout"),
        linear=Module("Linear", arrays={"weight": blank(nc, hidden), "bias": blank(nc)}),
    )


def _extended(kind: str, levels: Levels, nc: int, extra: int) -> Module:
    """Detect with a third branch."""
    head = detect(levels, nc)
    head.kind = kind
    for prefix in levels.prefixes:
        head.children[f"{prefix}cv4"] = _branch(levels, max(levels.channels[0] // 4, extra), extra)
    return head


def _branch(levels: Levels, hidden: int, c2: int) -> Module:
    units = ([conv(c, hidden, 3), conv(hidden, hidden, 3), conv2d(hidden, c2)] for c in levels.channels)
    return module_list(map(sequential, units))
