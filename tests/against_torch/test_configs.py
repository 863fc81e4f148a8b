"""A network that we build from a YAML, filled with the weights of Ultralytics' build, computes what that does."""

from pathlib import Path

import numpy as np
import pytest
import torch
import ultralytics
from ultralytics.nn import modules

from npyolo import YOLO
from tests.against_torch.seeded import seeded_checkpoint, seeded_model

THEIR_CONFIGS = Path(ultralytics.__file__).parent / "cfg" / "models"
BUILT_IN = [f"yolov8n{variant}" for variant in ("", "-seg", "-pose", "-obb", "-cls", "-p2", "-p6", "-pose-p6")]
USERS = ["v8/yolov8n-ghost", "v5/yolov5n", "11/yolo11n", "26/yolo26n-seg", "26/yolo26n-pose", "26/yolo26n-obb"]


def assert_same_output(ours, theirs):
    x = np.random.default_rng(0).random((1, 3, 64, 64))
    with torch.no_grad():
        expected = theirs.double()(torch.from_numpy(x))[0]
    found = ours.forward(x)
    for a, b in zip(found, expected, strict=True) if ours.task == "segment" else [(found, expected)]:
        np.testing.assert_allclose(a, b, rtol=0, atol=1e-10 * float(b.abs().max()))


@pytest.mark.parametrize("name", BUILT_IN + USERS)
def test_a_yaml_filled_from_a_bare_state_dict_matches_torch(tmp_path, monkeypatch, name):
    monkeypatch.chdir(THEIR_CONFIGS)  # Ultralytics takes a digit and a letter anywhere in a whole path for the scale.
    path = f"{name}.yaml"
    theirs = seeded_model(path)
    torch.save(theirs.state_dict(), tmp_path / "weights.pt")
    assert_same_output(YOLO(path, device="numpy").load(tmp_path / "weights.pt"), theirs)


def test_a_state_dict_in_memory_is_copied():
    theirs = seeded_model("yolov8n.yaml")
    state = {key: value.clone() for key, value in theirs.state_dict().items()}
    ours = YOLO("yolov8n.yaml", device="numpy").load(state)
    for value in state.values():
        value.zero_()
    assert_same_output(ours, theirs)


def test_a_head_that_was_set_to_give_corners_is_refused(tmp_path):
    path = seeded_checkpoint("yolov8n.yaml", tmp_path, width=0.125)
    saved = torch.load(path, weights_only=False)
    saved["model"].model[-1].xyxy = True
    torch.save(saved, path)
    with pytest.raises(ValueError, match=r"layer 22 .*xyxy"):
        YOLO(path)


def test_the_larger_scales_of_yolo11_force_c3k(tmp_path):
    path = tmp_path / "yolo11m-narrow.yaml"
    path.write_text(
        (THEIR_CONFIGS / "11" / "yolo11.yaml").read_text("utf-8").replace("1.00, 512]", "0.125, 512]"), "utf-8"
    )
    theirs = seeded_model(path)
    torch.save(theirs.state_dict(), tmp_path / "weights.pt")
    assert_same_output(YOLO(path, device="numpy").load(tmp_path / "weights.pt"), theirs)


def test_the_early_class_branch_without_a_cap_fits(tmp_path):
    theirs = seeded_model("yolov8n", nc=130)
    for level, channels in enumerate((64, 128, 256)):
        units = modules.Conv(channels, 130, 3), modules.Conv(130, 130, 3), torch.nn.Conv2d(130, 130, 1)
        units[0].bn.eps = units[1].bn.eps = 1e-3
        theirs.model[-1].cv3[level] = torch.nn.Sequential(*units).eval()
    torch.save(theirs.state_dict(), tmp_path / "weights.pt")
    assert_same_output(YOLO("yolov8n.yaml", nc=130, device="numpy").load(tmp_path / "weights.pt"), theirs)


def test_the_depthwise_class_branch_of_8_3_0_fits_also_under_a_wrappers_prefix(tmp_path):
    theirs = seeded_model("yolov8n", nc=3)
    theirs.model[-1].cv3 = seeded_model("yolo11n", nc=3).model[-1].cv3
    torch.save(theirs.state_dict(prefix="model."), tmp_path / "weights.pt")
    assert_same_output(YOLO("yolov8n.yaml", nc=3, device="numpy").load(tmp_path / "weights.pt"), theirs)


def test_a_fused_checkpoint_fits_and_brings_its_size(tmp_path):
    path = seeded_checkpoint("yolov8n", tmp_path, nc=2, imgsz=96, fused=True)
    ours = YOLO("yolov8n.yaml", nc=2, device="numpy").load(path)
    assert ours.checkpoint.imgsz == (96, 96)
    assert_same_output(ours, torch.load(path, weights_only=False)["model"])
