"""Instance masks from prototypes and coefficients, computed only inside each box."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from npyolo.arrays import Array, Pair
from npyolo.vision.letterbox import Letterbox, spans
from npyolo.vision.patches import Patches

MOST_ENLARGED = 4
BAND = 1 << 17  # Pixels worked at once, so that the float temporaries stay in the cache for a box of any size.


@dataclass(frozen=True, eq=False)
class Taps:
    """A bilinear resize along one axis: output j mixes inputs low[j] and high[j], the latter by share[j]."""

    low: Array
    high: Array
    share: Array

    def needs(self, outputs: slice) -> slice:
        return slice(int(self.low[outputs.start]), int(self.high[outputs.stop - 1]) + 1)

    def mix(self, rows: Array, outputs: slice) -> Array:
        """Those output rows, from the input rows that they need."""
        first, share = self.low[outputs.start], self.share[outputs, None]
        mixed: Array = rows[self.low[outputs] - first]
        high = rows[self.high[outputs] - first]
        mixed *= 1 - share
        high *= share
        mixed += high
        return mixed


Resize = tuple[Taps, Taps]  # vertical, horizontal


def canvas_masks(protos: Array, coefficients: Array, boxes: Array, canvas: Pair) -> Patches:
    """Masks at the size of the network's input, for boxes in its pixels."""
    return _patches(protos, coefficients, boxes, [_resize(protos.shape[1:], canvas)])


def picture_masks(protos: Array, coefficients: Array, boxes: Array, shape: Pair) -> Patches:
    """Masks at the picture's size, for boxes in its pixels."""
    _, height, width = protos.shape
    factor = enlargement(*shape, height, width)
    enlarged = Letterbox.fit(shape, (factor * height, factor * width))
    resizes = [_resize((height, width), enlarged.canvas), _resize(enlarged.size, shape, enlarged.corner)]
    return _patches(protos, coefficients, boxes, resizes)


def enlargement(height: int, width: int, logits_height: int, logits_width: int) -> int:
    """How far the logits are first enlarged, so that the picture's padding is a whole number of their pixels."""
    down, across = spans(height, width, MOST_ENLARGED * logits_height, MOST_ENLARGED * logits_width)
    bits = down.size | down.start | across.size | across.start | MOST_ENLARGED
    return MOST_ENLARGED // (bits & -bits)  # The lowest bit is the largest power of two that divides them all.


def _resize(size: tuple[int, ...], to: Pair, corner: Pair = (0, 0)) -> Resize:
    return _taps(size[0], to[0], corner[0]), _taps(size[1], to[1], corner[1])


@lru_cache(maxsize=16)
def _taps(n: int, m: int, start: int) -> Taps:
    """torch's bilinear resize, without aligned corners, of the n inputs from `start` on to m outputs."""
    position = np.maximum((np.arange(m, dtype=np.float32) + 0.5) * np.float32(n / m) - 0.5, 0)
    low = position.astype(np.intp)
    return Taps(start + low, start + np.minimum(low + 1, n - 1), position - np.floor(position))


def _patches(protos: Array, coefficients: Array, boxes: Array, resizes: Sequence[Resize]) -> Patches:
    """A box owns the pixels with x1 <= column < x2 and y1 <= row < y2."""
    height, width = (len(taps.low) for taps in resizes[-1])
    edges = np.ceil(np.nan_to_num(boxes)).clip(0, (width, height, width, height)).astype(np.intp)
    patches = []
    for weights, (left, top, right, bottom) in zip(coefficients, edges.tolist(), strict=True):
        patch = np.empty((max(bottom - top, 0), max(right - left, 0)), dtype=bool)
        if patch.size:
            step = max(BAND // (right - left), 1)
            for y in range(top, bottom, step):
                logits = _logits(protos, weights, resizes, slice(y, min(y + step, bottom)), slice(left, right))
                np.greater(logits, 0, out=patch[y - top : y - top + step])
        patches.append(patch.view(np.uint8))
    return Patches((height, width), edges[:, :2], patches)


def _logits(protos: Array, weights: Array, resizes: Sequence[Resize], rows: slice, columns: slice) -> Array:
    """A window of one mask's logits after all the resizes, from just the window that it needs before the last."""
    if not resizes:
        logits: Array = np.einsum("c,chw->hw", weights, protos[:, rows, columns])
        return logits
    down, across = resizes[-1]
    source = _logits(protos, weights, resizes[:-1], down.needs(rows), across.needs(columns))
    return down.mix(np.ascontiguousarray(across.mix(source.T, columns).T), rows)
