from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from npyolo import YOLO
from npyolo.cli import main
from npyolo.demo import MODEL, NAMES, make_scene
from npyolo.vision.overlap import box_iou


def test_the_demo_draws_reports_and_points_onwards(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["demo"]) == 0
    out = capsys.readouterr().out
    assert "Drew 12 shapes and found 12: 3 circles, 3 squares, 3 triangles, 3 stars" in out
    assert "ms a picture" in out and "npyolo predict yolov8n.pt" in out
    assert f"Saved {Path('runs/demo/shapes.png')}" in out
    with Image.open("runs/demo/shapes.png") as picture:
        assert picture.size == (960, 640)


def test_the_saved_picture_is_the_scene_with_boxes_on_it(tmp_path):
    assert main(["demo", "--seed", "7", "--out", str(tmp_path / "a.png")]) == 0
    with Image.open(tmp_path / "a.png") as picture:
        changed = (np.asarray(picture)[..., ::-1] != make_scene(7).image).any(axis=-1)
    assert 0.01 < changed.mean() < 0.3


def test_a_seed_gives_one_scene():
    assert np.array_equal(make_scene(1).image, make_scene(1).image)
    assert not np.array_equal(make_scene(1).boxes, make_scene(2).boxes)


@pytest.mark.parametrize("seed", range(10))
def test_the_detector_finds_each_shape_of_a_new_scene_and_nothing_else(seed):
    scene = make_scene(seed)
    (result,) = YOLO(MODEL, verbose=False)(scene.image)
    boxes = result.boxes.numpy()
    overlaps = box_iou(scene.boxes[:, None], boxes.xyxy)
    assert len(boxes) == len(scene.boxes) and overlaps.max(axis=1).min() > 0.8
    assert [result.names[int(boxes.cls[best])] for best in overlaps.argmax(axis=1)] == [NAMES[i] for i in scene.classes]
