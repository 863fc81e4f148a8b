"""The outline of a mask, by Suzuki and Abe's border following."""

from itertools import pairwise

import numpy as np

from npyolo.arrays import Array

EAST, WEST = 0, 4  # of eight directions, which count counter-clockwise


def outline(patch: Array) -> Array:
    """One ring of float32 pixel indices (P, 2), as x and y, around all the pieces of a 2-D mask. Holes are ignored."""
    rings = outer_borders(patch)
    if not rings:
        return np.zeros((0, 2), dtype=np.float32)
    return (rings[0] if len(rings) == 1 else _bridged(rings)).astype(np.float32)


def outer_borders(patch: Array) -> list[Array]:
    """The corners of each 8-connected piece that lies in no hole, in the order that OpenCV gives them."""
    width = patch.shape[1] + 2
    framed = np.pad(patch != 0, 1).ravel()
    runs = (np.flatnonzero(framed[1:] != framed[:-1]) + 1).reshape(-1, 2)
    pixels = framed.tobytes()
    seen: set[int] = set()
    open_to_east: set[int] = set()
    rings = []
    outside = True
    for start, stop in runs.tolist():
        if outside and start not in seen:
            y, x = np.divmod(_follow(pixels, width, start, seen, open_to_east), width)
            rings.append(np.stack([x - 1, y - 1], axis=1))
        outside = stop - 1 in open_to_east  # Otherwise a hole follows this run.
    return rings[::-1]


def _follow(pixels: bytes, width: int, start: int, seen: set[int], open_to_east: set[int]) -> list[int]:
    """Walk counter-clockwise around a piece from its first pixel, and return the pixels where the walk turns.

    Each pixel on the way joins `seen`, and `open_to_east` too if the outside lies to its right.
    """
    steps = [1, 1 - width, -width, -1 - width, -1, width - 1, width, width + 1] * 2
    back = next((d % 8 for d in range(WEST + 7, WEST, -1) if pixels[start + steps[d]]), None)
    if back is None:
        open_to_east.add(start)
        return [start]
    corners = []
    here, last = start, start + steps[back]
    while True:
        ahead = back + 1
        while not pixels[here + steps[ahead]]:
            ahead += 1
        seen.add(here)
        if ahead > EAST + 8:
            open_to_east.add(here)
        if ahead != back + 4:
            corners.append(here)
        if here == last and here + steps[ahead] == start:
            return corners
        here, back = here + steps[ahead], (ahead + 4) % 8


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
