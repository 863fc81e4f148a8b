"""What a training run leaves in a checkpoint."""

import numpy as np
import pytest

from npyolo.demo import MODEL
from npyolo_convert import ModelError, load, save
from tests.convert.checkpoints import network, write_pt


@pytest.mark.parametrize("path", ["/home/ann/runs", r"C:\Users\ann\best.pt", r"\\nas\ann", "ann/data.yaml", "~/ann"])
def test_a_saved_model_keeps_no_folder(tmp_path, path):
    checkpoint = load(MODEL)
    root, layer = checkpoint.network, checkpoint.network.children["model"].children["0"]
    root.attrs |= {
        "args": {"project": "ann"},
        "pt_path": path,
        "yaml": {"yaml_file": path, "ch": 3},
        "single_cls": True,
    }
    root.attrs["transforms"] = [{"kind": "Mine", "table": path}]
    layer.attrs |= {"weights": path, "sources": [{path: [path]}], "ratio": "1/2"}
    checkpoint.names[0] = "cat/dog"
    save(checkpoint, tmp_path / "a.npz")
    with np.load(tmp_path / "a.npz") as file:
        assert b"ann" not in file["npyolo"].tobytes().replace(b"channels", b"")
    saved = load(tmp_path / "a.npz")
    assert saved.network.attrs.items() >= {"yaml": {"ch": 3}, "single_cls": True}.items()
    assert (saved.names[0], saved.network.children["model"].children["0"].attrs["ratio"]) == ("cat/dog", "1/2")
    assert layer.attrs["weights"] == path


def test_a_quantisation_aware_checkpoint_is_refused_by_name(tmp_path):
    assert load(write_pt(tmp_path, network(), modelopt=None)).names
    with pytest.raises(ModelError, match=r"QAT.*modelopt"):
        load(write_pt(tmp_path, network(), modelopt={"modelopt": {}, "ranges": {}}))
