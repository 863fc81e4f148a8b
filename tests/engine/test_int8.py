"""Plans compute what a quantised graph says, wherever bytes and floats meet."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from npyolo.engine.head import candidates
from npyolo.engine.runner import Runner
from npyolo.graph import ops
from npyolo.graph.network import Head, Level
from npyolo.graph.validate import fits_int8, problems
from npyolo.quantize.rounding import int8_filter
from npyolo.vision.letterbox import network_input
from npyolo_kernels.activations import Activation
from npyolo_kernels.cpu.backend import CpuBackend
from npyolo_kernels.grid import Grid
from tests.engine.graphs import RandomGraph
from tests.kernels.meaning import Meaning

seeds = st.integers(0, 2**32 - 1)
backends = pytest.mark.parametrize("backend", [Meaning, lambda: CpuBackend(2)], ids=["meaning", "cpu"])


def quantised(graph, x, reach=1.0):
    """Most maps get a grid that spans `reach` times their values, and most filters on bytes become int8."""
    new, rng = {}, graph.rng
    for op, values in zip(graph.sizes, Runner().run({graph.input: x}, list(graph.sizes)), strict=True):
        made = op.rewired(new)
        if isinstance(op, ops.Activate) and op.function.kind == "silu":
            # For bytes the kernels approximate SiLU. That is held to one level step by step, but not along a chain.
            made = replace(made, function=Activation("hardswish"))
        if (
            isinstance(op, ops.Conv | ops.ConvTranspose)
            and made.inputs[0].grid
            and fits_int8(op)
            and rng.random() < 0.9
        ):
            made = int8_filter(made, made.inputs[0].grid, np.zeros(op.inputs[0].channels))
        if not isinstance(op, ops.Selection) and rng.random() < 0.6:
            step = reach * np.abs(values).max(initial=1) / 100 * rng.uniform(1, 1.5, op.channels)
            grid = Grid(step.astype(np.float32), rng.integers(110, 146, op.channels, np.uint8))
            made = replace(
                made, grid=Grid.of_picture(op.channels) if op is graph.input and rng.random() < 0.7 else grid
            )
        assert op is graph.input or not list(problems(made))
        new[op] = made
    return new


def assert_near(ours, theirs):
    """A tie may round either way, and later maps feel that. A wrong step is off by the size of the values."""
    assert np.abs(ours - theirs).mean() <= 0.005 * np.abs(theirs).max(initial=1)


@backends
@pytest.mark.parametrize("outputs", [1, 4])
@given(seed=seeds)
def test_any_graph_matches_the_reference(backend, outputs, seed):
    graph = RandomGraph(seed)
    x = graph.rng.random((2, graph.input.channels, *graph.size), np.float32)
    new = quantised(graph, x)
    wanted = [new[op] for op in (list(graph.sizes)[-1], *(graph.choice(*graph.sizes) for _ in range(outputs - 1)))]
    results = (runner.bare().run({new[graph.input]: x}, wanted) for runner in (Runner(backend(), wanted), Runner()))
    for ours, theirs in zip(*results, strict=True):
        assert_near(ours, theirs)


@backends
@given(seed=seeds)
def test_the_plan_that_predict_runs_matches_the_reference(backend, seed):
    graph = RandomGraph(seed)
    head = graph.head()
    pictures = graph.rng.integers(0, 256, (2, *graph.size, graph.input.channels), np.uint8)
    new = quantised(graph, network_input(pictures))
    levels = tuple(Level(level.stride, new[level.box], new[level.cls], new.get(level.extra)) for level in head.levels)
    head, source = Head(head.task, head.nc, levels, head.reg_max, new.get(head.protos)), new[graph.input]
    expected = candidates(Runner().bare(), source, head, network_input(pictures), 0)
    conf = float(np.quantile([every.values[4 : 4 + head.nc].max(axis=0) for every in expected], 0.9))
    found = candidates(Runner(backend(), head.maps).bare(), source, head, pictures, conf - 0.02)
    assert any(len(some.anchors) for some in found)
    for some, every in zip(found, expected, strict=True):
        for rows in np.s_[:4], np.s_[4:]:
            if len(some.anchors):
                assert_near(some.values[rows], every.values[rows, some.anchors])


@pytest.mark.parametrize("backend", [lambda: None, lambda: CpuBackend(2)], ids=["numpy", "cpu"])
def test_only_the_picture_that_clips_is_run_again_and_that_is_said_once(backend):
    rng = np.random.default_rng(0)
    x = ops.Input("x", (), 3, grid=Grid.of_picture(3))
    weight = rng.integers(1, 100, (8, 3, 1, 1), np.int8)
    narrow = Grid(np.full(8, 0.01, np.float32), np.zeros(8, np.uint8))
    conv = ops.Conv("conv", (x,), 8, weight, scale=np.full(8, 1 / 2550, np.float32), grid=narrow)
    pictures = (rng.integers(0, 256, (3, 3, 9, 9)) // [[[[40]]], [[[1]]], [[[40]]]] / 255).astype(np.float32)
    exact = np.einsum("oc,nchw->nohw", weight[:, :, 0, 0] / 10, pictures)
    runner = Runner(backend(), [conv])
    with pytest.warns(UserWarning, match="data=") as said:
        (first,), (second,) = (runner.run({x: pictures}, [conv]) for _ in range(2))
    assert len(said) == 1 and (first == second).all()
    np.testing.assert_allclose(first[1], exact[1], rtol=1e-5)
    np.testing.assert_allclose(first[::2], exact[::2], atol=0.00501)
    np.testing.assert_allclose(first[::2], first[::2].round(2), atol=1e-6)
    assert runner.bare().run({x: pictures}, [conv])[0][1].max() == pytest.approx(2.55)


def test_pixels_that_the_sparse_head_skips_never_count_as_clipped():
    """A depthwise filter rounds all of its pixels, so the convolution before it must compute them all."""
    grid, ones = Grid(np.full(8, 0.1, np.float32), np.zeros(8, np.uint8)), np.ones((8, 8, 1, 1), np.float32)
    x = ops.Input("x", (), 3)
    trunk = ops.Conv("trunk", (x,), 8, ones[:, :3] / 3)
    first = ops.Conv("first", (trunk,), 8, ones / 8)
    depthwise = ops.Conv(
        "depthwise", (first,), 8, np.ones((8, 1, 3, 3), np.float32), None, (1, 1), (1, 1), groups=8, grid=grid
    )
    level = Level(1, ops.Conv("box", (depthwise,), 4, ones[:4]), ops.Conv("cls", (trunk,), 1, ones[:1]))
    head = Head("detect", 1, (level,), reg_max=1)
    runner = Runner(CpuBackend(), head.maps)
    alarms, shares = runner.prepare_head(x, head, (32, 32), True).clipping(
        np.zeros((1, 32, 32, 3), "u1"), np.ones((1, 1), "f4")
    )
    assert not alarms.any() and not shares[depthwise].any()
