import contextlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from npyolo.measure.val.labels import LabelError, LabelFormat, label_path, read_labels

CLEAN = "0 0.5 0.5 0.25 0.5\n2 0.25 0.75 0.5 0.5\n"
BOXES = [[0.375, 0.25, 0.625, 0.75], [0, 0.5, 0.5, 1]]
DETECT = LabelFormat("detect", 3)


def read(folder, content, form=DETECT):
    (folder / "a.txt").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_labels(folder / "a.txt", form)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.strip(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", " \n\n  ") + "\x1a",
        CLEAN.replace(" ", "\t"),
        CLEAN.replace(" ", "\xa0"),
        CLEAN.replace(" ", ","),
        CLEAN.replace(" ", ", "),
        CLEAN.replace(".", ","),
        CLEAN.replace(".", ",").replace(" ", ";"),
        "# naïve\n0.0 5e-1 .5 2.5E-01 +0.5  # first\n2.000 0.25 0.75 0.5 0.5",
        "0 0.375 0.25 0.625 0.25 0.5 0.75\n2 0.25 0.75 0.5 0.5",  # Roboflow mixes outlines and boxes.
    ],
)
def test_every_spelling_gives_the_same_labels(tmp_path, content):
    labels = read(tmp_path, content)
    assert (labels.classes.tolist(), labels.boxes.tolist(), labels.repeats) == ([0, 2], BOXES, 0)


def test_a_missing_or_empty_file_is_a_background(tmp_path):
    assert read_labels(tmp_path / "none.txt", DETECT).boxes.shape == read(tmp_path, "\r\n").boxes.shape == (0, 4)


def test_the_suffix_may_be_in_capitals(tmp_path):
    (tmp_path / "a.TXT").write_text(CLEAN)
    assert read_labels(tmp_path / "a.txt", DETECT).boxes.tolist() == BOXES


def test_repeated_lines_count_once(tmp_path):
    labels = read(tmp_path, CLEAN + "0 0.50 0.5 0.25 0.5")
    assert (labels.boxes.tolist(), labels.repeats) == (BOXES, 1)


@pytest.mark.parametrize(
    "line, message",
    [
        ("3 0.5 0.5 0.2 0.2", "classes are 0 to 2"),
        ("-1 0.5 0.5 0.2 0.2", "the class is -1"),
        ("0.5 0.5 0.5 0.2 0.2", "the class is 0.5"),
        ("cat 0.5 0.5 0.2 0.2", "expected a number, found 'cat'"),
        ("0 nan 0.5 0.2 0.2", "found 'nan'"),
        ("0 1e300 0.5 0.2 0.2", "found '1e300'"),
        ("0 320 240 50 50", "320 is outside 0 to 1"),
        ("0 0.5 0.5 -0.005 0.2", "negative width"),
        ("0 0.5 0.5 0.2", "found 4 values"),
        ("0 0.5 0.5 0.2 0.2 0.93", "found 6 values"),
        (";;", "found 0 values"),
    ],
)
def test_a_bad_line_is_reported_with_its_file_and_number(tmp_path, line, message):
    with pytest.raises(LabelError) as caught:
        read(tmp_path, f"{CLEAN}\n{line}\r\n{line}")
    assert [problem.split(": ")[0] for problem in caught.value.problems] == [
        f"{tmp_path / 'a.txt'}:{n}" for n in (4, 5)
    ]
    assert message in str(caught.value)


def test_a_file_of_zeros_is_no_background(tmp_path):
    with pytest.raises(LabelError, match="not a text file"):
        read(tmp_path, bytes(64))


def test_each_task_asks_for_its_own_lines(tmp_path):
    pose = "1 0.5 0.5 0.25 0.5 0.5 0.25 0.125 0.75"
    assert read(tmp_path, pose, LabelFormat("pose", 3, (2, 2))).points[0].tolist() == [[0.5, 0.25, 1], [0.125, 0.75, 1]]
    assert read(tmp_path, pose, LabelFormat("detect", 3, (2, 2))).boxes.tolist() == BOXES[:1]
    for form, message in [
        (("segment", 3), "outline"),
        (("obb", 3), "four corners"),
        (("pose", 3, (2, 3)), "2 keypoints"),
    ]:
        with pytest.raises(LabelError, match=message):
            read(tmp_path, CLEAN, LabelFormat(*form))


def test_only_the_last_images_folder_becomes_labels():
    assert label_path(Path("/images/a/images/val/b.rf.1.jpg")) == Path("/images/a/labels/val/b.rf.1.txt")
    assert label_path(Path("/photos/images.jpg")) == Path("/photos/images.txt")


@given(st.binary(max_size=40) | st.text("0.15 ,;-e\n", max_size=60))
def test_any_content_gives_finite_boxes_or_a_label_error(tmp_path, content):
    with contextlib.suppress(LabelError):
        assert np.isfinite(read(tmp_path, content).boxes).all()
