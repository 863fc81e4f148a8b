"""`embed` against Ultralytics, and our results in the hands of torchvision and OpenCV."""

import cv2
import numpy as np
import pytest
import torchvision
import ultralytics

from npyolo import YOLO, Annotator, Boxes
from npyolo.demo import make_scene
from tests.against_torch.seeded import seeded_checkpoint


@pytest.mark.parametrize("config", ["yolov8n", "yolov8n-cls"])
def test_embeddings_are_ultralytics(config, tmp_path):
    path, picture = seeded_checkpoint(config, tmp_path, nc=3, width=0.125), make_scene(0, (64, 64), 1, 0.5).image
    ours, theirs = YOLO(path), ultralytics.YOLO(path)
    for arguments in ({}, {"embed": [6, 2]}):
        (got,), (expected,) = (model.embed(picture, verbose=False, **arguments) for model in (ours, theirs))
        np.testing.assert_allclose(got.cpu().numpy(), expected.numpy(), atol=1e-5 * float(expected.abs().max()))


def test_torchvision_and_opencv_take_our_arrays():
    boxes = Boxes([[1, 1, 20, 20, 0.5, 0], [1, 1, 20, 21, 0.75, 0], [30, 30, 40, 40, 0.25, 0]], (50, 50))
    assert torchvision.ops.nms(boxes.xyxy, boxes.conf, 0.5).tolist() == [1, 2]
    x1, y1, x2, y2 = boxes.xyxy[0].int()
    annotator = Annotator(np.zeros((50, 50, 3), np.uint8))
    annotator.rectangle(boxes.xyxy[0], fill=(1, 2, 3))
    expected = cv2.rectangle(np.zeros((50, 50, 3), np.uint8), (x1, y1), (x2, y2), (1, 2, 3), -1)
    np.testing.assert_array_equal(annotator.result(), expected)
