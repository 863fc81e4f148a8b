"""The converted format: lossless, pickle-free, versioned, and careful with other files."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from npyolo_convert import Checkpoint, ModelError, Module, convert, load, load_state_dict, save
from tests.convert.checkpoints import contents, first_layer, network, read_manifest, write_pt

NAMES = st.text("abc_é猫0", min_size=1, max_size=5)
NO_PATHS = st.text(st.characters(exclude_characters="/\\", exclude_categories=["Cs"]), max_size=5)
SCALARS = st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats() | NO_PATHS
SETTINGS = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(NAMES, inner), max_leaves=4)
ARRAYS = arrays(
    st.sampled_from(["float16", "float32", "float64", "int64", "uint8", "bool"]),
    array_shapes(min_dims=0, min_side=0, max_side=3),
).filter(lambda array: (np.abs(array.astype(np.float64)) < 3e38).all())


def modules(children):
    some = {"max_size": 2}
    return st.builds(
        Module,
        NAMES,
        st.dictionaries(NAMES, SETTINGS, **some),
        st.dictionaries(NAMES, children, **some),
        st.dictionaries(NAMES, ARRAYS | ARRAYS.map(np.transpose), **some),
    )


def around(layer):
    return Module("DetectionModel", children={"model": Module("Sequential", children={"0": layer})})


@given(layer=modules(modules(st.nothing())), names=st.lists(st.text(max_size=5), max_size=3))
def test_any_tree_comes_back_bit_for_bit(tmp_path, layer, names):
    checkpoint = Checkpoint(around(layer), dict(enumerate(names)), (96, 128))
    save(checkpoint, tmp_path / "a.npz")
    back = load(tmp_path / "a.npz")
    assert (contents(back.network), back.names, back.imgsz) == (contents(around(layer)), checkpoint.names, (96, 128))


def test_every_shared_checkpoint_converts_without_loss(shared, tmp_path):
    sources = sorted((shared / "models").rglob("*.pt"))
    assert len(sources) >= 11
    for source in sources:
        original, converted = load(source), load(convert(source, tmp_path / "converted.npz"))
        assert contents(converted.network)[2:] == contents(original.network)[2:], source
        for key in ("transforms", "single_cls"):
            assert converted.network.attrs.get(key) == original.network.attrs.get(key)
        assert (converted.names, converted.imgsz) == (original.names, original.imgsz), source


def test_version_1_stays_readable():
    """version1.npz is never written again: it stands for the files that users already have."""
    checkpoint = load(Path(__file__).with_name("version1.npz"))
    conv = first_layer(checkpoint)
    assert (checkpoint.names, checkpoint.imgsz) == ({0: "cat", 1: "猫"}, (64, 96))
    assert (conv.kind, conv.attrs) == ("Conv2d", {"stride": [2, 2], "eps": 0.001})
    assert {key: (array.dtype.name, array.tolist()) for key, array in conv.arrays.items()} == {
        "weight": ("float16", [[0, 1, 2], [3, 4, 5]]),
        "bias": ("float32", [0.5, -0.25]),
        "scale": ("float16", [7]),
        "count": ("int64", 9),
    }


def test_numpy_opens_it_without_pickle(tmp_path):
    path = convert(write_pt(tmp_path, network()))
    assert path == tmp_path / "best.npz" and read_manifest(path)["version"] == 1
    with np.load(path, allow_pickle=False) as members:
        assert members["float16"].tolist() == [0, 1, 2, 3, 4, 5]
    assert list(load_state_dict(path)) == ["model.0.weight"]


def test_a_conversion_is_replaced_by_the_same_bytes(tmp_path):
    source = write_pt(tmp_path, network())
    assert convert(source).read_bytes() == convert(source).read_bytes()


@pytest.mark.parametrize("make", [lambda path: np.savez(path, x=[1]), Path.touch, lambda path: path.write_text("a")])
def test_no_other_file_is_replaced(tmp_path, make):
    make(tmp_path / "best.npz")
    before = (tmp_path / "best.npz").read_bytes()
    with pytest.raises(FileExistsError, match="not a converted model"):
        convert(write_pt(tmp_path, network()))
    assert (tmp_path / "best.npz").read_bytes() == before


def test_the_input_is_never_the_output(tmp_path):
    source = write_pt(tmp_path, network())
    for path in (source, convert(source)):
        with pytest.raises(FileExistsError, match="the input itself"):
            convert(path, path)


def test_a_failed_save_keeps_the_earlier_conversion(tmp_path):
    path = convert(write_pt(tmp_path, network()))
    before = path.read_bytes()
    with pytest.raises(ModelError, match="complex64"):
        save(Checkpoint(around(Module("A", arrays={"a": np.zeros(1, np.complex64)})), {}), path)
    assert path.read_bytes() == before and len(list(tmp_path.iterdir())) == 2
