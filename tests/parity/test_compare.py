"""`compare` with no torch: a reader's own kernels, the production plans, and the arithmetic of errors."""

import json
import math
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from npyolo import YOLO, compare
from npyolo.demo import MODEL
from npyolo.engine.head import candidates
from npyolo.parity.report import Check, Measure, Report, Scale, check_map, cosine, noise, relative_error, worst
from npyolo_kernels import reference
from tests.parity.faults import flipped_at_stride_one

VALUES = arrays(np.float64, (2, 3), elements=st.floats(-100, 100).map(lambda value: round(value, 3))).filter(np.any)


def with_ops(**ops):
    return compare(YOLO(MODEL, device="numpy", ops=ops), against="numpy", imgsz=64)


def test_a_right_kernel_of_your_own_passes_though_it_only_knows_float32():
    assert with_ops(conv2d=lambda x, *others: reference.conv2d(x, *others).astype(np.float32))


def test_a_wrong_kernel_is_named_at_the_first_op_that_it_spoils():
    report = with_ops(conv2d=flipped_at_stride_one)  # Layers 0 and 1 have stride 2, and model.2.cv1 is 1x1.
    assert not report
    assert (report.first_failure.layer, report.first_wrong_op) == (2, "model.2.m.0.cv1.conv")


def test_one_nan_fails_and_the_json_stays_valid():
    def silu(x):
        y = reference.silu(x)
        y[0, -1, -1, -1] = np.nan
        return y

    report = json.loads(with_ops(silu=silu).to_json(), parse_constant=pytest.fail)
    assert (report["passed"], report["first_failure"], report["first_wrong_op"]) == (False, "model.0", "model.0.act")
    assert report["checks"][0]["local"] == {"error": None, "limit": 2e-5}


def test_a_fault_in_decoding_shows_though_every_layer_is_right():
    report = with_ops(softmax=lambda x, axis: reference.softmax(x * 1.05, axis))
    assert report.first_failure.name == "forward: boxes"


def test_an_anchor_that_predict_loses_in_any_picture_fails(monkeypatch):
    def all_but_the_best(*arguments):
        first, found = candidates(*arguments)
        kept = np.arange(len(found.anchors)) != found.values[4:].max(axis=0).argmax()
        return [first, replace(found, anchors=found.anchors[kept])]

    monkeypatch.setattr(sys.modules["npyolo.parity.compare"], "candidates", all_but_the_best)
    pictures = list(np.random.default_rng(0).integers(0, 256, (2, 64, 64, 3), np.uint8))
    assert compare(MODEL, pictures, "numpy", imgsz=64, device="numpy").first_failure.name == "predict: boxes"


def test_the_kernels_answer_to_numpy_with_no_torch():
    script = f"""
import sys, npyolo
report = npyolo.compare({str(MODEL)!r}, against="numpy", imgsz=(64, 96))
assert report.passed and report.shape == (1, 3, 64, 96), report
assert "torch" not in sys.modules"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_python_takes_the_commands_arguments():
    model = YOLO(MODEL, threads=2)
    assert compare(model, against="numpy", imgsz=32, device="numpy", threads=1).subject.endswith("on numpy")
    assert (model.device, model.threads) == ("cpu", 2)


def test_an_array_is_taken_as_the_input_itself():
    x = np.random.default_rng(0).random((2, 3, 32, 64))
    report = compare(YOLO(MODEL, device="numpy"), x, "numpy")
    assert report.passed and report.shape == x.shape


@pytest.mark.parametrize("arguments", [{"against": "onnx"}, *({"tolerance": t} for t in (0, -1, math.nan, math.inf))])
def test_a_bad_argument_is_named(arguments):
    with pytest.raises(ValueError, match=f"{next(iter(arguments))} must be"):
        compare(MODEL, **arguments)


@given(VALUES, st.floats(1e-3, 1e3))
def test_scaling_gives_that_error_and_leaves_the_cosine(values, gain):
    assert relative_error(values * gain, values) == pytest.approx(abs(gain - 1), abs=1e-9)
    assert cosine(values * gain, values) == pytest.approx(1)
    assert cosine(-values, values) == pytest.approx(-1)


@given(VALUES, st.integers(0, 5), st.sampled_from([math.nan, math.inf, -math.inf]))
def test_what_is_not_finite_fails_on_either_side(values, index, bad):
    spoiled = values.copy()
    spoiled.flat[index] = bad
    for pair in ((spoiled, values), (values, spoiled), (spoiled, spoiled)):
        error = worst([0.0, relative_error(*pair), 0.0])
        assert not Scale.of("relative", None).measure(error, yardstick=error).passed


def test_shapes_that_would_broadcast_fail():
    assert relative_error(np.ones((1, 3)), np.ones((2, 3))) == math.inf


@pytest.mark.parametrize(
    "kind, tolerance, yardstick, limit",
    [
        ("relative", None, 1e-6, 2e-4),
        ("relative", None, 1e-4, 1e-3),
        ("pixels", None, 1e-3, 0.05),
        ("scores", None, 1e-6, 5e-4),
        ("relative", 1e-2, 1.0, 1e-2),
    ],
)
def test_limits(kind, tolerance, yardstick, limit):
    assert Scale.of(kind, tolerance).measure(0, yardstick).limit == pytest.approx(limit)


def test_names_reach_the_terminal_as_text():
    report = Report("a\x1b[2J.pt", "numpy", (1,), (Check("b\x07", "Conv", Measure(1, 0), 0),), unmatched=("c\n.npy",))
    assert all(line.isprintable() for line in str(report).split("\n"))
    assert len(str(report).split("\n")) == 5


@pytest.mark.parametrize("name", ["softmax", "sigmoid"])
def test_a_wrong_decoding_kernel_of_your_own_is_named(name):
    right = {"softmax": reference.softmax, "sigmoid": reference.sigmoid}
    assert with_ops(**right).first_wrong_op is None
    report = with_ops(**right | {name: lambda x, *others: right[name](x / 2, *others)})
    assert not report.passed and report.first_wrong_op == f"model.22.{name}"


MAP = np.array([3, 4, 0], np.float32)


def report(found):
    checks = tuple(check_map(name, "", found[name], MAP, Scale(noise, 0.95, 0)) for name in "abc" if name in found)
    return Report("mine", "yours", MAP.shape, checks, paired=(len(checks), 3))


@given(st.floats(1e-3, 100))
def test_noise_at_right_angles_has_its_cosine_and_ratio(size):
    [check] = report({"b": np.array([3, 4, size])}).checks
    assert (check.snr, check.cosine) == pytest.approx((20 * math.log10(5 / size), 5 / math.hypot(5, size)))
    assert check.passed == (size / 5 <= 0.95)


@pytest.mark.parametrize("wrong", [MAP * 0, MAP * np.nan, MAP + np.inf, MAP[:2]])
def test_the_first_wrong_map_is_named(wrong):
    result = report({"c": wrong, "b": wrong, "a": MAP})
    assert (result.passed, [check.passed for check in result.checks]) == (False, [True, False, False])
    assert json.loads(result.to_json())["first_failure"] == "b" and str(result).endswith("FAILED: first at b")


def test_to_pair_nothing_fails():
    assert report({"a": MAP}) and not report({"z": MAP})
    assert "Paired 0 of 3" in str(report({}))
