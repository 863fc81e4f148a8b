"""Each damaged, foreign or oversized file gets one line that names it and the cause, at a small cost in memory."""

import json
import struct
import tracemalloc
import zipfile

import numpy as np
import pytest

from npyolo_convert import ModelError, convert, limits, load
from tests.convert.checkpoints import (
    Made,
    module,
    network,
    pt_members,
    read_manifest,
    rewrite_npz,
    tensor,
    write_pt,
    write_zip,
)

SIX = np.arange(6, dtype=np.float32)


def refused(path, cause, megabytes=None):
    """Tracing is slow, so only the cases that invite a large allocation give `megabytes`."""
    if megabytes:
        tracemalloc.start()
    try:
        with pytest.raises(ModelError, match=cause) as error:
            load(path)
        assert not megabytes or tracemalloc.get_traced_memory()[1] < megabytes * 1e6
    finally:
        tracemalloc.stop()
    assert str(path) in str(error.value) and str(error.value).isprintable()


@pytest.fixture
def converted(tmp_path):
    return convert(write_pt(tmp_path, network()))


@pytest.mark.parametrize(
    "content, cause",
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 6549796\n", "Git LFS pointer"),
        (b"\n\n<!DOCTYPE html><title>Not Found</title>", "HTML page"),
        (b"\xef\xbb\xbf<HTML>", "HTML page"),
        (b'<?xml version="1.0"?><net/>', "OpenVINO"),
        (b"\x08\x09\x12\x07pytorch\x1a\x052.1.0", "an ONNX model.*YOLOv8"),
        (b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19.", "torch before 1.6"),
        (b"\x1c\0\0\0TFL3", "TensorFlow Lite"),
        (b"7767517\n206 244\n", "ncnn"),
        (struct.pack("<Q", 300) + b'{"a":', "safetensors"),
        (struct.pack("<I", 300) + b'{"description":', "TensorRT"),
        (b"\xff\xd8\xff\xe0", "a picture"),
        (b"hello", "not a model file.*YOLOv8"),
    ],
)
def test_a_file_of_another_kind(tmp_path, content, cause):
    (tmp_path / "a.pt").write_bytes(content)
    refused(tmp_path / "a.pt", cause)


@pytest.mark.parametrize(
    "members, cause",
    [
        ({"a/data.pkl": b"", "a/constants.pkl": b""}, "a TorchScript export.*YOLOv8"),
        ({"a/archive_format": b"pt2", "a/models/model.json": b""}, "torch.export program"),
        ({"input.npy": b""}, "NumPy archive"),
        ({"weights/best.pt": b""}, "no checkpoint in it"),
        (pt_members([1, 2]), "no network"),
        (pt_members({"model": module("torchvision.models.resnet.ResNet")}), "ResNet with no list of layers"),
        (pt_members({"model": network(root="models.yolo.DetectionModel")}), "anchor-based YOLOv5.*YOLOv8"),
        (pt_members({"model": network(head="RTDETRDecoder")}), "an RT-DETR model.*YOLOv8"),
        (pt_members({"model": network(root="ultralytics.nn.tasks.WorldModel")}), "a YOLO-World model.*YOLOv8"),
    ],
)
def test_an_archive_of_another_kind(tmp_path, members, cause):
    refused(write_zip(tmp_path / "a.pt", members), cause)


def test_a_folder_and_a_missing_file(tmp_path):
    refused(tmp_path, "folder")
    with pytest.raises(FileNotFoundError, match=r"none\.pt"):
        load(tmp_path / "none.pt")


def test_every_truncation_and_a_changed_weight(converted):
    for path in (converted, converted.with_suffix(".pt")):
        whole = path.read_bytes()
        for length in range(4, len(whole), 7):
            path.write_bytes(whole[:length])
            refused(path, "truncated")
        path.write_bytes(whole.replace(np.float16([4, 5]).tobytes(), np.float16([4, 6]).tobytes()))
        refused(path, "checksum")


@pytest.mark.parametrize(
    "weight, cause",
    [
        (tensor(SIX, offset=1), "model.0.weight reaches past its storage: it needs 7 elements of 6"),
        (tensor(SIX, shape=(2, 3), strides=(4, 1)), "reaches past its storage"),
        (tensor(SIX, offset=-1), "offset"),
        (tensor(SIX, offset=5, strides=(-1,)), "strides"),
        (tensor(SIX, strides=(1, 1)), "strides"),
        (tensor(SIX, shape=(-6,)), "shape"),
        (tensor(SIX, shape=(0, 2**39, 2**39), strides=(0, 0, 0)), "impossible shape"),
        (tensor(SIX, shape=(30_000, 30_000), strides=(0, 0)), "far more than the file holds"),
        (tensor(np.float16([1, np.inf])), "model.0.weight holds non-finite"),
        (tensor(np.float32([-np.nan, 1])), "non-finite"),
        (tensor(np.float64([-1e39])), "non-finite"),
        (tensor(np.uint16([0x7FC0])), "non-finite"),
        (Made("torch._utils._rebuild_qtensor"), "quantised"),
    ],
)
def test_a_bad_tensor(tmp_path, weight, cause):
    refused(write_pt(tmp_path, network(weight)), cause, megabytes=5)


def test_a_missing_storage(tmp_path):
    members = pt_members({"model": network()})
    del members["best/data/0"]
    refused(write_zip(tmp_path / "a.pt", members), "data/0' is missing")


def test_one_storage_under_many_names(tmp_path):
    shared = tensor(np.zeros(1 << 18, np.float32))
    refused(write_pt(tmp_path, network(**{f"w{index}": shared for index in range(1000)})), "far more", megabytes=10)


def test_a_cycle(tmp_path):
    model = network()
    model.state["_modules"]["model"].state["_modules"]["2"] = model
    refused(write_pt(tmp_path, model), "cycle: model.2 contains itself")
    loop = []
    loop.append(loop)
    refused(write_pt(tmp_path, network(setting=loop)), "contains itself")


@pytest.mark.parametrize("width, depth, cause", [(2, 25, "more than 10,000 modules"), (1, 40, "nested more than 32")])
def test_a_small_file_that_spells_a_huge_tree(tmp_path, width, depth, cause):
    block = module("a.B")
    for _ in range(depth):
        block = module("a.B", {str(index): block for index in range(width)})
    refused(write_pt(tmp_path, block), cause)


def test_a_small_file_that_spells_a_huge_setting(tmp_path):
    refused(write_pt(tmp_path, network(setting=[["x" * 1000] * 1000] * 1000)), "too many settings", megabytes=5)


@pytest.mark.parametrize(
    "program, cause",
    [
        (b"\x80\x02Nr\xff\xff\xff\x7f.", "no network"),  # Python's unpickler sizes its memo by this index.
        (b"\x80\x02X\xff\xff\xff\x7fabc.", "damaged"),  # A string of 2 GB.
        (b"\x80\x05\x96" + struct.pack("<Q", 1 << 40) + b".", "damaged"),
        (b"\x80\x02})" + b"\x85" * 20_000 + b"Ns.", "no network"),  # A deeply nested key.
        (b"\x80\x02})" + b"q\0h\0\x86" * 200 + b"Ns.", "no network"),  # A key that takes 2**200 steps to hash.
        (b"\x80\x02(ios\ngetcwd\n.", "instruction INST"),
        (b"\x80\x02R.", "damaged"),
        (b"\x80\x02N", "damaged"),  # No STOP.
        (b"\x80\x02Nr\0\0", "damaged"),  # Half an index.
        (b"\x80\x02ca\nb", "damaged"),  # A name with no end.
        (b"\x80\x02" + b"ca\nb\n" * 6000, "more than 5,000 classes"),
    ],
    ids=range(11),
)
def test_a_pickle_that_torch_would_not_write(tmp_path, program, cause):
    refused(write_zip(tmp_path / "a.pt", {"a/data.pkl": program}), cause, megabytes=5)


def test_a_pickle_past_its_limits(tmp_path):
    refused(write_zip(tmp_path / "a.pt", {"a/data.pkl": b"N" * (limits.MAX_OPCODES + 1)}), "600,000 instructions")
    refused(write_zip(tmp_path / "a.pt", {"a/data.pkl": b"N" * (limits.MAX_INDEX + 1)}), "larger than 4 MiB")


def test_a_zip_past_its_limits(tmp_path):
    members = pt_members({"model": network()}) | {"best/data/0": bytes(20_000_000)}
    refused(write_zip(tmp_path / "a.pt", members, zipfile.ZIP_DEFLATED), "would unpack to 19 MiB", megabytes=2)
    refused(write_zip(tmp_path / "a.pt", {f"{index:060000}": b"" for index in range(80)}), "directory", megabytes=2)
    refused(write_zip(tmp_path / "a.pt", pt_members({"model": network()}), zipfile.ZIP_BZIP2), "other than deflate")


@pytest.mark.parametrize(
    "model, entries, cause",
    [
        (network(names={0: "a", 2: "b"}), {}, "numbered from 0"),
        (network(names="ab"), {}, "class names"),
        (network(head="Det\x1b[2Ject"), {}, "printable"),
        (network(), {"train_args": {"imgsz": 0}}, "imgsz"),
        (network(), {"train_args": {"imgsz": [1, 2, 3]}}, "imgsz"),
    ],
)
def test_bad_metadata(tmp_path, model, entries, cause):
    refused(write_pt(tmp_path, model, **entries), cause)


@pytest.mark.parametrize(
    "old, new, cause",
    [
        ('"version": 1', '"version": 4', "format version is 4, newer.*Upgrade"),
        ('"version": 1', '"version": "1"', "manifest is damaged"),
        ("[2, 3]", "[2, 4]", "model.0.weight reaches past its storage"),
        ("[2, 3]", "[900000, 900000]", "reaches past its storage"),
        ("[2, 3]", "[2, 2]", "2 float16 values are left over"),
        ("[2, 3]", "[-2, -3]", "shape"),
        ('"float16"', '"object"', "unknown type"),
        ('"float16"', '"float32"', "'float32.npy' is missing"),
        ('"Conv2d"', "7", "printable"),
        ('"Detect"', '"RTDETRDecoder"', "RT-DETR"),
        ('"nc": 2', '"nc": ' + "9" * 30, "64 bits"),
        ('"nc": 2', '"nc": ' + "[" * 40 + "]" * 40, "nested"),
        ('"nc": 2', '"nc": ' + "[" * 100_000, "not JSON"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_manifest(converted, old, new, cause):
    text = json.dumps(read_manifest(converted))
    refused(rewrite_npz(converted, text.replace(old, new).encode()), cause, megabytes=5)


@pytest.mark.parametrize(
    "weights, cause",
    [
        (np.float16([0, 1, 2, 3, 4, np.nan]), "model.0.weight holds non-finite"),
        (np.full(6, None), "not the flat float16 array"),
        (np.zeros((2, 3), np.float16), "not the flat float16 array"),
        (np.zeros(6, np.int16), "not the flat float16 array"),
    ],
)
def test_bad_converted_weights(converted, weights, cause):
    refused(rewrite_npz(converted, float16=weights), cause)
