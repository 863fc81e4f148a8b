"""How the camera has moved from one frame to the next.

Phase correlation (Kuglin and Hines, 1975) of two small grey copies gives a rough shift, and then the exact shift of
each tile. The turn, zoom and shift that most tiles agree on are the camera's. Points are complex numbers, x + iy, so
that such a motion is z -> a z + b.
"""

from functools import lru_cache
from math import sqrt
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from npyolo.arrays import Array, Pair

PIXELS = 90_000  # About so many are left of a frame. The lengths below are in those.
TILE = 32
TILES_ACROSS = 8  # Along the longer side.
BLUR = 1.0  # The standard deviation of a correlation's peak.
CLEAR_PEAK = 0.4  # Of a perfect match's height. Noise and blank walls stay below it.
TOLERANCE = 0.6  # How far a tile may be from a motion that it agrees with.
FEWEST = 4  # Tiles that must agree.
ON_OBJECT = 0.1  # The vote of a tile that lies on a detected object, which may move by itself.
GUESSES = 96


class Motion(NamedTuple):
    """What was at p is now at matrix @ p + shift."""

    matrix: Array
    shift: Array


class _Fit(NamedTuple):
    votes: float = 0  # 0 if too few tiles agree on anything.
    a: complex = 1
    b: complex = 0


class CameraMotion:
    """Takes one video's frames in order. It keeps only a small copy of the latest."""

    def __init__(self) -> None:
        self._latest: tuple[tuple[int, ...], Array] | None = None

    def __call__(self, image: Array, boxes: Array) -> Motion | None:
        """The motion since the previous BGR frame, if it can be told. `boxes` are the corners of this one's objects."""
        factor = max(round(sqrt(image.shape[0] * image.shape[1] / PIXELS)), 1)
        if min(image.shape[:2]) < TILE * factor:
            self._latest = None
            return None
        after = _shrunk(image, factor)
        earlier, self._latest = self._latest, (image.shape, after)
        if earlier is None or earlier[0] != image.shape:
            return None
        before, boxes = earlier[1], boxes / factor
        [rough], _ = _shifts(_halved(before)[None], _halved(after)[None])
        dx, dy = round(2 * rough.real), round(2 * rough.imag)
        fit, tiles = _fit_tiles(before, after, dx, dy, boxes)
        if 3 * fit.votes < tiles and max(abs(dx), abs(dy)) > TILE / 8:  # A large object may have misled the guess.
            fit = max(fit, _fit_tiles(before, after, 0, 0, boxes)[0], key=lambda one: one.votes)
        if not fit.votes:
            return None
        _, a, b = fit
        return Motion(np.array([[a.real, -a.imag], [a.imag, a.real]]), np.array([b.real, b.imag]) * factor)


def _shrunk(image: Array, factor: int) -> Array:
    """The brightness of each square of factor × factor pixels. Of a large one, every other row will do."""
    height, width = image.shape[0] // factor, image.shape[1] // factor
    rows = np.zeros((height, width * factor, 3), np.uint16)
    for row in range(0, factor, 1 if factor < 4 else 2):
        rows += image[row : height * factor : factor, : width * factor]
    grey: Array = np.einsum("yxk->yx", rows.reshape(height, width, -1).astype(np.float32))
    return grey


def _halved(grey: Array) -> Array:
    """Also cut to a size at which the Fourier transform is quick."""
    height, width = (side // 16 * 16 for side in grey.shape)
    rows = grey[0:height:2, :width] + grey[1:height:2, :width]
    halved: Array = rows[:, ::2] + rows[:, 1::2]
    return halved


def _fit_tiles(before: Array, after: Array, dx: int, dy: int, boxes: Array) -> tuple[_Fit, int]:
    """The motion of a grid of tiles, which are looked for (dx, dy) further on, and the number of tiles."""
    step = max(after.shape) / TILES_ACROSS
    ys, xs = (
        np.linspace(max(-shift, 0), side - TILE - max(shift, 0), max(round(side / step), 2)).astype(int)
        for side, shift in zip(after.shape, (dy, dx), strict=True)
    )
    if xs[0] > xs[-1] or ys[0] > ys[-1] or min(xs[-1], ys[-1]) < 0:
        return _Fit(), 1
    y, x = np.repeat(ys, len(xs)), np.tile(xs, len(ys))
    old, new = (sliding_window_view(grey, (TILE, TILE)) for grey in (before, after))
    shifts, heights = _shifts(old[y, x], new[y + dy, x + dx])
    clear = heights > CLEAR_PEAK
    starts = (x + TILE / 2 + 1j * (y + TILE / 2))[clear]
    ends = starts + complex(dx, dy) + shifts[clear]
    points = np.stack([ends.real, ends.imag], axis=1)[:, None]
    covered = np.any(np.all((boxes[:, :2] < points) & (points < boxes[:, 2:]), axis=2), axis=1)
    return _consensus(starts, ends, np.where(covered, ON_OBJECT, 1)), len(x)


def _shifts(before: Array, after: Array) -> tuple[Array, Array]:
    """How far each of the pictures (N, H, W) has moved, and how clearly, from 0 to 1."""
    shape = height, width = before.shape[1:]
    window, blur = _weights((height, width))
    both = np.stack([before, after])
    old, new = np.fft.rfft2((both - both.mean(axis=(2, 3), keepdims=True)) * window)
    cross = new * old.conj()
    surface = np.fft.irfft2(cross * (blur / (np.abs(cross) + 1e-3)), shape)
    n = np.arange(len(surface))
    y, x = np.divmod(surface.reshape(len(n), -1).argmax(axis=1), width)
    # The peak is a Gaussian, so its logarithm is a parabola, whose top three points give.
    around = surface[n, np.stack([y, y, y, y - 1, y + 1]) % height, np.stack([x, x - 1, x + 1, x, x]) % width]
    top, left, right, above, below = np.log(np.maximum(around, 1e-3))
    x = (x + width // 2) % width - width // 2 + (right - left) / (4 * top - 2 * (left + right) + 1e-6)
    y = (y + height // 2) % height - height // 2 + (below - above) / (4 * top - 2 * (above + below) + 1e-6)
    return x + 1j * y, around[0]


@lru_cache(maxsize=16)
def _weights(shape: Pair) -> tuple[Array, Array]:
    """A window that fades a picture's edges, and a low-pass filter under which a perfect match peaks at 1."""
    height, width = shape
    frequencies = np.fft.fftfreq(height)[:, None] ** 2 + np.fft.rfftfreq(width) ** 2
    blur = np.exp(-2 * (np.pi * BLUR) ** 2 * frequencies)
    blur /= np.fft.irfft2(blur, shape)[0, 0]
    return np.outer(np.hanning(height), np.hanning(width)).astype(np.float32), blur.astype(np.float32)


def _consensus(starts: Array, ends: Array, votes: Array) -> _Fit:
    """RANSAC: of the motions that pairs of points give, take that with the most votes, and refine it on its voters."""
    if len(starts) < FEWEST:
        return _Fit()
    i, j = np.random.default_rng(0).integers(len(starts), size=(2, GUESSES))
    i, j = i[starts[i] != starts[j]], j[starts[i] != starts[j]]
    a = ((ends[i] - ends[j]) / (starts[i] - starts[j]))[:, None]
    errors = np.abs(a * (starts - starts[i, None]) + ends[i, None] - ends)
    weights = np.maximum(1 - (errors / TOLERANCE) ** 2, 0) * votes
    best = weights[weights.sum(axis=1).argmax()] if len(i) else np.zeros(0)
    if len(set(starts[np.flatnonzero(best)].tolist())) < FEWEST:
        return _Fit()
    start, end = (np.average(points, weights=best) for points in (starts, ends))
    turn = (best * (ends - end) * (starts - start).conj()).sum() / (best * np.abs(starts - start) ** 2).sum()
    return _Fit(best.sum(), turn, end - turn * start)
