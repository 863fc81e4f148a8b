"""Whole networks against Ultralytics: every layer and the decoded output, within the tolerances of `compare`.

On "numpy" that includes the reference in float64, to 1e-10.
"""

import numpy as np
import pytest
import torch
from ultralytics.nn.tasks import DetectionModel

from npyolo import YOLO, compare
from npyolo.parity.report import FLOAT64, Scale, decoded_parts
from tests.against_torch.seeded import seeded_checkpoint

DEVICES = ("numpy", "cpu")
ODD = 0.21  # Layers of 16, 32, 56, 112 and 216 channels, whose halves and quarters fill no whole vector.

NETWORKS = {
    **{f"yolov8{scale}": {} for scale in "nsmlx"},
    "yolov8n-p2": {"width": ODD, "nc": 1},
    "yolov8n-p6": {"width": ODD, "nc": 3},
    "yolov8n-ghost": {"width": ODD, "nc": 601},
    "yolov8n-seg": {"width": ODD, "nc": 3, "fused": True},
    "yolov8n-pose": {"width": ODD, "nc": 1, "kpt_shape": [5, 2], "activation": "nn.ReLU()"},
    "yolov8n-obb": {"width": ODD, "nc": 3, "ch": 1, "activation": "nn.LeakyReLU(0.1)"},
    "yolov8n-cls": {"width": ODD, "nc": 601, "activation": "nn.Hardswish()"},
    "yolov5n": {"width": ODD, "nc": 3},
    "yolo11n": {"width": ODD, "nc": 601},
    "yolo11n-seg": {"width": ODD, "nc": 1},
    "yolo11n-pose": {"width": ODD, "nc": 3},
    "yolo11n-obb": {"width": ODD, "nc": 3, "fused": True},
    "yolo11n-cls": {"width": ODD, "nc": 3, "ch": 1},
    "yolo26n": {"width": ODD, "nc": 1},
    "yolo26n-seg": {"width": ODD, "nc": 3},
    "yolo26n-pose": {"width": ODD, "nc": 1},
    "yolo26n-obb": {"width": ODD, "nc": 601},
    "yolo26n-cls": {"width": ODD, "nc": 3},
}


@pytest.mark.parametrize("config", NETWORKS)
def test_a_seeded_network_matches_torch(tmp_path, config):
    path = seeded_checkpoint(config, tmp_path, **NETWORKS[config])
    x = np.random.default_rng(0).random((1, NETWORKS[config].get("ch", 3), 64, 128), np.float32)
    for device in DEVICES:
        report = compare(YOLO(path, device=device), x)
        assert report.passed, report
    path.unlink()


def test_rounding_stays_in_bounds_where_a_deep_network_magnifies_it_most(tmp_path):
    """The largest scale, with BatchNorm fitted to noise, on an input large enough for every Winograd scheme."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(1)
        theirs, x = DetectionModel("yolov8x.yaml", nc=3, verbose=False), torch.rand(1, 3, 256, 256)
        for norm in theirs.modules():
            if isinstance(norm, torch.nn.BatchNorm2d):
                norm.weight.uniform_(0.5, 1.5)
                norm.bias.normal_(0, 0.5)
                norm.momentum = 1.0
        theirs.train()(torch.rand(2, 3, 192, 192))
        torch.save({"model": theirs.eval().half()}, path := tmp_path / "deep.pt")
        outputs = theirs.float()(x)[0].numpy(), theirs.double()(x.double())[0].numpy()
    model = YOLO(path)
    path.unlink()
    ours, rounded, exact = (decoded_parts(model.network.head, y) for y in (model.forward(x), *outputs))
    for part, expected in exact.items():
        scale = Scale.of(part[1], None)
        measure = scale.measure(scale.error(ours[part], expected), scale.error(rounded[part], expected))
        assert measure.passed, (part, measure)


@pytest.mark.parametrize("device", DEVICES)
def test_the_released_yolov8n_matches_torch(shared, device):
    model = YOLO(shared / "models" / "yolov8n.pt", device=device)
    report = compare(model, shared / "images" / "bus.jpg", imgsz=320)
    assert report.passed, report


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("config", ["yolo26n", "yolo26n-seg", "yolo26n-pose", "yolo26n-obb"])
def test_the_branches_that_need_no_nms_match_torch(tmp_path, config, fused):
    path = seeded_checkpoint(config, tmp_path, nc=3, width=0.125)
    saved = torch.load(path, weights_only=False)
    theirs = saved["model"].double()
    theirs.end2end = True
    if fused:  # Now only the one2one branches are left.
        torch.save(saved | {"model": theirs.fuse(verbose=False)}, path)
    x = np.random.default_rng(0).random((2, 3, 64, 96))
    head = theirs.model[-1]
    head.postprocess = lambda y: y.transpose(1, 2)  # Every anchor, in place of the best 300.
    with torch.no_grad():
        expected = theirs(torch.from_numpy(x))[0]

    expected = (expected[0] if "seg" in config else expected).numpy()
    if "obb" not in config:  # Ultralytics gives corners here.
        first, last = expected[:, :2], expected[:, 2:4]
        expected[:, :4] = np.concatenate([(first + last) / 2, last - first], axis=1)

    for device in DEVICES:
        model = YOLO(path, device=device)
        assert (model.network.head is model.network.one2one) == fused
        found = model.forward(x, nms=False)
        ours = decoded_parts(model.network.one2one, found[0] if model.task == "segment" else found)
        for (name, kind), part in decoded_parts(model.network.one2one, expected).items():
            scale = Scale.of(kind, None)
            assert scale.error(ours[name, kind], part) <= (FLOAT64 if device == "numpy" else scale.floor), name
