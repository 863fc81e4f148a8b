"""The rules of suppression, against their definitions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from npyolo import nms
from npyolo.vision.nms import suppress_rotated
from npyolo.vision.overlap import probiou
from npyolo_kernels.reference.boxes import suppress


def prediction(*anchors):
    """forward's output for anchors of (cx, cy, w, h, score of each class)."""
    return np.array(anchors, np.float32).T[None]


def iou(a, b):
    shared = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
    return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)


whole_boxes = st.tuples(st.integers(0, 6), st.integers(0, 6), st.integers(7, 14), st.integers(7, 14), st.integers(0, 1))


@given(st.lists(whole_boxes, max_size=30), st.sampled_from([0, 0.25, 0.5, 1]), st.integers(0, 40))
def test_suppress_is_greedy(boxes, threshold, limit):
    kept = []
    for i, box in enumerate(boxes):
        if all(boxes[k][4] != box[4] or iou(boxes[k], box) <= threshold for k in kept):
            kept.append(i)
    table = np.array(boxes, np.float32).reshape(-1, 5)
    assert suppress(table[:, :4], table[:, 4].astype(int), threshold, limit).tolist() == kept[:limit]


@given(st.integers(0, 300), st.integers(1, 100))
def test_a_rotated_box_goes_if_any_better_one_overlaps_it(count, limit):
    rng = np.random.default_rng(count)
    boxes, groups = rng.uniform([0, 0, 5, 5, 0], [99, 99, 30, 30, 3], (count, 5)), rng.integers(0, 2, count)
    beaten = np.triu((probiou(boxes[:, None], boxes) > 0.5) & (groups[:, None] == groups), 1).any(axis=0)
    np.testing.assert_array_equal(suppress_rotated(boxes, groups, 0.5, limit), np.flatnonzero(~beaten)[:limit])


def test_the_score_must_exceed_conf_and_ties_go_to_the_first_anchor():
    (rows,) = nms(prediction((50, 50, 10, 10, 0.25), (10, 10, 10, 10, 0.5), (10.5, 10, 10, 10, 0.5)))
    assert rows.tolist() == [[5, 5, 15, 15, 0.5, 0]]


def test_classes_never_promotes_a_runner_up():
    y = prediction((10, 10, 10, 10, 0.9, 0.8))
    assert nms(y, classes=[1])[0].shape == (0, 6)
    assert nms(y, classes=[1], multi_label=True)[0][:, 5].tolist() == [1]


def test_classes_stay_apart_at_any_coordinate():
    (rows,) = nms(prediction((7690, 7690, 10, 10, 0.9, 0), (10, 10, 10, 10, 0, 0.8)))
    assert rows[:, 5].tolist() == [0, 1]


def test_another_shape_is_refused():
    with pytest.raises(ValueError, match=r"\(84, 100\)"):
        nms(np.zeros((84, 100)))
