"""The bootstrap and the confusion matrix, on made-up predictions."""

import csv
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npyolo.measure import resample
from npyolo.measure.confusion import LABEL, PREDICTION, ConfusionMatrix, Picture, claims
from npyolo.measure.metrics import CONFIDENCES, Tally


def made_up(rng):
    """One picture's scores, classes, label classes and overlaps."""
    found, labels = rng.integers(0, 8), rng.integers(0, 5)
    return (
        np.sort(rng.random(found, np.float32))[::-1],
        *(rng.integers(0, 3, n) for n in (found, labels)),
        rng.random((labels, found)),
    )


def picture(scores, classes, label_classes, overlap):
    predictions = [(c, 0, s, label) for c, s, label in zip(classes, scores, claims(np.array(overlap)), strict=True)]
    return Picture(Path(), np.array([(c, 0) for c in label_classes], LABEL), np.array(predictions, PREDICTION))


def tally_of(pictures):
    tally = Tally(3)
    for one in pictures:
        tally.add(*one)
    return tally


@settings(max_examples=40)
@given(st.integers(0, 2**32 - 1), st.integers(0, 999))
def test_a_draw_gives_the_figures_of_a_data_set_that_repeats_its_pictures(seed, place):
    rng = np.random.default_rng(seed)
    pictures, counts = [made_up(rng) for _ in range(6)], rng.integers(0, 4, (3, 6))
    for figures, row in zip(resample.resampled(tally_of(pictures), counts, CONFIDENCES[place]), counts, strict=True):
        metric = tally_of(one for one, times in zip(pictures, row, strict=True) for _ in range(times)).metric()
        if len(metric.ap):
            expected = metric.p_curve[:, place].mean(), metric.r_curve[:, place].mean(), metric.map50, metric.map
        np.testing.assert_allclose(figures, expected if len(metric.ap) else np.nan, atol=1e-9)


def test_the_draws_are_even_and_do_not_depend_on_their_blocks(monkeypatch):
    rng = np.random.default_rng(0)
    tally, [counts] = tally_of(made_up(rng) for _ in range(20)), resample.draws(20)
    assert counts.shape == (1000, 20) and (counts.sum(1) == 20).all()
    assert counts.var() == pytest.approx(1 - 1 / 20, rel=0.05)  # A binomial's.
    figures = resample.resampled(tally, counts, 0.5)
    monkeypatch.setattr(resample, "CELLS", 7000)
    np.testing.assert_array_equal(np.concatenate(list(resample.draws(20))), counts)
    np.testing.assert_allclose(resample.resampled(tally, counts, 0.5), figures)


@settings(max_examples=40)
@given(st.integers(0, 2**32 - 1), st.floats(0, 1, width=32))
def test_the_matrix_at_a_higher_conf_is_that_of_the_predictions_above_it(seed, conf):
    scores, classes, labels, overlap = made_up(np.random.default_rng(seed))
    kept = scores > conf
    whole, cut = (
        picture(scores, classes, labels, overlap),
        picture(scores[kept], classes[kept], labels, overlap[:, kept]),
    )
    matrix = ConfusionMatrix("detect", {}, 3, [whole], 0).at(conf).matrix
    np.testing.assert_array_equal(matrix, ConfusionMatrix("detect", {}, 3, [cut], 0).matrix)
    np.testing.assert_array_equal(matrix.sum(0)[:3], np.bincount(labels, minlength=3))
    np.testing.assert_array_equal(matrix.sum(1)[:3], np.bincount(classes[kept], minlength=3))


def test_a_matrix_by_hand():
    """A right prediction, a second one of the same object, one of the wrong class, and a label that is missed."""
    one = picture([0.9, 0.8, 0.7], [0, 0, 0], [0, 1, 1], [[0.6, 0.9, 0], [0, 0, 0.5], [0, 0, 0.45]])
    confusion = ConfusionMatrix("detect", {0: "=猫", 1: "Background"}, 2, [one], 0.1)
    assert confusion.matrix.tolist() == [[1, 1, 1], [0, 0, 0], [0, 1, 0]]
    assert [counts.tolist() for counts in confusion.tp_fp()] == [[1, 0], [2, 0]]
    heading, first, *_ = csv.reader(confusion.to_csv(normalize=True).splitlines())
    assert (heading, first) == (["Predicted", "_猫", "Background", "background_1"], ["_猫", "1.0", "0.5", "1.0"])
    with pytest.raises(ValueError, match=r"from 0\.1"):
        confusion.at(0.01)
