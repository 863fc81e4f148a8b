"""The readers against torch itself, on files that torch writes."""

import numpy as np
import pytest
import torch
import ultralytics

from npyolo import compare
from npyolo_convert import ModelError, convert, load, load_state_dict
from tests.against_torch.seeded import seeded_checkpoint, seeded_model

FORMS = {
    "half": lambda model: model.half(),
    "bfloat16": lambda model: model.bfloat16(),
    "double": lambda model: model.double(),
    "channels-last": lambda model: model.to(memory_format=torch.channels_last),
    "fused": lambda model: model.fuse(verbose=False),
}


def assert_same_tensors(ours, theirs):
    assert ours.keys() == theirs.keys()
    for key, tensor in theirs.items():
        expected = (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()
        np.testing.assert_array_equal(ours[key], expected, err_msg=key, strict=True)


@pytest.mark.parametrize("form", FORMS)
def test_every_tensor_is_torchs(tmp_path, form):
    model = FORMS[form](seeded_model("yolov8n", nc=2, width=0.0625))
    torch.save({"model": model}, tmp_path / "whole.pt", pickle_protocol=4 if form == "double" else 2)
    torch.save(model.state_dict(), tmp_path / "bare.pt")
    for path in (tmp_path / "whole.pt", tmp_path / "bare.pt", convert(tmp_path / "whole.pt")):
        assert_same_tensors(load_state_dict(path), model.state_dict())


@pytest.mark.parametrize("form", ["YOLO", "network", "parallel"])
def test_what_people_hand_to_torch_save_opens(tmp_path, form):
    peer = ultralytics.YOLO(seeded_checkpoint("yolov8n", tmp_path, nc=2, width=0.0625, imgsz=96))
    parallel = {"model": torch.nn.DataParallel(peer.model), "train_args": {"imgsz": 96}}
    torch.save({"YOLO": peer, "network": peer.model, "parallel": parallel}[form], path := tmp_path / "saved.pt")
    assert_same_tensors(load_state_dict(path), peer.model.state_dict())
    assert (load(path).names, load(path).imgsz) == (peer.names, (96, 96))
    with pytest.raises(ModelError, match="--against numpy"):
        compare(path)


def test_views_of_one_storage(tmp_path):
    base = torch.arange(60.0).reshape(3, 4, 5)
    views = {"slice": base[1:, ::2, 3:], "turned": base.permute(2, 0, 1), "wide": base[0, 0].expand(7, 5)}
    views |= {"one": base[2, 3, 4], "none": base[:0], "bool": base > 9, "int8": base.to(torch.int8)}
    torch.save(views, tmp_path / "views.pt")
    assert_same_tensors(load_state_dict(tmp_path / "views.pt"), views)


def test_a_classifiers_transforms(tmp_path):
    from ultralytics.data.augment import classify_transforms

    model = seeded_model("yolov8n-cls", nc=2, width=0.0625)
    model.transforms = classify_transforms(96, mean=(0.5, 0.25, 0.125), std=(1.0, 2.0, 4.0))
    torch.save({"model": model}, tmp_path / "a.pt")
    resize, crop, _, normalise = load(convert(tmp_path / "a.pt")).network.attrs["transforms"]
    assert (resize["kind"], resize["size"], resize["interpolation"]) == ("Resize", 96, "bilinear")
    assert (crop["kind"], crop["size"]) == ("CenterCrop", [96, 96])
    assert (normalise["mean"], normalise["std"]) == ([0.5, 0.25, 0.125], [1, 2, 4])


def test_torchs_old_format_is_named(tmp_path):
    torch.save({"a": torch.zeros(1)}, tmp_path / "old.pt", _use_new_zipfile_serialization=False)
    with pytest.raises(ModelError, match=r"torch before 1\.6"):
        load(tmp_path / "old.pt")


def test_a_file_that_torch_saved_without_checksums_opens(tmp_path):
    model = seeded_model("yolov8n", nc=2, width=0.0625)
    torch.serialization.set_crc32_options(False)
    try:
        torch.save({"model": model}, tmp_path / "a.pt")
    finally:
        torch.serialization.set_crc32_options(True)
    assert_same_tensors(load_state_dict(tmp_path / "a.pt"), model.state_dict())
