"""`predict` from picture to Results, against Ultralytics, at the tolerances for final detections."""

import cv2
import numpy as np
import pytest
import torch
import ultralytics
from ultralytics.data.augment import classify_transforms
from ultralytics.utils.metrics import box_iou

from npyolo import YOLO
from npyolo.demo.scene import make_scene
from npyolo.net.weights import state_dict
from tests.against_torch.seeded import seeded_checkpoint, seeded_model

PIXELS, SCORE = 0.05, 2e-4


def both(path):
    return YOLO(path, verbose=False), ultralytics.YOLO(path)


def predict(models, source, **arguments):
    return (model.predict(source, verbose=False, **arguments)[0] for model in models)


def photos(shared, count):
    return sorted((shared / "coco128" / "images").glob("**/*.jpg"))[:count]


def on_a_threshold(row, rows, conf, iou):
    """Whether a change within the tolerances could remove this detection: by its score, or by its overlap."""
    rivals = rows[(rows[:, 5] == row[5]) & (rows[:, 4] > row[4] - SCORE)]
    overlaps = box_iou(torch.tensor(row[None, :4]), torch.tensor(rivals[:, :4])).numpy()
    return row[4] - conf <= SCORE or (np.abs(overlaps - iou) <= PIXELS / (row[2:4] - row[:2]).min()).any()


def paired(ours, theirs, conf=0.25, iou=0.7):
    """The indices of the same detections on each side. Any other must lie on a threshold."""
    a, b = np.asarray(ours.boxes.data), theirs.boxes.data.numpy()
    same = (np.abs(a[:, None] - b) <= [PIXELS] * 4 + [SCORE, 0]).all(axis=2)
    for rows, alone in ((a, ~same.any(axis=1)), (b, ~same.any(axis=0))):
        for row in rows[alone]:
            assert on_a_threshold(row, rows, conf, iou), f"{ours.path}: only one side finds {row}"
    assert (np.diff(a[:, 4]) <= 0).all()
    return np.nonzero(same)


def assert_same(ours, theirs, conf=0.25):
    """Return how many detections were compared."""
    pairs = paired(ours, theirs, conf)
    assert (ours.masks is None, ours.keypoints is None) == (theirs.masks is None, theirs.keypoints is None)
    if theirs.keypoints is not None:
        a, b = np.asarray(ours.keypoints.data)[pairs[0]], theirs.keypoints.data.numpy()[pairs[1]]
        np.testing.assert_allclose(a[..., :2], b[..., :2], atol=PIXELS, rtol=0)
        np.testing.assert_allclose(a[..., 2:], b[..., 2:], atol=SCORE, rtol=0)
    if theirs.masks is not None:
        masks = np.asarray(ours.masks.data)[pairs[0]], theirs.masks.data.numpy()[pairs[1]]
        assert masks[0].dtype == masks[1].dtype
        assert (masks[0] != masks[1]).sum() <= 0.001 * masks[1].sum()  # Of the objects' pixels, not the canvas's.
        for i, j, a, b in zip(*pairs, *masks, strict=True):
            if np.array_equal(a, b):
                np.testing.assert_allclose(ours.masks.xy[i], theirs.masks.xy[j], atol=1e-3)
    return len(pairs[0])


@pytest.mark.parametrize(
    "name, count",
    [
        ("yolov8n", 128),
        ("yolo26n", 32),
        ("yolo26n-seg", 32),
        ("yolov8n-pose-dequantised", 32),
        ("yolo11n-dequantised", 32),
    ],
)
def test_real_weights_on_coco_photos(shared, name, count):
    models = both(shared / "models" / f"{name}.pt")
    compared = sum(assert_same(*predict(models, photo)) for photo in photos(shared, count))
    assert compared >= count // 2


@pytest.mark.parametrize(
    "name, arguments",
    [
        ("yolov8n", {"conf": 0.001, "imgsz": 320}),
        ("yolov8n", {"classes": [5, 11], "rect": False}),
        ("yolov8n", {"agnostic_nms": True, "conf": 0.05, "max_det": 8, "imgsz": (256, 416)}),
        ("yolo26n", {"nms": False, "conf": 0.01, "imgsz": 320}),
        ("yolo26n", {"nms": False, "conf": 0.01, "imgsz": 320, "agnostic_nms": True, "classes": [0]}),
        ("yolo26n-seg", {"retina_masks": True, "imgsz": 320}),
        ("yolo26n-seg", {"nms": False, "imgsz": 320}),
    ],
)
def test_arguments(shared, name, arguments):
    results = predict(both(shared / "models" / f"{name}.pt"), shared / "images" / "bus.jpg", **arguments)
    assert assert_same(*results, arguments.get("conf", 0.25)) > 0


def test_a_tensor_runs_as_it_is(shared):
    models = both(shared / "models" / "yolov8n.pt")
    x = torch.from_numpy(models[0].preprocess(shared / "images" / "bus.jpg"))
    x = torch.nn.functional.interpolate(x, (352, 256), mode="bilinear")  # Values that no byte has.
    assert assert_same(*predict(models, x)) > 0
    np.testing.assert_array_equal(models[0].forward(x.requires_grad_()), models[0].forward(x.detach().numpy()))


@pytest.fixture(scope="module")
def scene():
    return make_scene(0, (150, 230), scale=1).image


@pytest.mark.parametrize(
    "config, settings",
    [("yolov8n", {"ch": 1}), ("yolov8n-p6", {}), ("yolov8n-seg", {}), ("yolo26n-pose", {"kpt_shape": [4, 2]})],
)
def test_seeded_models(tmp_path, scene, config, settings):
    models = both(seeded_checkpoint(config, tmp_path, nc=3, width=0.125, imgsz=128, **settings))
    assert assert_same(*predict(models, scene, conf=0.1, max_det=1000), conf=0.1) > 3


def test_a_one_channel_model_gets_the_grey_that_a_jpeg_stores(tmp_path, scene):
    cv2.imwrite(str(tmp_path / "a.jpg"), scene)
    models = both(seeded_checkpoint("yolov8n", tmp_path, nc=3, width=0.125, imgsz=128, ch=1))
    ours, theirs = predict(models, tmp_path / "a.jpg", conf=0.1, max_det=1000)
    np.testing.assert_array_equal(ours.orig_img[..., :1], theirs.orig_img)
    assert assert_same(ours, theirs, conf=0.1) > 3


@pytest.mark.parametrize("config, nms", [("yolov8n-obb", None), ("yolo26n-obb", None), ("yolo26n-obb", False)])
def test_oriented_boxes(tmp_path, scene, config, nms):
    models = both(seeded_checkpoint(config, tmp_path, nc=3, width=0.125, imgsz=128))
    ours, theirs = predict(models, scene, conf=0.1, nms=nms)
    assert ours.boxes is None and len(ours.obb) == len(theirs.obb) > 3
    same = np.abs(np.asarray(ours.obb.data)[:, None] - theirs.obb.data.numpy()) <= [PIXELS] * 4 + [1e-3, SCORE, 0]
    assert same.all(axis=2).any(axis=0).all()


def test_classifier(tmp_path, scene):
    ours, theirs = predict(both(seeded_checkpoint("yolov8n-cls", tmp_path, nc=7, width=0.125)), scene[:, ::-1, ::-1])
    np.testing.assert_allclose(ours.probs.data, theirs.probs.data, atol=1e-5)
    assert ours.probs.top5 == theirs.probs.top5


def test_preprocess_is_bit_for_bit(shared):
    ours, theirs = both(shared / "models" / "yolov8n.pt")
    path = shared / "images" / "zidane.jpg"
    theirs.predict(path, verbose=False)
    np.testing.assert_array_equal(
        ours.preprocess(path), theirs.predictor.preprocess([cv2.imread(str(path))]), strict=False
    )


def test_raw_maps_are_those_of_training(tmp_path, scene):
    ours, theirs = both(seeded_checkpoint("yolov8n", tmp_path, nc=2, width=0.125))
    x = ours.preprocess(scene)
    with torch.no_grad():
        decoded, raw = theirs.model(torch.from_numpy(x))
    maps = ours.forward(x, raw=True)
    assert [level.shape for level in maps] == [(1, 66, 8, 8), (1, 66, 4, 4), (1, 66, 2, 2)]
    joined = np.concatenate([level.reshape(1, 66, -1) for level in maps], axis=2)
    expected = torch.cat([raw["boxes"], raw["scores"]], dim=1).numpy()
    assert np.abs(joined - expected).max() <= 2e-4 * np.abs(expected).max()
    np.testing.assert_allclose(ours.forward(x), decoded, atol=PIXELS)


@pytest.mark.parametrize("config", ["yolov8n", "yolov8n-seg", "yolov8n-obb"])
def test_supervision_takes_our_results(tmp_path, scene, config):
    import supervision

    models = both(seeded_checkpoint(config, tmp_path, nc=3, width=0.125, imgsz=128))
    ours, theirs = map(supervision.Detections.from_ultralytics, predict(models, scene, conf=0.1, max_det=4))
    assert len(ours) == len(theirs) > 0
    np.testing.assert_allclose(ours.xyxy, theirs.xyxy, atol=PIXELS)
    np.testing.assert_array_equal(ours.data["class_name"], theirs.data["class_name"])
    assert (ours.mask is None) == (theirs.mask is None)
    if theirs.mask is not None:
        assert (ours.mask == theirs.mask).mean() >= 0.999


@pytest.mark.parametrize("mean, std", [((0, 0, 0), (1, 1, 1)), ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))])
def test_a_classifier_with_the_transforms_that_training_stores(tmp_path, scene, mean, std):
    network = seeded_model("yolov8n-cls", nc=7, width=0.125)
    network.transforms = classify_transforms(64, mean, std)
    torch.save({"model": network, "train_args": {"imgsz": 64, "task": "classify"}}, tmp_path / "best.pt")
    ours, theirs = predict(both(tmp_path / "best.pt"), scene)
    np.testing.assert_allclose(ours.probs.data, theirs.probs.data, atol=1e-5)


def test_a_fused_yolo26_that_kept_only_its_one2one_branches(tmp_path, scene):
    network = seeded_model("yolo26n", nc=3, width=0.125)
    network.end2end = True
    torch.save({"model": network.fuse(verbose=False), "train_args": {"imgsz": 128}}, tmp_path / "best.pt")
    models = both(tmp_path / "best.pt")
    assert models[0].network.one2one is models[0].network.head
    assert assert_same(*predict(models, scene, conf=0.1), conf=0.1) > 3


def test_without_nms_there_are_no_more_detections_than_anchors(shared):
    arguments = {"source": shared / "images" / "bus.jpg", "nms": False, "imgsz": 96, "conf": 1e-4, "verbose": False}
    ours, theirs = (library(shared / "models" / "yolo26n.pt")(**arguments)[0] for library in (YOLO, ultralytics.YOLO))
    np.testing.assert_allclose(ours.boxes.conf, theirs.boxes.conf, atol=2e-4)


def test_the_weather_classifier(shared):
    """Its file holds code, so torch never gets it: only its arrays go into a network that torch builds anew."""
    model = YOLO(shared / "models" / "weather-yolov8n-cls.pt")
    theirs = ultralytics.nn.tasks.ClassificationModel("yolov8n-cls.yaml", nc=4, verbose=False).double().eval()
    theirs.load_state_dict({key: torch.tensor(array) for key, array in state_dict(model.checkpoint.network).items()})
    picture = cv2.imread(str(shared / "images" / "zidane.jpg"))
    square = cv2.resize(picture[:, 280:1000], model.checkpoint.imgsz)[..., ::-1] / 255
    expected = theirs(torch.from_numpy(square).permute(2, 0, 1)[None])[0][0].detach()
    np.testing.assert_allclose(model(picture)[0].probs.data, expected, atol=1e-5)
