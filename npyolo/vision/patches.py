"""Masks kept as the small rectangles that hold them, so that memory follows the objects and not the picture."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from npyolo.arrays import Array, Pair
from npyolo.vision.letterbox import Letterbox


@dataclass(frozen=True, eq=False)
class Patches:
    """Masks on a canvas, which is a picture itself or its letterbox."""

    shape: Pair  # The canvas's height and width.
    corners: Array  # (N, 2) integers: each patch's left and top
    patches: Sequence[Array]  # uint8, 1 inside the object

    @staticmethod
    def from_dense(masks: Array) -> "Patches":
        corners, patches = np.zeros((len(masks), 2), np.int64), []
        for corner, mask in zip(corners, masks, strict=True):
            inside = mask > 0.5
            rows, columns = np.flatnonzero(inside.any(1)), np.flatnonzero(inside.any(0))
            if len(rows):
                corner[:] = columns[0], rows[0]
                patches.append(inside[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1].astype(np.uint8))
            else:
                patches.append(np.zeros((0, 0), np.uint8))
        return Patches((masks.shape[1], masks.shape[2]), corners, patches)

    def __len__(self) -> int:
        return len(self.patches)

    def take(self, rows: Array) -> "Patches":
        return Patches(self.shape, np.reshape(self.corners, (-1, 2))[rows], [self.patches[row] for row in rows])

    def dense(self) -> Array:
        masks = np.zeros((len(self), *self.shape), np.uint8)
        for mask, (left, top), patch in zip(masks, self.corners, self.patches, strict=True):
            mask[top : top + patch.shape[0], left : left + patch.shape[1]] = patch
        return masks

    def polygons(self, picture: Pair) -> list[Array]:
        """Each mask's outline (P, 2), in the pixels of a picture of the given shape."""
        from npyolo.vision.contours import outlines

        rings = [ring + corner for ring, corner in zip(outlines(self.patches), self.corners, strict=True)]
        if not any(map(len, rings)):
            return [np.zeros((0, 2), np.float32) for _ in rings]
        points = Letterbox.fit(picture, self.shape).to_picture(np.concatenate(rings, dtype=np.float32))
        return [points[start:stop] for start, stop in pairwise(accumulate(map(len, rings), initial=0))]

    def coverage(self, index: int, picture: Pair) -> tuple[int, int, Array]:
        """A mask in a picture's pixels: a patch's left and top, and how far each pixel is inside, from 0 to 255."""
        from PIL import Image

        corner, patch = np.asarray(self.corners[index]), self.patches[index] * np.uint8(255)
        if tuple(self.shape) == tuple(picture):
            return int(corner[0]), int(corner[1]), patch
        letterbox = Letterbox.fit(picture, self.shape)
        ends = letterbox.to_picture(np.array([corner, corner + patch.shape[::-1]], np.float32))
        (left, top), (right, bottom) = ends = np.array([np.floor(ends[0]), np.ceil(ends[1])], int)
        if not patch.size or right <= left or bottom <= top:
            return 0, 0, np.zeros((0, 0), np.uint8)
        margin = int(letterbox.gains.max()) + 2  # Rounding outwards reaches up to one picture pixel past the patch.
        window = ends * letterbox.gains + letterbox.corner[::-1] - corner + margin
        padded = Image.fromarray(np.pad(patch, margin))
        bilinear = Image.BILINEAR  # type: ignore[attr-defined]  # Ubuntu 22.04's Pillow has no Resampling.
        resized = padded.resize((right - left, bottom - top), bilinear, tuple(window.ravel().tolist()))
        return int(left), int(top), np.asarray(resized)
