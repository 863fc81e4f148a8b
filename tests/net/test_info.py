import json
import subprocess
import sys

import pytest

from npyolo.cli import main
from npyolo.net import config
from npyolo.net.build import build_network
from npyolo.net.config_file import BUILT_IN
from npyolo.net.info import describe
from tests.net.trees import write


@pytest.fixture
def described(monkeypatch):
    monkeypatch.setattr(config, "initialise", lambda root, seed: None)  # Counting needs only the shapes.
    return lambda name: describe(build_network(config.from_yaml(name).network), 640)


@pytest.mark.parametrize(
    ("scale", "parameters", "folded", "gflops"),
    [
        ("n", 3_157_200, 3_151_904, 8.74),
        ("s", 11_166_560, 11_156_544, 28.60),
        ("m", 25_902_640, 25_886_080, 78.94),
        ("l", 43_691_520, 43_668_288, 165.15),
        ("x", 68_229_648, 68_200_608, 257.80),
    ],
)
def test_each_scale_has_ultralytics_counts(described, scale, parameters, folded, gflops):
    found = described(f"yolov8{scale}.yaml")
    assert (found.parameters, found.folded_parameters, round(found.gflops, 2)) == (parameters, folded, gflops)


def test_the_unscaled_network_has_the_diagrams_shapes(described, tmp_path):
    text = (BUILT_IN / "yolov8.yaml").read_text()
    layers = described(write(tmp_path, text[: text.index("scales:")] + text[text.index("backbone:") :])).layers
    assert " ".join(f"{layer.shape[0]}@{layer.shape[1]}" for layer in layers[:22]) == (
        "64@320 128@160 128@160 256@80 256@80 512@40 512@40 1024@20 1024@20 1024@20 1024@40 "
        "1536@40 512@40 512@80 768@80 256@80 256@40 768@40 512@40 512@20 1536@20 1024@20"
    )
    assert layers[22].shape == (84, 8400)


def test_the_command_prints_each_layer(capsys):
    assert main(["info", "yolov8n.yaml"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[1].split() == ["0", "picture", "Conv", "16x320x320", "464", "0.09"]
    assert lines[12].split()[:5] == ["11", "10,", "6", "Concat", "384x40x40"]
    assert "3,157,200 parameters" in lines[-1]


def test_the_command_gives_json_without_importing_numba():
    arguments = ["info", "yolov8n.yaml", "--nc", "2", "--imgsz", "320", "--json"]
    code = f"import sys, npyolo.cli; sys.exit(npyolo.cli.main({arguments}) or 'numba' in sys.modules)"
    output = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True).stdout
    assert json.loads(output)["layers"][-1]["shape"] == [6, 2100]
