"""`ops=`: a user's functions as steps of the CPU's plan."""

from concurrent.futures import ThreadPoolExecutor
from threading import current_thread

import numpy as np
import pytest

from npyolo import YOLO
from npyolo.demo import MODEL, make_scene
from npyolo.engine.replacing import REPLACEABLE
from npyolo_kernels import reference, steps
from tests.net.trees import noise, write

X = noise(3, 3, 32, 64)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return write(tmp_path_factory.mktemp("tiny"))


def in_python(model):
    plan = model.runner.prepare_head(model.network.input, model.network.head, X.shape[2:], sparse=False).plan
    return [step.name for step in plan.steps if isinstance(step, steps.Python)]


@pytest.mark.parametrize("name", sorted(set(REPLACEABLE) - {"avg_pool"}))
def test_the_cpu_calls_a_function_as_the_reference_does(tiny, name):
    """The function is off by a tenth, so a plan that kept its own kernel anywhere would show."""
    ops = {name: lambda *arguments: getattr(reference, name)(*arguments) * 0.9 + 0.01}
    ours, plain = (YOLO(tiny, device=device, ops=ops).forward(X) for device in ("cpu", "numpy"))
    for found, expected in zip(ours, plain, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)
    assert not all(map(np.array_equal, ours, YOLO(tiny).forward(X)))


def test_a_path_replaces_one_op_and_beats_its_kind(tiny):
    seen = []

    def mine(x, weight, *rest):
        seen.append((x.shape, x.dtype, x.flags.c_contiguous, weight.shape, current_thread()))
        return reference.conv2d(x, weight, *rest)

    model = YOLO(tiny, ops={"model.1.conv": mine, "model.3.act": reference.silu})
    assert in_python(model) == ["model.1.conv", "model.3.act"]
    np.testing.assert_allclose(model.forward(X)[0], YOLO(tiny).forward(X)[0], rtol=1e-4, atol=1e-5)
    assert seen == [((1, 8, 16, 32), np.float32, True, (16, 8, 3, 3), current_thread())] * len(X)
    YOLO(tiny, ops={"conv2d": reference.conv2d, "model.1.conv": mine}).forward(X[:1])
    assert len(seen) == len(X) + 1


@pytest.mark.parametrize(
    ("ops", "cause"),
    [
        ({"model.1.cnv": print}, "did you mean 'model.1.conv'"),
        ({"model.7": print}, "no 'model.7' to replace"),
        ({"conv": print}, "choose from conv2d"),
        ({"conv2d": 1}, "must be a function"),
        ([print], "must be a dict"),
    ],
)
def test_a_wrong_key_or_value_is_refused_at_once(tiny, ops, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        YOLO(tiny, ops=ops)


@pytest.mark.parametrize("device", ["cpu", "numpy"])
def test_a_function_may_change_its_input_keep_a_buffer_and_call_the_model(tiny, device):
    buffers, inner = {}, YOLO(tiny, ops={"model.0.act": reference.silu})

    def silu(x):
        x[...] = reference.silu(x)
        out = buffers.setdefault(x.shape, np.empty_like(x))
        out[...] = x
        inner.forward(X[:1, :, :8, :8])
        return out

    model = YOLO(tiny, device=device, threads=2, ops={"model.2.cv1.act": silu})
    expected = model.forward(X)[0]
    np.testing.assert_allclose(expected, YOLO(tiny).forward(X)[0], rtol=1e-4, atol=1e-5)
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda i: model.forward(X[i % 3 :][:1])[0], range(12)))
    assert np.array_equal(np.concatenate(found), np.tile(expected, (4, 1, 1)))


def interrupt(x):
    raise KeyboardInterrupt


@pytest.mark.parametrize("device", ["cpu", "numpy"])
@pytest.mark.parametrize(
    ("fault", "error", "cause"),
    [
        (lambda x: 1 / 0, ValueError, r"model\.1\.act failed: ZeroDivisionError"),
        (lambda x: x[..., :1], ValueError, r"model\.1\.act must give a map of shape \(1, 16, 8, 16\)"),
        (lambda x: x > 0, ValueError, "array of floats, but its function gave an array of bool"),
        (lambda x: None, ValueError, "array of floats, but its function gave NoneType"),
        (interrupt, KeyboardInterrupt, None),
    ],
)
def test_a_fault_names_its_op_and_leaves_the_model_usable(tiny, device, fault, error, cause):
    functions = [fault, *[reference.silu] * len(X)]
    model = YOLO(tiny, device=device, threads=2, ops={"model.1.act": lambda x: functions.pop(0)(x)})
    with pytest.raises(error, match=cause):
        model.forward(X)
    np.testing.assert_allclose(model.forward(X)[0], YOLO(tiny).forward(X)[0], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("arguments", [{}, {"int8": True}, {"fixed_camera": True}], ids=str)
def test_predict_finds_the_same_boxes_with_functions_that_are_right(arguments):
    names = "max_pool2d", "upsample_nearest", "softmax", "sigmoid"
    ops = {name: getattr(reference, name) for name in names} | {"model.3.conv": reference.conv2d}
    frames = [make_scene(0).image, make_scene(0).image.copy()]
    frames[1][:20, :20] = 0
    ours, shipped = (YOLO(MODEL, ops=own)(frames, imgsz=160, **arguments)[1].boxes.data for own in (ops, None))
    assert len(shipped)
    np.testing.assert_allclose(ours.numpy(), shipped.numpy(), atol=0.5 if "int8" in arguments else 0.01)
