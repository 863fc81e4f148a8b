import errno
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from npyolo.media import window
from npyolo.media.files import free_name
from npyolo.media.frame import VideoInfo
from npyolo.predict.folders import Runs
from npyolo.predict.options import Options
from npyolo.predict.output import Output
from npyolo.results.results import Results


def result(path, frame=None, shape=(32, 48)):
    video = None if frame is None else VideoInfo(frame, frame / 10, 10)
    return Results(np.zeros((*shape, 3), np.uint8), str(path), {0: "cat"}, [[4, 4, 20, 20, 0.5, 0]], video=video)


def run(results, inputs=(), runs=None, **options):
    with Output("detect", Options.parse(options), inputs, runs) as output:
        for one in results:
            output.write(one)
    return output.folder


def files(folder):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if path.is_file())


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_folder_has_ultralytics_layout():
    one = result("photos/a.v1.png")
    folder = run([one], save=True, save_txt=True, save_conf=True, save_crop=True)
    assert folder == Path(one.save_dir) == Path("runs/detect/predict")
    assert files(folder) == ["a.v1.jpg", "crops/cat/a.v1.jpg", "labels/a.v1.txt"]
    assert (folder / "labels/a.v1.txt").read_text().split()[-1] == "0.5"
    assert run([one], save=True).name == "predict-2"
    assert run([one], save=True, exist_ok=True) == folder
    assert run([one], save=True, project="p", name="n/m") == Path("p/n/m")


def test_no_folder_without_something_to_save():
    assert run([result("a.jpg")]) is None
    assert run([], save=True) is None and not Path("runs").exists()


def test_runs_that_start_together_get_a_folder_each():
    with ThreadPoolExecutor(8) as pool:
        folders = set(pool.map(lambda _: run([result("a.jpg")], save_txt=True), range(24)))
    assert len(folders) == 24


def test_names_never_collide():
    paths = [
        "x/a.jpg",
        "x/a.png",
        "y/a.jpg",
        "A.jpg",
        "a.2.jpg",
        "\u00e9.jpg",
        "e\u0301.jpg",
        "http://h/p/b%20c.png?d=1",
    ]
    expected = ["a.jpg", "a.2.jpg", "a.3.jpg", "A.4.jpg", "a.2.2.jpg", "\u00e9.jpg", "e\u0301.2.jpg", "b c.jpg"]
    assert files(run(map(result, paths), save=True)) == sorted(expected)


@settings(max_examples=30)
@given(
    st.lists(
        st.tuples(st.sampled_from(["a", "A", "a_1", "a.2", "a.2_1", "a_1_1"]), st.booleans()), min_size=1, max_size=6
    )
)
def test_each_picture_and_frame_has_its_own_label_file(inputs):
    results = [result(f"{stem}.x", frame) for stem, video in inputs for frame in ([0, 1] if video else [None])]
    assert len({name.lower() for name in files(run(results, save_txt=True))}) == len(results)


@pytest.mark.parametrize("known", [True, False])
def test_no_input_is_overwritten(known):
    inputs = [Path("photos", name) for name in ("a.png", "a.jpg", "a.2.jpg")]
    Path("photos").mkdir()
    for path in inputs:
        path.write_bytes(b"an input")
    run(map(result, inputs), save=True, project=".", name="photos", exist_ok=True, inputs=inputs if known else ())
    assert all(path.read_bytes() == b"an input" for path in inputs) and len(files("photos")) == 6


def test_an_input_is_known_under_another_name():
    Path("out").mkdir()
    Path("out/a.jpg").write_bytes(b"an input")
    os.link("out/a.jpg", "link.jpg")
    run([result("a.png")], save=True, project=".", name="out", exist_ok=True, inputs=["link.jpg"])
    assert files("out") == ["a.2.jpg", "a.jpg"] and Path("out/a.jpg").read_bytes() == b"an input"


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
@pytest.mark.parametrize("option", ["save", "save_crop"])
def test_a_failed_write_leaves_no_file(monkeypatch, error, option):
    def save_half(image, file, *args, **options):
        file.write(b"half")
        raise error

    monkeypatch.setattr(Image.Image, "save", save_half)
    with pytest.raises(type(error)):
        run([result("a.jpg")], **{option: True})
    assert files(".") == []


def test_a_picture_too_long_for_jpeg_is_saved_as_png():
    assert files(run([result("strip.tif", shape=(2, 70000))], save=True)) == ["strip.png"]


def test_a_mistake_is_raised_before_a_folder_is_made():
    with pytest.raises(ValueError, match="classifier"):
        Output("classify", Options(save_crop=True))
    with pytest.raises(ValueError, match="font"):
        Output("detect", Options.parse({"save": True, "font": "missing.ttf"}))
    assert not Path("runs").exists()


def test_only_a_photo_waits_for_a_key(monkeypatch):
    waits = []
    monkeypatch.setattr(window, "show", lambda picture, title, wait, lane=0: waits.append(wait))
    Path("a.jpg").touch()
    run([result("a.jpg"), result("image0.jpg"), result("a.mp4", 0)], show=True)
    result("image0.jpg").show()
    assert waits == [True, False, False, True]


def test_threads_that_share_a_model_share_its_folder():
    runs = Runs()
    with ThreadPoolExecutor(8) as pool:
        (folder,) = set(pool.map(lambda _: run([result("a.jpg")], save_txt=True, runs=runs), range(24)))
    assert len(files(folder)) == 24


@pytest.mark.parametrize("has_links", [True, False])
def test_a_crop_has_its_name_only_once_it_is_whole_and_replaces_nothing(monkeypatch, has_links):
    link = os.link

    def watched(draft, name):
        assert os.path.getsize(draft)
        if not has_links:
            raise PermissionError(errno.EPERM, "as on FAT")
        link(draft, name)

    monkeypatch.setattr(os, "link", watched)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: result("a.jpg").save_crop("crops"), range(40)))
    assert files("crops") == sorted(["cat/im.jpg", *(f"cat/im-{number}.jpg" for number in range(2, 41))])


@given(st.integers(0, 10**6))
def test_a_free_name_takes_a_few_looks_however_many_are_taken(taken):
    looks = []
    with mock.patch("os.path.lexists", lambda path: looks.append(path) or int(path.name) <= taken):
        assert free_name(lambda number: Path(str(number))) == Path(str(taken + 1))
    assert len(looks) <= 42
