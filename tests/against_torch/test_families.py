"""The other families, and the changes that people make to a network, against Ultralytics.

`benchmarks/parity.py --models ...` does the same for the full-size networks, which would take minutes here.
"""

import copy
import re
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
import torch
import ultralytics
from torch import nn
from ultralytics.nn import modules, tasks
from ultralytics.utils.patches import imread

from npyolo import YOLO, ModelError, compare
from npyolo.media.pictures import read_picture
from npyolo.net import load_blocks, own
from npyolo.net.blocks import BLOCKS
from npyolo_kernels.steps import Copy
from tests.against_torch.seeded import imitate_training, seeded_checkpoint, seeded_model


def shallow(name):
    """YOLOv9's repeats are an argument, which no scale changes."""
    config = tasks.yaml_model_load(name)
    for _, _, kind, arguments in config["backbone"] + config["head"]:
        arguments[3:] = [1] if kind == "RepNCSPELAN4" else arguments[3:]
    return {key: config[key] for key in ("backbone", "head")}


FAMILIES = {
    "yolo12n": {"scales": {"n": [0.25, 0.25, 256]}},
    "yolo12l-obb": {"scales": {"l": [0.25, 0.25, 256]}},
    "yolov9t": shallow("yolov9t.yaml"),
    "yolov10n": {"width": 0.125},
    "yolov10x": {"scales": {"x": [0.33, 0.11, 512]}},
    "yolov3-tiny": {"width_multiple": 0.125},
    "yolov6n": {"scales": {"n": [0.1, 0.11, 1024]}},
}
# YOLOv9e's second backbone, in small.
TWO_BACKBONES = """
nc: 3
backbone:
  - [-1, 1, nn.Identity, []]
  - [-1, 1, Focus, [8, 3]]
  - [-1, 1, ADown, [16]]
  - [-1, 1, ADown, [16]]
  - [2, 1, CBLinear, [[8]]]
  - [3, 1, CBLinear, [[8, 16]]]
  - [0, 1, Conv, [8, 3, 2]]
  - [[4, 5, -1], 1, CBFuse, [[0, 0]]]
  - [-1, 1, Conv, [16, 3, 2]]
  - [[5, -1], 1, CBFuse, [[1]]]
  - [-1, 1, RepNCSPELAN4, [16, 16, 8, 1]]
head:
  - [[-1, 3], 1, Segment, [nc, 4, 8]]
"""
SMALL = """
nc: 3
backbone:
  - [-1, 1, Conv, [8, 3, 2]]
  - [-1, 1, Conv, [16, 3, 2]]
  - [-1, 2, C2f, [16, true]]
  - [-1, 1, Conv, [16, 3, 2]]
  - [-1, 1, Conv, [16, 1]]
  - [-1, 1, Conv, [16, 1]]
head:
  - [[-1], 1, Detect, [nc]]
"""


def picture(bands=3):
    return np.random.default_rng(0).integers(0, 256, (45, 70, bands), np.uint8)


def written(folder, text):
    (path := folder / "network.yaml").write_text(text)
    return path


def assert_same_detections(path, source, **arguments):
    arguments |= {"imgsz": 64, "conf": 0.001, "max_det": 5, "verbose": False}
    ours, theirs = (kind(path)(source, device="cpu", **arguments)[0] for kind in (YOLO, ultralytics.YOLO))
    ours, theirs = ((result.boxes if result.obb is None else result.obb).data.numpy() for result in (ours, theirs))
    assert len(theirs)
    np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-3)


def assert_same_output(theirs, folder):
    """For what torch's restricted loader, and so `compare`, does not open."""
    torch.save({"model": theirs.eval()}, path := folder / "changed.pt")
    x = np.random.default_rng(0).random((2, 3, 32, 64))
    with torch.no_grad():
        expected = theirs.double()(torch.from_numpy(x))[0].numpy()
    np.testing.assert_allclose(YOLO(path, device="numpy").forward(x), expected, rtol=1e-10, atol=1e-10)
    np.testing.assert_allclose(YOLO(path).forward(x), expected, rtol=1e-4, atol=1e-4)
    return path


@pytest.mark.parametrize("config", [*FAMILIES, "two backbones"])
def test_a_family_matches_layer_by_layer_and_in_its_detections(tmp_path, config):
    file = config if config in FAMILIES else written(tmp_path, TWO_BACKBONES)
    path = seeded_checkpoint(file, tmp_path, nc=3, **FAMILIES.get(config, {}))
    report = compare(path, picture())
    assert report.passed, report
    assert_same_detections(path, picture(), **{"nms": False} if "v10" in config else {})
    if config in ("yolo12n", "yolov9t", "yolov10n"):
        model, copies = YOLO(path), ["model.10.cat"] * ("v10" in config)  # PSA's first half
        plan = model.runner.prepare_head(model.network.input, model.network.head, (64, 64), sparse=False).plan
        assert [step.name for step in plan.steps if isinstance(step, Copy) or ".conv2." in step.name] == copies


def test_int8_folds_the_branches_and_runs_the_new_ops(tmp_path):
    theirs = seeded_model(written(tmp_path, SMALL.replace("Conv, [16, 1]", "RepNCSPELAN4, [16, 16, 8]", 1)))
    theirs.model[5] = nn.Sequential(modules.CBAM(16), modules.block.ABlock(16, 1, area=4), nn.ChannelShuffle(2))
    theirs.model[5].i, theirs.model[5].f = 5, -1
    imitate_training(theirs, 3)
    exact = YOLO(assert_same_output(theirs, tmp_path), device="numpy")
    exact.quantize().save(tmp_path / "int8.npz")
    fast, x = YOLO(tmp_path / "int8.npz", device="numpy"), exact.preprocess(picture(), imgsz=64)
    branches = [op for op in fast.network.ops if re.search(r"\.conv[12]\.", op.name)]
    for op, block in zip(branches, [m for m in theirs.modules() if isinstance(m, modules.RepConv)], strict=True):
        exact_weight = block.get_equivalent_kernel_bias()[0].detach().numpy() * op.inputs[0].grid.step[:, None, None]
        assert op.weight.dtype == np.int8 and np.abs(op.weight - exact_weight / op.scale[:, None, None, None]).max() < 1
    ours, expected = (model.forward(x, raw=True)[0][0, 64].ravel() for model in (fast, exact))
    assert np.corrcoef(ours, expected)[0, 1] > 0.95


def test_yolov10_as_ultralytics_8_3_fused_it_needs_no_nms(tmp_path):
    path = seeded_checkpoint(written(tmp_path, SMALL.replace("Detect", "v10Detect")), tmp_path)
    saved, expected = torch.load(path, weights_only=False), YOLO(path)(picture(), nms=False, conf=0.01)[0]
    saved["model"].model[-1].cv2 = saved["model"].model[-1].cv3 = nn.ModuleList([nn.Identity()])
    torch.save(saved, path)
    assert YOLO(path)(picture(), conf=0.01)[0].to_json() == expected.to_json() != "[]"


@pytest.mark.parametrize("name", ["ReLU6", "Mish", "GELU", "PReLU", "ELU", "Hardsigmoid"])
def test_another_activation_matches_from_a_checkpoint_and_from_a_yaml(tmp_path, name):
    config = written(tmp_path, f"{SMALL}activation: nn.{name}()")
    path = seeded_checkpoint(config, tmp_path)
    report = compare(YOLO(config).load(path), picture())
    assert report.passed, report


@pytest.mark.parametrize(
    ("kind", "config", "named"),
    [
        (tasks.DepthModel, "yolo26n-depth", "a depth model"),
        (tasks.SemanticSegmentationModel, "yolo26n-sem", "a semantic"),
    ],
)
def test_other_heads_are_refused_by_name(tmp_path, kind, config, named):
    thin = tasks.yaml_model_load(f"{config}.yaml") | {"scales": {"n": [0.1, 0.125, 256]}}
    torch.save({"model": kind(thin, verbose=False)}, tmp_path / "other.pt")
    with pytest.raises(ModelError, match=f"it is {named}"):
        YOLO(tmp_path / "other.pt")


@pytest.mark.parametrize("bands", [2, 4, 7])
def test_other_channel_counts_give_ultralytics_detections(tmp_path, bands):
    path = seeded_checkpoint(written(tmp_path, SMALL), tmp_path, ch=bands)
    cv2.imwritemulti(pages := str(tmp_path / "pages.tiff"), list(picture(bands).transpose(2, 0, 1)))
    for source in (picture(bands), pages):
        assert_same_detections(path, source)
    assert compare(path).passed


def test_four_bands_are_read_as_for_training(tmp_path):
    values, deep = picture(4), picture(4).astype(np.uint16) * 257
    for name, array in (("a.png", values), ("deep.png", deep), ("lzw.tif", values)):
        cv2.imwrite(str(tmp_path / name), array)
    for array in (values, deep, values.astype(np.float32)):
        for extra in range(3):
            tifffile.imwrite(tmp_path / f"{array.dtype}-{extra}.tif", array, photometric="rgb", extrasamples=[extra])
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(read_picture(path, bands=4), imread(path, cv2.IMREAD_UNCHANGED), path.name)


class C2f_v2(nn.Module):
    def forward(self, x):
        stages = [self.cv0(x), self.cv1(x)]
        for unit in self.m:
            stages.append(unit(stages[-1]))
        return self.cv2(torch.cat(stages, 1))


class C2f(C2f_v2):
    pass


class C2fSplit(C2f_v2):
    pass


@pytest.mark.parametrize("kind", [C2f_v2, C2f, C2fSplit, modules.C2f])
def test_a_pruned_c2f_runs_under_its_two_names_only(tmp_path, kind):
    theirs = seeded_model(written(tmp_path, SMALL))
    block = theirs.model[2]
    block.__class__, block.cv1, block.cv2 = kind, modules.Conv(16, 11), modules.Conv(21, 16)
    block.m = nn.ModuleList(modules.Bottleneck(5, 5, e=share) for share in (0.7, 1.5))
    if kind is not modules.C2f:  # Whose halves of 11 channels are 6 and 5.
        block.cv0, block.cv1 = modules.Conv(16, 6), modules.Conv(16, 5)
    imitate_training(theirs, 3)
    if kind is C2fSplit:
        with pytest.raises(ModelError, match=r"C2fSplit\): this block is not supported.*cv0 \(Conv\)"):
            assert_same_output(theirs, tmp_path)
    else:
        assert_same_output(theirs, tmp_path)


class SE(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.fc1, self.fc2 = nn.Linear(channels, 5), nn.Linear(5, channels)

    def forward(self, x):
        return x * self.fc2(self.fc1(x.mean((2, 3))).relu()).sigmoid()[..., None, None]


class BiFPNAdd(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.weight, self.conv = nn.Parameter(torch.tensor([0.7, 1.9, -0.2])), modules.Conv(channels, channels)

    def forward(self, xs):
        weights = self.weight.relu()
        return self.conv(sum(w * x for w, x in zip(weights / (weights.sum() + 1e-4), xs, strict=True)))


class SeparableConv(nn.Module):
    def __init__(self, c1, c2):
        super().__init__()
        self.depthwise, self.pointwise = nn.Conv2d(c1, c1, 3, 2, 1, groups=c1), nn.Conv2d(c1, c2, 1)
        self.bn, self.act = nn.BatchNorm2d(c2), nn.ReLU6()

    def forward(self, x):
        return self.act(self.bn(self.pointwise(self.depthwise(x))))


def separable(g, w, x):
    for part in ("depthwise", "pointwise", "bn", "act"):
        x = g.run(w[part], x)
    return x


def test_the_blocks_in_the_docs_match_torch(tmp_path, monkeypatch, request):
    standard = copy.copy(BLOCKS)
    request.addfinalizer(lambda: (BLOCKS.clear(), BLOCKS.update(standard)))
    monkeypatch.setattr(own, "_loaded", {})
    theirs = seeded_model(written(tmp_path, SMALL))
    torch.manual_seed(0)
    for index, source, block in ((0, -1, SeparableConv(3, 8)), (4, -1, SE(16)), (5, [3, 4, 3], BiFPNAdd(16))):
        block.i, block.f, theirs.model[index] = index, source, block
    theirs.save = [3, 4]
    imitate_training(theirs, 3)
    page = (Path(__file__).parents[2] / "docs" / "blocks.md").read_text("utf-8")
    (tmp_path / "blocks.py").write_text(re.findall(r"```python\n(from npyolo.net import block\n.*?)```", page, re.S)[0])
    load_blocks(tmp_path / "blocks.py")
    BLOCKS["*.SeparableConv"] = separable  # A first layer that is no Conv.
    assert_same_output(theirs, tmp_path)
