import json
import pickle
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from npyolo.cli import main
from npyolo.demo import MODEL
from npyolo.measure.losses import cross_entropy, detection_loss, sum_squared_error
from npyolo.measure.val import SideBySide
from npyolo.measure.val.coco import compress, run_lengths
from npyolo.vision.letterbox import Letterbox
from npyolo_convert import load, save


def val(model, data, **arguments):
    return model.val(data=data, imgsz=160, **arguments)


def test_the_command_prints_a_table_or_one_json_object(data, capsys):
    assert main(["val", str(MODEL), "--data", str(data), "--imgsz", "160", "--loss", "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    labels = sum(len(file.read_text().splitlines()) for file in data.parent.rglob("*.txt"))
    assert facts["labels"] == sum(row["labels"] for row in facts["classes"]) == labels
    assert facts["box"]["mAP50"] > 0.9 > facts["box"]["mAP50-95"]
    assert facts["loss"].keys() == {"box", "cls", "dfl"}

    assert main(["detect", "val", f"model={MODEL}", f"data={data}", "imgsz=160", "plots=False"]) == 0
    heading, overall, circle = (line.split() for line in capsys.readouterr().out.splitlines()[:3])
    assert (heading[-1], circle[0]) == ("mAP50-95", "circle")
    assert overall == ["all", "6", str(labels), *(f"{figure:.4f}" for figure in facts["box"].values())]


def test_bad_pictures_and_labels_are_reported_and_left_out(model, data):
    expected = val(model, data, rect=False)
    pictures, labels = data.parent / "images" / "val", data.parent / "labels" / "val"
    shutil.copy(pictures / "0.png", pictures / "bad.png")
    (labels / "bad.txt").write_text("0 0.5 0.5 0.1 0.1\n9 0.5 0.5 0.1 0.1\n")
    (labels / "1.txt").write_text((labels / "1.txt").read_text() * 2)
    Image.new("RGB", (4, 4)).save(pictures / "tiny.png")
    Image.open(pictures / "0.png").save(pictures / "cut.jpg")
    (pictures / "cut.jpg").write_bytes((pictures / "cut.jpg").read_bytes()[:1000])
    with pytest.warns(UserWarning) as caught:
        report = val(model, data, rect=False)
    for warning, name in zip(caught, ["bad.txt:2: the class is 9", "tiny.png", "cut.jpg"], strict=True):
        assert name in str(warning.message)
    assert (report.results_dict, report.pictures) == (expected.results_dict, 6)
    repeats = len((labels / "1.txt").read_text().splitlines()) // 2
    assert f"Left out: 3 pictures, for 3 problems; {repeats} repeated label" in str(report)


@pytest.mark.filterwarnings("ignore")
def test_a_data_set_with_nothing_to_measure_is_an_error(model, data):
    for file in data.parent.rglob("*.txt"):
        file.write_text("0 64 64 20 20")
    with pytest.raises(ValueError, match=r"every picture was left out.*0\.txt:1"):
        val(model, data)
    shutil.rmtree(data.parent / "labels")
    with pytest.raises(ValueError, match="none of the 6 pictures has a label"):
        val(model, data)


def test_a_picture_without_a_label_file_counts_as_background(model, data):
    expected = val(model, data)
    (data.parent / "labels" / "val" / "0.txt").unlink()
    report = val(model, data)
    assert report.box.map50 < expected.box.map50
    assert (report.pictures, expected.backgrounds) == (6, 0)
    assert "Taken as background: 1 picture without labels" in str(report)


def test_a_turned_photo_counts_as_it_is_shown(model, data):
    expected = val(model, data).results_dict
    exif = Image.Exif()
    exif[0x0112] = 6
    for file in data.parent.rglob("*.png"):
        Image.open(file).rotate(90, expand=True).save(file, exif=exif)
    assert val(model, data).results_dict == expected


def test_other_class_names_are_pointed_out_and_stay_text(model, data):
    data.write_text('val: images/val\nnames: [circle, square, triangle, star, "a\\e[2Jb"]')
    (data.parent / "labels" / "val" / "0.txt").write_text("4 0.5 0.5 0.1 0.1")
    with pytest.warns(UserWarning, match="class 4 is .* unknown to the model"):
        assert "a\\x1b[2Jb" in str(val(model, data))


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"data": None}, "needs data=.*data.yaml"),
        ({"tile": 320}, "no argument 'tile'"),
        ({"conf": 25}, "conf must be"),
        ({"batch": 0}, "batch must be"),
        ({"split": "test"}, "no 'test:' entry"),
        ({"augment": True}, "not supported"),
        ({"save_json": "out.json"}, "True or False"),
        ({"html": "photo.jpg"}, "such as report.html"),
    ],
)
def test_a_bad_argument_is_an_error(model, data, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        model.val(**{"data": data, **arguments})


def test_saved_predictions_are_in_the_pictures_pixels_and_replace_nothing(model, data, tmp_path):
    first, second = (val(model, data, save_json=True, project=tmp_path, conf=0.5).save_dir for _ in range(2))
    assert (first.name, second.name) == ("val", "val-2")
    records = [r for r in json.loads((first / "predictions.json").read_text()) if r["image_id"] == 1]
    found = sorted([r["category_id"] - 1, x + w / 2, y + h / 2, w, h] for r in records for x, y, w, h in [r["bbox"]])
    labels = np.loadtxt(data.parent / "labels" / "val" / "1.txt", ndmin=2) * [1, 160, 128, 160, 128]
    np.testing.assert_allclose(found, sorted(labels.tolist()), atol=6)


def test_saved_labels_are_fractions_of_the_picture_and_never_replace_a_data_sets(model, data, tmp_path):
    pictures, labels = data.parent / "images" / "val", data.parent / "labels" / "val"
    (pictures / "more").mkdir()
    for copy in ("more/1.png", "1.bmp"):
        Image.open(pictures / "1.png").save(pictures / copy)
    scripts = {"save_txt": True, "save_conf": True, "cache": "ram", "save": True, "dnn": False, "conf": 0.5}
    report = val(model, data, save_dir=tmp_path / "out", **scripts)
    assert report is model.metrics and report.save_dir == tmp_path / "out"
    assert pickle.loads(pickle.dumps(report)).results_dict == report.results_dict
    for name in ("1.txt", "1.2.txt", "more_1.txt"):
        rows = np.loadtxt(tmp_path / "out" / "labels" / name, ndmin=2)
        expected = sorted(np.loadtxt(labels / "1.txt", ndmin=2).tolist())
        np.testing.assert_allclose(sorted(rows[:, :5].tolist()), expected, atol=0.05)
        assert rows[:, 5].min() > 0.5
    with pytest.raises(FileExistsError, match="own labels"):
        val(model, data, save_dir=data.parent, **scripts)


def test_two_models_side_by_side(data, tmp_path, capsys):
    """The second never finds a circle."""
    checkpoint = load(MODEL)
    *_, head = checkpoint.network.children["model"].children.values()
    for level in head.children["cv3"].children.values():
        last = list(level.children.values())[-1]
        last.arrays["bias"] = last.arrays["bias"] - np.float32([50, 0, 0, 0])
    save(checkpoint, tmp_path / "blind.npz")
    words = ["--data", str(data), "--imgsz", "160"]
    assert (
        main(["val", str(MODEL), str(tmp_path / "blind.npz"), *words, "--json", "--save-txt", f"save_dir={tmp_path}/o"])
        == 0
    )
    facts = json.loads(capsys.readouterr().out)
    change = facts["changes"][-1]
    assert [change[side] for side in ("first", "second")] == pytest.approx(
        [facts[side]["box"]["mAP50-95"] for side in ("first", "second")]
    )
    assert change["low"] < change["change"] < change["high"] < 0 and change["verdict"] == "worse"
    circles = {
        file.stem: sum(line[0] == "0" for line in file.read_text().splitlines()) for file in data.parent.rglob("*.txt")
    }
    assert {Path(d["picture"]).stem: d["objects"] for d in facts["disagreements"]} == {
        k: n for k, n in circles.items() if n
    }
    assert sorted(folder.parent.name for folder in tmp_path.glob("o/*/labels")) == ["first", "second"]

    assert main(["val", str(MODEL), str(MODEL), *words, "cache=True"]) == 0
    text = capsys.readouterr().out
    assert text.count("+0.0000 to +0.0000  within chance") == 4 and "disagree on 0 of 6" in text
    assert main(["val", str(MODEL), str(data)]) == 1
    assert "--data" in capsys.readouterr().err


def test_reports_of_other_pictures_are_not_set_side_by_side(model, data):
    whole, in_another_order = val(model, data), val(model, data, rect=False)
    both = SideBySide(whole, in_another_order)
    assert not both.disagreements and both.changes[2].low == both.changes[2].high == 0
    (data.parent / "images" / "val" / "0.png").unlink()
    with pytest.raises(ValueError, match="the same pictures"):
        SideBySide(whole, val(model, data))


def test_memory_does_not_grow_with_the_pixels_of_the_data_set(model, data):
    def peak():
        tracemalloc.start()
        val(model, data, rect=False, batch=1000, max_det=10)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    few = min(peak(), peak())
    for index in range(150):
        shutil.copy(data.parent / "images" / "val" / "0.png", data.parent / "images" / "val" / f"copy{index}.png")
    assert (peak() - few) / 150 < 160 * 128 * 3 / 10


@given(st.integers(0, 2**32 - 1), st.sampled_from([0.0, 0.5, 1.0]), st.integers(0, 9), st.integers(0, 9))
def test_run_lengths_spell_the_mask_in_the_picture(seed, share, height, width):
    """The picture is twice as large as its place on the canvas, which starts at row 1, column 2."""
    rng = np.random.default_rng(seed)
    patch, (x, y) = (rng.random((height, width)) < share).astype(np.uint8), rng.integers(0, 4, 2)
    canvas = np.zeros((13, 13), np.uint8)
    canvas[y : y + height, x : x + width] = patch
    runs = run_lengths(patch, np.array([x, y]), Letterbox((8, 10), (4, 5), (6, 9)))
    np.testing.assert_array_equal(
        np.repeat(np.arange(len(runs)) % 2, runs).reshape(10, 8).T, canvas[1:5, 2:7].repeat(2, 0).repeat(2, 1)
    )
    assert 0 not in runs[1:]


def test_compressed_runs_are_cocos():
    """100 is 4 + 3·32, 16 needs a second character for its sign, and the last run is stored as 2 − 100 = 30 − 4·32."""
    assert compress([3, 100, 16, 2]) == "".join(chr(48 + code) for code in [3, 32 + 4, 3, 32 + 16, 0, 32 + 30, 32 - 4])


def test_losses_at_their_edges():
    assert cross_entropy([1, 0], [1, 0]) == 0
    assert cross_entropy([1, 0], [0, 1]) == np.inf
    assert cross_entropy([1e30, -np.inf], [1, 0], logits=True) == 0
    assert np.isnan(cross_entropy([np.nan, 1], [0, 1]))
    with pytest.raises(ValueError, match="logits=True"):
        cross_entropy([2.5, -1], [1, 0])
    with pytest.raises(ValueError, match=r"\(2, 4\).*\(4,\)"):
        sum_squared_error(np.zeros((2, 4)), np.zeros(4))
    with pytest.raises(ValueError, match="rows of class"):
        detection_loss([np.zeros((1, 66, 4, 4))], [[[2, 0, 0, 9, 9]]], [8], nc=2)
    with pytest.raises(ValueError, match="do not fit"):
        detection_loss([np.zeros((1, 66, 4, 4))], [[]], [8], nc=3)


def test_with_classes_the_objects_of_other_classes_are_not_false(model, data):
    whole, one = (val(model, data, **arguments).confusion_matrix.at(0.5).matrix for arguments in ({}, {"classes": 1}))
    assert whole[0, 0] > 0 and one.sum() == one[1, 1] == whole[1, 1] > 0
