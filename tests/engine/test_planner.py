"""Plans compute what the graph says, whatever is fused, viewed or placed on top of what."""

from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from npyolo import YOLO
from npyolo.demo import MODEL
from npyolo.engine.cpu import CpuRunner
from npyolo.engine.planned import PLANS, PlannedRunner
from npyolo.engine.reference import ReferenceRunner
from npyolo.net import graph
from npyolo_kernels import steps
from npyolo_kernels.cpu.backend import CpuBackend
from tests.kernels.meaning import Meaning
from tests.kernels.targets import WIDTHS


def random_graph(rng):
    """Ops in any order that fits, so that maps are shared, sliced twice and joined with themselves."""
    scales = {graph.Input("x", (), int(rng.choice([3, 8]))): 1}  # Each op's size, as a multiple of the input's.

    def normal(*shape):
        return (rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float16)

    def pick(scale=None, channels=None):
        ops = [op for op in scales if scale in (None, scales[op]) and channels in (None, op.channels)]
        return ops[-1] if rng.random() < 0.6 else ops[rng.integers(len(ops))]

    for index in range(rng.integers(1, 25)):
        name, x, kind = str(index), pick(), rng.integers(12)
        c, scale = x.channels, scales[x]
        if kind < 4:
            k, groups = int(rng.choice([1, 3])), int(rng.choice([1, 1, 1, c, np.gcd(c, 4)]))
            out = groups * int(rng.integers(1, 12 if groups == 1 else 3))
            op = graph.Conv(
                name, (x,), out, normal(out, c // groups, k, k), normal(out), padding=(k // 2,) * 2, groups=groups
            )
        elif kind == 4:
            op = graph.BatchNorm(name, (x,), c, normal(c), normal(c), normal(c), 1 + normal(c) ** 2, 1e-3)
        elif kind == 5:
            op = graph.Activate(name, (x,), c, steps.Activation(str(rng.choice(["silu", "relu"]))))
        elif kind == 6:
            op = graph.Add(name, (x, pick(scale, c)), c)
        elif kind == 7:
            cut = int(rng.integers(c))
            scales[graph.Slice(f"{name}a", (x,), max(cut, 1), 0)] = scale
            op = graph.Slice(name, (x,), c - cut, cut)
        elif kind == 8 or scale == 4:
            parts = [*(pick(scale) for _ in range(rng.integers(3))), x][:: rng.choice([1, -1])]
            op = graph.Concat(name, tuple(parts), sum(part.channels for part in parts))
        elif kind == 9:
            op, scale = graph.Upsample(name, (x,), c, 2), 2 * scale
        elif kind == 10:
            op, scale = graph.ConvTranspose(name, (x,), 5, normal(c, 5, 2, 2), normal(5)), 2 * scale
        else:
            op = graph.MaxPool(name, (x,), c, (3, 3), (1, 1), (1, 1))
        scales[op] = scale
    return list(scales)


@pytest.mark.parametrize("make", [lambda: PlannedRunner(Meaning()), CpuRunner], ids=["meaning", "cpu"])
@pytest.mark.parametrize("outputs", [1, 2, 6])
@given(seed=st.integers(0, 2**32 - 1))
def test_any_graph_matches_the_reference(make, outputs, seed):
    rng = np.random.default_rng(seed)
    ops = random_graph(rng)
    wanted = [ops[-1], *(ops[i] for i in rng.integers(len(ops), size=outputs - 1))]
    x = rng.standard_normal((2, ops[0].channels, 5, 7)).astype(np.float32)
    expected = ReferenceRunner().run({ops[0]: x.astype(np.float64)}, wanted)
    for ours, theirs in zip(make().run({ops[0]: x}, wanted), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=2e-5 * max(np.abs(theirs).max(), 1))


def test_yolov8n_needs_no_copy_and_a_small_arena():
    network = YOLO("yolov8n.yaml").network
    plan = PlannedRunner(Meaning()).prepare_head(network.input, network.head, (640, 640), False).plan
    assert not [step for step in plan.steps if isinstance(step, steps.Copy | steps.Load)]
    assert 4 * plan.arena <= 16e6
    assert "model.9.m" in str(plan) and len(str(plan).splitlines()) == len(plan.steps) + 1


def test_plans_are_kept_within_a_bound():
    x = graph.Input("x", (), 1)
    runner = PlannedRunner(Meaning())
    for width in range(1, 2 * PLANS):
        runner.run({x: np.zeros((1, 1, 1, width))}, [x])
    assert runner.prepare_maps.cache_info().currsize == PLANS


@pytest.fixture(scope="module")
def detector():
    return YOLO(MODEL).network


@pytest.mark.parametrize("target", WIDTHS.values(), ids=WIDTHS)
def test_threads_and_neighbours_change_no_bit(detector, target):
    x = np.random.default_rng(0).random((3, 3, 512, 480), np.float32)
    alone, _ = PlannedRunner(CpuBackend(1, target)).predictions(detector.input, detector.head, x[1:2])
    for threads in (2, 3, 8):
        values, _ = PlannedRunner(CpuBackend(threads, target)).predictions(detector.input, detector.head, x)
        np.testing.assert_array_equal(values[1:2], alone)


@pytest.mark.parametrize("passing", [0, 1, 7, 300, 10**6])
def test_skipping_anchors_changes_no_bit_of_the_others(detector, passing):
    picture = np.random.default_rng(passing).integers(0, 256, (1, 512, 544, 3), np.uint8)
    x = picture[..., ::-1].transpose(0, 3, 1, 2) / np.float32(255)
    runner = CpuRunner()
    (values,), _ = runner.predictions(detector.input, detector.head, x)
    scores = values[4:].max(axis=0)
    conf = np.sort(scores)[::-1][passing] if passing < len(scores) else 0
    (found,) = runner.candidates(detector.input, detector.head, picture, float(conf))
    assert set(np.flatnonzero(scores > conf)) <= set(found.anchors) <= set(np.flatnonzero(scores >= conf * 0.999))
    np.testing.assert_array_equal(found.values, values[:, found.anchors])


def test_weights_whose_packing_was_interrupted_are_packed_by_the_next_call(detector, monkeypatch):
    x = np.random.default_rng(0).random((1, 3, 64, 64), np.float32)
    expected, _ = CpuRunner(1).predictions(detector.input, detector.head, x)
    runner = CpuRunner(1)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("npyolo_kernels.cpu.packing.panels", Mock(side_effect=KeyboardInterrupt))
        runner.predictions(detector.input, detector.head, x)
    np.testing.assert_array_equal(runner.predictions(detector.input, detector.head, x)[0], expected)
