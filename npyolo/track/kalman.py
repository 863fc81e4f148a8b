"""The trackers' Kalman filters, for many boxes at once.

Each follows four numbers of a box, the centre's x and y first, each at a steady speed. No noise couples
the four, so the usual 8×8 covariance is four 2×2 blocks, and their algebra is written out. A state
is (N, 5, 4): place, speed, the variance of the place, their covariance, the variance of the speed.
"""

from dataclasses import dataclass

import numpy as np

from npyolo.arrays import Array

PLACE_NOISE, SPEED_NOISE = 1 / 20, 1 / 160  # Standard deviations, as shares of the box's size.
# The same for width / height, which has no size to go by.
ASPECT_NOISE, ASPECT_SPEED_NOISE, ASPECT_DETECTOR_NOISE = 1e-2, 1e-5, 1e-1


@dataclass(frozen=True, eq=False)
class Filter:
    by_aspect: bool  # ByteTrack follows width / height and height. BoT-SORT follows width and height.

    def start(self, boxes: Array) -> Array:
        """The state of boxes (N, 4 corners) that are seen for the first time."""
        state = np.zeros((len(boxes), 5, 4))
        place = state[:, 0] = self._place(boxes)
        state[:, 2] = self._variance(place, 2 * PLACE_NOISE, ASPECT_NOISE)
        state[:, 4] = self._variance(place, 10 * SPEED_NOISE, ASPECT_SPEED_NOISE)
        return state

    def advance(self, state: Array) -> None:
        """Move the state one frame on, in place."""
        place, speed, place_variance, covariance, speed_variance = state.swapaxes(0, 1)
        place_variance += 2 * covariance + speed_variance + self._variance(place, PLACE_NOISE, ASPECT_NOISE)
        covariance += speed_variance
        speed_variance += self._variance(place, SPEED_NOISE, ASPECT_SPEED_NOISE)
        place += speed

    def correct(self, state: Array, boxes: Array) -> Array:
        """The state after each of its boxes has been detected at `boxes`."""
        place, _, place_variance, covariance, _ = state.swapaxes(0, 1)
        noise = self._variance(place, PLACE_NOISE, ASPECT_DETECTOR_NOISE)
        gain = state[:, 2:4] / (place_variance + noise)[:, None]  # For place and speed.
        corrected = state.copy()
        corrected[:, :2] += gain * (self._place(boxes) - place)[:, None]
        corrected[:, 2:4] -= gain * place_variance[:, None]
        corrected[:, 4] -= gain[:, 1] * covariance
        return corrected

    def stop_growing(self, state: Array, which: Array) -> None:
        """Hold these boxes' sizes. Left to itself, an unseen box would shrink to nothing or swell without end."""
        state[which, 1, self._sizes] = 0

    def carry(self, state: Array, matrix: Array, shift: Array) -> None:
        """Move the state as the picture has moved, p -> matrix @ p + shift, which turns and zooms but does not shear.

        The slight coupling of x and y that a turn brings is left out.
        """
        zoom = np.hypot(*matrix[0])
        state[:, :2, :2] = state[:, :2, :2] @ matrix.T
        state[:, 0, :2] += shift
        state[:, 2:, :2] = state[:, 2:, :2] @ (matrix * matrix).T
        state[:, :2, self._sizes] *= zoom
        state[:, 2:, self._sizes] *= zoom * zoom

    def corners(self, state: Array) -> Array:
        centre, half = centres(state), state[:, 0, 2:] / 2
        if self.by_aspect:
            half[:, 0] *= state[:, 0, 3]
        return np.concatenate([centre - half, centre + half], axis=1)

    @property
    def _sizes(self) -> slice:
        return slice(3 if self.by_aspect else 2, 4)

    def _place(self, boxes: Array) -> Array:
        size = boxes[:, 2:] - boxes[:, :2]
        place = np.concatenate([boxes[:, :2] + size / 2, size], axis=1)
        if self.by_aspect:
            place[:, 2] /= place[:, 3]
        return place

    def _variance(self, place: Array, share: float, of_aspect: float) -> Array:
        deviation: Array = place[:, [3, 3, 3, 3] if self.by_aspect else [2, 3, 2, 3]].astype(np.float64) * share
        if self.by_aspect:
            deviation[:, 2] = of_aspect
        return deviation * deviation


def centres(state: Array) -> Array:
    return state[:, 0, :2]
