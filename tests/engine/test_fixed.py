"""A fixed camera's plans against whole runs and against the rule in NumPy, on random networks and changes."""

from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from npyolo.engine.fixed import camera as settings
from npyolo.engine.fixed.camera import Camera
from npyolo.engine.fixed.rule import held_or_fresh
from npyolo.engine.head import candidates
from npyolo.engine.runner import Runner
from npyolo.graph import ops
from npyolo.graph.network import Head, Level
from npyolo.vision.letterbox import network_input
from npyolo_kernels.activations import Activation
from npyolo_kernels.cpu.backend import CpuBackend
from tests.engine.graphs import RandomGraph
from tests.engine.test_int8 import quantised

seeds = st.integers(0, 2**32 - 1)


def always_updating(near, far):
    """With these limits, and with no frame taken whole but the first."""
    return patch.multiple(settings, NEAR=near, FAR=far, MOST_WORK=2, RECENT=1, _stir=lambda *_: 0)


def clip(rng, size, channels, count, most=255):
    """Frames in which nothing, single pixels or rectangles change."""
    frame = rng.integers(0, 256, (1, *size, channels), np.uint8)
    for _ in range(count):
        yield frame.copy()
        for _ in range(rng.choice([0, 1, 1, 3])):
            (y, x), (height, width) = rng.integers(size), rng.choice([1, 1, 4, 13], 2)
            part = frame[0, y : y + height, x : x + width]
            part[...] = (part + rng.integers(-most, most + 1, part.shape)).clip(0, 255)


@pytest.mark.filterwarnings("ignore:a picture's values")
@given(seeds, st.booleans(), st.booleans())
def test_with_the_limits_at_zero_every_frame_gives_the_usual_bits(seed, int8, as_bytes):
    graph = RandomGraph(seed)
    head, source = graph.head(), graph.input
    frames = list(clip(graph.rng, graph.size, source.channels, 6))
    if int8:
        new = quantised(graph, network_input(np.concatenate(frames)), reach=1.5)
        levels = tuple(Level(one.stride, new[one.box], new[one.cls], new.get(one.extra)) for one in head.levels)
        head, source = Head(head.task, head.nc, levels, head.reg_max, new.get(head.protos)), new[source]
    runner, camera, conf = Runner(CpuBackend(graph.choice(1, 2, 3)), head.maps), Camera(), graph.choice(0, 0.6)
    with always_updating(0, 0):
        for frame in frames:
            x = frame if as_bytes else network_input(frame)
            (ours,), (usual,) = (candidates(one, source, head, x, conf) for one in (camera.behind(runner), runner))
            for part in ("anchors", "values", "protos"):
                np.testing.assert_array_equal(getattr(ours, part), getattr(usual, part))


@given(seeds)
def test_the_kernels_follow_the_rule_while_the_limits_move(seed):
    graph = RandomGraph(seed)
    last = graph.activate(graph.conv(graph.activate(graph.pick()), 9, 3))
    runners, cameras = (Runner(CpuBackend(2), [last]), Runner()), (Camera(), Camera())
    ties = []

    def noting_ties(held, fresh, weights, limits):
        """A pixel that has moved by just its limit may go either way, and later frames would feel that."""
        ties.append(not np.array_equal(*(held_or_fresh(held, fresh, weights, limits * k) for k in (0.9999, 1.0001))))
        return held_or_fresh(held, fresh, weights, limits)

    with always_updating(0.02, 0.5), patch("npyolo.engine.fixed.rule.held_or_fresh", noting_ties):
        for frame in clip(graph.rng, graph.size, graph.input.channels, 6, most=60):
            corner = graph.rng.integers(graph.size[::-1], size=(graph.choice(0, 1), 2))
            found = []
            for runner, camera in zip(runners, cameras, strict=True):
                found += camera.behind(runner).run({graph.input: network_input(frame)}, [last])
                camera.see(np.hstack([corner, corner + 5]))
            assume(not any(ties))
            np.testing.assert_allclose(*found, rtol=0, atol=1e-4 * np.abs(found[1]).max(initial=1))


def test_the_rule_measures_from_the_held_value():
    held, weights, limits = np.zeros((1, 1, 2)), np.array([1, 7]), np.ones((1, 1))
    seen = [(held := held_or_fresh(held, np.full((1, 1, 2), step / 16), weights, limits))[0, 0, 0] for step in range(9)]
    assert seen == [0, 0, 0, 0, 0.25, 0.25, 0.25, 0.25, 0.5]  # It moves by 5 / 16 a step.


@pytest.mark.parametrize("backend", [lambda: None, CpuBackend], ids=["numpy", "cpu"])
def test_an_interrupted_frame_leaves_nothing_half_done(backend):
    x = ops.Input("x", (), 3)
    last = ops.Activate("act", (ops.Conv("conv", (x,), 4, np.ones((4, 3, 1, 1), np.float32)),), 4, Activation("relu"))
    runner, camera = Runner(backend(), [last]), Camera()
    first, second = (network_input(frame) for frame in clip(np.random.default_rng(1), (16, 16), 3, 2))
    camera.behind(runner).run({x: first}, [last])
    with patch.object(type(camera.maps), "update", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        camera.behind(runner).run({x: second}, [last])
    np.testing.assert_array_equal(camera.behind(runner).run({x: second}, [last]), runner.run({x: second}, [last]))
