"""The last layer, which turns feature maps into numbers about objects. Every task but one builds on Detect.

A head records its convolutions only. `anchors.decode` turns their maps into boxes, outside the graph.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from npyolo.graph.network import Head, Level, Task
from npyolo.graph.ops import Op, Upsample
from npyolo.net.builder import GraphBuilder
from npyolo.net.scope import Scope
from npyolo_convert.limits import MAX_BINS, MAX_CHANNELS, PROBE

# A head's sets of branches, by the prefix of their names. YOLOv10 and YOLO26 have a second set, trained
# to give each object one box. A fused file keeps only one of the two.
Heads = dict[str, Head]
ORDINARY, ONE2ONE = "", "one2one_"

TRAINING_ONLY = ("semseg", "flow_model", "cv4_sigma", "one2one_cv4_sigma")  # Parts of YOLO26's heads.


def detect(g: GraphBuilder, w: Scope, xs: Sequence[Op]) -> Heads:
    """For each pixel of each level, one branch says where the box's sides are, and another what is in it."""
    nc, reg_max = w.count("nc"), w.count("reg_max", MAX_BINS)
    strides = _strides(w, len(xs))
    w.expect("xyxy", False)
    _check_dfl(w["dfl"], reg_max)
    prefixes = [prefix for prefix in (ORDINARY, ONE2ONE) if f"{prefix}cv2" in w] or [ORDINARY]
    if len(prefixes) == 2 and all(unit.kind == "Identity" for unit in (*w["cv2"], *w["cv3"])):
        prefixes.remove(ORDINARY)  # As Ultralytics 8.3 fused YOLOv10.
    heads = {}
    for prefix in prefixes:
        boxes = branch(g, w[f"{prefix}cv2"], xs, 4 * reg_max)
        classes = branch(g, w[f"{prefix}cv3"], xs, nc)
        heads[prefix] = Head("detect", nc, tuple(map(Level, strides, boxes, classes)), reg_max)
    return heads


def segment(g: GraphBuilder, w: Scope, xs: Sequence[Op]) -> Heads:
    """An object's mask is a weighted sum of prototype maps. A third branch gives the weights."""
    protos = g.record(prototypes, w["proto"], xs)
    return {
        prefix: replace(_extended(head, "segment", branch(g, w[f"{prefix}cv4"], xs, protos.channels)), protos=protos)
        for prefix, head in detect(g, w, xs).items()
    }


def prototypes(g: GraphBuilder, w: Scope, xs: Sequence[Op]) -> Op:
    """Maps at twice the finest level's resolution. YOLO26 first adds the coarser levels to the finest."""
    x = xs[0]
    if w.kind == "Proto26":
        for level, coarse in enumerate(branch(g, w["feat_refine"], xs[1:], x.channels), start=1):
            x = g.add(x, g.op(Upsample, [coarse], coarse.channels, 2**level, suffix=".enlarge"))
        x = g.run(w["feat_fuse"], x)
        w.skip(*TRAINING_ONLY)
    elif w.kind != "Proto":
        raise w.error(f"a Proto belongs here. {w.if_renamed('Proto')}")
    for part in ("cv1", "upsample", "cv2", "cv3"):
        x = g.run(w[part], x)
    return x


def pose(g: GraphBuilder, w: Scope, xs: Sequence[Op]) -> Heads:
    """A third branch gives each keypoint's offset from the anchor, and perhaps its visibility."""
    points, values = w.pair("kpt_shape", most=MAX_CHANNELS)
    if values not in (2, 3):
        raise w.error(f"its kpt_shape gives a keypoint {values} values, but npyolo runs only 2 or 3")
    is_26 = w.kind == "Pose26"
    heads = detect(g, w, xs)
    for prefix, head in heads.items():
        offsets = branch(g, w[f"{prefix}cv4"], xs, None if is_26 else points * values)
        if is_26:
            offsets = branch(g, w[f"{prefix}cv4_kpts"], offsets, points * values)
        heads[prefix] = replace(_extended(head, "pose", offsets), kpt_shape=(points, values), plain_extra=is_26)
    w.skip(*TRAINING_ONLY)
    return heads


def obb(g: GraphBuilder, w: Scope, xs: Sequence[Op]) -> Heads:
    """A third branch gives the box's angle."""
    is_26 = w.kind == "OBB26"
    return {
        prefix: replace(_extended(head, "obb", branch(g, w[f"{prefix}cv4"], xs, 1)), plain_extra=is_26)
        for prefix, head in detect(g, w, xs).items()
    }


def classify(g: GraphBuilder, w: Scope, xs: Sequence[Op]) -> Heads:
    """Average the features over the whole picture, and score each class from that."""
    x = xs[0] if len(xs) == 1 else g.concat(xs)
    for part in ("conv", "pool", "drop", "linear"):
        x = g.run(w[part], x)
    return {ORDINARY: Head("classify", x.channels, logits=x)}


HEADS: dict[str, Callable[[GraphBuilder, Scope, Sequence[Op]], Heads]] = {
    "Detect": detect,
    "v10Detect": detect,
    "Segment": segment,
    "Segment26": segment,
    "Pose": pose,
    "Pose26": pose,
    "OBB": obb,
    "OBB26": obb,
    "Classify": classify,
}


def branch(g: GraphBuilder, w: Scope, xs: Sequence[Op], channels: int | None) -> list[Op]:
    """Pass each level through its own unit, which must end in `channels`."""
    units = list(w)
    if len(units) != len(xs):
        raise w.error(f"it has {len(units)} units for {len(xs)} levels")
    maps = [g.run(unit, x) for unit, x in zip(units, xs, strict=True)]
    for unit, found in zip(units, maps, strict=True):
        if channels not in (None, found.channels):
            raise unit.error(f"it gives {found.channels} channels, but the head's settings need {channels}")
    return maps


def _extended(head: Head, task: Task, extras: Sequence[Op]) -> Head:
    levels = tuple(replace(level, extra=extra) for level, extra in zip(head.levels, extras, strict=True))
    return replace(head, task=task, levels=levels)


def _strides(w: Scope, levels: int) -> list[int]:
    stored = w.module.arrays.get("stride")
    strides = stored.tolist() if stored is not None and stored.shape == (levels,) else None
    if strides is None or not all(stride in range(1, PROBE + 1) for stride in strides):
        raise w.error(f"its stride must be a whole number from 1 to {PROBE} for each of its {levels} levels")
    w.skip(*w.module.arrays)  # The others are what torch cached of its last picture.
    return [int(stride) for stride in strides]


def _check_dfl(w: Scope, reg_max: int) -> None:
    """DFL is stored as a convolution whose fixed weights number the bins. Our kernels assume those numbers."""
    if reg_max == 1 and w.kind == "Identity":
        return
    if w.kind != "DFL" or reg_max == 1:
        raise w.error(f"it does not fit a reg_max of {reg_max}")
    conv = w["conv"]
    if not np.array_equal(conv.array("weight", 1, reg_max, 1, 1).ravel(), np.arange(reg_max)):
        raise conv.error(f"its weights are not 0 to {reg_max - 1}, the only ones that npyolo runs")
    conv.check_all_read()
    w.check_all_read()
