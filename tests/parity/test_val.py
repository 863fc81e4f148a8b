"""`val` beside Ultralytics' own, for every task. Ultralytics writes into a data set, so each test makes its own."""

import json
import shutil

import cv2
import numpy as np
import pytest
import ultralytics
import yaml

from npyolo import YOLO
from tests.parity.seeded import seeded_checkpoint

TOLERANCE = 0.001


def both(model, data, folder, **arguments):
    """Our report and Ultralytics', checked to agree in every overall figure."""
    ours = YOLO(model).val(data=data, verbose=False, project=folder, name="ours", **arguments)
    theirs = ultralytics.YOLO(model).val(
        data=str(data), device="cpu", plots=False, verbose=False, project=folder, name="theirs", **arguments
    )
    assert ours.results_dict == pytest.approx(theirs.results_dict, abs=TOLERANCE)
    for key, value in theirs.results_dict.items():
        if "mAP50-95" in key or "top" in key:
            assert 0.02 < value < 0.95, "a figure near 0 or 1 proves little"
    for kind in ("box", "seg", "pose"):
        if hasattr(theirs, kind):
            np.testing.assert_allclose(getattr(ours, kind).maps, getattr(theirs, kind).maps, atol=5 * TOLERANCE)
    return ours, theirs


def describe(folder, names, **entries):
    (folder / "labels").mkdir()
    (folder / "data.yaml").write_text(yaml.safe_dump({"train": "images", "val": "images", "names": names, **entries}))
    return folder / "data.yaml"


def copy_photos(shared, folder, count):
    (folder / "images").mkdir()
    photos = sorted((shared / "coco128" / "images" / "val").iterdir())[:count]
    return [shutil.copyfile(photo, folder / "images" / photo.name) for photo in photos]


def copy_coco(shared, folder, count, labels="labels/val"):
    data = describe(folder, yaml.safe_load((shared / "coco128" / "data.yaml").read_text())["names"])
    for photo in copy_photos(shared, folder, count):
        if (file := shared / "coco128" / labels / f"{photo.stem}.txt").exists():
            shutil.copyfile(file, folder / "labels" / file.name)
    return data


def make_pictures(folder, count, rng):
    """Blotchy pictures, wide and tall, smaller and larger than the network's input."""
    folder.mkdir(parents=True)
    paths = [folder / f"{index}.png" for index in range(count)]
    for path in paths:
        width, height = rng.integers(70, 200, 2).tolist()
        blotches = cv2.resize(rng.random((6, 6, 3)), (width, height)) + rng.random((height, width, 3))
        cv2.imwrite(str(path), (blotches * 127).astype(np.uint8))
    return paths


def jittered_labels(model, pictures, folder, rng, **entries):
    """A data.yaml whose labels are what Ultralytics' validation predicts, moved a little."""
    peer = ultralytics.YOLO(model)
    data = describe(folder, peer.names, **entries)
    for picture in pictures:
        image = cv2.imread(str(picture))
        size = np.array(image.shape[1::-1])
        [result] = peer.predict(image, device="cpu", conf=0.1, max_det=12, verbose=False)
        lines = [" ".join(map(str, row)) for row in label_rows(result, size, rng)]
        (folder / "labels" / f"{picture.stem}.txt").write_text("\n".join(lines))
    return data


def label_rows(result, size, rng):
    def moved(points, spread):
        return (points + rng.normal(0, spread, points.shape)).clip(0, 1).round(6)

    objects = result.boxes if result.obb is None else result.obb
    for index, number in enumerate(objects.cls.int().tolist()):
        if result.obb is not None:
            yield [number, *moved(objects.xyxyxyxy[index].numpy() / size, 0.02).ravel()]
        elif result.masks is not None:
            if len(outline := result.masks.xyn[index]) > 2:
                yield [number, *moved(outline, 0.005).ravel()]
        else:
            box = objects.xywhn[index].numpy()
            row = [number, *moved(box, 0.04 * box[2:].min())]
            if result.keypoints is not None:
                points = moved(result.keypoints.xyn[index].numpy(), 0.04 * box[2:].min())
                if result.keypoints.data.shape[-1] == 3:
                    points = np.column_stack([points, rng.integers(0, 3, len(points))])
                row += points.ravel().tolist()
            yield row


def test_yolov8n_on_coco128_gives_the_figures_of_ultralytics(shared):
    data = shared / "coco128"
    before = {path: path.stat().st_mtime_ns for path in data.rglob("*")}
    report = YOLO(shared / "models" / "yolov8n.pt").val(data=data / "data.yaml", verbose=False)
    assert report.pictures == 128
    assert report.box.map == pytest.approx(0.43342, abs=0.0005)
    assert report.box.map50 == pytest.approx(0.59294, abs=0.0005)
    assert {path: path.stat().st_mtime_ns for path in data.rglob("*")} == before


@pytest.mark.parametrize(
    "name, labels, arguments",
    [
        ("yolo26n", "labels/val", {}),
        ("yolo26n", "labels/val", {"nms": False}),
        ("yolo26n-seg", "polygons", {}),
        ("yolo26n-seg", "polygons", {"nms": False, "batch": 5}),
        ("yolov8n", "polygons", {"rect": False, "classes": [0, 56, 62], "conf": 0.01, "iou": 0.5}),
    ],
)
def test_real_models_on_real_labels(shared, tmp_path, name, labels, arguments):
    both(shared / "models" / f"{name}.pt", copy_coco(shared, tmp_path, 20, labels), tmp_path, imgsz=224, **arguments)


def test_all_classes_as_one(shared, tmp_path):
    model, data = shared / "models" / "yolov8n.pt", copy_coco(shared, tmp_path, 8)
    both(model, data, tmp_path, imgsz=224, single_cls=True)


def test_the_real_pose_model(shared, tmp_path):
    model = shared / "models" / "yolov8n-pose-dequantised.pt"
    photos = copy_photos(shared, tmp_path, 16)
    data = jittered_labels(model, photos, tmp_path, np.random.default_rng(0), kpt_shape=[17, 3])
    both(model, data, tmp_path, imgsz=256)


@pytest.mark.parametrize(
    "config, settings, entries",
    [
        ("yolov8n-p6", {}, {}),
        ("yolov8n", {"ch": 1}, {"channels": 1}),
        ("yolov8n-seg", {}, {}),
        ("yolov8n-pose", {"kpt_shape": [5, 2]}, {"kpt_shape": [5, 2]}),
        ("yolo26n-pose", {"kpt_shape": [3, 3]}, {"kpt_shape": [3, 3], "kpt_oks_sigmas": [0.1, 0.2, 0.3]}),
        ("yolov8n-obb", {}, {}),
        ("yolo26n-obb", {}, {}),
    ],
)
def test_seeded_models_on_jittered_predictions(tmp_path, config, settings, entries):
    rng = np.random.default_rng(1)
    model = seeded_checkpoint(config, tmp_path, nc=3, width=0.125, imgsz=128, **settings)
    data = jittered_labels(model, make_pictures(tmp_path / "images", 12, rng), tmp_path, rng, **entries)
    both(model, data, tmp_path, batch=4, max_det=50)


def test_a_classifier(tmp_path):
    rng = np.random.default_rng(2)
    model = seeded_checkpoint("yolov8n-cls", tmp_path, nc=12, width=0.125)
    peer = ultralytics.YOLO(model)
    for picture in make_pictures(tmp_path / "loose", 40, rng):
        ranking = peer.predict(picture, device="cpu", verbose=False)[0].probs.data.argsort(descending=True)
        for split in ("train", "val"):
            (folder := tmp_path / "data" / split / str(int(ranking[int(picture.stem) % 8]))).mkdir(
                parents=True, exist_ok=True
            )
            shutil.copy(picture, folder)
    both(model, tmp_path / "data", tmp_path)


@pytest.mark.parametrize("task, entries", [("", {}), ("-pose", {"kpt_shape": [17, 3]}), ("-obb", {})])
def test_the_saved_predictions_are_those_of_ultralytics(tmp_path, task, entries):
    rng = np.random.default_rng(3)
    model = seeded_checkpoint(f"yolov8n{task}", tmp_path, nc=3, width=0.125, imgsz=128)
    data = jittered_labels(model, make_pictures(tmp_path / "images", 3, rng), tmp_path, rng, **entries)
    arguments = {"data": str(data), "device": "cpu", "save_json": True, "max_det": 20, "project": tmp_path}
    ours = json.loads((YOLO(model).val(name="ours", **arguments).save_dir / "predictions.json").read_text())
    ultralytics.YOLO(model).val(name="theirs", plots=False, **arguments)
    theirs = json.loads((tmp_path / "theirs" / "predictions.json").read_text())
    assert len(ours) == len(theirs) > 20
    for mine, other in zip(ours, theirs, strict=True):
        assert mine.keys() == other.keys()
        for key, value in other.items():
            assert mine[key] == pytest.approx(value, abs=0.05 if isinstance(value, list) else 2e-4), key
