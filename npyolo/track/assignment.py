"""Optimal one-to-one matching, by shortest augmenting paths (Jonker and Volgenant, 1987)."""

import numpy as np

from npyolo.arrays import Array


def match(cost: Array, limit: float) -> tuple[Array, Array]:
    """The pairs (rows, columns), each cheaper than `limit`, that maximise the sum of `limit - cost`."""
    allowed = cost < limit
    rows = np.flatnonzero(allowed.any(axis=1))
    if not len(rows):
        return rows, rows
    favourites = cost.argmin(axis=1)[rows]
    if len(set(favourites.tolist())) == len(rows):  # The usual case: no two rows want the same column.
        return rows, favourites
    # Each row may stay single instead, by taking its own spare column at the price `limit`.
    prices = np.full((len(rows), cost.shape[1] + len(rows)), np.inf)
    np.fill_diagonal(prices[:, cost.shape[1] :], limit)
    prices[:, : cost.shape[1]] = np.where(allowed[rows], cost[rows], np.inf)
    columns = assign(prices)
    paired = columns < cost.shape[1]
    return rows[paired], columns[paired]


def assign(cost: Array) -> Array:
    """For each row its own column, at the least total cost. An assignment of finite cost must exist."""
    rows = np.arange(len(cost))
    # Every row first asks for its cheapest column. Only those that lose it need a search.
    column_of: Array = cost.argmin(axis=1)
    row_of = np.full(cost.shape[1], -1)
    row_of[column_of] = rows
    tolls = np.zeros(cost.shape[1])
    for row in rows[row_of[column_of] != rows].tolist():
        _augment(cost, row, column_of, row_of, tolls)
    return column_of


def _augment(cost: Array, start: int, column_of: Array, row_of: Array, tolls: Array) -> None:
    """Give row `start` a column, moving other rows along the cheapest chain that ends in a free one.

    This is Dijkstra's search. It is valid because every seated row has its cheapest column by
    `cost + tolls`, and it raises the tolls so that this stays true.
    """
    distance = cost[start] + tolls
    reached_from = np.full(len(tolls), start)
    settled: dict[int, float] = {}
    while (row := row_of[column := int(distance.argmin())]) >= 0:
        settled[column] = distance[column]
        onward = cost[row] + tolls
        onward += distance[column] - onward[column]
        onward[list(settled)] = distance[column] = np.inf
        reached_from[onward < distance] = row
        np.minimum(distance, onward, out=distance)
    for passed, so_far in settled.items():
        tolls[passed] += distance[column] - so_far
    while row != start:
        row = row_of[column] = reached_from[column]
        column_of[row], column = column, column_of[row]
