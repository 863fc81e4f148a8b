"""The examples that dump another engine's maps, on Ultralytics' real exports."""

import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import ultralytics

from npyolo import YOLO, compare
from tests.needs import need

pytestmark = pytest.mark.filterwarnings("ignore")  # Those of the exporters.

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


@pytest.mark.parametrize(
    "engine, packages, file",
    [("ncnn", ["ncnn", "pnnx"], "model.ncnn.param"), ("openvino", ["openvino"], "yolov8n.xml")],
)
def test_a_real_engine_passes_and_its_flipped_filter_is_named(shared, tmp_path, monkeypatch, engine, packages, file):
    need(all(map(find_spec, packages)), " and ".join(packages))
    monkeypatch.setitem(sys.modules, "openvino_telemetry", None)
    weights, photo = (
        shutil.copyfile(shared / "models" / "yolov8n.pt", tmp_path / "yolov8n.pt"),
        shared / "images/bus.jpg",
    )
    folder = ultralytics.YOLO(weights).export(format=engine, device="cpu", imgsz=160)
    model = YOLO(weights, device="numpy")
    np.save(tmp_path / "input.npy", model.preprocess(photo, 160, rect=False))
    words = [EXAMPLES / f"dump_{engine}.py", Path(folder, file), tmp_path / "input.npy", tmp_path / "maps"]
    subprocess.run([sys.executable, *words], check=True)
    report = compare(model, photo, tmp_path / "maps")
    assert report.passed and len(report.checks) > 60, report

    [op] = [op for op in model.network.ops if op.name == "model.5.conv"]
    vars(op)["weight"] = np.concatenate(
        [op.weight[:1, :, ::-1, ::-1], op.weight[1:]]
    )  # One side is as good as the other.
    report = compare(model, photo, tmp_path / "maps", imgsz=160)
    assert [check.since for check in report.checks if not check.passed] == ["model.5.conv"]
