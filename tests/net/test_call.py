"""`g.call`: any NumPy function inside a block, wherever a model goes."""

import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npyolo import YOLO, ModelError, compare
from npyolo.bundle import _copy_source
from npyolo.demo import MODEL, make_scene
from npyolo.engine.runner import Runner
from npyolo.net import block, load_blocks
from npyolo.net.blocks import BLOCKS
from npyolo_convert import Module, load, save
from tests.net.test_own_blocks import record, standard_blocks  # noqa: F401

# It turns the map upside down, scaled by its weight, and then undoes both. So the demo finds what it always does.
FLIPPED = """
from npyolo.net import block

@block("Flipped")
def flipped(g, w, x):
    gain = w.tensor("gain")
    return g.run(w["inner"], g.call(lambda x: x[:, :, ::-1] / 4, g.call(lambda x: gain * x[:, :, ::-1], x)))
"""
SCENE = make_scene(0).image


@pytest.fixture
def own(tmp_path, monkeypatch):
    checkpoint, gain = load(MODEL), {"gain": np.full((1, 1, 1), 4, np.float16)}
    layers = checkpoint.network.children["model"].children
    layers["3"] = Module("train.Flipped", {"i": 3, "f": -1}, {"inner": layers["3"]}, gain)
    branch = layers["22"].children["cv2"].children
    branch["0"] = Module("train.Flipped", {}, {"inner": branch["0"]}, gain)
    save(checkpoint, tmp_path / "own.npz")
    (tmp_path / "blocks.py").write_text(FLIPPED)
    monkeypatch.chdir(tmp_path)
    load_blocks("blocks.py")
    return YOLO("own.npz", threads=2)


def boxes(model, source=SCENE, **arguments):
    """The clear ones of the last picture, from left to right."""
    found = model(source, imgsz=160, conf=0.8, **arguments)[-1].boxes.data.numpy()
    return found[found[:, 0].argsort()]


FUNCTIONS = {
    "the same size": lambda x, mean: x / (1 + np.abs(mean)),
    "the second's size": lambda x, mean: x.std((2, 3), keepdims=True) + mean,
    "turned": lambda x, _: x.swapaxes(2, 3),
    "fewer channels and every other row": lambda x, _: x[:, 1:, ::2].astype(np.float64),
    "the rows and columns end to end": lambda x, _: np.concatenate([x.sum(3), x.sum(2)], 2)[..., None],
}


@pytest.mark.parametrize("name", FUNCTIONS)
@settings(max_examples=5)
@given(st.integers(1, 5), st.integers(1, 9), st.integers(1, 9))
def test_a_function_may_give_any_shape_and_its_maps_may_be_views(name, pictures, height, width):
    def own_block(g, x):
        part = g.slice(x, 1, 3)
        y = g.call(FUNCTIONS[name], part, g.mean(part, "pixels"))
        return g.concat([g.scale(y, 2), y])

    x = np.random.default_rng(height).standard_normal((pictures, 3, height, width), np.float32)
    expected = FUNCTIONS[name](x[:, 1:], x[:, 1:].mean((2, 3), keepdims=True))
    source, output = record(own_block, 3)
    for device in ("numpy", "cpu"):
        (ours,) = Runner.on(device, [output]).run({source: x}, [output])
        np.testing.assert_allclose(ours, np.concatenate([2 * expected, expected], 1), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("own_block", "cause"),
    [
        (lambda g, x: g.call(lambda x: x.nothing, x), "Own.call failed: AttributeError"),
        (lambda g, x: g.call(lambda x: x[0], x), r"shape \(1, channels, height, width\)"),
        (lambda g, x: g.call(lambda x: (x, x), x), r"shape \(1, channels, height, width\)"),
        (lambda g, x: g.call(lambda x: x * 1j, x), "gave an array of complex"),
        (lambda g, x: g.call(np.multiply, x, np.ones(1)), "a function and its maps"),
        (lambda g, x: g.call(np.tanh), "a function and its maps"),
        (lambda g, x: g.call(np.tanh, x, like=g.scale(x, 2)), "one of those"),
    ],
)
def test_a_mistake_is_found_when_the_model_opens(own_block, cause):
    with pytest.raises(ModelError, match=f"^Own: .*{cause}"):
        record(own_block, 1)


def test_with_like_nothing_is_tried_and_each_result_is_checked():
    source, output = record(lambda g, x: g.call(lambda x: x.reshape(1, 1, 2, 3), x, like=x), 1)
    runner = Runner.on("cpu", [output])
    with pytest.raises(ValueError, match=r"Own\.call must give a map of shape \(1, 1, 3, 2\)"):
        runner.run({source: np.ones((1, 1, 3, 2), np.float32)}, [output])
    assert runner.run({source: np.ones((1, 1, 2, 3), np.float32)}, [output])[0].sum() == 6


def test_it_gives_the_same_alone_in_a_batch_from_threads_and_in_compare(own):
    alone = boxes(own)
    np.testing.assert_allclose(alone, boxes(YOLO(MODEL)), atol=0.01)
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda count: boxes(own, [SCENE] * count, batch=count), [1, 2, 8] * 2))
    assert len(alone) and all(np.array_equal(each, alone) for each in found)
    assert compare(own, against="numpy", imgsz=64).passed


@pytest.mark.parametrize("int8", [False, True])
def test_a_fixed_camera_sees_a_change_that_the_function_moves_elsewhere(own, int8):
    frames = [SCENE, SCENE.copy()]
    x1, y1, x2, y2 = boxes(own)[0, :4].astype(int)
    frames[1][y1:y2, x1:x2] = SCENE[0, 0]
    whole, held = (boxes(own, frames, int8=int8, fixed_camera=fixed) for fixed in (False, True))
    assert len(whole) < len(boxes(own))
    np.testing.assert_allclose(held, whole, atol=1)


def test_cuda_refuses_it_by_name(own):
    with pytest.raises(ValueError, match=r'model\.3\.call calls a Python function.*device="cpu"'):
        own.to("cuda")


def test_in_int8_it_is_stored_as_version_3_and_its_code_comes_from_the_users_file(own):
    (fast := own.quantize()).save("int8.npz")
    expected = boxes(fast)
    np.testing.assert_allclose(expected, boxes(own), atol=2)
    assert json.loads(np.load("int8.npz")["npyolo"].tobytes())["version"] == 3
    for again in (YOLO("int8.npz"), pickle.loads(pickle.dumps(fast))):
        np.testing.assert_array_equal(boxes(again), expected)

    block("Flipped")(lambda g, w, x: g.run(w["inner"], g.scale(x, w.values("gain"))))
    with pytest.raises(ModelError, match=r"a function at 'model\.3\.call'.*load the same blocks"):
        YOLO("int8.npz")
    del BLOCKS["*.Flipped"]
    with pytest.raises(ModelError, match="--blocks"):
        YOLO("int8.npz")


def test_a_bundles_package_runs_it_in_int8(own, tmp_path):
    """With the NumPy reference, as linking the kernels takes long and has tests of its own."""
    _copy_source(tmp_path / "bundle")
    (fast := own.quantize()).save("bundle/model.npz")
    (tmp_path / "blocks.py").unlink()
    np.save("scene.npy", SCENE)
    code = """
import npyolo, numpy
print(sorted(npyolo.YOLO(".", device="numpy")(numpy.load("../scene.npy"), imgsz=160, conf=0.8)[0].boxes.cls.tolist()))
"""
    done = subprocess.run([sys.executable, "-c", code], cwd="bundle", capture_output=True, text=True)
    assert done.stdout == f"{sorted(boxes(fast)[:, 5].tolist())}\n", done.stderr
