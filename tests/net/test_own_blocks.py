"""A user's own blocks: the ops that they are made of, their errors, and `--blocks`."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from npyolo import YOLO, ModelError
from npyolo.cli import main
from npyolo.demo import MODEL, make_scene
from npyolo.engine.runner import Runner
from npyolo.graph.ops import Input, Slice
from npyolo.net import block, load_blocks, own
from npyolo.net.blocks import BLOCKS
from npyolo.net.builder import GraphBuilder
from npyolo.net.scope import RENAMED, Scope
from npyolo_convert import Module, load, save

# It leaves the demo's detections as they are: every gate is 1, and the second shuffle undoes the first.
WRAPPED = """
from npyolo.net import block

@block("Wrapped")
def wrapped(g, w, x):
    gate = g.activate(g.scale(g.maximum(g.multiply(x, x), over="channels"), 1e30), "hardsigmoid")
    x = g.shuffle(g.shuffle(g.multiply(x, gate), 2), x.channels // 2)
    return g.run(w["inner"], x)
"""


@pytest.fixture(autouse=True)
def standard_blocks(monkeypatch):
    standard = dict(BLOCKS)
    monkeypatch.setattr(own, "_loaded", {})
    yield
    BLOCKS.clear()
    BLOCKS.update(standard)
    RENAMED.clear()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    checkpoint = load(MODEL)
    layers = checkpoint.network.children["model"].children
    layers["3"] = Module("train.Wrapped", {"i": 3, "f": -1}, {"inner": layers["3"]})
    save(checkpoint, tmp_path / "own.npz")
    (tmp_path / "blocks.py").write_text(WRAPPED)
    Image.fromarray(make_scene(0).image[..., ::-1]).save(tmp_path / "scene.png")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def record(function, channels=6):
    source = Input("x", (), channels)
    return source, GraphBuilder({"Own": lambda g, w, x: function(g, x)}).run(Scope(Module("Own"), "Own"), source)


def shuffled(x, groups):
    size = x.shape[1] // groups
    return x[:, [group * size + index for index in range(size) for group in range(groups)]]


def phases(x):
    return np.concatenate([x[..., 0::2, 0::2], x[..., 1::2, 0::2], x[..., 0::2, 1::2], x[..., 1::2, 1::2]], axis=1)


OPS = {
    "shuffle": (lambda g, x: g.shuffle(x, 3), lambda x: shuffled(x, 3)),
    "space to depth": (lambda g, x: g.space_to_depth(x), phases),
    "pad": (lambda g, x: g.pad(x, 2, 0, 1, 3), lambda x: np.pad(x, [(0, 0), (0, 0), (1, 3), (2, 0)])),
    "square": (lambda g, x: g.multiply(x, x), np.square),
    "outer product": (
        lambda g, x: g.multiply(g.maximum(x, "channels"), g.mean(x, "pixels")),
        lambda x: x.max(1, keepdims=True) * x.mean((2, 3), keepdims=True),
    ),
    "gates": (
        lambda g, x: g.multiply(g.multiply(g.maximum(x, "pixels"), x), g.mean(x, "channels")),
        lambda x: x.max((2, 3), keepdims=True) * x * x.mean(1, keepdims=True),
    ),
    "weighted sum": (
        lambda g, x: g.weighted_sum([x, g.activate(x, "relu"), x], [0.5, np.arange(x.channels), -2]),
        lambda x: np.arange(x.shape[1])[:, None, None] * x.clip(0) - 1.5 * x,
    ),
    "blur": (
        lambda g, x: g.enlarge(g.avg_pool(x, 2, 2), like=x),
        lambda x: np.mean(np.split(phases(x), 4, axis=1), axis=0).repeat(2, 2).repeat(2, 3),
    ),
}


@pytest.mark.parametrize("name", OPS)
@settings(max_examples=10)
@given(st.integers(1, 15), st.integers(1, 6), st.integers(1, 6))
def test_an_op_follows_its_formula(name, thirds, height, width):
    x = np.random.default_rng(thirds).standard_normal((2, 3 * thirds, 2 * height, 2 * width), np.float32) - 1
    source, output = record(OPS[name][0], 3 * thirds)
    for device in ("numpy", "cpu"):
        (ours,) = Runner.on(device, [output]).run({source: x}, [output])
        np.testing.assert_allclose(ours, OPS[name][1](x), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda g, x: None, "must return a map, not None"),
        (lambda g, x: g.multiply(x, g.slice(x, 0, 2)), "6 and 2 channels"),
        (lambda g, x: g.enlarge(g.multiply(x, g.avg_pool(x, 2, 2)), x), "joins maps of 640x640 and 320x320"),
        (lambda g, x: g.enlarge(x, g.avg_pool(x, 2, 2)), "whole factor"),
        (lambda g, x: g.mean(x, "rows"), "pixels"),
        (lambda g, x: g.activate(x, "tanh"), "relu6"),
        (lambda g, x: g.weighted_sum([x, x], [1, 2, 3]), "3 weights for 2 maps"),
        (lambda g, x: g.pad(x, -1, 0, 0, 0), "padding"),
        (lambda g, x: g.shuffle(x, 4), "4 groups"),
    ],
)
def test_a_mistake_names_its_block(function, cause):
    with pytest.raises(ModelError, match=f"^Own: .*{cause}"):
        record(function)


def test_an_op_that_a_block_makes_without_the_builder_is_checked_too(folder):
    block("Wrapped")(lambda g, w, x: g.run(w["inner"], Slice("stray", (x,), x.channels, 1)))
    with pytest.raises(ModelError, match="at stray, it takes channels 1 to"):
        YOLO("own.npz")


def test_the_decorator_needs_a_name():
    with pytest.raises(TypeError, match="name of the class"):
        block(lambda g, w, x: x)


def test_a_command_takes_a_file_of_blocks(folder, capsys):
    assert main(["info", "own.npz"]) == 1
    assert "the parts inner (Conv). Describe it in a few lines with @block('Wrapped')" in capsys.readouterr().err
    assert main(["info", "own.npz", "--blocks", "missing.py"]) == 1
    assert "no file of blocks 'missing.py'" in capsys.readouterr().err
    (folder / "broken.py").write_text("import numpy\nnumpy.nothing\n")
    assert main(["info", "own.npz", "--blocks", "broken.py"]) == 1
    assert "broken.py, line 2: AttributeError" in capsys.readouterr().err
    assert main(["predict", "own.npz", "scene.png", "--blocks", "blocks.py"]) == 0
    assert YOLO(MODEL)("scene.png")[0].verbose() in capsys.readouterr().err


def test_a_bundles_package_runs_the_blocks_but_opening_its_folder_does_not(folder):
    """With the NumPy reference, as linking the kernels takes long and has tests of its own."""
    from npyolo.bundle import _copy_source

    load_blocks("blocks.py")
    (folder / "blocks.py").unlink()
    _copy_source(folder / "bundle")
    (folder / "own.npz").rename(folder / "bundle" / "model.npz")
    code = "import sys; sys.path.insert(0, 'bundle'); import npyolo; print(npyolo.YOLO('bundle', device='numpy').task)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "detect\n"
    del BLOCKS["*.Wrapped"]
    with pytest.raises(ModelError, match="--blocks"):
        YOLO("bundle")
