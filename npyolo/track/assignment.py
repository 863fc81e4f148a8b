"""Which boxes of two sets overlap, and their best one-to-one matching.

That is found by shortest augmenting paths (Jonker and Volgenant, 1987), over the overlapping pairs only.
"""

from heapq import heappop, heappush
from math import inf, isqrt

import numpy as np

from npyolo.arrays import Array, ranges
from npyolo.vision.overlap import shared_area

FEW = 10_000  # Up to so many pairs, trying all is quicker.


def match(rows: Array, columns: Array, costs: Array, limit: float) -> tuple[Array, Array]:
    """Of the pairs (rows[i], columns[i]), those, each cheaper than `limit`, that maximise the sum of `limit - cost`."""
    allowed = np.flatnonzero(costs < limit)
    if not len(allowed):
        return allowed, allowed
    order = allowed[np.lexsort((columns[allowed], costs[allowed], rows[allowed]))]
    rows, columns = rows[order], columns[order]
    firsts = np.flatnonzero(np.concatenate([[True], rows[1:] != rows[:-1]]))  # Each row's cheapest pair.
    rows, favourites = rows[firsts], columns[firsts]
    if len(set(favourites.tolist())) == len(rows):  # The usual case: no two rows want the same column.
        return rows, favourites
    seating = _Seating([*firsts.tolist(), len(order)], columns.tolist(), costs[order].tolist(), limit)
    chosen = np.array(seating.solve())
    return rows[chosen >= 0], chosen[chosen >= 0]


class _Seating:
    """Row r's pairs are those from starts[r] to starts[r + 1], the cheapest first.

    A row may also stay single, by taking its own spare column, -1 - r, at the price `limit`.
    """

    def __init__(self, starts: list[int], columns: list[int], costs: list[float], limit: float) -> None:
        self._starts, self._columns, self._costs, self._limit = starts, columns, costs, limit
        # Every row first asks for its cheapest column. Only those that lose it need a search.
        self._column_of = [columns[start] for start in starts[:-1]]
        self._row_of = {column: row for row, column in enumerate(self._column_of)}
        self._tolls: dict[int, float] = {}

    def solve(self) -> list[int]:
        for row in [row for row, column in enumerate(self._column_of) if self._row_of[column] != row]:
            self._seat(row)
        return self._column_of

    def _prices(self, row: int) -> dict[int, float]:
        own, tolls = slice(self._starts[row], self._starts[row + 1]), self._tolls
        pairs = zip([*self._columns[own], -1 - row], [*self._costs[own], self._limit], strict=True)
        return {column: cost + tolls.get(column, 0) for column, cost in pairs}

    def _seat(self, start: int) -> None:
        """Give row `start` a column, moving other rows along the cheapest chain that ends in a free one.

        This is Dijkstra's search. It is valid because every seated row has its cheapest column by
        cost + toll, and it raises the tolls so that this stays true.
        """
        distance: dict[int, float] = {}
        reached_from: dict[int, int] = {}
        settled: dict[int, float] = {}
        frontier: list[tuple[float, bool, int]] = []  # Among equals, a free column comes first.
        row, prices, base = start, self._prices(start), 0.0
        while True:
            for column, price in prices.items():
                if base + price < distance.get(column, inf) and column not in settled:
                    distance[column], reached_from[column] = base + price, row
                    heappush(frontier, (base + price, column in self._row_of, column))
            while (nearest := heappop(frontier))[2] in settled:
                pass
            so_far, is_taken, column = nearest
            if not is_taken:
                break
            settled[column], row = so_far, self._row_of[column]
            prices = self._prices(row)
            base = so_far - prices[column]
        for passed, length in settled.items():
            self._tolls[passed] = self._tolls.get(passed, 0) + so_far - length
        row = -1
        while row != start:
            row = self._row_of[column] = reached_from[column]
            self._column_of[row], column = column, self._column_of[row]


def overlapping(a: Array, b: Array) -> tuple[Array, Array]:
    """The indices (i, j) of the corners a[i] and b[j] that share some area, each pair once.

    The picture is cut into level strips, and each box is listed in those that it touches. Within a strip, two
    boxes can overlap only if one's left side lies between the other's two sides, and a binary search finds those.
    """
    if len(a) * len(b) <= FEW:
        i, j = np.nonzero(shared_area(a[:, None], b) > 0)
        return i, j
    boxes = np.concatenate([a, b])
    borders = np.sort(boxes[:, 1])[:: isqrt(len(boxes))]
    first, last = np.searchsorted(borders, boxes[:, 1::2].T, side="right")
    box, strip = ranges(first, last + 1)
    # One sorted axis for all strips: the strip's number, then the side's rank among all sides.
    ranks = np.searchsorted(np.sort(boxes[:, ::2], axis=None), boxes[:, ::2].T)
    left, right = strip * 2 * len(boxes) + ranks[:, box]
    order = np.argsort(left, kind="stable")
    of_a, of_b = order[box[order] < len(a)], order[box[order] >= len(a)]
    # b starts within a, or else a starts within b and after it.
    a1, b1 = ranges(np.searchsorted(left[of_b], left[of_a]), np.searchsorted(left[of_b], right[of_a]))
    b2, a2 = ranges(np.searchsorted(left[of_a], left[of_b] + 1), np.searchsorted(left[of_a], right[of_b]))
    entries = of_a[np.concatenate([a1, a2])]
    i, j = box[entries], box[of_b[np.concatenate([b1, b2])]]
    once = strip[entries] == np.maximum(first[i], first[j])  # In the first strip that holds both.
    i, j = i[once], j[once] - len(a)
    meet = shared_area(a[i], b[j]) > 0
    return i[meet], j[meet]
