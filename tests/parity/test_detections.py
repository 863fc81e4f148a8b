"""A port's final detections. The ports here make their mistakes in plain NumPy, around `forward`."""

import json

import numpy as np
import pytest
from PIL import Image

from npyolo import YOLO, compare, nms
from npyolo.cli import main
from npyolo.predict.saved import COCO_CATEGORIES
from npyolo_kernels.reference import resize
from tests.parity.ports import port_maps

SIDE = 160
CAUSES = {
    "BGR for RGB": {"bgr": True},
    "a stretch for a letterbox": {"stretch": True},
    "padding not undone": {"padded": True},
    "anchors without their half cell": {"half_cell": False},
    "NMS across classes": {"agnostic": True},
    "NMS at iou=0.45": {"iou": 0.45},
}
CONF = 0.03  # Low enough for boxes of two classes on one object.


@pytest.fixture(scope="module")
def model(shared):
    return YOLO(shared / "models" / "yolov8n.pt", verbose=False)


@pytest.fixture(scope="module")
def bus(shared):
    return shared / "images" / "bus.jpg"


def port(model, path, bgr=False, stretch=False, padded=False, half_cell=True, agnostic=False, iou=0.7):
    """Rows of x1, y1, x2, y2 as fractions of an upright picture, the score and the class."""
    width, height = Image.open(path).size
    inner = SIDE if stretch else round(SIDE * width / height)
    if stretch:
        resize(
            np.ascontiguousarray(np.asarray(Image.open(path))[..., ::-1]), square := np.empty((SIDE, SIDE, 3), np.uint8)
        )
        x = model.preprocess(square, SIDE)
    else:
        x = model.preprocess(path, SIDE, rect=False)
    y = np.array(model.forward(x[:, ::-1].copy() if bgr else x))
    if not half_cell:
        y[:, :2] -= np.concatenate([np.full((SIDE // stride) ** 2, stride / 2) for stride in (8, 16, 32)])
    [rows] = nms(y, CONF, iou, agnostic=agnostic)
    rows[:, :4] = ((rows[:, :4] - [0 if padded else (SIDE - inner) // 2, 0] * 2) / ([inner, SIDE] * 2)).clip(0, 1)
    return rows


def as_text(rows, path):
    lines = [(cls, (x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1, score) for x1, y1, x2, y2, score, cls in rows]
    np.savetxt(path, np.reshape(lines, (-1, 6)), "%g")
    return path


def as_json(rows, path, categories=COCO_CATEGORIES):
    boxes = np.hstack([rows[:, :2], rows[:, 2:4] - rows[:, :2]]) * [810, 1080, 810, 1080]
    records = [
        {"image_id": 1, "category_id": categories[int(row[5])], "bbox": box.tolist(), "score": float(row[4])}
        for row, box in zip(rows, boxes, strict=True)
    ]
    path.write_text(json.dumps(records))
    return path


def judge(model, picture, path, **arguments):
    return compare(model, picture, path, imgsz=SIDE, conf=CONF, **arguments)


def test_a_sound_port_passes_in_either_format_and_any_numbering(model, bus, tmp_path):
    rows = port(model, bus)
    assert judge(model, bus, as_text(rows, tmp_path / "a.txt"))
    for categories in (COCO_CATEGORIES, range(80), range(1, 81)):
        assert judge(model, bus, as_json(rows, tmp_path / "a.json", categories))


@pytest.mark.parametrize("cause", CAUSES)
@pytest.mark.parametrize("write, name", [(as_text, "a.txt"), (as_json, "a.json")])
def test_each_common_mistake_is_named(model, bus, tmp_path, cause, write, name):
    report = judge(model, bus, write(port(model, bus, **CAUSES[cause]), tmp_path / name))
    assert not report.passed and report.cause == cause and str(report).endswith(cause), report


def test_a_detection_too_few_or_too_many_fails_and_no_cause_is_made_up(model, bus, tmp_path):
    rows = port(model, bus)
    for wrong, note in [(rows[1:], "1 missing"), (rows[[0, *range(len(rows))]], "1 too many"), (rows[:0], "0 given")]:
        report = judge(model, bus, as_text(wrong, tmp_path / "a.txt"))
        assert not report.passed and note in report.first_failure.note and report.cause is None
    assert "nothing is judged" in compare(model, bus, tmp_path / "a.txt", imgsz=SIDE, conf=0.999).first_failure.note


def test_beside_its_head_maps_a_port_is_held_to_those(model, bus, tmp_path):
    x = model.preprocess(bus, SIDE, rect=False)
    maps = port_maps(model, x, "float16")
    np.savez(tmp_path / "heads.npz", *(maps[op.name] for op in model.network.head.maps))
    as_text(port(model, bus), tmp_path / "a.txt")
    assert judge(model, bus, tmp_path)
    as_text(port(model, bus, half_cell=False), tmp_path / "a.txt")
    assert judge(model, bus, tmp_path).cause == "anchors without their half cell"


def test_either_of_yolo26s_heads_is_right(shared, bus, tmp_path):
    model = YOLO(shared / "models" / "yolo26n.pt", verbose=False)
    model(bus, imgsz=SIDE, nms=False)[0].save_txt(tmp_path / "a.txt", save_conf=True)
    assert compare(model, bus, tmp_path / "a.txt", imgsz=SIDE)


def test_detections_in_an_array_are_judged(model, bus):
    x = model.preprocess(bus, SIDE)
    [rows] = nms(model.forward(x))
    assert compare(model, x, {"out": rows})
    assert "1 missing" in compare(model, x, {"out": rows[1:]}).first_failure.note


@pytest.mark.parametrize("name, part", [("yolo26n-seg", "masks"), ("yolov8n-pose-dequantised", "keypoints")])
def test_masks_and_keypoints_are_judged_too(shared, bus, tmp_path, capsys, name, part):
    weights, path = shared / "models" / f"{name}.pt", tmp_path / "a.txt"
    YOLO(weights, verbose=False)(bus, imgsz=SIDE)[0].save_txt(path, save_conf=True)
    words = ["compare", str(weights), str(bus), "--against", str(path), "--imgsz", str(SIDE)]
    assert main(words) == 0 and f"a.txt: {part}" in capsys.readouterr().out
    first, *others = (np.array(line.split(), float) for line in path.read_text().splitlines())
    first[5 if part == "keypoints" else slice(1, -1, 2)] += 0.1
    path.write_text("\n".join(" ".join(map("{:g}".format, line)) for line in (first, *others)))
    assert main(words) == 1 and f"FAILED: first at a.txt: {part}" in capsys.readouterr().out


@pytest.mark.parametrize(
    "name, text, problem",
    [
        ("a.txt", "0 0.5 0.5 0.1", r"a\.txt:1: expected a class, 4 coordinates"),
        ("a.txt", "\n0 300 200 50 50 0.9", r"a\.txt:2: coordinates are fractions"),
        ("a.txt", "80 0.5 0.5 0.1 0.1", "classes are 0 to 79"),
        ("a.txt", "0 nan 0.5 0.1 0.1", "not finite"),
        ("a.json", "{", "not JSON"),
        ("a.json", '{"annotations": []}', "must be a list"),
        ("a.json", '[{"image_id": 1, "category_id": 1, "score": 1}]', "has no 'bbox'"),
        ("a.json", '[{"image_id": 1, "category_id": 200}]', "cannot be 80 classes"),
    ],
)
def test_a_bad_file_is_an_error_that_says_where(model, bus, tmp_path, name, text, problem):
    (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=problem):
        judge(model, bus, tmp_path / name)
