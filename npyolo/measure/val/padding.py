"""How Ultralytics resizes and pads for validation. It differs from prediction, and it moves mAP in the third digit."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from npyolo.arrays import Pair
from npyolo.vision.letterbox import Letterbox


def letterboxes(
    shapes: Sequence[Pair], side: int, stride: int, batch: int, rect: bool
) -> Iterator[tuple[int, Letterbox]]:
    """The index and the letterbox of each picture, group by group.

    With `rect`, pictures are sorted from wide to tall and cut into groups of `batch`. A group shares the
    smallest canvas that leaves half a stride to spare around all of them. Without it, the canvas is square.
    """
    ratios = np.array([height / width for height, width in shapes])
    order = ratios.argsort() if rect else np.arange(len(shapes))  # Not a stable sort: ties must fall as Ultralytics'.
    for start in range(0, len(order), batch):
        group = order[start : start + batch]
        shares = min(ratios[group].max(), 1), min(1 / ratios[group].min(), 1)
        height, width = (stride * math.ceil(share * side / stride + 0.5) if rect else side for share in shares)
        for index in group.tolist():
            gain = side / max(shapes[index])
            rows, columns = (min(math.ceil(length * gain), side) for length in shapes[index])
            yield index, Letterbox(shapes[index], (rows, columns), (height, width))
