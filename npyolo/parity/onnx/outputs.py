"""Judge what an export gives in the end, which also covers its decoding."""

from collections.abc import Mapping

import numpy as np

from npyolo.arrays import Array
from npyolo.engine.head import forward
from npyolo.engine.runner import Runner
from npyolo.graph.network import Head
from npyolo.graph.ops import Op
from npyolo.parity.maps import Limits, check_map
from npyolo.parity.report import Check, decoded_parts

DETECTIONS = 50  # How many of an export's final detections are judged, best first.


def check_outputs(
    outputs: Mapping[str, Array], head: Head, exact: Mapping[Op, Array], rounded: Mapping[Op, Array], limits: Limits
) -> tuple[list[Check], list[str]]:
    """The rows, and a line for each output that has none. `exact` and `rounded` have the reference's head maps."""
    results = (forward(Runner(), {op: maps[op] for op in head.maps}, head) for maps in (exact, rounded))
    whole, rough = (result if head.protos is None else result[0] for result in results)
    checks, unjudged = [], []
    for name, found in outputs.items():
        if head.protos is not None and found.shape == exact[head.protos].shape:
            checks.append(
                check_map(f"{name}: prototypes", "relative", found, exact[head.protos], limits, rounded[head.protos])
            )
        elif sides := _comparable(head, found, whole, rough):
            theirs, expected, yardstick = (decoded_parts(head, side) for side in sides)
            checks += [
                check_map(f"{name}: {key[0]}", key[1], part, expected[key], limits, yardstick[key])
                for key, part in theirs.items()
            ]
        else:
            unjudged.append(
                f"Not judged: the output {name}, of {found.shape}, which holds no decoded result or detection."
            )
    return checks, unjudged


def _comparable(head: Head, found: Array, whole: Array, rough: Array) -> tuple[Array, Array, Array] | None:
    """An output and the reference's two, in one shape. It may have all anchors, either way round, or detections."""
    for array in (found, np.swapaxes(found, 1, -1)) if found.ndim > 1 else ():
        if array.shape == whole.shape:
            return array, whole, rough
    if found.ndim != 3 or whole.ndim != 3 or found.shape[2] != whole.shape[1] - head.nc + 2:
        return None
    rows = found[0][np.argsort(-found[0, :, 4], kind="stable")].astype(np.float64)
    rows = rows[rows.any(1)][:DETECTIONS]  # NMS pads with zeros.
    if not len(rows):
        return None
    if head.task != "obb":
        rows[:, :4] = np.hstack([(rows[:, :2] + rows[:, 2:4]) / 2, rows[:, 2:4] - rows[:, :2]])
    classes, each = np.nan_to_num(rows[:, 5]).clip(0, head.nc - 1).astype(int), np.arange(len(rows))
    # Each detection is held to the anchor that is most like it. A hundredth of a score counts as a pixel.
    anchors = [
        (np.abs(whole[0, :4].T - row[:4]).max(1) + 100 * np.abs(whole[0, 4 + number] - row[4])).argmin()
        for row, number in zip(rows, classes, strict=True)
    ]
    theirs = whole[:, :, anchors]
    theirs[0, :4], theirs[0, 4 + classes, each], theirs[0, 4 + head.nc :] = rows[:, :4].T, rows[:, 4], rows[:, 6:].T
    return theirs, whole[:, :, anchors], rough[:, :, anchors]
