"""Whole models on a real GPU, under the CPU's tolerances. The reference is NumPy in float64, so torch is not needed."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from npyolo import YOLO, compare
from tests.kernels.cuda.needs import SIMULATED, need_backend

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(SIMULATED, reason="would take days in the simulator")]

BUILT = [f"yolov8{kind}.yaml" for kind in ("n", "s", "m", "x", "n-seg", "n-pose", "n-obb", "n-cls", "n-p2", "n-p6")]
TRAINED = ["yolov8n.pt", "yolov8n-pose-dequantised.pt", "yolo11n-dequantised.pt", "yolo26n.pt", "yolo26n-seg.pt"]


@pytest.fixture(autouse=True)
def backend():
    return need_backend()


@pytest.fixture
def model():
    return YOLO("yolov8n.yaml", device="cuda")


def batch_of(count, size=160):
    return np.random.default_rng(count).random((count, 3, size, size), np.float32)


@pytest.mark.parametrize("config", BUILT)
def test_every_layer_of_a_built_network(config):
    report = compare(YOLO(config, device="cuda"), against="numpy", imgsz=(128, 192))
    assert report.passed, report


@pytest.mark.parametrize("name", [*TRAINED, "weather-yolov8n-cls.pt"])
def test_every_layer_of_a_trained_network(shared, name):
    report = compare(YOLO(shared / "models" / name, device="cuda"), shared / "images" / "bus.jpg", against="numpy")
    assert report.passed, report


@pytest.mark.parametrize("name", TRAINED)
def test_detections_are_the_references(shared, name):
    photos = [shared / "images" / f"{photo}.jpg" for photo in ("bus", "zidane", "bus")]
    model = YOLO(shared / "models" / name, verbose=False, device="cuda")
    for ours, expected in zip(model(photos, batch=3), model(photos, device="numpy"), strict=True):
        assert len(expected)
        np.testing.assert_allclose(ours.boxes.xyxy, expected.boxes.xyxy, rtol=0, atol=0.05)
        np.testing.assert_allclose(ours.boxes.data[:, 4:], expected.boxes.data[:, 4:], rtol=0, atol=2e-4)


def test_a_picture_gives_the_same_bits_in_any_batch(model):
    x = batch_of(32, 320)
    together = model.forward(x)
    assert np.isfinite(together).all()
    for index in (0, 31):
        np.testing.assert_array_equal(model.forward(x[index : index + 1])[0], together[index])


def test_threads_get_their_own_results(model):
    batches = [batch_of(count) for count in (1, 2, 3)] * 4
    with ThreadPoolExecutor(4) as pool:
        for x, found in zip(batches, list(pool.map(model.forward, batches)), strict=True):
            np.testing.assert_array_equal(found, model.forward(x))


def test_the_model_works_after_the_driver_runs_out_of_memory(model, backend, monkeypatch):
    x, allocate = batch_of(1), backend.device.allocate
    before = model.forward(x)
    with monkeypatch.context() as patch, pytest.raises(MemoryError, match="GPU is out of memory"):
        patch.setattr(backend.device, "allocate", lambda count, dtype: allocate(2**40, dtype))
        model.forward(batch_of(2))
    np.testing.assert_array_equal(model.forward(x), before)
