"""Each loss beside torch's, and YOLOv8's whole loss beside Ultralytics'."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import ultralytics
from hypothesis import given
from hypothesis import strategies as st
from ultralytics.utils.loss import DFLoss, v8DetectionLoss, v8OBBLoss
from ultralytics.utils.metrics import bbox_iou

from npyolo import YOLO
from npyolo.measure import losses
from tests.against_torch.seeded import seeded_model
from tests.against_torch.test_val import jittered_labels, make_pictures, seeded_detector

seeds = st.integers(0, 2**32 - 1).map(np.random.default_rng)
magnitudes = st.sampled_from([1e-3, 1, 30, 1e4])
GAINS = SimpleNamespace(box=7.5, cls=0.5, dfl=1.5, angle=1.0)


def criterion(model, **settings):
    """Ultralytics' loss, with its BCE in float64: in float32 that alone is off by up to 1e-3."""
    model.args = GAINS
    loss = (v8OBBLoss if hasattr(model.model[-1], "ne") else v8DetectionLoss)(model, **settings)
    loss.bce = lambda x, y: F.binary_cross_entropy_with_logits(x.double(), y.double(), reduction="none")
    return loss


@given(seeds, magnitudes)
def test_the_sum_of_squared_errors(rng, magnitude):
    x, y = rng.normal(0, magnitude, (2, 7, 4))
    expected = F.mse_loss(torch.tensor(x), torch.tensor(y), reduction="sum").item()
    assert losses.sum_squared_error(x, y) == pytest.approx(expected, rel=1e-12)


@given(seeds, magnitudes, st.booleans())
def test_cross_entropy(rng, magnitude, one_hot):
    logits = torch.tensor(rng.normal(0, magnitude, (6, 9)))
    target = np.eye(9)[rng.integers(0, 9, 6)] if one_hot else rng.dirichlet(np.ones(9), 6)
    expected = F.cross_entropy(logits, torch.tensor(target), reduction="sum").item()
    assert losses.cross_entropy(logits.numpy(), target, logits=True) == pytest.approx(expected, rel=1e-10)
    if magnitude <= 30:  # Beyond that the probabilities underflow.
        assert losses.cross_entropy(logits.softmax(1).numpy(), target) == pytest.approx(expected, rel=1e-10)


@given(seeds, magnitudes)
def test_binary_cross_entropy(rng, magnitude):
    x, y = rng.normal(0, magnitude, 20), rng.random(20)
    expected = F.binary_cross_entropy_with_logits(torch.tensor(x), torch.tensor(y), reduction="none")
    np.testing.assert_allclose(losses.binary_cross_entropy(x, y), expected, rtol=1e-10)


@given(seeds)
def test_complete_iou(rng):
    corners = rng.uniform(0, 50, (2, 20, 2))
    first, second = np.concatenate([corners, corners + rng.uniform(1, 60, (2, 20, 2))], axis=-1)
    expected = bbox_iou(torch.tensor(first), torch.tensor(second), xywh=False, CIoU=True)[:, 0]
    np.testing.assert_allclose(losses.complete_iou(first, second), expected, atol=1e-6)


@given(seeds, magnitudes)
def test_distribution_focal_loss(rng, magnitude):
    logits, distances = rng.normal(0, magnitude, (5, 4, 16)), rng.uniform(-2, 18, (5, 4))
    expected = DFLoss(16)(torch.tensor(logits).view(-1, 16), torch.tensor(distances))[:, 0]
    np.testing.assert_allclose(losses.distribution_focal_loss(logits, distances).mean(-1), expected, rtol=1e-9)


@pytest.fixture(scope="module", params=["yolov8n", "yolov8n-p2", "yolo26n", "yolov8n-obb", "yolo26n-obb"])
def network(request):
    return seeded_model(request.param, nc=3, width=0.125)


@pytest.mark.parametrize("one2one", [False, True])
@pytest.mark.parametrize("counts", [(0, 0), (1, 0), (6, 25), (40, 3)])
def test_the_detection_loss(network, counts, one2one):
    """Crowded, tiny and missing labels, on maps whose boxes are about as large as the labels."""
    rng, head = np.random.default_rng(sum(counts)), network.model[-1]
    strides, sides = head.stride.int().tolist(), 4 * head.reg_max
    maps = [rng.normal(0, 2, (2, sides + 3, 96 // stride, 160 // stride)).astype(np.float32) for stride in strides]
    for level in maps:
        bins = level[:, :sides]
        bins[:] = bins - np.tile(np.arange(16), 4)[:, None, None] if sides > 4 else np.abs(bins) + 0.1
    classes, xywh = rng.integers(0, 3, sum(counts)), rng.uniform([0.1, 0.1, 0.03, 0.03], 0.7, (sum(counts), 4))
    boxes = np.hstack([xywh[:, :2] - xywh[:, 2:] / 2, xywh[:, :2] + xywh[:, 2:] / 2]) * [160, 96, 160, 96]

    feats = [torch.tensor(level) for level in maps]
    flat = torch.cat([level.flatten(2) for level in feats], 2)
    outputs, angles = {"boxes": flat[:, :sides], "scores": flat[:, sides:], "feats": feats}, None
    if hasattr(head, "ne"):
        angles = rng.uniform(-0.7, 2.3, (2, flat.shape[2])).astype(np.float32)
        outputs["angle"] = torch.tensor(angles[:, None])
        xywh[5::9, 3] = 0.01  # Too thin to train on.
        xywh = np.column_stack([xywh, rng.uniform(-0.7, 2.3, len(xywh))])
        boxes = xywh * [160, 96, 160, 96, 1]
    batch = {"batch_idx": np.repeat([0, 1], counts), "cls": classes, "bboxes": xywh}
    total, terms = criterion(network, **({"tal_topk": 7, "tal_topk2": 1} if one2one else {}))(
        outputs,
        {key: torch.tensor(value).float() for key, value in batch.items()},
    )
    labels = np.split(np.column_stack([classes, boxes]), counts[:1])
    ours = losses.detection_loss(maps, labels, strides, 3, one2one=one2one, angles=angles)
    assert list(ours.terms.values()) == pytest.approx([term.item() for term in terms.values()], rel=1e-5)
    assert ours.total == pytest.approx(total.sum().item(), rel=1e-5)


@pytest.mark.parametrize("config", ["yolov8n", "yolov8n-obb"])
def test_val_reports_the_mean_loss_of_the_batches(tmp_path, config):
    rng = np.random.default_rng(0)
    model = seeded_detector(config, tmp_path)
    make_pictures(tmp_path / "images", 7, rng)
    data = jittered_labels(model, tmp_path, rng, {"batch": 4})
    peer, validators = ultralytics.YOLO(model), []
    peer.add_callback("on_val_end", validators.append)
    peer.val(data=str(data), batch=4, device="cpu", plots=False, project=tmp_path)
    loss = criterion(peer.model)
    with torch.inference_mode():
        terms = [loss(peer.model(batch["img"] / 255), batch)[1] for batch in validators[0].dataloader]
    expected = np.mean([[term.item() for term in batch.values()] for batch in terms], axis=0)
    assert list(YOLO(model).val(data=data, batch=4, loss=True).loss.values()) == pytest.approx(expected, rel=1e-4)
