import math

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from npyolo import YOLO
from npyolo.net import config
from npyolo.net.build import build_network
from npyolo.net.config import from_yaml
from npyolo.net.weights import state_dict
from npyolo_convert import ModelError, save
from tests.net.trees import TINY, noise, part, write


def same_weights(a, b):
    a, b = state_dict(a.network), state_dict(b.network)
    return a.keys() == b.keys() and all(np.array_equal(a[key], b[key]) for key in a)


def test_the_seed_fixes_the_weights(tmp_path):
    path = write(tmp_path)
    assert same_weights(from_yaml(path), from_yaml(path))
    assert not same_weights(from_yaml(path), from_yaml(path, seed=1))


def test_detect_starts_with_its_prior_biases():
    state = state_dict(from_yaml("yolov8n.yaml", nc=7).network)
    for level, stride in enumerate((8, 16, 32)):
        np.testing.assert_array_equal(state[f"model.22.cv2.{level}.2.bias"], np.ones(64))
        prior = np.full(7, math.log(5 / 7 / (640 / stride) ** 2))
        np.testing.assert_allclose(state[f"model.22.cv3.{level}.2.bias"], prior, rtol=1e-6)


def test_two_classes_at_320():
    model, x = YOLO("yolov8n.yaml", nc=2, device="numpy"), noise(1, 3, 320, 320)
    assert [m.shape for m in model.forward(x, raw=True)] == [(1, 66, 40, 40), (1, 66, 20, 20), (1, 66, 10, 10)]
    y = model.forward(x)
    assert y.shape == (1, 6, 2100)
    assert np.isfinite(y).all()


def test_an_untrained_network_predicts_only_once_it_is_loaded(tmp_path):
    picture = np.zeros((32, 32, 3), np.uint8)
    model = YOLO(write(tmp_path), device="numpy")
    with pytest.raises(ValueError, match="untrained"):
        model.predict(picture)
    trained = from_yaml(write(tmp_path), seed=5)
    trained.names, trained.imgsz = {0: "a", 1: "b", 2: "c"}, (32, 32)
    save(trained, tmp_path / "trained.npz")
    assert model.load(tmp_path / "trained.npz").predict(picture)[0].names == trained.names
    assert same_weights(model.checkpoint, trained)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("nc: 3", "nc: 4", r"model\.8\.cv3\.0\.2\.weight has the shape \(4, 32, 1, 1\), but the network needs \(3, "),
        ("2, C2f", "1, C2f", r"model\.2\.m\.1\.cv1\.conv\.weight is missing"),
        ("2, C2f", "3, C2f", r"'model\.2\.m\.2\.cv1\.conv\.weight' has no place"),
        ("[16, true]", "[16, false]", r"model\.2\.m\.0\.add"),
        ("nc: 3", "nc: 3\nactivation: nn.ReLU()", r"model\.0\.act is ReLU in the file, but SiLU here"),
    ],
)
def test_weights_that_do_not_fit_are_named_and_change_nothing(tmp_path, old, new, cause):
    save(from_yaml(write(tmp_path, TINY.replace(old, new)), seed=1), tmp_path / "other.npz")
    model = YOLO(write(tmp_path), device="numpy")
    with pytest.raises(ModelError, match=cause):
        model.load(tmp_path / "other.npz")
    assert same_weights(model.checkpoint, from_yaml(write(tmp_path)))


@pytest.mark.parametrize(
    "text",
    [
        b"\xef\xbb\xbf" + TINY.replace("\n", "\r\n").encode(),
        TINY.encode("utf-16"),
        "---\n# Größe 猫\nnames: [no, 007, 2001-13-45]\n" + TINY,
        TINY.replace("None", "null").replace("true", "True").replace("nearest", "'nearest'"),
        TINY.replace("None", '"None"').replace("nn.", "torch.nn.").replace("2, nearest", "2.0, nearest"),
        TINY.replace("[-1, 1, Conv, [16, 3, 2]]", "&down [-1, 1, Conv, [16, 3, 2]]", 1).replace(
            "- [-1, 1, Conv, [16, 3, 2]]", "- *down"
        ),
        TINY.replace("[-1, 2], 1", "[6, -5], 1") + "scale: ''\ndepth_multiple: 1.0\nwidth_multiple: 1e0\n",
        yaml.safe_dump(yaml.safe_load(TINY)),
        TINY.replace("nc: 3", "a: &a {nc: 3, ch: 1}\nb: &b {<<: *a, nc: 9}\nch: 3\n<<: [*a, *b]"),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_network(tmp_path, text):
    assert same_weights(from_yaml(write(tmp_path, text, "my [net].yml")), from_yaml(write(tmp_path)))


def test_the_letter_in_the_name_picks_the_scale_of_a_users_file(tmp_path):
    path = write(tmp_path, TINY + "scales: {n: [1, 1, 64], s: [0.5, 3, 8]}", "yolov8-mine.yaml")
    layers = build_network(from_yaml(tmp_path / "yolov8s-mine.yaml").network).layers
    assert (layers[2].outputs[0].channels, len(layers[2].module.children["m"].children)) == (24, 1)
    with pytest.warns(UserWarning, match="using 'n'"):
        assert same_weights(from_yaml(path), from_yaml(write(tmp_path)))
    with pytest.raises(ModelError, match="no scale 'x'"):
        from_yaml(tmp_path / "yolov8x-mine.yaml")


def test_a_missing_file_is_not_replaced_by_a_built_in_one(tmp_path):
    for name in (tmp_path / "yolov8n.yaml", "yolov8n-nothing.yaml", "yolov8n-cls-seg.yaml"):
        with pytest.raises(FileNotFoundError, match="built-in networks are"):
            from_yaml(name)


def test_the_activation_is_read_and_never_evaluated(tmp_path):
    root = from_yaml(write(tmp_path, TINY + "activation: nn.LeakyReLU(0.1, inplace=True)")).network
    assert part(root, "model.2.cv1.act").attrs == {"negative_slope": 0.1}
    with pytest.raises(ModelError, match="the activation must be"):
        from_yaml(write(tmp_path, TINY + "activation: print('hello')"))


@pytest.mark.parametrize(
    ("old", "new", "row", "cause"),
    [
        ("C2f", "C2ff", 2, "unknown module 'C2ff'"),
        ("[-1, 2, C2f", "[-1, C2f", 2, "a row must be"),
        ("[-1, 2, C2f", "[-1, 0, C2f", 2, "repeats must be"),
        ("[-1, 2, C2f", "[-1, 1000000, C2f", 2, "repeats must be"),
        ("[-1, 2, C2f", "[5, 2, C2f", 2, "not among the layers before it"),
        ("[16, true]", "[]", 2, "output channels"),
        ("[16, true]", "[16.5]", 2, "channels must be"),
        ("[16, true]", "[16, maybe]", 2, "'maybe'"),
        ("[16, true]", "[16, true, 3]", 2, "3 groups"),
        ("[16, true]", "[20000]", 2, "limit of 400,000,000 parameters"),
        ("[16, 5]", "[16, 5, 3, true, 1]", 4, "too many"),
        ("[16, 5]", "[16, 4]", 4, "must be odd"),
        ("nearest", "bicubic", 6, "'bicubic'"),
        ("[-1, 2], 1", "[-1, 3], 1", 7, "joins maps of 160x160 and 80x80"),
        ("nc: 3", "nc: 0", 8, "nc must be"),
        ("nc: 3", "", 8, "'nc'"),
        ("Segment, [nc, 4, 8]", "Concat, [1]", 8, "must be a head"),
    ],
)
def test_a_mistake_names_its_row(tmp_path, old, new, row, cause):
    with pytest.raises(ModelError) as caught:
        from_yaml(write(tmp_path, TINY.replace(old, new)))
    assert f"tiny.yaml: row {row}," in str(caught.value)
    assert cause in str(caught.value)


BOMB = "a0: &a0 [1, 1]\n" + "".join(f"a{i}: &a{i} [{f'*a{i - 1}, ' * 50}]\n" for i in range(1, 7))
MERGES = f"a: &a {dict.fromkeys(range(800), 0)}\n<<: [{'*a, ' * 800}]"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no entries"),
        ("train: images\nnames: [a]", "needs the lists"),
        (TINY.replace("  - [-1, 2, C2f", "\t- [-1, 2, C2f"), "line 5.*not tabs"),
        (TINY.replace("nc: 3", "nc:\xa03"), "non-breaking spaces"),
        (TINY + "<<: 3", "<< takes mappings"),
        (MERGES, "1,000,000 entries"),
        (TINY.replace("Segment, [nc, 4, 8]", "Detect, [nc, anchors]"), "anchor-based YOLOv5"),
        (b"\x80\x81", "not a YAML file"),
        (BOMB + "backbone: *a6", "50,000 values"),
        ("backbone: &a [*a]", "not valid YAML|too deep"),
        ("backbone: " + "[" * 600, "too deep"),
        ("#" * 70_000, "over the limit"),
        ("row: &r [-1, 1, Conv, [8]]\nhead: []\nbackbone: [" + "*r, " * 1001 + "]", "1,001 rows"),
        ("row: &r [-1, 100, C3k2, [8, true]]\nhead: []\nbackbone: [" + "*r, " * 900 + "]", "modules and ops"),
    ],
    ids=range(14),
)
def test_what_is_no_network_or_too_large_is_refused(tmp_path, text, cause):
    with pytest.raises(ModelError, match=cause):
        from_yaml(write(tmp_path, text))


KINDS = sorted(config.STACKS | config.SIZED | config.PLAIN | config.HEADS)
SCALARS = st.integers(-2, 9) | st.sampled_from([None, True, 0.5, 1e308, math.nan, 10**30, "nc", "x", {}, *KINDS[:2]])
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=4), max_leaves=6)


@settings(max_examples=150)
@given(data=st.data())
def test_any_yaml_is_refused_or_runs(tmp_path, data):
    entries = yaml.safe_load(TINY)
    row = data.draw(st.sampled_from(entries["backbone"] + entries["head"]))
    match data.draw(st.sampled_from(["setting", "field", "arguments", "module"])):
        case "setting":
            names = ["nc", "ch", "scales", "scale", "reg_max", "end2end", "activation", "depth_multiple", "head"]
            entries[data.draw(st.sampled_from(names))] = data.draw(VALUES | st.fixed_dictionaries({"n": VALUES}))
        case "field":
            row[data.draw(st.integers(0, 3))] = data.draw(VALUES)
        case "arguments":
            row[3][data.draw(st.integers(0, 3)) :] = data.draw(st.lists(VALUES, max_size=4))
        case "module":
            row[2] = data.draw(st.sampled_from(KINDS))
    try:
        model = YOLO(write(tmp_path, yaml.safe_dump(entries)), device="numpy")
    except ModelError:
        return
    maps = model.trace(noise(1, model.network.input.channels, 64, 64))
    assert all(np.isfinite(y).all() for y in maps.values())
