import copy
import csv
import io
import json
import math
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

from npyolo.media.frame import VideoInfo
from npyolo.results.containers import OBB, Boxes, Masks, Patches, Probs
from npyolo.results.results import Results

NAMES = {0: "cat", 1: "dog"}
ROWS = [[10, 20, 60, 70, 0.75, 1], [100, 10, 140, 30, 0.5, 0], [0, 0, 8, 8, 0.25, 1]]


def make(names=NAMES, path="a.jpg", **parts):
    return Results(np.zeros((100, 200, 3), np.uint8), str(path), names, **(parts or {"boxes": ROWS}))


def patches():
    return Patches((100, 200), np.array(ROWS, int)[:, :2], [np.ones((side, side), np.uint8) for side in (5, 4, 3)])


def test_box_formats():
    boxes = make().boxes
    assert boxes.xywh[0].tolist() == [35, 45, 50, 50]
    np.testing.assert_allclose(boxes.xyxyn[0], [0.05, 0.2, 0.3, 0.7])
    np.testing.assert_allclose(boxes.xywhn[0], [0.175, 0.45, 0.25, 0.5])
    assert boxes.data.dtype == boxes.xywhn.dtype == np.float32 and boxes.id is None and not boxes.is_track


def test_rotated_corners():
    obb = OBB([50, 40, 20, 10, math.pi / 2, 7, 0.5, 1], (100, 200))
    np.testing.assert_allclose(obb.xyxyxyxy, [[[45, 50], [55, 50], [55, 30], [45, 30]]], atol=1e-5)
    np.testing.assert_allclose(obb.xyxy, [[45, 30, 55, 50]], atol=1e-5)
    assert (int(obb.id), float(obb.conf), int(obb.cls)) == (7, 0.5, 1)


def test_a_tie_among_probabilities_goes_to_the_lower_class():
    probs = Probs([0.25, 0.5, 0.25])
    assert (probs.top1, probs.top5, float(probs.top1conf)) == (1, [1, 0, 2], 0.5)


def test_one_number_converts_like_a_number():
    box = make().boxes[0]
    assert (int(box.cls), float(box.conf), box.conf.item(), round(box.conf[0], 1)) == (1, 0.75, 0.75, 0.8)
    assert f"{box.conf[0]:.2f} {box.conf:.0%} {box.cls[0]}" == "0.75 75% 1.0"
    assert NAMES[box.cls[0]] == ["cat", "dog"][box.cls.int()] == "dog"
    assert json.dumps([box.xyxy[0].int().tolist(), round(box.conf[0], 2)]) == "[[10, 20, 60, 70], 0.75]"
    with pytest.raises(TypeError, match="not one number"):
        int(make().boxes.cls)


def test_numpy_gives_plain_arrays_and_numbers():
    xyxy = make().boxes.xyxy
    assert type(xyxy.cpu().detach().numpy()) is type(xyxy.astype(int)) is np.ndarray
    assert all(isinstance(x, np.integer) for x in [*xyxy[0].int(), xyxy[0, 0].astype(int)])


@pytest.mark.parametrize(
    "function",
    [
        *(np.median, np.unique, np.sort, np.mean, np.std, np.argsort, np.cumsum, np.round, np.linalg.norm, np.argwhere),
        *(lambda x: np.max(x, 1), lambda x: np.tile(x, (2, 1)), lambda x: np.repeat(x, 2), lambda x: np.hstack([x, x])),
    ],
)
def test_numpy_functions_treat_results_as_arrays(function):
    np.testing.assert_allclose(function(make().boxes.data), function(np.array(ROWS, np.float32)))


@pytest.mark.parametrize(
    "index, rows",
    [(1, [1]), (-1, [2]), (slice(1, None), [1, 2]), ([2, 0], [2, 0]), ([], []), (np.array([1, 0, 1], bool), [0, 2])],
)
@pytest.mark.parametrize("dense", [False, True])
def test_indexing_picks_from_every_part(index, rows, dense):
    points = np.arange(18).reshape(3, 2, 3)
    masks = patches().dense() if dense else patches()
    chosen = make(boxes=ROWS, masks=masks, keypoints=points, video=VideoInfo(4, 0.2, 20))[index]
    np.testing.assert_array_equal(chosen.boxes.data, np.array(ROWS)[rows])
    np.testing.assert_array_equal(chosen.keypoints.data, points[rows])
    np.testing.assert_array_equal(chosen.masks.data, patches().dense()[rows])
    assert (len(chosen), chosen.frame, chosen.time) == (len(rows), 4, 0.2)


def test_no_detections(tmp_path):
    results = make(boxes=np.zeros((0, 6)), keypoints=np.zeros((0, 17, 3)))
    assert not results and list(results) == [] and results.boxes.xywhn.shape == (0, 4)
    assert (results.to_json(), results.verbose()) == ("[]", "(no detections), ")
    results.save_txt(tmp_path / "a.txt")
    results.save_crop(tmp_path)
    assert not list(tmp_path.iterdir())


def test_update_clips_boxes_and_leaves_the_given_array_alone():
    results, rows = make(), np.array([[-5, 10, 250, 120, 3, 0.5, 0]], np.float32)
    results.update(boxes=rows)
    assert results.boxes.data.tolist() == [[0, 10, 200, 100, 3, 0.5, 0]] and rows[0, 0] == -5
    assert results.summary()[0]["track_id"] == 3
    with pytest.raises(ValueError, match="6 or 7"):
        Boxes(rows[:, :4], (100, 200))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda results: pickle.loads(pickle.dumps(results))])
def test_results_can_be_copied_and_pickled(duplicate):
    results = make(boxes=ROWS, masks=patches(), keypoints=np.ones((3, 2, 3)), video=VideoInfo(4, 0.2, 20))
    twin = duplicate(results)
    assert twin.to_json() == results.to_json() and int(twin.boxes[0].cls) == 1 and twin.frame == 4


@given(arrays(np.uint8, (2, 5, 7), elements=st.integers(0, 1)))
def test_patches_lose_nothing(dense):
    np.testing.assert_array_equal(Patches.from_dense(dense).dense(), dense)


def test_a_change_to_dense_masks_counts():
    masks = Masks(patches(), (100, 200))
    masks.data[0] = 0
    assert [len(polygon) for polygon in masks.xy] == [0, 4, 4]


@pytest.mark.parametrize("scale", [1, 3, 0.5])
def test_a_mask_maps_from_the_letterbox_to_the_picture(scale):
    canvas = Patches((64, 64), np.array([[10, 24]]), [np.ones((8, 20), np.uint8)])  # 16 rows of padding lie above.
    left, top, patch = Masks(canvas, (int(32 * scale), int(64 * scale))).in_picture(0)
    assert (left, top, patch.shape) == (10 * scale, 8 * scale, (8 * scale, 20 * scale))
    assert patch[1:-1].all() and patch.max() == 1


def test_many_masks_in_a_large_picture_stay_small():
    corners = np.random.default_rng(0).integers(0, 2000, (300, 2))
    boxes = np.column_stack([corners, corners + 40, np.full(300, 0.5), np.zeros(300)])
    masks = Patches((2160, 3840), corners, [np.ones((40, 40), np.uint8)] * 300)
    results = Results(np.zeros((2160, 3840, 3), np.uint8), "a.jpg", NAMES, boxes, masks)
    tracemalloc.start()
    try:
        results[:200].plot(pil=True), results[:20].to_json(), repr(results.masks), pickle.dumps(results.masks)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak - results.orig_img.nbytes < 20e6  # Besides the drawn picture. Dense masks take 2.5 GB.


def test_save_txt_keeps_every_result(tmp_path):
    path = tmp_path / "labels" / "a.txt"
    for results in (make()[:0], make()[0], make()[:0], make()[0]):
        results.save_txt(path, save_conf=True)
    assert path.read_bytes() == b"1 0.175 0.45 0.25 0.5 0.75\n" * 2


def test_crops_have_a_margin_and_replace_nothing(tmp_path):
    make().save_crop(tmp_path, "a.v1.png")
    make()[0].save_crop(tmp_path, "a.v1.png")
    sizes = {path.relative_to(tmp_path).as_posix(): Image.open(path).size for path in tmp_path.rglob("*.jpg")}
    assert sizes == {
        "dog/a.v1.jpg": (61, 61),
        "dog/a.v1-2.jpg": (13, 13),
        "dog/a.v1-3.jpg": (61, 61),
        "cat/a.v1.jpg": (51, 31),
    }


@pytest.mark.parametrize("name", ["../x", "..", "..\\x", "a/b", "", "nul\0", "长" * 300])
def test_a_class_name_cannot_steer_a_crop(tmp_path, name):
    make({1: name})[0].save_crop(tmp_path / "in" / "crops")
    [path] = tmp_path.rglob("*.jpg")
    assert path.parent.parent == tmp_path / "in" / "crops"


def test_class_names_stay_text(tmp_path):
    names = {0: '=SUM(1),"', 1: "\x1b[2J猫\n"}
    results = make(names)
    assert [row["name"] for row in json.loads(results.to_json())] == [names[1], names[0], names[1]]
    assert [row["name"] for row in csv.DictReader(io.StringIO(results.to_csv()))][1] == "'" + names[0]
    assert "\x1b" not in results.verbose() + repr(results) + results.to_json() + results.to_csv()
    make(names, probs=[0.25, 0.75]).save_txt(tmp_path / "a.txt")
    assert len((tmp_path / "a.txt").read_text("utf-8").splitlines()) == 2


def test_save_by_suffix_and_never_over_the_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.png").write_bytes(b"the input")
    results = make(path="a.png")
    assert [results.save(), results.save()] == ["results_a.png", "results_a-2.png"]
    results.save(Path("new/b.PNG"), labels=False)
    np.testing.assert_array_equal(np.asarray(Image.open("new/b.PNG"))[..., ::-1], results.plot(labels=False))
    for save in (results.save, results.save_txt):
        with pytest.raises(ValueError, match="is the input"):
            save(tmp_path / "a.png")
    with pytest.raises(ValueError, match=r"\.jpg or \.png"):
        results.save("b.text")
    assert Path("a.png").read_bytes() == b"the input"
