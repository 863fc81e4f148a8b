"""Settings for the whole suite, and the way to the real models and photos."""

import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from npyolo import YOLO
from npyolo.demo import MODEL

# The peers report usage and install packages unless told not to.
os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", ORT_DISABLE_TELEMETRY="1")

signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores Ctrl-C, and so would its children.

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=50, suppress_health_check=list(HealthCheck)
)
settings.register_profile("sample", settings.get_profile("seeded"), max_examples=10)  # For CI's repeats elsewhere.
settings.load_profile("seeded")
# Hypothesis also draws the literals of whatever modules are loaded, so examples would change with the tests' order.
providers.is_local_module_file = lambda path: False


@pytest.fixture(scope="session")
def shared():
    """The folder of real models and photos. Without it a test skips, but in CI it fails."""
    folder = Path(os.environ.get("NPYOLO_SHARED", Path(__file__).resolve().parents[2] / "shared"))
    if not (folder / "models" / "yolov8n.pt").is_file():
        stop = pytest.fail if os.environ.get("NPYOLO_REQUIRE_ALL") else pytest.skip
        stop("needs real models and photos: set NPYOLO_SHARED to their folder")
    return folder


def pytest_ignore_collect(collection_path, config):
    """`-m gpu` must work on a machine without Ultralytics, so it does not even import the other tests."""
    elsewhere = collection_path.is_file() and collection_path.parent.name != "cuda"
    return True if config.option.markexpr == "gpu" and elsewhere else None


@pytest.fixture(scope="session")
def model():
    """The bundled detector of shapes. A test that changes a model opens its own."""
    return YOLO(MODEL, verbose=False)
