import json
import math

import pytest

from npyolo import YOLO
from npyolo.cli import main
from npyolo.demo import MODEL
from npyolo.profile.timing import Profile, Timed, profile
from tests.net import trees

TWO_CONVOLUTIONS = """\
nc: 5
backbone:
  - [-1, 1, Conv, [8, 3, 2]]
  - [-1, 1, Conv, [16, 1, 1]]
head:
  - [-1, 1, Classify, [nc]]
"""


def test_a_step_counts_its_arithmetic_and_its_bytes(tmp_path):
    timings = profile(YOLO(trees.write(tmp_path, TWO_CONVOLUTIONS), threads=1), (32, 64))
    first, second = timings.steps[:2]
    assert [(step.layer, step.shape) for step in (first, second)] == [(0, (8, 16, 32)), (1, (16, 16, 32))]
    assert (first.flops, second.flops) == (2 * 16 * 32 * 8 * 3 * 9, 2 * 16 * 32 * 16 * 8)
    assert first.bytes == 4 * (3 * 32 * 64 + 8 * 16 * 32 + 8 * 3 * 9)
    assert all(0 < step.seconds < math.inf for step in timings.steps)


def test_the_table_gives_speeds_and_shares_of_the_peak_and_keeps_names_text():
    steps = (
        Timed("model.0.conv", "convolve_5x64", (8, 4, 2), 0.002, 10**8, 64, 1e11),
        Timed("model.0.\x1b[2J", "max_pool", (8, 4, 2), 0.003, 0, 64, 1e11),
    )
    timings = Profile((32, 64), "x86-64-v3", 1, 1e11, 1e10, 2_000_000, steps)
    _, convolution, pool, total, _ = (line.split() for line in str(timings).splitlines())
    assert convolution == ["convolve_5x64", "8x4x2", "2.000", "50.0", "50%", "model.0.conv"]
    assert pool == ["max_pool", "8x4x2", "3.000", r"model.0.\x1b[2J"]
    assert total[:4] == ["total", "5.000", "20.0", "20%"]
    assert {step.layer for step in timings.steps} == {0}


def test_json_is_all_that_standard_output_holds(tmp_path, capsys):
    assert main(["profile", str(MODEL), "--imgsz", "32,64", "--json", "--html", str(tmp_path / "a.html")]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["size"] == [32, 64] and found["steps"][0]["name"] == "model.0.conv"


def test_another_device_is_refused():
    with pytest.raises(ValueError, match="cannot run on device 'numpy'"):
        profile(YOLO(MODEL, device="numpy"), (32, 32))
