"""Colour laid on the first three bands of a contiguous array: through a patch of coverage, and along smooth strokes."""

from collections.abc import Iterator

import numpy as np

from npyolo.arrays import Array, Pair
from npyolo.drawing.style import Colour

_AT_ONCE = 1 << 16  # Pixels, so that the temporaries stay in the cache.
_FAR = 1 << 26  # A coordinate past this is nonsense, and so is NaN.


def mixed(under: Array, over: Array | int, coverage: Array) -> Array:
    """One channel of `over` on `under`, where `coverage` is uint16 from 0 to 255."""
    total: Array = (255 - coverage) * under
    total += coverage * over
    total += 127
    return (total // 255).astype(np.uint8)


def blend(picture: Array, left: int, top: int, coverage: Array, colour: Colour) -> None:
    """Lay a colour on the picture through a patch of 0..255, which may reach outside it."""
    window = picture[max(top, 0) : max(top + len(coverage), 0), max(left, 0) : max(left + coverage.shape[1], 0)]
    coverage = coverage[max(-top, 0) :, max(-left, 0) :][: len(window), : window.shape[1]]
    rows = _AT_ONCE // (window.shape[1] + 1) + 1
    for y in range(0, len(window), rows):
        band = coverage[y : y + rows].astype(np.uint16)
        for plane, level in zip(window[y : y + rows].transpose(2, 0, 1), colour, strict=True):
            plane[...] = mixed(plane.copy(), level, band)


def stroke(picture: Array, segments: Array, colours: Array, width: float) -> None:
    """Draw segments (N, 2, 2) of x and y with round ends, in colours (N, 3). One of no length is a dot.

    They are drawn together, as each is too small to pay for NumPy's calls. A pixel takes the one that covers it most.
    """
    sane = (np.abs(segments) < _FAR).all(axis=(1, 2))
    planes, levels = picture.reshape(-1, 3).T, np.asarray(colours, np.uint8)[sane].T
    for pixels, owners, coverage in _covered(segments[sane].astype(np.float64), width / 2 + 0.5, picture.shape[:2]):
        for plane, level in zip(planes, levels, strict=True):
            plane[pixels] = mixed(plane[pixels], level.take(owners), coverage)  # Of repeats, the last counts.


def _covered(segments: Array, reach: float, shape: Pair) -> Iterator[tuple[Array, Array, Array]]:
    """Batches of the pixels within `reach` of a segment: their flat indices, their segments and their rising coverage.

    A segment is walked in whole pixels along u, the axis on which it is longer. Each step looks at a few across, on v.
    """
    if not len(segments):
        return
    spans = np.abs(segments[:, 1] - segments[:, 0])
    steep = spans[:, 1] > spans[:, 0]
    (u0, v0), (u1, v1) = np.where(steep[:, None, None], segments[..., ::-1], segments).transpose(1, 2, 0)
    u_size, v_size, u_stride, v_stride = np.array([(*shape[::-1], 1, shape[1]), (*shape, shape[1], 1)])[1 * steep].T
    slope = (v1 - v0) / np.where(u0 == u1, 1, u1 - u0)
    stretch, middle, half = np.hypot(1, slope), (u0 + u1) / 2, np.abs(u1 - u0) / 2
    first = np.maximum(np.ceil(middle - half - reach - 0.5), 0).astype(np.intp)
    counts = np.maximum(np.minimum(np.ceil(middle + half + reach - 0.5), u_size).astype(np.intp) - first, 0)
    ends = counts.cumsum()
    across = np.arange(np.ceil(2 * reach * stretch.max()), dtype=np.float32)[:, None]
    facts = np.array([middle - 0.5, (v0 + v1) / 2 - 0.5, slope, stretch, half * stretch, v_size])
    batch = _AT_ONCE // len(across) + 1
    for start in range(0, ends[-1], batch):
        steps = np.arange(start, min(start + batch, ends[-1]))
        owner = ends.searchsorted(steps, "right")
        u = steps + (first + counts - ends).take(owner)
        middle_u, middle_v, rise, length, half_length, size = facts.take(owner, axis=1)
        du = u - middle_u
        centre = middle_v + du * rise
        v = np.maximum(np.ceil(centre - reach * length), 0)
        dv, cos, sin, along, limit, room = np.array(
            [v - centre, 1 / length, rise / length, du * length, half_length, size - v], np.float32
        )
        dv = dv + across
        past_the_end = np.maximum(np.abs(dv * sin + along) - limit, 0)
        coverage = np.minimum(reach - np.sqrt(np.square(dv * cos) + np.square(past_the_end)), 1) * 255
        levels = (np.maximum(coverage, 0) * (across < room)).astype(np.uint8).T.ravel()  # Later segments win ties.
        near = levels.argsort(kind="stable")[len(levels) - np.count_nonzero(levels) :]
        step, apart = near // len(across), v_stride.take(owner)
        starts = u * u_stride.take(owner) + (v.astype(np.intp) - np.arange(len(steps)) * len(across)) * apart
        yield starts.take(step) + near * apart.take(step), owner.take(step), levels.take(near).astype(np.uint16)
