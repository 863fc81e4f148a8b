import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from npyolo.measure.metrics import Tally, keypoint_similarity, match
from npyolo.vision.overlap import box_iou

BOXES = np.array([[0, 0, 10, 10], [20, 20, 40, 40]], np.float32)


def metric(scores, classes, boxes, label_classes, label_boxes, nc=3):
    tally = Tally(nc)
    tally.add(np.array(scores), np.array(classes), np.array(label_classes), box_iou(label_boxes[:, None], boxes))
    return tally.metric()


def test_iou_of_known_boxes():
    other = np.array([[5, 0, 15, 10], [10, 10, 20, 20], [3, 3, 3, 3]], np.float32)
    np.testing.assert_allclose(box_iou(BOXES[:, None], other), [[1 / 3, 0, 0], [0, 0, 0]], atol=1e-6)


def test_perfect_predictions_score_0_995():
    found = metric([0.9, 0.8], [0, 2], BOXES, [0, 2], BOXES)
    assert found.mean_results() == pytest.approx([1, 1, 0.995, 0.995])
    assert found.ap_class_index.tolist() == [0, 2]


def test_a_class_without_predictions_scores_0_and_one_without_labels_does_not_count():
    found = metric([0.9, 0.8], [0, 1], BOXES, [0, 2], BOXES)
    assert found.ap.tolist() == pytest.approx([0.995, 0])
    assert found.maps.tolist() == pytest.approx([0.995, 0.4975, 0])


def test_nothing_at_all_scores_0():
    assert Tally(2).metric().mean_results() == [0, 0, 0, 0]
    assert metric([], [], BOXES[:0], [0, 1], BOXES).map == 0
    assert metric([0.9, 0.8], [0, 1], BOXES, [], BOXES[:0]).map == 0


def test_a_prediction_whose_best_label_is_taken_gets_its_second_choice():
    hits = match(np.array([[0.92, 0.97], [0.0, 0.62]]), np.zeros(2), np.zeros(2))
    assert hits[0].tolist() == [True] * 9 + [False]
    assert hits[1].tolist() == [True] * 3 + [False] * 6 + [True]


def test_keypoint_similarity_skips_points_without_a_label():
    labels = np.array([[[5, 5, 2], [0, 0, 0]]], float)
    predicted = np.array([[[8, 9], [70, 70]]], float)
    found = keypoint_similarity(labels, BOXES[:1], predicted, np.array([0.5, 0.5]))
    assert found[0, 0] == pytest.approx(np.exp(-25 / (8 * 0.25 * 0.53 * 100)))


@given(st.integers(0, 2**32 - 1), st.integers(0, 8), st.integers(0, 20))
def test_the_order_of_predictions_does_not_matter_and_no_label_is_claimed_twice(seed, labels, predictions):
    rng = np.random.default_rng(seed)
    overlap, scores = rng.random((labels, predictions)), rng.random(predictions)
    label_classes, classes = rng.integers(0, 2, labels), rng.integers(0, 2, predictions)
    hits = match(overlap, label_classes, classes)
    assert (hits[classes == 0].sum(0) <= (label_classes == 0).sum()).all()
    given_order, shuffled, order = Tally(2), Tally(2), rng.permutation(predictions)
    given_order.add(scores, classes, label_classes, overlap)
    shuffled.add(scores[order], classes[order], label_classes, overlap[:, order])
    assert given_order.metric().mean_results() == shuffled.metric().mean_results()
