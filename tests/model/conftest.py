import pytest

from npyolo import YOLO
from npyolo.demo import MODEL


@pytest.fixture(scope="session")
def model():
    """The bundled detector of shapes. A test that changes a model opens its own."""
    return YOLO(MODEL, verbose=False)
