import pytest

from npyolo import YOLO
from npyolo.demo import MODEL
from tests.measure.shapes import write_dataset


@pytest.fixture(scope="module")
def model():
    return YOLO(MODEL, verbose=False)


@pytest.fixture
def data(tmp_path):
    return write_dataset(tmp_path / "data")
