"""`embed` against Ultralytics, and our results in the hands of torchvision and OpenCV."""

import itertools
import warnings

import cv2
import numpy as np
import pytest
import torch
import torchvision
import ultralytics

from npyolo import YOLO, Annotator, Boxes, Masks
from npyolo.demo import make_scene
from npyolo.results.tensor import Tensor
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


def plain(answer):
    if isinstance(answer, tuple):
        return [plain(part) for part in answer]
    return answer.tolist() if hasattr(answer, "tolist") else answer


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("shape", [(4,), (1, 4), (2, 4), (2, 3, 2)])
def test_every_method_that_both_have_means_what_it_does_in_torch_or_fails(shape):
    values = np.random.default_rng(0).permutation(np.prod(shape)).reshape(shape).astype(np.float32)
    calls = [(), (0,), (1,), (-1,), (2,), (0, 1), (1, 0), (2, 1), (-1, -2), (1, True), (2, 1, 1), ((2, 1),), (4, 2)]
    names, agreed = [name for name in dir(torch.Tensor) if name[0] != "_" and hasattr(Tensor, name)], 0
    for name, args, options in itertools.product(names, calls, [{}, {"dim": 0}, {"keepdim": True}]):
        try:
            expected = getattr(torch.tensor(values), name)(*args, **options)
            got = getattr(values.copy().view(Tensor), name)(*args, **options)
        except (TypeError, ValueError, RuntimeError, IndexError, AssertionError):
            continue
        assert plain(got) == plain(expected) or np.allclose(got, expected, 1e-6, 0), (name, args, options)
        agreed += 1
    assert agreed > 80


@pytest.mark.parametrize("call", ["max(1)", "min(0)", "transpose(0, 1)", "repeat(2, 1)", "nonzero()", "resize(8)"])
def test_an_unclear_call_gives_both_spellings(call):
    boxes = Boxes([[1, 0, 20, 22, 0.5, 0], [3, 4, 19, 21, 0.75, 0]], (50, 50))
    names = {"x": boxes.xyxy.clone(), "np": np}
    with pytest.raises(TypeError, match="differently") as error:
        eval(f"x.{call}", names)
    torchs, numpys = str(error.value).partition("write ")[2].split(", and for NumPy's ")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert plain(eval(torchs, names)) == plain(eval(f"x.{call}", {"x": torch.tensor(boxes.xyxy.tolist())}))
    assert numpys == f"x.numpy().{call}"


@pytest.mark.parametrize("call", ["max(1)", "transpose(0, 1)", "repeat(2, 1)", "nonzero()", "sum(0).std()"])
def test_after_numpy_a_call_has_numpys_meaning(call):
    values = np.arange(24, dtype=np.float32).reshape(4, 6)
    for x in (Boxes(values, (9, 9)).numpy().data, Masks(values, (9, 9)).numpy()[0].data[0]):
        assert plain(eval(f"x.{call}", {"x": x})) == plain(eval(f"x.{call}", {"x": values}))
