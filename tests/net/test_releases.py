"""Checkpoints that five releases of Ultralytics wrote, each with the output that its own release gave."""

import numpy as np
import pytest

from npyolo import YOLO
from npyolo_convert import convert


@pytest.mark.parametrize("device", ["numpy", "cpu"])
@pytest.mark.parametrize("name", ["v8.0.59-best", "v8.0.120-best", "v8.1.0-best-dill", "v8.3.0-best", "v8.4.190-last"])
def test_a_release_gives_its_stored_output(shared, tmp_path, name, device):
    checkpoint = shared / "models" / "releases" / f"{name}.pt"
    with np.load(shared / "models" / "releases" / f"{name}.npz") as stored:
        x, expected = stored["input"], stored["output"]
    for path in (checkpoint, convert(checkpoint, tmp_path / "converted.npz")):
        error = np.abs(YOLO(path, device=device).forward(x) - expected)
        assert error[:, :4].max() <= 5e-3
        assert error[:, 4:].max() <= 5e-5
