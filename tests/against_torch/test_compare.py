"""`compare` against torch: it passes what is right, and names the place of each fault that we plant."""

import json
import os

import pytest
import torch

from npyolo import YOLO, ModelError, compare
from npyolo.cli import main
from npyolo.net.build import build_network
from npyolo.parity.torch_reference import TorchReference
from npyolo_convert import convert, load_state_dict
from tests.against_torch.seeded import seeded_checkpoint
from tests.parity.faults import zero_padded_pool

SIZE = 64


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return seeded_checkpoint("yolov8n", tmp_path_factory.mktemp("compare"), nc=3, width=0.125)


def layers_of(model):
    return model.checkpoint.network.children["model"].children


def wrong_locally(report):
    return [check.layer for check in report.checks if check.local and not check.local.passed]


@pytest.mark.parametrize("device", ["numpy", "cpu"])
def test_a_right_model_passes_with_every_layer_and_both_plans_checked(path, device):
    report = compare(YOLO(path, device=device), imgsz=SIZE)
    assert report.passed, report
    assert [check.name for check in report.checks] == [
        *(f"model.{index}" for index in range(23)),
        *(f"{plan}: {part}" for plan in ("forward", "predict") for part in ("boxes", "scores")),
    ]
    assert all(0 < check.yardstick < 1e-2 for check in report.checks)
    assert all((check.float64 is not None) == (device == "numpy") for check in report.checks[:25])


@pytest.mark.parametrize("device", ["numpy", "cpu"])
def test_a_wrong_eps_is_named(path, device):
    model = YOLO(path, device=device)
    layers_of(model)["4"].children["cv2"].children["bn"].attrs["eps"] = 1e-5
    model.network = build_network(model.checkpoint.network)
    report = compare(model, imgsz=SIZE)
    assert (report.first_failure.layer, report.first_wrong_op) == (4, "model.4.cv2.bn")
    assert wrong_locally(report) == [4]
    assert str(report).endswith("FAILED: first at layer 4 (C2f), in op model.4.cv2.bn")


def test_a_zero_padded_pool_is_named(path):
    report = compare(YOLO(path, device="numpy", ops={"max_pool2d": zero_padded_pool}), imgsz=SIZE)
    assert (report.first_failure.layer, report.first_failure.kind) == (9, "SPPF")
    assert report.first_wrong_op.startswith("model.9.m")
    assert wrong_locally(report) == [9]


@pytest.mark.parametrize("device", ["numpy", "cpu"])
def test_a_swapped_concat_is_named(path, device):
    model = YOLO(path, device=device)
    layers_of(model)["14"].attrs["f"].reverse()
    model.network = build_network(model.checkpoint.network)
    report = compare(model, imgsz=SIZE)
    assert (report.first_failure.layer, report.first_wrong_op) == (14, "model.14")
    assert wrong_locally(report) == [14]


@pytest.mark.parametrize(
    "config, settings, parts",
    [
        ("yolov8n-seg", {}, ["boxes", "scores", "coefficients", "prototypes"]),
        ("yolo26n-pose", {"fused": True}, ["boxes", "scores", "keypoints", "visibility"]),
        ("yolo11n-obb", {"ch": 1}, ["boxes", "scores", "angles"]),
        ("yolov8n-cls", {}, ["probabilities"]),
    ],
)
def test_each_task_has_all_its_results_checked_and_no_op_is_blamed_wrongly(tmp_path, config, settings, parts):
    model = YOLO(seeded_checkpoint(config, tmp_path, nc=3, width=0.125, **settings), device="numpy")
    report = compare(model, imgsz=SIZE)
    assert report.passed, report
    assert [c.name for c in report.checks if c.name.startswith("forward")] == [f"forward: {part}" for part in parts]

    # An op is paired with the torch module of its name, so the two must give the same map.
    x = torch.rand(
        1, model.network.input.channels, SIZE, SIZE, dtype=torch.float64, generator=torch.Generator()
    ).numpy()
    reference, ours = TorchReference.of(model.loaded()), model.trace(x, ops=True)
    maps = reference.run(x).maps
    for layer in model.network.layers:
        theirs = reference.inside(layer, maps)
        assert theirs.keys() & ours.keys()
        for name in theirs.keys() & ours.keys():
            torch.testing.assert_close(ours[name], theirs[name], rtol=0, atol=1e-9, msg=name)


def test_the_command_prints_json_alone_and_fails_by_its_status(path, capsys):
    arguments = ["compare", str(path), "--device", "numpy", "--imgsz", str(SIZE), "--json"]
    environment = dict(os.environ)
    assert main(arguments) == 0
    assert json.loads(capsys.readouterr().out)["passed"] is True
    assert main([*arguments, "--tolerance", "1e-12"]) == 1
    assert json.loads(capsys.readouterr().out)["first_failure"] == "model.0"
    assert os.environ == environment


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_torch_runs_nothing_that_a_file_names(path, tmp_path):
    checkpoint = torch.load(path, weights_only=False)
    torch.save({**checkpoint, "note": MakesAFolder(tmp_path / "made")}, tmp_path / "odd.pt")
    model = YOLO(path, device="numpy")
    model.path = model.weights_file = tmp_path / "odd.pt"
    with pytest.raises(ModelError, match=r"restricted loader refuses odd\.pt.*--against numpy"):
        compare(model, imgsz=SIZE)
    assert not (tmp_path / "made").exists()


def test_a_torch_with_no_restricted_mode_is_refused(path, monkeypatch):
    monkeypatch.setattr("ultralytics.nn.tasks._SafeLoad.SUPPORTED", False)
    with pytest.raises(ImportError, match="--against numpy"):
        compare(YOLO(path, device="numpy"), imgsz=SIZE)


def test_a_converted_model_points_to_the_numpy_reference(path, tmp_path):
    convert(path, tmp_path / "model.npz")
    with pytest.raises(ModelError, match=r"needs the \.pt.*--against numpy"):
        compare(YOLO(tmp_path / "model.npz", device="numpy"), imgsz=SIZE)


def test_any_file_name_will_do(path, tmp_path):
    odd = tmp_path / "Ann's [best].PT"
    odd.write_bytes(path.read_bytes())
    assert compare(YOLO(odd, device="numpy"), imgsz=32).passed


@pytest.mark.parametrize("given", ["checkpoint", "converted", "state dict"])
def test_loaded_weights_are_what_torch_runs(path, tmp_path, given):
    saved = torch.load(path, weights_only=False)
    for parameter in (saved.get("ema") or saved["model"]).model[3].parameters():
        parameter.data *= 1.25
    torch.save(saved, other := tmp_path / "other.pt")
    weights = {"checkpoint": other, "converted": convert(other), "state dict": load_state_dict(other)}[given]
    assert compare(YOLO(path).load(weights), imgsz=SIZE)
