"""Lines from scripts for Ultralytics: idioms, callbacks, and the advice for what is lacking."""

import pickle

import numpy as np
import pytest

import npyolo
from npyolo import YOLO
from npyolo.demo import MODEL
from npyolo.predict.callbacks import EVENTS
from tests.model.scenes import SIZE, rows, scene


@pytest.fixture
def own():
    model = YOLO(MODEL, "v8", verbose=False)
    model.imgsz = SIZE
    return model


def test_what_a_script_says_of_a_model(own, tmp_path):
    assert (own.device.type, own.to("numpy").device.type, own.overrides["task"]) == ("cpu", "cpu", "detect")
    with pytest.warns(UserWarning, match="is a detect model"):
        assert YOLO(MODEL, task="segment").task == "detect"
    with pytest.warns(UserWarning, match="float32"):
        assert own.half().float().to("cpu") is own
    assert own.predictor.save_dir is None
    results = own(scene().image, imgsz=str(SIZE), tracker="bytetrack.yaml", save=True, project=tmp_path)
    assert rows(results) == rows(own(scene().image)) and own.predictor.save_dir == tmp_path / "predict"


def test_sorting_and_integers_answer_as_torch_does():
    boxes = npyolo.Boxes([[0, 0, 5, 5, score, cls] for cls, score in enumerate([0.25, 0.75, 0.5])], (9, 9))
    values, indices = boxes.conf.sort(descending=True)
    assert values.tolist() == np.sort(boxes.conf)[::-1].tolist() == [0.75, 0.5, 0.25] and indices.tolist() == [1, 2, 0]
    assert boxes.conf.tolist() == [0.25, 0.75, 0.5]
    two = boxes.cls.int()[2]
    assert two.cpu().numpy() == two.float().item() == pickle.loads(pickle.dumps(two)) == 2
    assert ("abc"[two], {2: "c"}[two], f"{two}", repr(two)) == ("c", "c", "2", repr(np.int32(2)))


@pytest.mark.parametrize(
    "line, advice",
    [
        ("model.tune()", r"docs/ultralytics\.md"),
        ("model(scene().image)[0].boxes.conf.softmax(0)", r"torch\.from_numpy"),
    ],
)
def test_a_member_that_is_lacking_says_what_to_use(own, line, advice):
    with pytest.raises(AttributeError, match=advice):
        eval(line, {"model": own, "scene": scene})


def test_every_public_name_imports():
    assert all(getattr(npyolo, name).__name__ == name for name in npyolo.__all__)


def test_callbacks_come_in_order_and_see_each_batch(own):
    pictures, seen = [scene(seed).image for seed in range(3)], []
    expected = rows(own(pictures))
    for event in EVENTS:
        own.add_callback(event, lambda p, event=event: seen.append((event.removeprefix("on_predict_"), p.seen)))
    own.add_callback("on_predict_batch_end", lambda p: setattr(p, "results", zip(p.results, p.batch[1], strict=True)))
    results, images = zip(*own(pictures, batch=2), strict=True)
    assert rows(results) == expected and all(map(np.array_equal, images, pictures))
    batches = [[("batch_start", a), ("postprocess_end", a), ("batch_end", b)] for a, b in ((0, 2), (2, 3))]
    assert seen == [("start", 0), *batches[0], *batches[1], ("end", 3)]
    own.clear_callback("on_predict_batch_end")
    assert rows(own(pictures)) == expected and seen[-1] == ("end", 3)
    own.reset_callbacks()
    seen.clear()
    assert rows(pickle.loads(pickle.dumps(own))(pictures)) == rows(own(pictures)) and not seen


def test_what_a_callback_removes_is_neither_tracked_nor_saved(own, tmp_path):
    def best_only(predictor):
        predictor.results = [result[:1] for result in predictor.results]

    ids = []
    assert len(own(scene().image)[0]) > 1
    own.add_callback("on_predict_postprocess_end", best_only)
    own.add_callback("on_predict_batch_end", lambda p: ids.append(p.results[0].boxes.id.tolist()))
    own.track([scene().image] * 2, save_txt=True, project=tmp_path)
    assert ids == [[1], [1]] and [len(path.read_text().splitlines()) for path in tmp_path.rglob("*.txt")] == [1, 1]


def test_a_callback_can_replace_a_picture(own):
    expected = rows(own(scene(1).image))
    own.add_callback("on_predict_batch_start", lambda p: p.batch[1].__setitem__(0, scene(1).image))
    assert rows(own(scene(0).image)) == expected


@pytest.mark.filterwarnings("ignore:half=True")
def test_quantize_takes_ultralytics_words(own):
    options = [own.options({"quantize": word}) for word in ("int8", "w8a8", "FP16", "16", "fp32", "w32a32", 32)]
    assert [8 if one.int8 else 16 if one.half else 32 for one in options] == [8, 8, 16, 16, 32, 32, 32]
    with pytest.raises(ValueError, match="not supported"):
        own.options({"quantize": "w8a16"})


def test_a_second_run_replaces_its_labels(own, tmp_path):
    for _ in range(2):
        (result,) = own(scene().image, save_txt=True, save_dir=tmp_path)
    assert len((tmp_path / "labels" / "image0.txt").read_text().splitlines()) == len(result) > 0


def test_a_callback_can_tell_the_sources_apart(own):
    sources = []
    own.add_callback("on_predict_postprocess_end", lambda p: sources.extend(result.source for result in p.results))
    assert [result.source for result in own([scene().image] * 3, batch=2)] == sources == [0, 1, 2]


@pytest.mark.parametrize("left", [[], [None]])
def test_a_callback_must_leave_a_result_to_track_and_save(own, left):
    own.add_callback("on_predict_postprocess_end", lambda p: setattr(p, "results", left))
    with pytest.raises(ValueError, match="one Results for each picture"):
        own(scene().image)


def test_an_event_that_never_comes_is_refused(own):
    with pytest.raises(ValueError, match="only the events of a prediction"):
        own.add_callback("on_val_end", print)
    with pytest.raises(TypeError, match="function"):
        own.add_callback("on_predict_end", None)


@pytest.mark.parametrize("layers", [[-1], [999], [], "3", [1.5]])
def test_embed_refuses_what_is_no_layer(own, layers):
    with pytest.raises(ValueError, match="indices of layers"):
        own.embed(scene().image, stream=True, embed=layers)
