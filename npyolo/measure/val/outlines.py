"""From a label's outline to what is compared with a prediction: a mask, or a rotated box."""

from collections.abc import Sequence

import numpy as np

from npyolo.arrays import Array, ranges
from npyolo_kernels.reference.pictures import resize

MASK_SAMPLES, RECTANGLE_SAMPLES = 1000, 100


def resample(outlines: Sequence[Array], samples: int) -> list[Array]:
    """The outlines with points added along their edges, to `samples` or more each.

    Ultralytics does this before it rounds the points down to pixels, so its masks follow the true edges,
    not lines between rounded corners.
    """
    longest = max(map(len, outlines), default=0)
    total = samples if longest <= samples else longest + 1
    dense = []
    for outline in outlines:
        ring = np.concatenate([outline, outline[:1]])
        corners = np.arange(len(ring))
        steps = np.sort(np.concatenate([corners, np.linspace(0, len(outline), max(total - len(ring), 0))]))
        dense.append(np.column_stack([np.interp(steps, corners, axis) for axis in ring.T]).astype(np.float32))
    return dense


def owner_map(outlines: Sequence[Array], canvas: tuple[int, int], shape: tuple[int, int]) -> Array:
    """For each pixel, which outline covers it: its index, or -1. Where two do, the smaller one wins.

    The outlines are in pixels of `canvas`. They are filled at that size, then shrunk to `shape`.
    """
    covered = []
    small = np.empty((*shape, 1), np.uint8)
    for outline in outlines:
        resize(fill(outline.astype(np.int64), canvas)[..., None], small)
        covered.append(np.flatnonzero(small))
    owners = np.full(shape, -1, np.int32)
    # Which of two equal areas wins depends on the sort and its type: these are Ultralytics'.
    for index in np.argsort(-np.array([len(pixels) for pixels in covered], np.uint64)):
        owners.flat[covered[index]] = index
    return owners


def fill(points: Array, shape: tuple[int, int]) -> Array:
    """The uint8 mask of a polygon with whole-number corners (P, 2), as OpenCV fills it: the inside and the edges."""
    height, width = shape
    following = np.roll(points, -1, axis=0)
    # A pixel is inside when an odd number of edges cross its row to its left.
    rows, columns = _crossings(points, following)
    seen = (rows >= 0) & (rows < height)
    crossed = np.zeros((height, width + 1), np.uint8)
    np.bitwise_xor.at(crossed, (rows[seen], columns[seen].clip(0, width)), 1)
    mask = np.bitwise_xor.accumulate(crossed[:, :width], axis=1)
    x, y = _line_pixels(points, following).T
    seen = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    mask[y[seen], x[seen]] = 1
    return mask


def _crossings(starts: Array, ends: Array) -> tuple[Array, Array]:
    """Each row that each edge crosses, but for its lowest, and the first column at or right of the crossing."""
    top, delta = _directed(starts, ends, axis=1)
    edge, step = ranges(0, delta[:, 1])
    return top[edge, 1] + step, top[edge, 0] - (-delta[edge, 0] * step // delta[edge, 1])


def _line_pixels(starts: Array, ends: Array) -> Array:
    """The pixels (P, 2) of Bresenham's lines. Each is drawn from left to right, and halves round towards its start."""
    left, delta = _directed(starts, ends, axis=0)
    lengths = np.abs(delta).max(1)
    edge, step = ranges(0, lengths + 1)
    length = np.maximum(lengths[edge, None], 1)
    moved = (2 * np.abs(delta[edge]) * step[:, None] + length - 1) // (2 * length)
    pixels: Array = left[edge] + np.sign(delta[edge]) * moved
    return pixels


def _directed(starts: Array, ends: Array, axis: int) -> tuple[Array, Array]:
    """Each edge as its end that is lower along `axis`, and the way from there to its other end."""
    forward = (starts[:, axis] <= ends[:, axis])[:, None]
    return np.where(forward, starts, ends), np.where(forward, ends - starts, starts - ends)


def smallest_rectangle(points: Array) -> Array:
    """The rotated box of least area around float32 points (P, 2): cx, cy, w, h and the angle in radians.

    As in Ultralytics' labels, w is the longer side, and the angle lies from -45 up to 135 degrees.
    """
    hull = _convex_hull(points)
    along = _best_direction(hull.astype(np.complex64)) if len(hull) > 2 else np.exp(1j * np.angle(hull[-1] - hull[0]))
    turned = hull / along
    low, high = complex(turned.real.min(), turned.imag.min()), complex(turned.real.max(), turned.imag.max())
    centre, size = (low + high) / 2 * along, high - low
    angle = (np.angle(along if size.real >= size.imag else along * 1j) + np.pi / 4) % np.pi - np.pi / 4
    return np.array([centre.real, centre.imag, max(size.real, size.imag), min(size.real, size.imag), angle], np.float32)


def _best_direction(hull: Array) -> complex:
    """Rotating calipers: four jaws at right angles turn through a quarter circle, and each edge meets one of them.

    Two directions often give a skewed quadrilateral the very same area. The rounding to float32, and the
    preference for the later one, then decide as they do in OpenCV.
    """
    edges = (np.roll(hull, -1) - hull).astype(complex)
    angles = np.angle(edges) % (2 * np.pi)
    hull, edges, angles = (np.roll(values, -angles.argmin()) for values in (hull, edges, angles))
    order = np.argsort(angles % (np.pi / 2), kind="stable")
    jaws, edges = (angles[order] // (np.pi / 2)).astype(int), edges[order]
    along = edges.astype(np.complex64) * (1 / np.abs(edges)).astype(np.float32) * np.array([1, -1j, -1, 1j], "c8")[jaws]
    # The corner that each jaw touches: it moves on by one whenever an edge meets it.
    low, right, high, left = (hull[(np.sum(jaws < jaw) + np.cumsum(jaws == jaw)) % len(hull)] for jaw in range(4))
    width = (right - left).real * along.real + (right - left).imag * along.imag
    height = (high - low).imag * along.real - (high - low).real * along.imag
    return complex(along[::-1][(width * height)[::-1].argmin()])


def _convex_hull(points: Array) -> Array:
    """The hull's corners as complex numbers x + iy, by Andrew's monotone chain."""
    ordered = [complex(x, y) for x, y in sorted(points.tolist())]
    hull: list[complex] = []
    for sweep in (ordered, ordered[::-1]):
        chain: list[complex] = []
        for point in sweep:
            while len(chain) > 1 and (_heading(*chain[-2:]).conjugate() * _heading(chain[-1], point)).imag <= 0:
                chain.pop()
            chain.append(point)
        hull += chain[:-1]
    return np.array(hull)


def _heading(start: complex, end: complex) -> complex:
    """A unit vector in float32, as OpenCV has it: that decides which of the points along an edge are corners."""
    step = complex(np.complex64(end - start))
    return complex(np.complex64(step / (abs(step) or 1)))
