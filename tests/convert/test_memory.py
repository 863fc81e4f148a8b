"""Models that come as bytes or as a file object."""

import io
import pickle

import pytest

from npyolo import YOLO, ModelError, compare
from npyolo.demo import MODEL, make_scene

DATA = MODEL.read_bytes()


class Pipe:
    """It cannot seek, and gives less than it is asked for."""

    def __init__(self, data):
        self._file = io.BytesIO(data)

    def read(self, size):
        return self._file.read(min(size, 1000))


def just_written(data):
    (file := io.BytesIO()).write(data)
    return file


@pytest.mark.parametrize("form", [bytes, bytearray, memoryview, just_written, Pipe])
def test_a_model_in_memory_is_the_one_in_the_file(model, form):
    source, picture = form(DATA), make_scene(0).image
    ours = pickle.loads(pickle.dumps(YOLO(source, verbose=False)))
    assert ours(picture)[0].to_json() == model(picture)[0].to_json() != "[]"
    assert not getattr(source, "closed", False)


def test_a_checkpoint_in_memory_fills_a_yaml(shared):
    with (shared / "models" / "yolov8n.pt").open("rb") as file:
        assert YOLO("yolov8n.yaml").load(file).names[5] == YOLO(file).names[5] == "bus"


@pytest.mark.parametrize(
    ("data", "cause"), [(b"", "it is empty"), (DATA[:9999], "truncated"), (DATA[::-1], "not a model file")], ids=len
)
def test_damage_is_named(data, cause):
    with pytest.raises(ModelError, match=f"cannot load <memory>: .*{cause}"):
        YOLO(data)


def test_what_is_no_binary_file_is_refused():
    with pytest.raises(TypeError, match='"rb"'):
        YOLO(io.StringIO("nc: 3"))
    with pytest.raises(TypeError, match="not int"):
        YOLO(3)


def test_an_endless_stream_is_stopped(monkeypatch):
    monkeypatch.setattr("npyolo_convert.archive.MAX_UNPACKED", 1 << 19)
    with pytest.raises(ModelError, match="larger than"):
        YOLO(Pipe(DATA))


def test_compare_writes_no_file_for_torch():
    with pytest.raises(ModelError, match=r"cannot open <memory>.*numpy"):
        compare(YOLO(DATA), imgsz=32)
    assert compare(YOLO(DATA), against="numpy", imgsz=32).passed
