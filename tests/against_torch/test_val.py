"""`val` beside Ultralytics' own, for every task. Ultralytics writes into a data set, so each test makes its own."""

import json
import shutil
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
import ultralytics
import yaml
from ultralytics.utils.metrics import ConfusionMatrix
from ultralytics.utils.ops import xywhr2xyxyxyxy

from npyolo import YOLO
from npyolo_convert import convert
from tests.against_torch.seeded import seeded_checkpoint

TOLERANCE = 0.001


def both(model, data, folder, **arguments):
    """Our report and Ultralytics', checked to agree in every overall figure."""
    ours = YOLO(model).val(data=data, verbose=False, project=folder, name="ours", **arguments)
    peer = ultralytics.YOLO(model)

    class Counting(peer._smart_load("validator")):
        def update_metrics(self, predictions, batch):
            """It fills its confusion matrix only for plots, which are slow to draw."""
            self.args.plots = True
            super().update_metrics(predictions, batch)
            self.args.plots = False

    theirs = peer.val(
        Counting, data=str(data), device="cpu", plots=False, verbose=False, project=folder, name="theirs", **arguments
    )
    assert_same_evidence(ours, theirs)
    assert ours.results_dict == pytest.approx(theirs.results_dict, abs=TOLERANCE)
    for key, value in theirs.results_dict.items():
        if "mAP50-95" in key or "top" in key:
            assert 0.02 < value < 0.95, "a figure near 0 or 1 proves little"
    for kind in ("box", "seg", "pose"):
        if hasattr(theirs, kind):
            np.testing.assert_allclose(getattr(ours, kind).maps, getattr(theirs, kind).maps, atol=5 * TOLERANCE)
    return ours, theirs


def assert_same_evidence(ours, theirs):
    """Rounding may move a score across `conf` or past another, and so a count or a step of a curve."""
    matrix = theirs.confusion_matrix.matrix
    assert ours.confusion_matrix.matrix.shape == matrix.shape
    assert np.abs(ours.confusion_matrix.matrix - matrix).sum() <= 0.002 * matrix.sum() > 0
    assert (ours.curves, ours.keys) == (theirs.curves, theirs.keys)
    for mine, other in zip(ours.curves_results, theirs.curves_results, strict=True):
        assert mine[2:] == other[2:] and np.array_equal(mine[0], other[0]) and mine[1].shape == other[1].shape
        assert np.abs(mine[1] - other[1]).mean() < TOLERANCE
    mine, other = ours.to_df(), theirs.to_df()
    assert mine.columns == other.columns
    np.testing.assert_allclose(*(t.drop("Class", strict=False).to_numpy() for t in (mine, other)), atol=5 * TOLERANCE)
    assert ours.to_csv().splitlines()[0] == theirs.to_csv().splitlines()[0]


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


def make_pictures(folder, count, rng, channels=3):
    """Blotchy pictures, wide and tall, smaller and larger than the network's input."""
    folder.mkdir(parents=True)
    paths = [folder / f"{index}.png" for index in range(count)]
    for path in paths:
        width, height = (rng.uniform(0.7, 1, 2) * rng.uniform(80, 220)).astype(int).tolist()
        blotches = cv2.resize(rng.random((6, 6, 3)), (width, height)) + rng.random((height, width, 3))
        cv2.imwrite(str(path), (blotches[..., :channels] * 127).astype(np.uint8))
    return paths


def seeded_detector(config, folder, **settings):
    """A seeded model whose boxes are a few of its finest strides wide, so that most of them fit in a picture."""
    path = seeded_checkpoint(config, folder, nc=3, width=0.125, imgsz=128, **settings)
    saved = torch.load(path, weights_only=False)
    head = saved["model"].model[-1]
    for level in [*head.cv2, *getattr(head, "one2one_cv2", ())]:
        level[-1].weight.data *= 0.3
        level[-1].bias.data[:] = -0.5 * torch.arange(16).repeat(4) if head.reg_max > 1 else 2
    for branch in (head.cv3, getattr(head, "one2one_cv3", ())):
        for level in branch[1:]:
            level[-1].bias.data -= 5
    if hasattr(head, "proto"):  # Masks that fill much of their box, not specks.
        for level in head.cv4:
            level[-1].bias.data += 0.05
    torch.save(saved, path)
    return path


def jittered_labels(model, folder, rng, arguments, **entries):
    """A data.yaml for folder/images whose labels are Ultralytics' best predictions, moved a little.

    They come from its validation with the same arguments, because a seeded model is upset by other padding.
    """
    peer = ultralytics.YOLO(model)
    data = describe(folder, peer.names, **entries)
    validator, results = peer._smart_load("validator"), {}

    class Recorder(validator):
        def update_metrics(self, predictions, batch):
            for found, file, shape, (gains, corner) in zip(
                predictions, batch["im_file"], batch["ori_shape"], batch["ratio_pad"], strict=True
            ):
                results[Path(file).stem] = found, np.array(corner), np.multiply(shape, gains)[::-1]
            super().update_metrics(predictions, batch)

    peer.val(Recorder, data=str(data), device="cpu", plots=False, project=folder, **arguments)
    for stem, (found, corner, size) in results.items():
        rows = label_rows({key: value.numpy() for key, value in found.items()}, corner, size, rng)
        (folder / "labels" / f"{stem}.txt").write_text("\n".join(" ".join(map(str, row)) for row in islice(rows, 10)))
    return data


def label_rows(found, corner, size, rng):
    """Lines for the predictions whose centres lie inside the picture, which has that corner and size on the canvas."""
    for index, (number, box) in enumerate(zip(found["cls"].astype(int), found["bboxes"], strict=True)):
        points = xywhr2xyxyxyxy(box) if len(box) == 5 else box.reshape(2, 2)
        spread = 0.04 * np.ptp(points, axis=0).min()
        centre = (points.mean(0) - corner) / size
        if not ((centre > 0.02) & (centre < 0.98)).all() or (np.ptp(points, axis=0) > 0.9 * size).any():
            continue
        if "masks" in found:
            mask = found["masks"][index].repeat(4, 0).repeat(4, 1)
            pieces, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
            points, spread = np.concatenate([np.empty((0, 1, 2)), *pieces])[:, 0] + 0.5, 0.7
            if len(points) < 3:
                continue
        if "keypoints" in found:
            points = np.concatenate([points, found["keypoints"][index, :, :2]])
        points = (points + rng.normal(0, spread, points.shape) - corner) / size
        if len(box) == 5 or "masks" in found:
            yield [number, *points.clip(0, 1).ravel()]
            continue
        keypoints = points[2:].clip(0, 1)
        if "keypoints" in found and found["keypoints"].shape[-1] == 3:
            keypoints = np.column_stack([keypoints, rng.integers(0, 3, len(keypoints))])
        yield [number, *points[:2].mean(0).clip(0, 1), *np.ptp(points[:2], axis=0).clip(0, 1), *keypoints.ravel()]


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
def test_real_models_on_real_labels(shared, tmp_path, monkeypatch, name, labels, arguments):
    if classes := arguments.get("classes"):  # Its matrix would take the right objects of other classes for false.
        count = ConfusionMatrix.process_batch

        def count_chosen(self, found, *others, **named):
            chosen = torch.isin(found["cls"], torch.tensor(classes))
            count(self, {key: values[chosen] for key, values in found.items()}, *others, **named)

        monkeypatch.setattr(ConfusionMatrix, "process_batch", count_chosen)
    data = copy_coco(shared, tmp_path, 20, labels)
    ours, theirs = both(shared / "models" / f"{name}.pt", data, tmp_path, imgsz=224, **arguments)
    assert ours.to_df()["Class"].to_list() == theirs.to_df()["Class"].to_list()
    mine, other = (report.confusion_matrix.to_df(normalize=True) for report in (ours, theirs))
    assert mine.columns == other.columns and mine["Predicted"].to_list() == other["Predicted"].to_list()
    assert np.abs(mine[:, 1:].to_numpy() - other[:, 1:].to_numpy()).max() < 0.002


@pytest.mark.parametrize("name, arguments", [("yolov8n", {}), ("yolo26n", {"nms": False})])
def test_all_classes_as_one(shared, tmp_path, name, arguments):
    model, data = shared / "models" / f"{name}.pt", copy_coco(shared, tmp_path, 8)
    both(model, data, tmp_path, imgsz=224, single_cls=True, **arguments)


def test_a_model_that_was_trained_on_all_classes_as_one_is_validated_so(shared, tmp_path):
    saved = torch.load(shared / "models" / "yolov8n.pt", weights_only=False)
    saved["train_args"]["single_cls"] = True
    torch.save(saved, tmp_path / "best.pt")
    data = copy_coco(shared, tmp_path, 8)
    ours, _ = both(tmp_path / "best.pt", data, tmp_path, imgsz=224)
    converted = YOLO(convert(tmp_path / "best.pt"), verbose=False)
    assert converted.val(data, imgsz=224).results_dict == ours.results_dict
    assert converted.val(data, imgsz=224, single_cls=False).results_dict != ours.results_dict


def test_the_real_pose_model(shared, tmp_path):
    model = shared / "models" / "yolov8n-pose-dequantised.pt"
    copy_photos(shared, tmp_path, 16)
    data = jittered_labels(model, tmp_path, np.random.default_rng(0), {"imgsz": 256}, kpt_shape=[17, 3])
    both(model, data, tmp_path, imgsz=256)


@pytest.mark.parametrize(
    "config, settings, entries",
    [
        ("yolov8n-p6", {}, {}),
        ("yolov8n", {"ch": 1}, {"channels": 1}),
        ("yolov8n-seg", {"seed": 1}, {}),
        ("yolov8n-pose", {"kpt_shape": [5, 2]}, {"kpt_shape": [5, 2]}),
        ("yolo26n-pose", {"kpt_shape": [3, 3]}, {"kpt_shape": [3, 3], "kpt_oks_sigmas": [0.1, 0.2, 0.3]}),
        ("yolov8n-obb", {}, {}),
        ("yolo26n-obb", {}, {}),
    ],
)
def test_seeded_models_on_jittered_predictions(tmp_path, config, settings, entries):
    rng = np.random.default_rng(1)
    model = seeded_detector(config, tmp_path, **settings)
    make_pictures(tmp_path / "images", 12, rng, settings.get("ch", 3))
    arguments = {"batch": 4, "max_det": 50}
    both(model, jittered_labels(model, tmp_path, rng, arguments, **entries), tmp_path, **arguments)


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
    ours, _ = both(model, tmp_path / "data", tmp_path)

    (unknown := tmp_path / "data" / "val" / "unknown").mkdir()
    shutil.copy(picture, unknown)
    with pytest.warns(UserWarning, match="no class 'unknown'"):
        report = YOLO(model).val(data=tmp_path / "data", loss=True)
    assert (report.results_dict, report.left_out.pictures) == (ours.results_dict, 1)
    chances = [
        peer(file, verbose=False)[0].probs.data[int(file.parent.name)] for file in tmp_path.glob("data/train/*/*")
    ]
    assert report.loss["cls"] == pytest.approx(-np.log(chances).mean(), rel=1e-4)


@pytest.mark.parametrize("task, entries", [("", {}), ("-pose", {"kpt_shape": [17, 3]}), ("-obb", {})])
def test_the_saved_predictions_are_those_of_ultralytics(tmp_path, task, entries):
    rng = np.random.default_rng(3)
    model = seeded_detector(f"yolov8n{task}", tmp_path)
    make_pictures(tmp_path / "images", 3, rng)
    data = describe(tmp_path, ["a", "b", "c"], **entries)
    arguments = {"data": str(data), "device": "cpu", "save_json": True, "max_det": 20, "project": tmp_path}
    arguments |= {"save_txt": True, "save_conf": True}
    ours = json.loads((YOLO(model).val(name="ours", **arguments).save_dir / "predictions.json").read_text())
    ultralytics.YOLO(model).val(name="theirs", plots=False, **arguments)
    theirs = json.loads((tmp_path / "theirs" / "predictions.json").read_text())
    assert len(ours) == len(theirs) > 20
    for mine, other in zip(ours, theirs, strict=True):
        assert mine.keys() == other.keys()
        for key, value in other.items():
            assert mine[key] == pytest.approx(value, abs=0.05 if isinstance(value, list) else 2e-4), key
    for file in sorted((tmp_path / "theirs" / "labels").iterdir()):
        np.testing.assert_allclose(np.loadtxt(tmp_path / "ours" / "labels" / file.name), np.loadtxt(file), atol=1e-3)
    assert len(list((tmp_path / "ours" / "labels").iterdir())) == 3


def test_saved_outlines_lie_where_those_of_predict_do(shared, tmp_path):
    """Validation pads a picture on all four sides, and the outlines must lose that."""
    model, data = YOLO(shared / "models" / "yolo26n-seg.pt", verbose=False), copy_coco(shared, tmp_path, 2, "polygons")
    folder = model.val(data, imgsz=224, conf=0.5, save_txt=True, project=tmp_path).save_dir
    bear = max((tmp_path / "images").iterdir())
    outline, [result] = np.loadtxt(folder / "labels" / f"{bear.stem}.txt")[1:].reshape(-1, 2), model(bear, imgsz=224)
    for end in (np.min, np.max):
        np.testing.assert_allclose(end(outline, 0), end(result.masks.xyn[0], 0), atol=0.03)
