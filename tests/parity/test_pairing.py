"""Maps under any names, in any type and layout: they are paired by value, and only a faulty stretch fails."""

import re
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from npyolo import YOLO, compare
from npyolo.demo import MODEL
from npyolo.parity.maps import precision_of
from npyolo.parity.pairing import fit_scale
from tests.parity.faults import zero_padded_pool
from tests.parity.ports import port_maps, rounded, scrambled, ten_places

KINDS = "float32", "float16", "uint8"
PICTURE = np.random.default_rng(0).integers(0, 256, (8, 12, 3), np.uint8).repeat(8, 0).repeat(8, 1)


@pytest.fixture(scope="module")
def real(shared):
    @cache
    def real(name):
        model = YOLO(shared / "models" / f"{name}.pt", device="numpy")
        return model, model.preprocess(shared / "images" / "bus.jpg", 128)

    return real


@pytest.fixture(scope="module")
def demo():
    return YOLO(MODEL, device="numpy")


@pytest.fixture(scope="module")
def x(demo):
    return demo.preprocess(PICTURE, 96)


@pytest.fixture(scope="module")
def maps(demo, x):
    return demo.trace(x, ops=True)


def failures(report):
    return [check for check in report.checks if not check.passed]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["yolov8n", "yolo26n"])
def test_a_sound_port_passes_and_each_of_ten_flipped_filters_is_named(real, name, kind):
    model, x = real(name)
    sound = port_maps(model, x, kind)
    arrays, names = scrambled(sound)
    report = compare(model, x, arrays)
    assert report.passed and len(report.checks) == len(arrays), report
    assert all(np.array_equal(sound[check.name], sound[names[check.file]]) for check in report.checks)

    places = ten_places(model, x)
    report = compare(model, x, scrambled(port_maps(model, x, kind, places))[0])
    assert sorted(check.since for check in failures(report)) == sorted(places), report
    assert str(report).endswith("FAILED: first at model.0.act, in the stretch from model.0.conv")


@pytest.mark.parametrize("kind", KINDS[:2])
def test_a_pool_padded_with_zeros_is_named(real, kind):
    model, x = real("yolov8n")
    arrays, _ = scrambled(port_maps(model, x, kind, ops={"max_pool2d": zero_padded_pool}))
    report = compare(model, x, arrays)
    assert report.first_wrong_op == "model.9.m" and {check.kind for check in failures(report)} == {"MaxPool"}


def test_a_convolution_that_is_wrong_throughout_is_named(real):
    model, x = real("yolov8n")
    arrays, _ = scrambled(port_maps(model, x, "uint8", {"model.4.m.0.cv2.conv": slice(None)}))
    report = compare(model, x, arrays)
    assert report.first_wrong_op == "model.4.m.0.cv2.act" and not report.unmatched


def test_eight_bit_outputs_alone_are_too_little_for_a_pass(real):
    """Their noise is as large as the harm of a layer whose every filter is flipped."""
    model, x = real("yolov8n")
    for kind, flipped in ("uint8", {"model.3.conv": slice(None)}), ("float16", {}):
        dumped = port_maps(model, x, kind, flipped)
        report = compare(model, x, {op.name: dumped[op.name] for op in model.network.head.maps})
        assert report.passed == (not flipped) and ("give maps between" in str(report)) == bool(flipped), report


def test_files_of_every_kind_are_read_and_the_size_is_found(demo, maps, tmp_path):
    levels, _ = rounded(maps["model.5.act"], "uint8")
    maps["model.0.act"].astype("<f2").tofile(tmp_path / "a.bin")
    np.moveaxis(maps["model.1.act"], 1, -1).tofile(tmp_path / "b.RAW")
    np.savez(tmp_path / "c.npz", maps["model.2.cv2.act"][0], conv_7=maps["model.3.bn"])
    (levels - 128).view(np.int8).tofile(tmp_path / "d.bin")
    report = compare(demo, PICTURE, tmp_path)
    assert report.passed and report.shape == (1, 3, 64, 96), report
    pairs = {check.file: check.name for check in report.checks}
    assert pairs == {
        "a": "model.0.act",
        "b": "model.1.act",
        "c/arr_0": "model.2.cv2.act",
        "conv_7": "model.3.bn",
        "d": "model.5.act",
    }
    step, zero = map(float, re.search(r"int8, fitted step (\S+) and zero (\S+)", report.checks[-1].note).groups())
    assert step == pytest.approx(np.ptp(maps["model.5.act"]) / 255, rel=0.02)
    assert zero == pytest.approx(-maps["model.5.act"].min() / step - 128, abs=1)


@pytest.mark.parametrize("offset", [0, 128])
def test_one_large_value_tells_signed_bytes_from_unsigned(demo, tmp_path, offset):
    x = np.random.default_rng(0).integers(0, 100, (1, 3, 256, 256), np.uint8)
    x[0, 0, 0, 0] = 200
    (x - np.uint8(offset)).tofile(tmp_path / "a.bin")
    [check] = compare(demo, x / np.float32(255), tmp_path).checks
    assert check.passed and f", {'int8' if offset else 'uint8'}," in check.note


def test_a_stated_scale_is_used_and_so_judged(demo, x, maps):
    levels, _ = rounded(values := maps["model.1.act"], "uint8")
    step = np.ptp(values) / 255
    arrays = {"q": levels, "q.step": step, "q.zero": np.rint(-values.min() / step)}
    assert compare(demo, x, arrays)
    assert compare(demo, x, arrays | {"q.step": step * 1.5}).first_wrong_op == "model.1.act"


def test_what_ports_end_with_is_known(demo, x, maps):
    output = np.asarray(demo.forward(x))
    arrays = dict(enumerate([*demo.forward(x, raw=True), 1 / (1 + np.exp(-maps["model.22.cv3.0.2"])), output[0].T, x]))
    report = compare(demo, x, arrays)
    assert report.passed and {check.file for check in report.checks} == set("012345"), report


def test_a_name_that_we_know_wins(demo, x, maps):
    report = compare(demo, x, {"model.2.m.0.cv1.act": maps["model.2.m.0.cv2.act"]})
    assert report.first_wrong_op == "model.2.m.0.cv1.act"


def test_what_fits_nothing_or_two_ops_equally_is_never_part_of_a_pass(demo, x, maps, tmp_path):
    sound, shape = {"a": maps["model.0.act"]}, maps["model.1.act"].shape
    assert np.array_equal(maps["model.9.m_2"], maps["model.9.m_3"])
    for array, reason in [
        (np.random.default_rng(0).random(shape), "resembles no map"),
        (np.zeros(shape), "resembles no map"),
        (np.ones(1237), "has the size of no map"),
        (maps["model.9.m_3"], "model.9.m_2 and model.9.m_3 equally"),
    ]:
        report = compare(demo, x, sound | {"b": array})
        assert not report.passed and [check.file for check in report.checks] == ["a"]
        assert reason in report.unmatched[0]
    np.save(tmp_path / "a.npy", sound["a"])
    (tmp_path / "run.log").touch()
    assert compare(demo, x, tmp_path)
    (tmp_path / "b.dat").touch()
    assert "b.dat" in compare(demo, x, tmp_path).unmatched[0]


def test_one_nan_is_blamed_on_its_own_map(demo, x, maps):
    spoiled = maps["model.1.act"].copy()
    spoiled[0, 0, 0, 0] = np.nan
    assert compare(demo, x, {"a": spoiled, "b": maps["model.3.act"]}).first_wrong_op == "model.1.act"


@given(st.floats(1e-3, 10), st.integers(-128, 255))
def test_a_scale_is_found_though_some_values_are_wrong(step, zero):
    levels = np.random.default_rng(0).integers(0, 256, 1000).astype(float)
    values = (levels - zero) * step
    values[:50] = values[50:100]
    assert fit_scale(levels, values) == pytest.approx((step, zero), rel=5e-3, abs=0.2)


@given(st.integers(0, 100), st.floats(1e-2, 100))
def test_widened_values_still_show_their_type(seed, size):
    values = (np.random.default_rng(seed).standard_normal(500) * size).astype(np.float32)
    assert precision_of((values.view(np.uint32) & 0xFFFF0000).view(np.float32)).name == "bfloat16"
    for kind, name in zip(KINDS, ("float32", "float16", "int8"), strict=True):
        assert precision_of(rounded(values, kind)[1].astype(np.float32)).name == name
