"""The YOLO class: opening, arrays in and out, and the members that Ultralytics' scripts use."""

from dataclasses import replace

import numpy as np
import pytest

from npyolo import YOLO, ModelError
from npyolo.demo import MODEL, NAMES, make_scene
from npyolo.vision.crop import Recipe
from npyolo_convert import Checkpoint, Module, load, save
from npyolo_kernels import reference
from tests.model.scenes import SIZE, rows, scene


@pytest.fixture
def x(model):
    return model.preprocess(scene().image, imgsz=SIZE)


def test_what_a_script_for_ultralytics_asks(capsys):
    model = YOLO(MODEL, "detect")
    assert model.to("cpu").fuse().eval() is model
    assert model.task == "detect" and model.model.names == model.names == dict(enumerate(NAMES))
    assert f"{model.info().parameters:,} parameters" in capsys.readouterr().out
    model.model.names = dict(enumerate("abcd"))
    model.overrides["max_det"] = 1
    (result,) = model(scene().image, imgsz=SIZE)
    assert len(result) == 1 and result.summary()[0]["name"] in "abcd"
    with pytest.raises(NotImplementedError, match="Ultralytics"):
        model.train(data="data.yaml")
    assert model.model.stride.tolist() == [8, 16, 32] and model.ckpt_path == str(MODEL)


def test_export_writes_a_bundle_and_no_other_format(model, tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr("npyolo.bundle.export", lambda *arguments: calls.append(arguments))
    assert model.export(tmp_path, target="aarch64") == str(tmp_path)
    for arguments in ({}, {"format": "onnx"}, {"out": tmp_path, "format": "ncnn"}):
        with pytest.raises(NotImplementedError, match="--out DIR"):
            model.export(**arguments)
    with pytest.raises(ValueError, match="untrained"):
        YOLO("yolov8n-cls.yaml").export(tmp_path)
    assert [(stored.network, *rest) for stored, *rest in calls] == [
        (model.checkpoint.network, tmp_path, "aarch64", None)
    ]


@pytest.mark.parametrize(
    "arguments, words",
    [
        ({"nc": 3}, "YAML"),
        ({"threads": 0}, "threads"),
        ({"device": "mps"}, "mps"),
        ({"ops": {"conv2d": reference.conv2d}, "device": "cuda"}, 'ops= calls a Python function.*device="cpu"'),
    ],
)
def test_a_bad_setting_is_refused_on_opening(arguments, words):
    with pytest.raises(ValueError, match=words):
        YOLO(MODEL, **arguments)


def test_names_must_match_the_head(tmp_path):
    save(replace(load(MODEL), names={0: "only"}), tmp_path / "odd.npz")
    with pytest.raises(ModelError, match="4 classes"):
        YOLO(tmp_path / "odd.npz")


def test_a_yaml_is_untrained_until_it_is_loaded(tmp_path):
    model = YOLO("yolov8n.yaml", nc=2, device="numpy")
    zeros = np.zeros((1, 3, 64, 64), np.float32)
    assert model.forward(zeros).shape == (1, 6, 84)
    with pytest.raises(ValueError, match=r"untrained.*\.load"):
        model(scene().image)
    other = replace(model.checkpoint, names={0: "cat", 1: "dog"}, imgsz=(64, 64))
    save(other, tmp_path / "weights.npz")
    assert model.load(tmp_path / "weights.npz") is model
    assert model(scene().image)[0].names == other.names


def test_the_device_of_one_call_is_not_kept(model):
    on_numpy, on_cpu = (model(scene().image, imgsz=SIZE, device=device)[0] for device in ("numpy", None))
    np.testing.assert_allclose(on_numpy.boxes.data, on_cpu.boxes.data, atol=0.05)
    assert model.device == "cpu" and model.runner is not model.runner_for("numpy")


def test_forward_and_its_raw_maps(model, x):
    y, maps = model.forward(x), model.forward(x, raw=True)
    assert [level.shape for level in maps] == [(1, 68, 16, 20), (1, 68, 8, 10), (1, 68, 4, 5)]
    logits = np.concatenate([level[:, 64:].reshape(1, 4, -1) for level in maps], axis=2)
    np.testing.assert_allclose(y[:, 4:], 1 / (1 + np.exp(-logits)), atol=1e-5)
    np.testing.assert_array_equal(model.forward(np.concatenate([x[..., ::-1], x]))[1], y[0])


def test_the_reference_keeps_float64(x):
    assert YOLO(MODEL, device="numpy").forward(x.astype(np.float64)).dtype == np.float64


@pytest.mark.parametrize(
    "shape, dtype, words",
    [
        ((1, 3, 64, 64), np.uint8, "preprocess"),
        ((64, 64, 3), np.float32, r"\(N, 3, H, W\).*\(64, 64, 3\)"),
        ((1, 64, 64, 3), np.float32, r"\(N, 3, H, W\)"),
        ((0, 3, 64, 64), np.float32, r"\(N, 3, H, W\)"),
        ((1, 3, 64, 70), np.float32, "multiples of 32"),
        ((1, 3, 32, 1 << 14), np.float32, "limit"),
    ],
)
def test_forward_refuses_other_arrays(model, shape, dtype, words):
    with pytest.raises(ValueError, match=words):
        model.forward(np.zeros(shape, dtype))


def test_trace_gives_what_the_layers_give(model, x):
    layers, ops = model.trace(x), model.trace(x, ops=True)
    assert list(layers) == list(range(22))
    np.testing.assert_allclose(model.layers[9](layers[8]), layers[9], atol=1e-4)
    np.testing.assert_array_equal(layers[11], np.concatenate([layers[10], layers[6]], axis=1))
    np.testing.assert_allclose(reference.silu(ops["model.0.bn"]), layers[0], atol=1e-4)
    assert ops["model.22.cv3.0.2"].shape == (1, 4, 16, 20)


def test_preprocess_makes_a_batch_only_of_one_size(model):
    pictures = [scene().image, scene(1, (SIZE, 96)).image]
    assert model.preprocess(pictures, imgsz=SIZE, rect=False).shape == (2, 3, SIZE, SIZE)
    with pytest.raises(ValueError, match="rect=False"):
        model.preprocess(pictures, imgsz=SIZE)


def test_your_own_kernel_runs_in_the_network(model):
    calls = []

    def mine(*arguments, **options):
        calls.append(arguments[0].shape)
        return reference.conv2d(*arguments, **options)

    (result,) = YOLO(MODEL, device="numpy", ops={"conv2d": mine})(scene().image, imgsz=SIZE)
    assert calls[0] == (1, 3, 128, SIZE) and len(calls) > 60
    assert rows([result]) == rows(model(scene().image, imgsz=SIZE, device="numpy"))


def test_after_warmup_nothing_is_left_to_plan():
    model = YOLO(MODEL).warmup((128, SIZE), imgsz=SIZE)
    model(scene().image, imgsz=SIZE)
    plans = model.runner.prepare.cache_info()
    assert (plans.misses, plans.hits) == (1, 1)


def test_a_classifier_has_no_boxes_and_takes_no_tiles(shared):
    model = YOLO(shared / "models" / "weather-yolov8n-cls.pt")
    (result,) = model(shared / "images" / "zidane.jpg")
    assert sorted(result.names.values()) == ["cloudy", "rain", "shine", "sunrise"] and result.boxes is None
    with pytest.raises(ValueError, match="classifier"):
        model(result.orig_img, tile=64)


@pytest.mark.parametrize(
    "transforms, words",
    [
        ("text", "damaged"),
        ([{"kind": "Normalize", "mean": [0, 0], "std": [1, 1, 1]}], "damaged"),
        ([{"kind": "Normalize", "mean": [0, 0, 0], "std": [1, 0, 1]}], "positive deviation"),
        ([{"kind": "Resize", "size": 64, "interpolation": "bicubic"}], "forward"),
        ([{"kind": "Grayscale"}], "Grayscale"),
    ],
)
def test_stored_transforms_that_we_cannot_follow_are_an_error(transforms, words):
    with pytest.raises(ModelError, match=words):
        Recipe.of(Checkpoint(Module("ClassificationModel", {"transforms": transforms}), {}))


def test_overrides_are_the_defaults_of_every_call():
    model, picture = YOLO(MODEL, verbose=False), np.zeros((90, 90, 3), np.uint8)
    model.overrides |= {"imgsz": 64, "hide_labels": True, "nms": False}
    assert model.preprocess(picture).shape[2:] == model.info(verbose=False).imgsz == (64, 64)
    assert model.preprocess(picture, 32).shape[2:] == (32, 32)
    options = model.options({"show_labels": True, "end2end": None, "imgsz": None})
    assert (options.style.labels, options.nms, options.imgsz) == (True, False, 64)


@pytest.mark.parametrize("name", ["hide_labels", "end2end", "save", "stream", "persist"])
def test_the_text_false_is_never_true(model, name):
    with pytest.raises(TypeError, match=f"{name} must be True"):
        model.track(np.zeros((9, 9, 3), np.uint8), **{name: "False"})


def test_an_attribute_that_looks_like_a_setting_works_or_is_refused():
    model, picture = YOLO(MODEL, verbose=False), make_scene(0).image
    expected = model(picture, classes=[1], imgsz=256)[0].boxes.data.tolist()
    model.classes, model.imgsz, model.threads, model.note = [1], 256, 1, "mine"
    model.names = list("abcd")
    assert model(picture)[0].boxes.data.tolist() == expected != []
    assert (model.classes, model.runner.backend.threads, model.names[3], model.note) == ([1], 1, "d", "mine")
    for line in (
        *("model.confidence = 0.5", "model.iou_thres = 0.5", "model.trackers = []", "model.conf = 50"),
        *("model.predictor = 1", "model.predictor.trackers = []", "model.names = ['a']", "model.device = 'mps'"),
    ):
        with pytest.raises((AttributeError, TypeError, ValueError)):
            exec(line)


@pytest.mark.parametrize("device", ["cpu", "numpy"])
def test_memory_is_checked_at_the_real_size(tmp_path, device):
    rows = "".join(f"- [-1, 1, Conv, [{c}, 3, 2]]\n" for c in (1024, 8, 8))
    (tmp_path / "wide.yaml").write_text(f"nc: 1\nbackbone:\n{rows}head:\n- [[2], 1, Detect, [nc]]\n")
    model = YOLO(tmp_path / "wide.yaml", device=device)
    with pytest.raises(ValueError, match=r"at 2560x2560 this network needs \d+\.\d GiB .* limit is 4 GiB"):
        model.forward(np.zeros((1, 3, 2560, 2560), np.float32))
