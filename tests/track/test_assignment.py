from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from npyolo.track.assignment import FEW, match, overlapping


def match_table(cost, limit):
    rows, columns = np.indices(cost.shape).reshape(2, -1)
    return match(rows, columns, cost.ravel(), limit)


def assign(cost):
    """With a limit so high that every row is matched."""
    return match_table(cost, 1e9)[1]


@given(
    arrays(
        float,
        array_shapes(min_dims=2, max_dims=2, min_side=0, max_side=4),
        elements=st.integers(0, 9),
        fill=st.nothing(),
    ),
    st.integers(0, 10),
)
def test_match_gains_as_much_as_trying_every_pairing(cost, limit):
    rows, columns = match_table(cost, limit)
    assert len(set(rows)) == len(set(columns)) == len(rows)
    assert (cost[rows, columns] < limit).all()
    gain = np.zeros((4, 4))
    gain[: len(cost), : cost.shape[1]] = np.maximum(limit - cost, 0)
    assert (limit - cost[rows, columns]).sum() == max(gain[range(4), order].sum() for order in permutations(range(4)))


@given(st.integers(0, 2**32 - 1), st.integers(1, 6), st.integers(0, 1))
def test_assign_costs_as_little_as_trying_every_order(seed, rows, spare):
    rng = np.random.default_rng(seed)
    cost = rng.random((rows, rows + spare)) + 2 * rng.random(rows + spare)  # All rows want the same columns.
    columns = assign(cost)
    assert len(set(columns)) == rows
    orders = np.array(list(permutations(range(rows + spare), rows)))
    assert cost[range(rows), columns].sum() == pytest.approx(cost[range(rows), orders].sum(axis=1).min())


def test_a_long_chain_of_rows_moves_over():
    """By the rearrangement inequality, the largest factor of one side must meet the smallest of the other."""
    factors = np.arange(1.0, 61)
    np.testing.assert_array_equal(assign(np.outer(factors, factors)), np.arange(60)[::-1])


@given(st.integers(0, 2**32 - 1), st.sampled_from([3, 30, 1000]), st.sampled_from([2, 20, 2000]))
def test_overlapping_finds_each_pair_once(seed, room, size):
    """Whole numbers, so that many sides coincide. Some boxes are flat or inside out."""
    rng = np.random.default_rng(seed)
    starts = rng.integers(-room, room, (230, 2))
    boxes = np.column_stack([starts, starts + rng.integers(-1, size, (230, 2))]).astype(float)
    a, b = boxes[:110], boxes[110:]
    assert len(a) * len(b) > FEW
    meet = (np.maximum(a[:, None, :2], b[:, :2]) < np.minimum(a[:, None, 2:], b[:, 2:])).all(axis=2)
    assert sorted(np.column_stack(overlapping(a, b)).tolist()) == np.argwhere(meet).tolist()
