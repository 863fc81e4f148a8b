"""`predict`: its arguments, its errors, and the way that it works through a source."""

import pickle
import shutil
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from npyolo import YOLO, nms
from npyolo.demo import MODEL, NAMES, make_scene
from npyolo_convert.limits import MAX_IMGSZ
from tests.model.scenes import SIZE, rows, scene, write_scenes


@pytest.mark.parametrize("zoom", [1, 3])
def test_boxes_lie_on_the_shapes_in_the_pictures_own_pixels(model, zoom):
    truth = scene(shape=(100, SIZE))
    (result,) = model(truth.image.repeat(zoom, 0).repeat(zoom, 1), imgsz=SIZE, conf=0.5)
    assert len(result) == len(truth.boxes) > 0
    for box, label in zip(truth.boxes, truth.classes, strict=True):
        errors = np.abs(result.boxes.xyxy.numpy() / zoom - box).max(axis=1)
        assert errors.min() < 4 and result.boxes.cls[errors.argmin()] == label
    assert set(result.speed) == {"preprocess", "inference", "postprocess"} and min(result.speed.values()) > 0


@pytest.mark.parametrize("conf", [0.001, 0.25])
def test_predict_is_preprocess_forward_and_nms(model, conf):
    x = model.preprocess(scene().image, imgsz=SIZE)
    np.testing.assert_array_equal(x[0], scene().image[..., ::-1].transpose(2, 0, 1) / np.float32(255), strict=True)
    (expected,) = nms(model.forward(x), conf)
    expected[:, :4] = expected[:, :4].clip(0, [SIZE, 128] * 2)
    np.testing.assert_allclose(model(scene().image, imgsz=SIZE, conf=conf)[0].boxes.data, expected, atol=1e-3)


@pytest.mark.parametrize("shape", [(1, 1), (1, 2000), (2000, 1)])
def test_tiny_and_thin_pictures_give_a_normal_result(model, shape):
    (result,) = model(np.full((*shape, 3), 114, np.uint8), imgsz=64)
    assert result.orig_shape == shape and result.boxes.data.shape == (0, 6)


def test_a_result_does_not_depend_on_its_batch(model):
    pictures = [scene(seed, shape).image for seed, shape in enumerate([(128, SIZE), (SIZE, 96)] * 2 + [(128, SIZE)])]
    alone = [rows(model(picture, imgsz=SIZE))[0] for picture in pictures]
    assert all(alone) and rows(model(pictures, imgsz=SIZE, batch=4)) == alone


def test_classes_by_index_or_name(model):
    picture = scene().image
    (everything,) = model(picture, imgsz=SIZE)
    label = int(everything.boxes.cls[0])
    expected = rows([everything[everything.boxes.cls == label]])
    assert len(expected[0]) < len(everything)
    for classes in (label, [label], np.array([label]), NAMES[label], {NAMES[label].upper()}, everything.boxes.cls[:1]):
        assert rows(model(picture, imgsz=SIZE, classes=classes)) == expected


@pytest.mark.parametrize(
    "arguments, error, words",
    [
        ({"conf": 25}, ValueError, "conf=0.25"),
        ({"conf": float("nan")}, ValueError, "from 0 to 1"),
        ({"conf": "0.5"}, TypeError, "conf must be a number"),
        ({"iou": -1}, ValueError, "iou"),
        ({"max_det": 0}, ValueError, "max_det"),
        ({"batch": 1.5}, TypeError, "batch"),
        ({"save": "False"}, TypeError, "True or False"),
        ({"confidence": 0.5}, TypeError, "no argument 'confidence'.*'conf'"),
        ({"classes": [4]}, ValueError, "0 to 3"),
        ({"classes": -1}, ValueError, "0 to 3"),
        ({"classes": "circel"}, ValueError, "did you mean 'circle'"),
        ({"classes": [None]}, TypeError, "indices or names"),
        ({"imgsz": 0}, ValueError, "imgsz"),
        ({"imgsz": MAX_IMGSZ + 1}, ValueError, str(MAX_IMGSZ)),
        ({"imgsz": (64, 64, 3)}, TypeError, "height, width"),
        ({"imgsz": "big"}, ValueError, "a size such as"),
        ({"tile": 64, "overlap": 1}, ValueError, "overlap"),
        ({"augment": True}, ValueError, "tile="),
        ({"quantize": 4}, ValueError, "32 bits, or in 8"),
        ({"device": "mps"}, ValueError, '"cpu"'),
        ({"channels": "hsv"}, ValueError, "channels"),
    ],
)
def test_a_bad_argument_is_refused_at_the_call(model, arguments, error, words):
    with pytest.raises(error, match=words):
        model(scene().image, stream=True, **arguments)


def test_no_source_is_an_error(model):
    with pytest.raises((TypeError, ValueError), match="None"):
        model.predict()


def test_ultralytics_defaults_are_accepted_and_arguments_do_not_persist(model):
    plain = rows(model(scene().image, imgsz=SIZE))
    assert rows(model(scene().image, imgsz=SIZE, max_det=1)) == [plain[0][:1]]
    defaults = {"conf": None, "nms": None, "augment": False, "visualize": False, "embed": None, "device": "cpu"}
    assert rows(model.predict(source=scene().image, imgsz=[SIZE], half=False, max_det=10**30, **defaults)) == plain


def test_older_spellings_and_save_dir(model, tmp_path):
    old = {"line_thickness": 5, "hide_conf": True, "hide_labels": False, "boxes": True}
    (result,) = model(scene().image, imgsz=SIZE, save=True, save_dir=tmp_path / "out", **old)
    result.save(tmp_path / "expected.jpg", line_width=5, conf=False)
    assert (tmp_path / "out" / "image0.jpg").read_bytes() == (tmp_path / "expected.jpg").read_bytes()


def test_a_models_calls_save_into_one_folder_and_lose_nothing(tmp_path):
    def save(model, path):
        return Path(model(path, imgsz=32, save=True, project=tmp_path / "runs")[0].save_dir)

    model, (first, second) = YOLO(MODEL, verbose=False), write_scenes(tmp_path, 2)
    folder = save(model, first)
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(save, [model] * 8, [second] * 8)) == {folder}
    assert len(list(folder.iterdir())) == 9
    assert save(pickle.loads(pickle.dumps(model)), first).name == "predict-2"
    shutil.rmtree(folder)
    assert [path.name for path in save(model, first).iterdir()] == ["000.jpg"]


def test_half_says_once_that_it_runs_in_float32():
    model = YOLO(MODEL, verbose=False)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        results = [rows(model(scene().image, imgsz=SIZE, half=half)) for half in (True, True, False)]
    assert results[0] == results[2] and ["float32" in str(warning.message) for warning in caught] == [True]


def test_imgsz_rounds_up_with_a_warning(model):
    with pytest.warns(UserWarning, match="128x160"):
        assert model.preprocess(scene().image, imgsz=(100, 150), rect=False).shape == (1, 3, 128, 160)


def test_verbose_prints_a_line_on_standard_error(model, capsys):
    (result,) = model(scene().image, imgsz=SIZE, verbose=True)
    out, err = capsys.readouterr()
    assert not out and err.startswith(f"image 1/1 image0.jpg: {result.verbose()}") and err.endswith("ms\n")


def test_a_stream_is_lazy_and_takes_a_generator_on_the_callers_thread(model):
    taken = []

    def camera():
        while True:
            taken.append(threading.current_thread())
            yield scene().image

    stream = model(camera(), stream=True, imgsz=SIZE)
    assert not taken
    assert next(stream) and taken == [threading.current_thread()]


@pytest.mark.parametrize("stream", [False, True])
def test_a_folder_is_done_and_saved_in_order(model, tmp_path, stream):
    paths = write_scenes(tmp_path / "in", 6)
    results = []
    for result in model(tmp_path / "in", stream=stream, imgsz=SIZE, save=True, save_txt=True, project=tmp_path):
        labels = tmp_path / "predict" / "labels" / f"{len(results):03}.txt"
        assert len(labels.read_text().splitlines()) == len(result) and result.save_dir == str(tmp_path / "predict")
        results.append(result)
    assert [result.path for result in results] == list(map(str, paths))
    assert rows(results) == [rows(model(scene(seed).image, imgsz=SIZE))[0] for seed in range(6)]
    assert len(list((tmp_path / "predict").glob("*.jpg"))) == 6


def test_pictures_before_an_unreadable_one_are_not_lost(model, tmp_path):
    write_scenes(tmp_path, 4)[2].write_bytes(b"not a picture")
    stream = model(tmp_path, stream=True, imgsz=SIZE, batch=4)
    assert next(stream) and next(stream)
    with pytest.raises((OSError, ValueError), match=r"002\.png"):
        next(stream)


def test_an_abandoned_stream_leaves_no_reader(model, tmp_path):
    write_scenes(tmp_path, 8)
    stream = model(tmp_path, stream=True, imgsz=SIZE, batch=1)
    next(stream)
    (reader,) = [thread for thread in threading.enumerate() if thread.name == "npyolo-read"]
    stream.close()
    reader.join(30)
    assert not reader.is_alive()


def test_tiles_find_what_the_whole_picture_is_too_small_for(model):
    truth = make_scene(1, (640, 640), count=10, scale=1)
    whole, tiled = (model(truth.image, imgsz=128, conf=0.5, tile=tile)[0] for tile in (None, 128))

    def found(result):
        return (np.abs(result.boxes.xyxy.numpy()[:, None] - truth.boxes) < 5).all(axis=2).any(axis=0).sum()

    assert found(whole) < 5 and found(tiled) >= 9


@pytest.mark.parametrize("kind", ["pillow", "file", "generator"])
def test_no_kind_of_input_is_overwritten_by_an_earlier_one_of_its_name(model, tmp_path, kind):
    (outer,), (inner,) = write_scenes(tmp_path, 1), write_scenes(tmp_path / "sub", 1)
    paths = [path.rename(path.with_suffix(".jpg")) for path in (inner, outer)]
    before = paths[1].read_bytes()
    with ExitStack() as stack:
        opener = Image.open if kind == "pillow" else partial(open, mode="rb")
        source = iter(paths) if kind == "generator" else [stack.enter_context(opener(path)) for path in paths]
        model(source, imgsz=SIZE, save=True, save_dir=tmp_path)
    assert paths[1].read_bytes() == before and len(list(tmp_path.glob("*.jpg"))) == 3


@pytest.mark.parametrize("tile", [48, 640])
@pytest.mark.parametrize("max_det", [1, 2])
def test_with_tiles_max_det_only_shortens_the_result(model, tile, max_det):
    for seed in range(6):
        predict = partial(model, scene(seed).image, imgsz=64, tile=tile, conf=0.05)
        assert rows(predict(max_det=max_det)) == [rows(predict())[0][:max_det]]
