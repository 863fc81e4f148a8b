"""The bootstrap: what the figures would be on other data sets, drawn from the same pictures with replacement.

A draw is a row of counts: how many times each picture was drawn. No picture is matched again, because its hits
do not depend on the others, and many draws are computed at once.
"""

from collections.abc import Iterator

import numpy as np

from npyolo.arrays import Array
from npyolo.measure.metrics import RECALLS, Ranking, Tally

DRAWS = 1000
CELLS = 1 << 21  # The most values that one array of draws by pictures, or by predictions, holds.

# The trapezoid rule's weights, summed over the first n of RECALLS.
_WEIGHT_BEFORE = np.concatenate([[0], np.arange(len(RECALLS) - 1) + 0.5, [len(RECALLS) - 1]]) / (len(RECALLS) - 1)


def draws(pictures: int) -> Iterator[Array]:
    """DRAWS draws, in blocks (some, pictures). They are seeded, so an interval is the same on every run."""
    rng, step = np.random.default_rng(0), max(CELLS // pictures, 1)
    for start in range(0, DRAWS, step):
        drawn = (rng.integers(pictures, size=pictures) for _ in range(min(step, DRAWS - start)))
        yield np.array([np.bincount(row, minlength=pictures) for row in drawn], np.int32)


def resampled(tally: Tally, counts: Array, conf: float) -> Array:
    """(draws, 4): mean precision and recall at `conf`, mAP50 and mAP50-95. NaN for a draw that has no label."""
    sums, classes = np.zeros((len(counts), 4)), np.zeros((len(counts), 1))
    for ranking in tally.rankings():
        labels = counts[:, ranking.label_pictures].sum(1, keepdims=True)
        classes += labels > 0
        step = max(CELLS // max(len(ranking.scores), 1), 1)
        for start in range(0, len(counts) if len(ranking.scores) else 0, step):
            some = slice(start, start + step)
            figures = _figures(ranking, counts[some][:, ranking.pictures], np.maximum(labels[some], 1), conf)
            sums[some] += figures * (labels[some] > 0)
    with np.errstate(invalid="ignore"):
        return sums / classes


def _figures(ranking: Ranking, times: Array, labels: Array, conf: float) -> Array:
    """One class's four figures, if each prediction counts `times` (draws, predictions)."""
    made = times.cumsum(1)
    ap = [_average_precision(times[:, hit].cumsum(1), made[:, hit], labels) for hit in ranking.hits.T]
    precision, found = _at(conf, ranking, times)
    return np.column_stack([precision, found / labels[:, 0], ap[0], np.mean(ap, axis=0)])


def _average_precision(found: Array, made: Array, labels: Array) -> Array:
    """From the running counts at each hit alone: the envelope is flat from one hit's recall to the next one's."""
    best = np.maximum.accumulate((found / np.maximum(made, 1))[:, ::-1], axis=1)[:, ::-1]
    weights = np.diff(_WEIGHT_BEFORE[RECALLS.searchsorted(found / labels)], prepend=0)
    ap: Array = (best * weights).sum(1)
    return ap


def _at(conf: float, ranking: Ranking, times: Array) -> tuple[Array, Array]:
    """The precision and the number of hits at `conf`, between the drawn predictions on either side of it."""
    scores, hit, drawn = ranking.scores.astype(np.float64), ranking.hits[:, 0], times > 0
    above = scores >= conf
    made, found = times[:, above].sum(1), times[:, above & hit].sum(1)
    last = np.where(drawn & above, scores, np.inf).min(1)
    following = (drawn & ~above).argmax(1)
    between = (made > 0) & (drawn & ~above).any(1)
    share = np.zeros(len(times))
    share[between] = (last[between] - conf) / (last[between] - scores[following[between]])
    precision = np.where(made > 0, found / np.maximum(made, 1), drawn.any(1))
    return precision + share * ((found + hit[following]) / (made + 1) - precision), found + share * hit[following]
