"""ByteTrack's Kalman filter, for many boxes at once.

It follows centre x, centre y, width / height and height, each at a steady speed. No noise couples
the four, so the usual 8×8 covariance is four 2×2 blocks, and their algebra is written out. A state
is (N, 5, 4): place, speed, the variance of the place, their covariance, the variance of the speed.
"""

import numpy as np

from npyolo.arrays import Array

# A noise's standard deviations are the box's height times the first row, plus the second row.
PLACE_NOISE = np.array([[1 / 20, 1 / 20, 0, 1 / 20], [0, 0, 1e-2, 0]])
SPEED_NOISE = np.array([[1 / 160, 1 / 160, 0, 1 / 160], [0, 0, 1e-5, 0]])
DETECTOR_NOISE = np.array([[1 / 20, 1 / 20, 0, 1 / 20], [0, 0, 1e-1, 0]])


def start(boxes: Array) -> Array:
    """The state of boxes (N, 4 corners) that are seen for the first time."""
    state = np.zeros((len(boxes), 5, 4))
    place = state[:, 0] = _place(boxes)
    state[:, 2] = _variance(PLACE_NOISE * [[2], [1]], place)
    state[:, 4] = _variance(SPEED_NOISE * [[10], [1]], place)
    return state


def advance(state: Array) -> None:
    """Move the state one frame on, in place."""
    place, speed, place_variance, covariance, speed_variance = state.swapaxes(0, 1)
    place_variance += 2 * covariance + speed_variance + _variance(PLACE_NOISE, place)
    covariance += speed_variance
    speed_variance += _variance(SPEED_NOISE, place)
    place += speed


def correct(state: Array, boxes: Array) -> Array:
    """The state after each of its boxes has been detected at `boxes`."""
    place, _, place_variance, covariance, _ = state.swapaxes(0, 1)
    gain = state[:, 2:4] / (place_variance + _variance(DETECTOR_NOISE, place))[:, None]  # For place and speed.
    corrected = state.copy()
    corrected[:, :2] += gain * (_place(boxes) - place)[:, None]
    corrected[:, 2:4] -= gain * place_variance[:, None]
    corrected[:, 4] -= gain[:, 1] * covariance
    return corrected


def stop_growing(state: Array, which: Array) -> None:
    """Hold these boxes' heights. Left to itself, an unseen box would shrink to nothing or swell without end."""
    state[which, 1, 3] = 0


def centres(state: Array) -> Array:
    return state[:, 0, :2]


def corners(state: Array) -> Array:
    centre, half = centres(state), state[:, 0, 2:] / 2
    half[:, 0] *= state[:, 0, 3]
    return np.concatenate([centre - half, centre + half], axis=1)


def _place(boxes: Array) -> Array:
    size = boxes[:, 2:] - boxes[:, :2]
    place = np.concatenate([boxes[:, :2] + size / 2, size], axis=1)
    place[:, 2] /= place[:, 3]
    return place


def _variance(noise: Array, place: Array) -> Array:
    deviation: Array = place[:, 3:] * noise[0] + noise[1]
    return deviation * deviation
