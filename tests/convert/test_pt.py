"""What the .pt reader makes of well-formed files."""

import sys
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

from npyolo_convert import ModelError, load, load_state_dict
from tests.convert.checkpoints import Made, Named, first_layer, module, network, pt_members, tensor, write_pt, write_zip


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_checkpoint_becomes_a_tree(tmp_path, protocol, compression):
    model = network(stride=(2, 2), padding_mode="zeros", eps=1e-3, _private=1, hooks={1}, blob=b"x")
    members = pt_members({"model": model, "train_args": {"imgsz": 320}}, protocol)
    checkpoint = load(write_zip(tmp_path / "any name.bin", members, compression))
    conv = first_layer(checkpoint)
    assert (checkpoint.network.kind, conv.kind) == ("DetectionModel", "Conv2d")
    assert (checkpoint.names, checkpoint.imgsz) == ({0: "cat", 1: "dog"}, (320, 320))
    assert conv.attrs.items() >= {"stride": [2, 2], "padding_mode": "zeros", "eps": 1e-3}.items()
    assert not conv.attrs.keys() & {"_private", "blob"}
    assert list(conv.arrays) == ["weight"]
    assert conv.arrays["weight"].dtype == np.float16
    assert conv.arrays["weight"].tolist() == [[0, 1, 2], [3, 4, 5]]


@given(shape=array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=3), data=st.data())
def test_offset_and_strides_are_honoured(tmp_path, shape, data):
    offset, *strides = data.draw(st.tuples(*[st.integers(0, 9)] * (1 + len(shape))))
    weight = tensor(np.arange(82, dtype=np.float32), offset, shape, tuple(strides))
    array = first_layer(load(write_pt(tmp_path, network(weight)))).arrays["weight"]
    assert array.shape == shape and array.flags.c_contiguous
    for index in np.ndindex(shape):
        assert array[index] == offset + np.dot(index, strides)


def test_bfloat16_is_widened_exactly(tmp_path):
    weight = tensor(np.array([0x3F80, 0xC049, 0x0001], np.uint16))
    array = first_layer(load(write_pt(tmp_path, network(weight)))).arrays["weight"]
    assert array.dtype == np.float32 and array.tolist() == [1.0, -3.140625, 2.0**-133]


def test_a_file_from_a_big_endian_machine(tmp_path):
    members = pt_members({"model": network(tensor(np.array([1.5, -2], ">f4")))}) | {"best/byteorder": b"big"}
    array = first_layer(load(write_zip(tmp_path / "a.pt", members))).arrays["weight"]
    assert array.dtype.isnative and array.tolist() == [1.5, -2]


def test_the_average_wins_and_the_rest_is_not_read(tmp_path):
    broken = tensor(np.float32([np.nan]), offset=99)
    path = write_pt(tmp_path, network(broken), ema=network(tensor(np.float32([7]))), optimizer={"state": [broken]})
    assert first_layer(load(path)).arrays["weight"].tolist() == [7]


def test_a_network_saved_by_itself(tmp_path):
    checkpoint = load(write_zip(tmp_path / "a.pt", pt_members(network())))
    assert (checkpoint.names, checkpoint.imgsz) == ({0: "cat", 1: "dog"}, (640, 640))


@pytest.mark.parametrize(
    "stored, expected",
    [
        (["猫", "a\nb"], ["猫", "a\nb"]),
        ({1: "b", 0: "a"}, ["a", "b"]),
        ({"0": "a", "1": "b"}, ["a", "b"]),
        ({0: 7, 1: False}, ["7", "False"]),
        ([np.str_("a"), "\ud800"], ["a", "?"]),
        (None, ["class0", "class1"]),
    ],
)
def test_class_names_in_every_form(tmp_path, stored, expected):
    assert load(write_pt(tmp_path, network(names=stored))).names == dict(enumerate(expected))


@pytest.mark.parametrize("stored, expected", [(96, (96, 96)), ([96], (96, 96)), ((64, 96), (64, 96))])
def test_imgsz_in_every_form(tmp_path, stored, expected):
    namespace = Made("ultralytics.yolo.utils.IterableSimpleNamespace", state={"imgsz": stored})
    assert load(write_pt(tmp_path, network(), train_args=namespace)).imgsz == expected


def test_numpy_numbers_and_sizes_are_settings(tmp_path):
    model = network(groups=np.int64(3), eps=np.float32(0.5), shape=Made("torch.Size", ((1, 2),)))
    assert first_layer(load(write_pt(tmp_path, model))).attrs == {"groups": 3, "eps": 0.5, "shape": [1, 2]}


def test_a_users_class_keeps_its_whole_path(tmp_path):
    model = module("ultralytics.nn.tasks.DetectionModel", {"model": module("a.B", {"0": module("my.Conv")})}, names=[])
    assert first_layer(load(write_pt(tmp_path, model))).kind == "my.Conv"


def test_nothing_is_imported_or_called(tmp_path, monkeypatch):
    marker = tmp_path / "marker"
    (tmp_path / "named_by_the_file.py").write_text("def function(): pass")
    monkeypatch.syspath_prepend(tmp_path)
    calls = [Made("os.mkdir", (str(marker),)), Made("builtins.open", (str(marker), "w"))]
    checkpoint = load(write_pt(tmp_path, network(calls=calls, named=Named("named_by_the_file.function"))))
    assert first_layer(checkpoint).attrs == {}
    assert not marker.exists() and "named_by_the_file" not in sys.modules


@pytest.mark.parametrize("key", [None, "model", "state_dict"])
def test_a_bare_state_dict_gives_its_tensors_but_no_network(tmp_path, key):
    state = {"model.0.weight": tensor(np.float32([1, 2]))}
    path = write_zip(tmp_path / "a.pt", pt_members({key: state, "epoch": 3} if key else state))
    assert {key: array.tolist() for key, array in load_state_dict(path).items()} == {"model.0.weight": [1, 2]}
    with pytest.raises(ModelError, match=r"bare state dict.*\.load\("):
        load(path)


def test_the_recipe_of_a_classifier_saved_with_dill(shared):
    checkpoint = load(shared / "models" / "weather-yolov8n-cls.pt")
    crop, to_tensor, normalise = checkpoint.network.attrs["transforms"]
    assert crop == {"kind": "CenterCrop", "h": 64, "w": 64} and to_tensor["kind"] == "ToTensor"
    assert (normalise["kind"], normalise["mean"], normalise["std"]) == ("Normalize", [0, 0, 0], [1, 1, 1])


def test_yolov8n_has_its_published_size(shared):
    state = load_state_dict(shared / "models" / "yolov8n.pt")
    assert sum(array.size for key, array in state.items() if key.endswith(("weight", "bias"))) == 3_157_200
