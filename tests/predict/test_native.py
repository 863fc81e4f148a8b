"""The kernels that follow the network give what their NumPy references give."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from npyolo.engine.head import Candidates, logit_below
from npyolo.graph.anchors import anchor_grid
from npyolo.graph.network import Head, Level
from npyolo.graph.ops import Op
from npyolo.predict.postprocess import Found, choose, in_picture
from npyolo.vision.letterbox import Letterbox
from npyolo.vision.nms import Rule
from npyolo_kernels.cpu.backend import CpuBackend

seeds, CPU = st.integers(0, 2**32 - 1), CpuBackend()
KINDS = {  # The task, its extra values, and the head's other facts.
    "detect": ("detect", 0, {}),
    "segment": ("segment", 4, {}),
    "pose": ("pose", 6, {"kpt_shape": (2, 3)}),
    "pose26": ("pose", 6, {"kpt_shape": (3, 2), "plain_extra": True}),
    "obb": ("obb", 1, {}),
    "obb26": ("obb", 1, {"plain_extra": True}),
}
rules = st.builds(
    Rule,
    conf=st.sampled_from([0, 0.25, 0.9, 1]),
    iou=st.sampled_from([0.01, 0.25, 0.5, 0.7, 1]),
    max_det=st.sampled_from([1, 7, 300, 10**30]),
    classes=st.sampled_from([None, [], [1], [0, 2]]),
    agnostic=st.booleans(),
    multi_label=st.booleans(),
    one2one=st.booleans(),
)


def made_up(kind, rng, side=16, nc=3):
    """Whole distances give empty boxes and overlaps right on the limit, and rounded scores give ties."""
    task, extra, facts = KINDS[kind]
    head = Head(task, nc, (Level(8, Op("", (), 4), Op("", (), nc), Op("", (), extra) if extra else None),), **facts)
    grid = anchor_grid((8, 16), ((side, side), (side // 2, side // 2)))
    count = len(grid[1])
    distances = rng.uniform(0.5, 4, (4, count)) if task == "obb" else rng.integers(0, 4, (4, count))
    scores, marks = rng.random((nc, count)).round(2), rng.random((1, count)) < 0.9
    scores[rng.integers(nc), rng.integers(count)] = np.nan
    table = np.vstack([distances, scores, rng.normal(0, 3, (extra, count)), marks]).astype(np.float32)
    return head, Candidates(head, np.flatnonzero(marks), table, grid, None)


@pytest.mark.parametrize("kind", KINDS)
@given(seeds, rules)
def test_detections_are_chosen_and_placed_as_in_numpy(kind, seed, rule):
    rng = np.random.default_rng(seed)
    head, some = made_up(kind, rng)
    ours, expected = choose(head, some, rule, CPU), choose(head, some, rule)
    is_exact = kind in ("detect", "segment", "pose26")  # The others take an exponential or a sine.
    np.testing.assert_allclose(ours.rows, expected.rows, rtol=0, atol=0 if is_exact else 1e-4)
    letterbox = Letterbox.fit(tuple(rng.integers(1, 400, 2).tolist()), (128, 128))
    placed = in_picture(expected, head, letterbox, tools=CPU)
    np.testing.assert_equal(placed, in_picture(expected, head, letterbox))


def test_only_the_best_thirty_thousand_enter_suppression():
    head, some = made_up("detect", np.random.default_rng(0), side=32, nc=80)
    rule = Rule(conf=0, iou=0, max_det=10**6, agnostic=True, multi_label=True)
    np.testing.assert_array_equal(choose(head, some, rule, CPU).rows, choose(head, some, rule).rows)


@given(seeds, st.booleans())
def test_masks(seed, retina):
    rng = np.random.default_rng(seed)
    head, protos = made_up("segment", rng)[0], rng.integers(-8, 9, (4, 16, 24)).astype(np.float32)
    corners = rng.uniform(-20, 100, (8, 2))
    rows = np.hstack([corners, corners + rng.uniform(-2, 80, (8, 2)), rng.integers(-4, 5, (8, 6))]).astype(np.float32)
    rows[0, 2] = np.nan  # Whole coefficients give exact sums, in whatever order.
    letterbox = Letterbox.fit(tuple(rng.integers(1, 300, 2).tolist()), (64, 96))
    ours, expected = (in_picture(Found(rows, protos), head, letterbox, retina, tools) for tools in (CPU, None))
    np.testing.assert_array_equal(ours["boxes"], expected["boxes"])
    if len(ours["boxes"]):
        np.testing.assert_array_equal(ours["masks"].dense(), expected["masks"].dense())


@given(st.floats(1e-300, 1))
def test_the_threshold_is_the_logit_of_a_little_less_than_conf(conf):
    lower = conf * (1 - 1e-5)
    assert logit_below(conf) == pytest.approx(math.log(lower / (1 - lower)), abs=1e-9)
