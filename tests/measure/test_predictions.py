"""`val(predictions=...)`, and a labelling tool's folder."""

import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from npyolo import YOLO
from npyolo.cli import main
from npyolo.demo import MODEL, NAMES
from npyolo.measure.val.coco import compress
from npyolo.predict.saved import _expanded

pytestmark = pytest.mark.filterwarnings("ignore:class 0 is")


def labels_as_predictions(data, folder, change=lambda line: line):
    folder.mkdir()
    for file in (data.parent / "labels" / "val").iterdir():
        (folder / file.name).write_text("".join(f"{change(line)} 0.9\n" for line in file.read_text().splitlines()))
    return folder


def test_the_labels_themselves_are_perfect_and_the_model_runs_at_their_conf(model, data, tmp_path):
    report = model.val(data, imgsz=160, predictions=labels_as_predictions(data, tmp_path / "port"))
    assert (report.box.mp, report.box.mr, report.box.map) == pytest.approx((1, 1, 0.995))
    assert report.side_by_side.first.box.map == model.val(data, imgsz=160, conf=0.899).box.map
    assert report.best_conf >= 0.899
    (tmp_path / "port" / "0.txt").rename(tmp_path / "port" / "other.txt")
    report = model.val(data, imgsz=160, predictions=tmp_path / "port")
    assert report.confusion_matrix.tp_fp()[0].sum() == report.nt_per_class.sum() - 3
    assert "Without predictions: 1 picture" in str(report) and "not counted: 1 picture" in str(report)


@pytest.mark.parametrize("saved", ["predictions", "label_files"])
def test_what_val_saves_gives_its_figures_again(model, data, tmp_path, capsys, saved):
    ours = model.val(data, imgsz=160, save_json=True, save_txt=True, save_conf=True, save_dir=tmp_path / "run")
    words = ["--data", str(data), "--imgsz", "160", "--json", "--html", str(page := tmp_path / "a.html")]
    assert main(["val", str(MODEL), *words, "--predictions", str(ours.saved[saved])]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["box"]["mAP50-95"] == pytest.approx(ours.box.map, abs=1e-3)
    assert {change["verdict"] for change in report["side_by_side"]["changes"]} == {"within chance"}
    assert all(words in page.read_text("utf-8") for words in ("imgsz 160", 'id="changes"', 'id="matrix"'))


@pytest.mark.parametrize("name, kind", [("yolo26n-seg", "seg"), ("yolov8n-pose-dequantised", "pose")])
def test_masks_and_keypoints_are_read_from_either_format(shared, tmp_path, name, kind):
    model = YOLO(shared / "models" / f"{name}.pt", verbose=False)
    for folder in ("images", "labels"):
        (tmp_path / folder).mkdir()
    shutil.copy(shared / "images" / "zidane.jpg", tmp_path / "images")
    model(tmp_path / "images", imgsz=192)[0].save_txt(tmp_path / "labels" / "zidane.txt")
    (tmp_path / "data.yaml").write_text(f"val: images\nnc: {len(model.names)}\nkpt_shape: [17, 3]")
    arguments = {"data": tmp_path, "imgsz": 192, "conf": 0.1}
    ours = model.val(**arguments, save_json=True, save_txt=True, save_conf=True, save_dir=tmp_path / "run")
    assert getattr(ours, kind).map > 0.5
    for path in ours.saved.values():
        theirs = model.val(**arguments, predictions=path)
        assert getattr(theirs, kind).map == pytest.approx(getattr(ours, kind).map, abs=0.06)


def test_predictions_that_cannot_be_measured_are_an_error(model, data, tmp_path):
    (tmp_path / "empty").mkdir()
    for path, problem in [
        (data.parent / "labels" / "val", "has no scores"),
        (labels_as_predictions(data, tmp_path / "bad", lambda line: line + " x"), r"\.txt:1: could not convert"),
        (tmp_path / "empty", "names none of the 6 pictures"),
        (tmp_path / "none", "no such folder"),
    ]:
        with pytest.raises((ValueError, FileNotFoundError), match=problem):
            model.val(data, imgsz=64, predictions=path)


@given(st.lists(st.integers(0, 10**7), max_size=12))
def test_run_lengths_come_back_from_their_text(runs):
    assert _expanded(compress(runs)) == runs


@pytest.mark.parametrize("pictures, labels", [("images", "labels"), (".", "."), ("images/val", "labels/val")])
def test_a_labelling_tools_folder_needs_no_yaml(model, data, tmp_path, pictures, labels):
    for old, new in (("images", pictures), ("labels", labels)):
        shutil.copytree(data.parent / old / "val", tmp_path / "export" / new, dirs_exist_ok=True)
    (tmp_path / "export" / "classes.txt").write_text("\r\n".join(NAMES) + "\r\n\r\n", "utf-8-sig", newline="")
    found, expected = (model.val(place, imgsz=160) for place in (tmp_path / "export", data))
    assert found.box.map == expected.box.map > 0.5 and np.array_equal(found.nt_per_class, expected.nt_per_class)
