"""`fixed_camera=True` from end to end, with the bundled detector."""

import gc
import json
import pickle
import weakref

import numpy as np
import pytest

from npyolo import YOLO
from npyolo.cli import main
from npyolo.demo import MODEL, make_scene
from npyolo.engine.fixed import plans
from tests.media.clips import write_clip
from tests.model.scenes import SIZE, rows, scene

FIXED = {"imgsz": SIZE, "fixed_camera": True}


def walk(seed=0, count=12, pace=2):
    """One shape of another scene slides over the scene."""
    other = scene(seed + 1)
    left, top, right, bottom = other.boxes[0].astype(int)
    thing = other.image[top:bottom, left:right][:40, :40]
    for t in range(count):
        frame = scene(seed).image.copy()
        part = frame[4 : 4 + len(thing), t * pace % 120 :][:, : thing.shape[1]]
        part[...] = thing[:, : part.shape[1]]
        yield frame


def works(results):
    return [result.speed["work"] for result in results]


def assert_near(results, usual):
    """Each sure object of either run is in the other, with nearly its box and its score."""
    for pair in zip(results, usual, strict=True):
        for first, second in (pair, pair[::-1]):
            for row in first.boxes.data.numpy()[first.boxes.conf.numpy() > 0.6]:
                apart = np.abs(second.boxes.data.numpy() - row)
                assert ((apart[:, :4].max(axis=1) < 3) & (apart[:, 4] < 0.15) & (apart[:, 5] == 0)).any()


@pytest.mark.parametrize("settings", [{}, {"int8": True}, {"device": "numpy"}, {"tile": 96, "imgsz": 96}], ids=str)
def test_the_first_frame_gives_the_usual_bits_and_later_ones_take_less_work(model, settings):
    frames = list(walk(count=5))
    results, usual = model(frames, **FIXED | settings), model(frames, **{"imgsz": SIZE} | settings)
    assert rows(results)[0] == rows(usual)[0] != [] and "work" not in usual[0].speed
    assert works(results)[0] == 1 and 0 < max(works(results)[1:]) < 0.9
    assert_near(results, usual)


@pytest.mark.parametrize("name", ["yolov8n-seg", "yolov8n-pose", "yolov8n-obb", "yolov8n-cls"])
def test_every_task(name):
    model, frames = YOLO(f"{name}.yaml", verbose=False, nc=3), list(walk(count=3))
    model.trained = True
    results = model([*frames, *frames[-1:] * 50], conf=0.001, max_det=5, **FIXED)
    (usual,) = model(frames[-1], conf=0.001, max_det=5, imgsz=SIZE)
    assert results[-1].to_json() == usual.to_json() and works(results)[1] > 0 and works(results)[-1] == 0


@pytest.mark.parametrize("brightness", [1, 0.1])
def test_a_cut_or_another_size_gives_the_usual_bits(model, brightness):
    frames = [*walk(0, 3), *walk(2, 3), *(frame[:100] for frame in walk(2, 2))]
    frames = [(frame * brightness).astype(np.uint8) for frame in frames]
    results, usual = model(frames, conf=0, **FIXED), rows(model(frames, imgsz=SIZE, conf=0))
    assert [work >= 1 for work in works(results)] == [True, False, False] * 2 + [True, False]
    assert rows(results)[::3] == usual[::3] and all(usual)


@pytest.mark.parametrize("moving", [2, 30, 49])
def test_a_picture_that_stands_still_reaches_the_usual_bits_within_50_frames(model, moving):
    frames = list(walk(count=moving))
    results = model(frames + frames[-1:] * 52, **FIXED)
    assert rows(results)[moving + 48 :] == rows(model(frames[-1], imgsz=SIZE)) * 4 and works(results)[-1] == 0


@pytest.mark.parametrize("change", ["fade", "creep"])
def test_an_error_does_not_grow_over_thousands_of_frames(model, change, monkeypatch):
    """Even with no frame computed whole, which would hide it."""
    monkeypatch.setattr("npyolo.engine.fixed.camera.STALEST", 10**6)
    wide, count = make_scene(3, (64, 2200), count=30, scale=1, gap=6).image, 2000
    still = make_scene(5, (96, 96), count=2, scale=1, gap=6).image
    order = np.random.default_rng(0).random(still.shape)  # So that a few values fade in each frame.

    def frame(t):
        if change == "fade":
            return (still * (1 - 0.5 * t / count) + order).clip(0, 255).astype(np.uint8)
        return np.concatenate([still, np.pad(wide[:32, t : t + 96], ((64, 0), (0, 0), (0, 0)))])

    results = model(map(frame, range(count)), imgsz=192, fixed_camera=True)
    assert np.mean(np.array(works(results)) < 1) > 0.9
    assert_near(results[99::100], model([frame(t) for t in range(99, count, 100)], imgsz=192))
    assert all(len(result) for result in results)


def test_results_follow_from_that_cameras_frames_alone(tmp_path):
    door, yard, alone = list(walk(0)), list(walk(2)), YOLO(MODEL, verbose=False, threads=1)
    expected = [rows(alone.track(frame, persist="door", **FIXED)) for frame in door]
    model = YOLO(MODEL, verbose=False, threads=2)
    for frame, other, wanted in zip(door, yard, expected, strict=True):
        model.track(other, persist="yard", **FIXED)
        found = model.track(frame, persist="door", **FIXED)
        assert rows(found) == wanted
    assert works(found)[0] < 1 and len(pickle.dumps(model)) < len(pickle.dumps(YOLO(MODEL))) + 100_000
    clips = [write_clip(tmp_path / f"{n}.mp4", frames) for n, frames in enumerate((door, yard))]
    assert rows(model(clips, **FIXED)) == rows(alone(clips[0], **FIXED)) + rows(alone(clips[1], **FIXED))


def test_the_held_maps_go_when_their_camera_ends(tmp_path, monkeypatch):
    alive, make = weakref.WeakSet(), plans.KernelMaps.__init__
    monkeypatch.setattr(plans.KernelMaps, "__init__", lambda self, *given: alive.add(self) or make(self, *given))
    model, clip = YOLO(MODEL, verbose=False), write_clip(tmp_path / "a.mp4", list(walk(count=3)))
    gc.disable()
    try:
        assert [len(alive) for _ in model.track([clip, clip], stream=True, persist=True, **FIXED)] == [1] * 6
        assert not alive
        model.track(scene().image, persist=True, **FIXED)
        assert len(alive) == 1
        model.predictor = None
        assert not alive
    finally:
        gc.enable()


def test_int8_turns_to_float32_maps_as_usual(monkeypatch):
    monkeypatch.setattr("npyolo.quantize.recipe.SIGMAS", 1)
    model, frames = YOLO(MODEL, verbose=False).quantize(), list(walk(count=4))
    with pytest.warns(UserWarning, match="float32 maps"):
        results, usual = model(frames, **FIXED), model(frames, imgsz=SIZE)
    assert rows(results)[0] == rows(usual)[0] and works(results)[-1] < 1
    assert_near(results, usual)


def test_what_it_cannot_serve_is_said(model, monkeypatch):
    with pytest.warns(UserWarning, match="gains nothing on one picture"):
        model(scene().image, **FIXED)
    with monkeypatch.context() as patch, pytest.raises(ValueError, match="larger tiles"):
        patch.setattr("npyolo.predict.fixed.MAX_PLAN_BYTES", 1 << 20)
        model(list(walk(count=2)), tile=64, **FIXED)
    monkeypatch.setattr("npyolo.engine.runner.backend_for", lambda *_: None)
    with pytest.raises(ValueError, match="CPU only"):
        YOLO(MODEL)(list(walk(count=2)), device="cuda", **FIXED)


def test_the_commands(tmp_path, capsys):
    words = [str(MODEL), str(write_clip(tmp_path / "a.mp4", list(walk()))), "--fixed-camera", "--imgsz", str(SIZE)]
    assert main(["track", *words, "--json"]) == 0
    shares = [json.loads(line)["work"] for line in capsys.readouterr().out.splitlines()]
    assert main(["compare", *words, "--json"]) == 0
    trial = json.loads(capsys.readouterr().out)
    assert (trial["frames"], trial["lost"], trial["added"]) == (12, 0, 0) and trial["objects"] >= 24
    assert 0 < trial["drift"] < 0.03 and trial["work"] == pytest.approx(np.mean(shares)) and shares[0] == 1
    assert main(["profile", *words, "--html", str(tmp_path / "a.html")]) == 0
    assert f"12 frames did {trial['work']:.0%} of the work" in capsys.readouterr().out
    assert "16×20 maps" in (tmp_path / "a.html").read_text(encoding="utf-8")
