"""Single blocks against Ultralytics' own, with the same weights."""

import io

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from ultralytics.nn import modules
from ultralytics.nn.modules.conv import autopad
from ultralytics.utils import tal

from npyolo import net
from npyolo.engine.requests import for_maps
from npyolo.engine.runner import Runner
from npyolo.graph.ops import Input
from npyolo.net.blocks import BLOCKS
from npyolo.net.builder import GraphBuilder
from npyolo.net.scope import Scope
from npyolo_convert import ModelError, load
from npyolo_kernels.activations import KINDS

TOLERANCES = {"numpy": 1e-10, "cpu": 2e-5}

# A line for each block: it runs from its pickled module, as it would in a checkpoint. All take 12 channels.
RECORDED = [
    ("DWConv", (12, 18, 3, 2)),
    ("GhostConv", (12, 10, 3, 2)),
    ("GhostBottleneck", (12, 12)),
    ("GhostBottleneck", (12, 20, 3, 2)),
    ("C2", (12, 10, 2)),
    ("C3Ghost", (12, 24, 2)),
    ("C3k2", (12, 28, 2, True)),
    ("C3k2", (12, 256, 1, True, 0.5, True)),
    ("C2PSA", (12, 12, 2)),
    ("SPPF", (12, 12, 3, 2, True)),
    ("C3x", (12, 14, 2)),
    ("C2fPSA", (12, 12)),
    ("Conv2", (12, 9, 3, 2, None, 3, 2)),
    ("RepConv", (12, 10, 3, 2)),
    ("RepConv", (12, 12, 3, 1, 1, 3, 1, True, True)),
    ("RepNCSPELAN4", (12, 10, 14, 10, 2)),
    ("ELAN1", (12, 10, 14, 5)),
    ("SPPELAN", (12, 10, 7)),
    ("AConv", (12, 7)),
    ("ADown", (12, 14)),
    ("SCDown", (12, 16, 3, 2)),
    ("C2fCIB", (12, 14, 2, True, True)),
    ("PSA", (12, 12)),
    ("A2C2f", (12, 64, 1, True, 9)),
    ("A2C2f", (12, 12, 1, True, 3, True, 1.2, 8 / 3)),
    ("CBAM", (12,)),
    ("Conv", (12, 7, 1, 1, None, 1, 1, torch.nn.PReLU(7))),
]

# These are also constructed by us, from the same arguments.
CALLABLE = [
    ("Conv", (12, 7)),
    ("Conv", (12, 9, (3, 5), (2, 1), None, 3, 2, False)),
    ("Conv", (12, 5, 6, 2, 2, 1, 1, torch.nn.LeakyReLU(0.2, inplace=True))),
    ("Conv", (12, 5, 1, 1, 2, 1, 1, torch.nn.Hardswish())),
    *(("Conv", (12, 7, 3, 1, None, 1, 1, act)) for act in (torch.nn.PReLU(), torch.nn.ELU(0.7), torch.nn.Mish())),
    ("Bottleneck", (12, 12)),
    ("Bottleneck", (12, 10, True, 2, ((1, 3), (3, 1)), 0.4)),
    ("C2f", (12, 10)),
    ("C2f", (12, 18, 3, True, 3)),
    ("C3", (12, 14, 2)),
    ("SPP", (12, 9, (3, 7))),
    ("SPPF", (12, 12, 5, 3, True)),
    ("SPPF", (12, 10, 5, 3)),
]


def seeded(name, *args, **kwargs):
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        block = (getattr(modules, name, None) or getattr(modules.block, name))(*args, **kwargs)
        for key, tensor in block.state_dict().items():
            if "bn." in key and tensor.is_floating_point():
                tensor.uniform_(0.5, 1.5) if key.endswith(("weight", "var")) else tensor.normal_(0, 0.3)
            elif key.endswith(("gamma", "act.weight")):
                tensor.normal_()
    return block.eval().double().requires_grad_(False)


def recorded(theirs):
    """The input and output ops of a torch module of 12 channels, read as it would be in a checkpoint."""
    holder = torch.nn.ModuleDict({"model": torch.nn.Sequential(theirs)})
    holder.names = {0: "thing"}
    torch.save({"model": holder}, file := io.BytesIO())
    module = load(file).network.children["model"].children["0"]
    source = Input("input", (), 12)
    return source, GraphBuilder(BLOCKS).run(Scope(module, module.kind), source)


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32).astype(np.float64)


def assert_close(ours, theirs, device):
    assert ours.shape == theirs.shape
    assert np.abs(ours - theirs.numpy()).max() <= TOLERANCES[device] * theirs.abs().max()


@pytest.mark.parametrize("device", TOLERANCES)
@pytest.mark.parametrize(("name", "args"), RECORDED)
def test_a_recorded_block_matches_torch(name, args, device):
    theirs, x = seeded(name, *args), noise(2, 12, 9, 11)
    source, output = recorded(theirs)
    assert_close(Runner.on(device, [output]).run({source: x}, [output])[0], theirs(torch.from_numpy(x)), device)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("RepConv", (12, 12, 3, 1, 1, 1, 1, True, True)),
        ("RepConv", (12, 8, 3, 2)),
        ("RepVGGDW", (12,)),
        ("Conv2", (12, 8)),
    ],
)
def test_branches_run_as_one_convolution_whether_fused_or_not(name, args):
    theirs, x = seeded(name, *args), noise(1, 12, 9, 11)
    expected = theirs(torch.from_numpy(x))
    trained = recorded(theirs)
    theirs.fuse() if name == "RepVGGDW" else theirs.fuse_convs()
    for source, output in (trained, recorded(theirs)):
        runner = Runner.on("cpu", [output])
        assert_close(runner.run({source: x}, [output])[0], expected, "cpu")
        _load, _convolution, _store = runner.prepare(for_maps, ((source, (9, 11)),), (output,)).plan.steps


@pytest.mark.parametrize("device", TOLERANCES)
@pytest.mark.parametrize(
    "theirs",
    [
        *(getattr(torch.nn, kind.module)() for kind in KINDS.values()),
        *(torch.nn.ZeroPad2d(sides) for sides in ((0, 1, 0, 1), (3, 1, 0, 2), 2)),
        *(torch.nn.AvgPool2d(3, 2, 1), torch.nn.AvgPool2d((2, 3)), torch.nn.AdaptiveMaxPool2d(1)),
        torch.nn.ChannelShuffle(3),
    ],
    ids=str,
)
def test_torchs_own_modules_match(theirs, device):
    x = noise(2, 12, 9, 11) * 4
    source, output = recorded(theirs.double().requires_grad_(False))
    assert_close(Runner.on(device, [output]).run({source: x}, [output])[0], theirs(torch.from_numpy(x)), device)


@pytest.mark.parametrize("name", KINDS)
def test_the_kernels_activations_are_right_at_every_magnitude(name):
    """Each value is held to its own size, or to 1: a large neighbour must not excuse it."""
    sizes = np.concatenate([np.linspace(0, 12, 1160), np.geomspace(1e-20, 1e37, 40)])
    x = np.float32([sizes, -sizes]).reshape(1, 12, 10, 20)
    theirs = getattr(torch.nn, KINDS[name].module)().double().requires_grad_(False)
    source, output = recorded(theirs)
    ours = Runner.on("cpu", [output]).run({source: x}, [output])[0]
    np.testing.assert_allclose(ours, theirs(torch.from_numpy(x).double()), rtol=4e-7, atol=2e-7)


@pytest.mark.parametrize(
    ("theirs", "cause"),
    [
        (torch.nn.GELU("tanh"), "approximate"),
        (torch.nn.AvgPool2d(3, 1, 1, count_include_pad=False), "count_include_pad"),
        (torch.nn.AvgPool2d(2, ceil_mode=True), "ceil_mode"),
        (torch.nn.ZeroPad2d(-1), "padding"),
        (torch.nn.PReLU(5), "5 factors for 12 channels"),
        (torch.nn.ChannelShuffle(5), "groups"),
        (torch.nn.Linear(12, 3), "pooled"),
    ],
    ids=str,
)
def test_what_would_differ_from_torch_is_refused(theirs, cause):
    with pytest.raises(ModelError, match=cause):
        recorded(theirs)


@pytest.mark.parametrize("device", TOLERANCES)
@pytest.mark.parametrize(("name", "args"), CALLABLE)
def test_a_callable_block_matches_torch(name, args, device):
    theirs, x = seeded(name, *args), noise(2, 12, 9, 11)
    ours = getattr(net, name)(*args, device=device).load_state_dict(theirs.state_dict())
    assert_close(ours(x), theirs(torch.from_numpy(x)), device)


@pytest.mark.parametrize("settings", [{}, {"n": 2}, {"shortcut": True}])
def test_sppf_is_yolov8s_unless_it_gets_an_argument_of_yolo26s(settings):
    theirs, x = seeded("SPPF", 12, 12, **settings), noise(2, 12, 9, 11)
    if not settings:
        theirs.cv1.act = torch.nn.SiLU()  # As in a network that Ultralytics builds from yolov8.yaml.
    ours = net.SPPF(12, 12, **settings, device="numpy").load_state_dict(theirs.state_dict())
    assert_close(ours(x), theirs(torch.from_numpy(x)), "numpy")


@pytest.mark.parametrize("device", TOLERANCES)
@pytest.mark.parametrize(("legacy", "nc", "reg_max"), [(True, 3, 16), (False, 120, 1), (True, 1, 5)])
def test_detect_matches_torch(monkeypatch, legacy, nc, reg_max, device):
    monkeypatch.setattr(modules.Detect, "legacy", legacy)
    theirs, maps = seeded("Detect", nc, reg_max, ch=(12, 20)), [noise(2, 12, 6, 10), noise(2, 20, 3, 5)]
    ours = net.Detect(nc, reg_max, ch=(12, 20), device=device).load_state_dict(theirs.state_dict())
    ours.stride = theirs.stride = torch.tensor([4.0, 8.0])
    assert_close(ours(maps), theirs([torch.from_numpy(x) for x in maps])[0], device)


@pytest.mark.parametrize("device", TOLERANCES)
def test_dfl_and_concat_match_torch(device):
    logits, maps = noise(2, 28, 13) * 30, [noise(2, 3, 4, 5), noise(2, 9, 4, 5)]
    assert_close(net.DFL(7, device=device)(logits), seeded("DFL", 7)(torch.from_numpy(logits)), device)
    assert_close(net.Concat(device=device)(maps), torch.cat([torch.from_numpy(x) for x in maps], 1), device)


@given(st.lists(st.tuples(st.integers(1, 6), st.integers(1, 6)), min_size=1, max_size=3), st.booleans())
def test_anchors_and_boxes_match_ultralytics(sizes, xywh):
    maps, strides = [torch.zeros(1, 1, *size) for size in sizes], [8, 16, 32][: len(sizes)]
    theirs = tal.make_anchors(maps, strides)
    points, scales = net.make_anchors([x.numpy() for x in maps], strides)
    np.testing.assert_array_equal(points, theirs[0])
    np.testing.assert_array_equal(scales, theirs[1])
    distances = noise(2, len(points), 4)
    expected = tal.dist2bbox(torch.from_numpy(distances), theirs[0], xywh)
    np.testing.assert_array_equal(net.dist2bbox(distances, points, xywh), expected)


@given(st.integers(1, 9) | st.lists(st.integers(1, 9), min_size=2, max_size=2), st.integers(1, 4))
def test_autopad_matches_ultralytics(k, d):
    assert net.autopad(k, None, d) == autopad(k, None, d)
