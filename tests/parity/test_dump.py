"""`npyolo trace`, and `compare --against DIR` on the dumps that a port would write."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

from npyolo import YOLO, compare
from npyolo.cli import main
from npyolo.demo import MODEL
from npyolo.parity.trace import file_of, write_trace
from npyolo.predict.options import Options
from npyolo_kernels import reference
from tests.parity.faults import zero_padded_pool


@pytest.fixture(scope="module")
def model():
    return YOLO(MODEL, device="numpy")


@pytest.fixture(scope="module")
def picture(tmp_path_factory):
    path = tmp_path_factory.mktemp("picture") / "noise.png"
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)).save(path)
    return path


@pytest.fixture(scope="module")
def trace(picture, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trace") / "new" / "folder"
    assert main(["trace", str(MODEL), str(picture), "--out", str(folder), "--imgsz", "64"]) == 0
    return folder


@pytest.fixture
def port(trace, tmp_path):
    """Writes some of the trace's arrays, changed, as a port's dump."""
    shutil.copy(trace / "input.npy", tmp_path)

    def write(name, change=np.asarray, to=None):
        np.save(tmp_path / f"{to or name}.npy", change(np.load(trace / f"{name}.npy")))
        return tmp_path

    return write


def nhwc(array):
    return np.moveaxis(array, 1, -1)


def test_a_trace_passes_with_every_file_judged(model, trace):
    report = compare(model, against=trace)
    assert report.passed, report
    judged = {file_of(check.name.partition(":")[0]) for check in report.checks}
    assert judged == {path.name for path in trace.glob("*.npy")} - {"input.npy"}
    assert min(check.cosine for check in report.checks) > 0.999999


def test_the_files_are_enough_to_redo_each_convolution(trace):
    ops = json.loads((trace / "trace.json").read_text())
    folded = {op["inputs"][0]: op["name"] for op in ops if op["op"] == "BatchNorm"}
    convs = [op for op in ops if op["op"] == "Conv"]
    assert len(convs) == 63
    for op in convs:
        name = op["name"]
        names = op["inputs"][0], f"{name}.weight", f"{name}.bias", folded.get(name, name)
        x, weight, bias, expected = (np.load(trace / file_of(name)) for name in names)
        y = reference.conv2d(x, weight, bias, op["stride"], op["padding"], op["dilation"], op["groups"])
        np.testing.assert_allclose(y, expected, rtol=0, atol=2e-5 * np.abs(expected).max())


@pytest.mark.parametrize("config", ["yolov8n-seg", "yolov8n-pose", "yolov8n-obb", "yolov8n-cls"])
def test_each_task_can_be_traced_and_judged(config, tmp_path):
    model = YOLO(f"{config}.yaml", device="numpy", nc=2)
    write_trace(model.loaded(), tmp_path, np.random.default_rng(0).random((1, 3, 32, 32)), Options())
    assert compare(model, against=tmp_path).passed
    output = np.load(tmp_path / "output.npy")
    output[:, -1] += 1
    np.save(tmp_path / "output.npy", output)
    last = {"segment": "coefficients", "pose": "visibility", "obb": "angles", "classify": "probabilities"}[model.task]
    assert compare(model, against=tmp_path).first_wrong_op == f"output: {last}"


@pytest.mark.parametrize("layout", [np.asarray, nhwc, lambda a: a[0], lambda a: nhwc(a)[0], lambda a: a.astype(">f8")])
def test_any_layout_will_do_even_where_the_shape_does_not_tell(model, trace, port, layout):
    assert np.load(trace / "model.1.act.npy").shape == (1, 16, 16, 16)
    for name in ("input", "model.0.act", "model.1.act", "output"):
        folder = port(name, layout)
    report = compare(model, against=folder)
    assert report.passed and len(report.checks) == 4, report


def test_a_port_may_fold_batchnorm_and_use_the_names_of_blocks(model, port):
    port("model.0.bn", to="model.0.conv")
    port("model.1.conv.weight", nhwc)
    port("model.2.cv1.act", to="model.2.cv1")
    report = compare(model, against=port("model.2.cv2.act", to="model.2"))
    assert report.passed, report
    assert [check.note for check in report.checks] == ["with BatchNorm folded in", "channels last", "", ""]


def test_the_first_wrong_op_is_named_in_running_order(model, picture, tmp_path):
    write_trace(
        YOLO(MODEL, device="numpy", ops={"max_pool2d": zero_padded_pool}).loaded(), tmp_path, picture, Options(imgsz=64)
    )
    ops = json.loads((tmp_path / "trace.json").read_text())
    assert compare(model, against=tmp_path).first_wrong_op == next(op["name"] for op in ops if op["op"] == "MaxPool")


def test_float16_needs_no_tolerance_and_a_tolerance_keeps_the_units(model, trace, port):
    folder = port("model.4.cv2.act", np.float16)
    assert compare(model, against=folder)
    assert not compare(model, against=folder, tolerance=1e-5)
    port("output", lambda y: np.concatenate([y[:, :2] + 8, y[:, 2:]], axis=1))
    failure = compare(model, against=folder, tolerance=1e-2).first_failure
    assert (failure.name, failure.kind) == ("output: boxes", "pixels")
    assert failure.accumulated.error == pytest.approx(8, abs=1e-2)
    assert failure.accumulated.limit == pytest.approx(np.load(trace / "output.npy")[:, :4].max() / 100, rel=1e-3)


def test_every_file_of_an_int8_trace_is_judged(picture, tmp_path):
    fast = YOLO(MODEL).quantize()
    write_trace(fast.loaded(), tmp_path, picture, Options(imgsz=64))
    report = compare(fast, against=tmp_path)
    assert report.passed, report
    judged = {file_of(check.name.partition(":")[0]) for check in report.checks}
    assert judged == {path.name for path in tmp_path.glob("*.npy")} - {"input.npy"}
    spoiled = ["model.0.act.levels", "model.3.conv.weight", "model.3.conv.scale", "model.5.act.step"]
    for name in spoiled:
        np.save(tmp_path / file_of(name), np.load(tmp_path / file_of(name)) * 0)
    assert {check.name for check in compare(fast, against=tmp_path).checks if not check.passed} >= {*spoiled}


def test_wrong_preprocessing_shows_when_the_picture_is_named(model, picture, port):
    port("model.0.act")
    report = compare(model, picture, port("input", lambda x: x[:, ::-1]), imgsz=64)
    assert report.first_wrong_op == "input"


@pytest.mark.parametrize(("flag", "size"), [("--rect", (64, 96)), ("--no-rect", (96, 96))])
def test_a_ports_input_sets_the_size(model, picture, tmp_path, flag, size):
    wide, folder = tmp_path / "wide.png", tmp_path / "dump"
    Image.open(picture).crop((0, 0, 64, 35)).save(wide)
    assert main(["trace", str(MODEL), str(wide), "--out", str(folder), "--imgsz", "96", flag]) == 0
    report = compare(model, wide, folder)
    assert report.passed and report.shape[2:] == size
    (folder / "input.npy").unlink()
    assert main(["compare", str(MODEL), str(wide), "--against", str(folder), "--imgsz", "96", flag]) == 0


@pytest.mark.parametrize("name", ["model.0.act", "output"])
def test_a_wrong_shape_fails_with_both_shapes(model, trace, port, name):
    shape = np.load(trace / f"{name}.npy").shape
    failure = compare(model, against=port(name, lambda a: a[..., 1:])).first_failure
    assert failure.note == f"its shape is {(*shape[:-1], shape[-1] - 1)}, not {shape}"


def test_a_file_that_matches_nothing_is_reported_and_fails(port, capsys):
    port("model.0.act")
    folder = port("model.0.act", lambda a: a[..., 1:], to="conv_0")
    assert main(["compare", str(MODEL), "--against", str(folder)]) == 1
    assert "conv_0, of (1, 8, 32, 31), has the size of no map" in capsys.readouterr().out


@pytest.mark.parametrize("kind", [complex, object])
def test_what_is_not_numbers_is_an_error_that_names_the_file(model, port, kind):
    with pytest.raises(ValueError, match=r"model\.0\.act\.npy"):
        compare(model, against=port("model.0.act", lambda a: a.astype(kind)))


@pytest.mark.parametrize("length", [0, 20, 200])
def test_a_cut_file_is_an_error_that_names_it(model, port, length):
    path = port("model.0.act") / "model.0.act.npy"
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(ValueError, match=r"model\.0\.act\.npy is not a \.npy file"):
        compare(model, against=path.parent)


def test_a_dump_needs_an_input_and_something_to_judge(model, port, tmp_path):
    with pytest.raises(ValueError, match="no map to judge"):
        compare(model, against=tmp_path)
    (port("model.0.act") / "input.npy").unlink()
    with pytest.raises(ValueError, match=r"no input\.npy"):
        compare(model, against=tmp_path)


def test_a_trace_never_replaces_a_ports_files(model, picture, port):
    folder = port("model.0.act", np.zeros_like)
    with pytest.raises(FileExistsError, match="not a trace"):
        write_trace(model.loaded(), folder, picture, Options(imgsz=64))
    assert not np.load(folder / "model.0.act.npy").any()


def test_a_name_from_a_checkpoint_cannot_spell_a_path():
    assert not {"/", "\\", ":"} & set(file_of("../..\\c:x"))
