"""Plans compute what the graph says, whatever is fused, viewed or placed on top of what."""

from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from npyolo import YOLO
from npyolo.demo import MODEL
from npyolo.engine.head import candidates, forward
from npyolo.engine.passes.conversions import convert_types
from npyolo.engine.planner import PASSES, Planner
from npyolo.engine.requests import for_head, for_maps
from npyolo.engine.runner import PLANS, Runner
from npyolo.graph.ops import Input
from npyolo.vision.letterbox import network_input
from npyolo_kernels import steps
from npyolo_kernels.cpu.backend import CpuBackend, load_library
from npyolo_kernels.cpu.choice import for_floats
from npyolo_kernels.cpu.compiling.every_kernel import families
from npyolo_kernels.cpu.running.library import Library
from npyolo_kernels.cpu.target import host_target
from tests.engine.graphs import RandomGraph
from tests.kernels.meaning import Meaning
from tests.kernels.targets import WIDTHS

seeds = st.integers(0, 2**32 - 1)
backends = pytest.mark.parametrize("backend", [Meaning, lambda: CpuBackend(2)], ids=["meaning", "cpu"])


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=2e-5 * np.abs(theirs).max(initial=1))


@backends
@pytest.mark.parametrize("outputs", [1, 2, 6])
@given(seed=seeds)
def test_any_graph_matches_the_reference(backend, outputs, seed):
    graph = RandomGraph(seed)
    wanted = [list(graph.sizes)[-1], *(graph.choice(*graph.sizes) for _ in range(outputs - 1))]
    x = graph.rng.standard_normal((2, graph.input.channels, *graph.size)).astype(np.float32)
    expected = Runner().run({graph.input: x.astype(np.float64)}, wanted)
    for ours, theirs in zip(Runner(backend(), wanted).run({graph.input: x}, wanted), expected, strict=True):
        assert_close(ours, theirs)


@backends
@given(seed=seeds)
def test_the_plan_that_predict_runs_matches_the_reference(backend, seed):
    graph = RandomGraph(seed)
    head = graph.head()
    pictures = graph.rng.integers(0, 256, (2, *graph.size, graph.input.channels), np.uint8)
    expected = candidates(Runner(), graph.input, head, network_input(pictures).astype(np.float64), 0)
    scores = np.array([every.values[4 : 4 + head.nc].max(axis=0) for every in expected])
    conf = float(np.quantile(scores, graph.choice(0, 0.9, 0.995, 1)))
    found = candidates(Runner(backend(), head.maps), graph.input, head, pictures, conf)
    for some, every, best in zip(found, expected, scores, strict=True):
        assert set(np.flatnonzero(best > conf + 1e-4)) <= set(some.anchors) <= set(np.flatnonzero(best > conf - 1e-4))
        for rows in np.s_[:4], np.s_[4 : 4 + head.nc], np.s_[4 + head.nc :]:
            limit = 2e-5 * np.abs(every.values[rows]).max(initial=1)
            np.testing.assert_allclose(some.values[rows], every.values[rows, some.anchors], rtol=0, atol=limit)
        if head.protos:
            assert_close(some.protos, every.protos)


def test_the_random_graphs_reach_every_pass_and_algorithm():
    changed, kinds = set(), set()
    for graph in map(RandomGraph, range(50)):
        head = graph.head()
        planner, request = Planner(head.maps), for_head(((graph.input, graph.size),), head, sparse=True)
        stages = list(planner.graphs(request))
        changed |= {one for one, old, new in zip(PASSES, stages, stages[1:], strict=False) if old.ops != new.ops}
        kinds |= {
            for_floats(step) if isinstance(step, steps.Convolve) else type(step) for step in planner.plan(request).steps
        }
    assert changed == set(PASSES) - {convert_types}  # test_int8.py reaches that.
    assert kinds >= {"direct", "f4", "f6", "f4s2", steps.Attend, steps.Depthwise, steps.Pool, steps.Load, steps.Copy}


@pytest.mark.parametrize("name", ["yolov8n", "yolov8s", "yolov8m", "yolov8x"])
def test_a_layer_alone_gets_the_algorithms_that_predict_uses(name):
    """So `compare` and `trace` check the very kernels that run."""
    model = YOLO(f"{name}.yaml")
    network, planner = model.network, Planner(model.network.head.maps)
    given = ((network.input, (640, 640)),)

    def algorithms(request):
        convolutions = [step for step in planner.plan(request).steps if isinstance(step, steps.Convolve)]
        return {part: for_floats(step) for step in convolutions for part in step.name.split(" + ")}

    in_predict = algorithms(for_head(given, network.head, sparse=True))
    for layer in network.layers:
        alone = algorithms(for_maps(given, layer.outputs))
        assert alone.items() <= in_predict.items()
    assert {"direct", "f4"} <= set(alone.values())


def test_yolov8n_needs_no_copy_and_a_small_arena():
    network = YOLO("yolov8n.yaml").network
    plan = Runner(Meaning(), network.head.maps).prepare_head(network.input, network.head, (640, 640), False).plan
    assert not [step for step in plan.steps if isinstance(step, steps.Copy | steps.Load)]
    assert plan.arena <= 16e6
    assert "model.9.m" in str(plan) and len(str(plan).splitlines()) == len(plan.steps) + 1


def test_plans_are_kept_within_a_bound():
    x, runner = Input("x", (), 1), Runner(Meaning())
    for width in range(1, 2 * PLANS):
        runner.run({x: np.zeros((1, 1, 1, width))}, [x])
    assert runner.prepare.cache_info().currsize == PLANS


def values_of(network, backend, x):
    return forward(Runner(backend, network.head.maps), {network.input: x}, network.head)


@pytest.fixture(scope="module")
def detector():
    return YOLO(MODEL).network


@pytest.mark.parametrize("target", WIDTHS.values(), ids=WIDTHS)
def test_threads_and_neighbours_change_no_bit(detector, target):
    x = np.random.default_rng(0).random((3, 3, 512, 480), np.float32)
    alone = values_of(detector, CpuBackend(1, target), x[1:2])
    for threads in (2, 3, 8):
        values = values_of(detector, CpuBackend(threads, target), x)
        np.testing.assert_array_equal(values[1:2], alone)


@pytest.mark.parametrize("passing", [0, 1, 7, 300, 10**6])
def test_skipping_anchors_changes_no_bit_of_the_others(detector, passing):
    picture = np.random.default_rng(passing).integers(0, 256, (1, 512, 544, 3), np.uint8)
    x = picture[..., ::-1].transpose(0, 3, 1, 2) / np.float32(255)
    runner = Runner.on("cpu", detector.head.maps)
    (values,) = forward(runner, {detector.input: x}, detector.head)
    scores = values[4:].max(axis=0)
    conf = np.sort(scores)[::-1][passing] if passing < len(scores) else 0
    (found,) = candidates(runner, detector.input, detector.head, picture, float(conf))
    assert set(np.flatnonzero(scores > conf)) <= set(found.anchors) <= set(np.flatnonzero(scores >= conf * 0.999))
    np.testing.assert_array_equal(found.values, values[:, found.anchors])


def test_weights_whose_packing_was_interrupted_are_packed_by_the_next_call(detector, monkeypatch):
    x = np.random.default_rng(0).random((1, 3, 64, 64), np.float32)
    feeds, runner = {detector.input: x}, Runner(CpuBackend(), detector.head.maps)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("npyolo_kernels.cpu.running.memory.for_each", Mock(side_effect=KeyboardInterrupt))
        forward(runner, feeds, detector.head)
    np.testing.assert_array_equal(forward(runner, feeds, detector.head), values_of(detector, CpuBackend(), x))


def test_a_bundle_has_every_kernel_that_a_plan_can_need():
    ahead, target = set(), host_target()
    for family in filter(None, families(target, int8=False)):
        ahead |= set(map(family.symbol, family.forms))
    needed = set()
    compiled = load_library()
    library = Library(target, lambda family, symbol: (family and needed.add(symbol)) or compiled.find(family, symbol))
    for graph in map(RandomGraph, range(50)):
        head = graph.head()
        for sparse in False, True:
            Runner(CpuBackend(library=library), head.maps).prepare_head(graph.input, head, graph.size, sparse)
    assert len(needed) > 15 and needed <= ahead


@pytest.mark.parametrize("threads", [1, 3])
@given(seed=seeds, count=st.sampled_from([2, 3, 7, 53]))
def test_pictures_that_share_their_steps_or_each_take_a_thread_get_the_bits_that_they_get_alone(threads, seed, count):
    graph = RandomGraph(seed)
    head = graph.head()
    count = min(count, 7) if max(graph.size) > 12 else count
    pictures = graph.rng.integers(0, 256, (count, *graph.size, graph.input.channels), np.uint8)
    runner, conf = Runner(CpuBackend(threads), head.maps), graph.choice(0, 0.6)
    for picture, together in zip(pictures, candidates(runner, graph.input, head, pictures, conf), strict=True):
        (alone,) = candidates(runner, graph.input, head, picture[None], conf)
        for part in ("anchors", "values", "protos"):
            np.testing.assert_array_equal(getattr(together, part), getattr(alone, part))
