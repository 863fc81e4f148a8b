"""The outlines of masks, as OpenCV's border following gives them, found from the ends of each row's runs.

A walk around a piece goes down the left ends of its runs and up their right ends. Which end follows which comes from
one sort, and the pixels between two ends from their places.
"""

from bisect import bisect
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from npyolo.arrays import Array

ROW = 1 << 30  # A pixel is y * ROW + x. The masks lie one below another, so that they share each of NumPy's calls.


def outlines(masks: Sequence[Array]) -> list[Array]:
    """For each 2-D mask, one ring of pixel indices (P, 2), as x and y, around all its pieces. Holes are ignored."""
    return [
        _bridged(rings) if len(rings) > 1 else rings[0] if rings else np.zeros((0, 2), np.int64)
        for rings in outer_borders(masks)
    ]


def outer_borders(masks: Sequence[Array]) -> list[list[Array]]:
    """For each mask, the corners of each 8-connected piece that lies in no hole, in OpenCV's order."""
    borders: list[list[Array]] = [[] for _ in masks]
    tops = list(accumulate((len(mask) + 1 for mask in masks), initial=0))
    each = [_run_ends(mask) + top * ROW for mask, top in zip(masks, tops, strict=False)]
    if any(map(len, each)):
        ends = np.concatenate(each)
        following = _following(ends)
        corners, counts = _corners(ends, following, *_walks(following))
        points, start = np.stack([corners & (ROW - 1), corners // ROW], axis=1), 0
        for stop in counts.tolist():
            ring = points[start : max(stop - 1, start + 1)]  # It ends as it began.
            index = bisect(tops, int(ring[0, 1])) - 1
            ring[:, 1] -= tops[index]
            borders[index].append(ring)
            start = stop
    return [rings[::-1] for rings in borders]


def _run_ends(mask: Array) -> Array:
    """In reading order, each run's first pixel and the one after its last. So left ends have even indices."""
    height, width = mask.shape
    framed = np.zeros(height * (width + 1) + 1, bool)
    framed[1:].reshape(height, width + 1)[:, :width] = mask
    ends = np.flatnonzero(framed[1:] != framed[:-1]).astype(np.int64, copy=False)
    ends += ends // (width + 1) * (ROW - width - 1)
    return ends


def _following(ends: Array) -> Array:
    """For each end, the index of the next one on the way around.

    Along the line between two rows, the ends from above and from below pair off from left to right. Right ends count
    as a little further right, which joins pixels that meet at a corner.
    """
    count, upper = len(ends), 2 * ends
    upper[1::2] += 1
    pairs = np.concatenate([upper, upper + 2 * ROW]).argsort(kind="stable")
    partner = np.empty_like(pairs)
    partner[pairs[::2]], partner[pairs[1::2]] = pairs[1::2], pairs[::2]
    following = partner[count:]  # A left end is left at its foot,
    following[1::2] = partner[1:count:2]  # and a right end at its head.
    return following - count * (following >= count)


def _walks(following: Array) -> tuple[Array, Array]:
    """The ends around each piece that lies in no hole, one walk after another, and where each walk stops.

    While rows have equally many runs, a walk's index changes by a fixed step. It takes such a stretch in one stride.
    """
    step = following - np.arange(len(following))
    tops = 2 * np.flatnonzero(step[1::2] == -1)  # The left ends of the runs with nothing above them.
    is_last = step.take(following) != step
    is_last[tops - 1] = is_last[tops + 1] = True
    lasts = np.flatnonzero(is_last)
    firsts = following[lasts]  # Stretch i comes after lasts[i]. In one order, firsts and lasts pair off.
    by_first, by_last = (np.lexsort((end, end % step[end], step[end])) for end in (firsts, lasts))
    after = by_last[by_first.argsort()].tolist()
    taken: dict[int, int] = {}  # The stretches of the walks, each with its next.
    stops = []
    for to_the_left, stretch in lasts.searchsorted(tops[:, None] + [-1, 1]).tolist():
        if stretch not in taken and (not taken or to_the_left in taken):  # A piece in a hole has no walk to its left.
            while stretch not in taken:
                stretch = taken.setdefault(stretch, after[stretch])
            stops.append(len(taken) - 1)
    firsts, lasts = firsts[np.fromiter(taken, int)], lasts[np.fromiter(taken.values(), int)]
    lengths = (lasts - firsts) // step[firsts] + 1
    totals, moves = lengths.cumsum(), step[firsts].repeat(lengths)
    moves[totals - lengths] = firsts - np.concatenate([[0], lasts[:-1]])
    return moves.cumsum(), totals[stops]


def _corners(ends: Array, following: Array, walk: Array, stops: Array) -> tuple[Array, Array]:
    """The pixels at which the walks turn, each walk's first again at its end, and where each walk stops among them."""
    pixels = ends.copy()
    pixels[1::2] -= 1
    move = (pixels.take(following) - pixels).take(walk)
    (kept,) = ((np.abs(move) != ROW) | _differs(move)).nonzero()  # An upright line needs only its first end.
    walk, stops = walk.take(kept), kept.searchsorted(stops)
    here, there, down = pixels.take(walk), pixels.take(following.take(walk)), 1 - 2 * (walk & 1)
    row, next_row = here & -ROW, there & -ROW
    sideways = np.sign((there - next_row) - (here - row))
    hollow = sideways == -down  # It then steps over to the next row at once, and otherwise stays on its own.
    lane = row + hollow * down * ROW
    leave, arrive = here + hollow * (lane - row + sideways), there + (lane != next_row) * (lane - next_row - sideways)
    path = np.stack([here, leave, arrive], axis=1).ravel()
    steps = np.concatenate([path[1:], [0]]) - path
    steps[3 * stops - 1] = ROW // 2 + stops  # No direction, and none like another.
    moves = np.flatnonzero(steps != 0)
    steps = steps.take(moves)
    turns = moves[_differs(np.where(np.abs(steps) < ROW // 2, np.sign(steps), steps))]
    return path.take(turns), turns.searchsorted(3 * stops)


def _differs(values: Array) -> Array:
    """Whether each is unlike the one before it."""
    return np.concatenate([[True], values[1:] != values[:-1]])


def _bridged(rings: list[Array]) -> Array:
    """One tour of several rings: out over bridges between each one's closest corner and the next's, and back."""
    bridges = [_closest(a, b) for a, b in pairwise(rings)]
    out, home = [_closed(rings[0], bridges[0][0])], []
    for ring, ((_, arrive), (leave, _)) in zip(rings[1:-1], pairwise(bridges), strict=True):
        tour = _closed(ring, arrive) if arrive <= leave else _closed(ring, arrive)[::-1]
        out.append(tour[: abs(leave - arrive) + 1])
        home.append(tour[abs(leave - arrive) :])
    return np.concatenate([*out, _closed(rings[-1], bridges[-1][1]), *home[::-1]])


def _closest(a: Array, b: Array) -> tuple[int, int]:
    distances = (a[:, None, 0] - b[:, 0]) ** 2 + (a[:, None, 1] - b[:, 1]) ** 2
    return divmod(int(distances.argmin()), len(b))


def _closed(ring: Array, start: int) -> Array:
    """The ring from its corner `start` all the way around to that corner again."""
    return np.concatenate([ring[start:], ring[: start + 1]])
