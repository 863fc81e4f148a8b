"""No part of a URL that could be a secret is ever shown, and no file's name is taken for a URL."""

import pickle

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from npyolo import YOLO, compare
from npyolo.cli import main
from npyolo.demo import MODEL
from npyolo.media.listing import read_list, read_sources
from npyolo.media.sources import Frames
from npyolo.web.address import as_typed


@pytest.mark.parametrize(
    "url, shown",
    [
        ("rtsp://admin:12345@cam:554/live", "rtsp://cam:554"),
        ("https://token@host/a.jpg", "https://host/a.jpg"),
        ("rtsp://me@home.org:p@ss@10.0.0.2/live", "rtsp://10.0.0.2"),
        ("http://a:b@[::1]:80/live", "http://[::1]:80"),
        ("http://cam/shot?user=a&anything=b.jpg", "http://cam"),
        ("http://cam/token/A%20b.JPG?hdnts=exp=1~hmac=b#c", "http://cam/A%20b.JPG"),
        ("http://cam/hls/key.m3u8", "http://cam"),
        ("http://cam/a.mp4/token", "http://cam"),
        ("http://cam/user=a_password=b.jpg", "http://cam"),
        ("http://cam/a.jpg;jsessionid=b", "http://cam"),
        ("https://host/bot12%3Ab.jpg", "https://host"),
        ("https://host/o/token%2Fa.jpg", "https://host"),
        ("http://127.0.0.1:8080/logo@2x.png", "http://127.0.0.1:8080/logo@2x.png"),
        ("http://cam:80?pwd=Admin@b", "http://***"),
        ("rtsp://a.b.c:12/x@cam/", "rtsp://***"),
        ("http://admin:123/b@cam/a.jpg", "http://***/a.jpg"),
        ("http://admin:123/b.jpg?@cam", "http://***"),
        ("rtsp://admin:p@s/s #?@cam/live", "rtsp://***"),
        ("rtsp://admin:secret/live", "rtsp://***"),
        ("rtsp:/admin:b@cam/live", "rtsp:/cam"),
        ("rtsp//admin:b@cam/live", "rtsp//cam"),
        ("//admin:b@cam/live", "cam"),
        ("admin:b@cam/video.mp4", "cam/video.mp4"),
        ("admin:b@cam.local", "cam.local"),
        ("10.0.0.2/live/token", "10.0.0.2"),
        ("cam/shot?pwd=b", "cam"),
        ("door rtsp://cam/token", "***"),
    ],
)
def test_what_is_shown(url, shown):
    address = as_typed(url)
    assert (address, address.url) == (shown, url)
    assert url.encode() not in pickle.dumps(str(address)) or url == shown


@pytest.mark.parametrize("path", ["12:30@gate.jpg", "img_p=3.jpg", r"C:\a\me@b", "C:/a/12:30@b.jpg", "a/12:30@b/c.jpg"])
def test_a_path_stays_as_it_is(path):
    assert as_typed(path) is path


PLACES = ["u:{}@cam:554", "{}@cam/a.jpg", "a.b.c:{}@cam/", "cam/{}", "cam/{}/a.jpg", "cam/a.jpg?k={}", "cam/a.jpg#{}"]
MARKS = st.lists(st.sampled_from([*"@:/?#%=;,~ \\[]\t1.", "12345", "%40", "//", "://", ".jpg"]), max_size=4).map(
    "".join
)


@settings(max_examples=1000)
@given(
    st.sampled_from(["rtsp://", "HTTP://", "rtsp:/", " http://", "door rtsp://"]), st.sampled_from(PLACES), MARKS, MARKS
)
def test_a_secret_never_shows_whatever_marks_it_holds(start, place, before, within):
    """A part of a path that ends as a picture's name does is shown by design."""
    assume("@" in place or ".jpg" not in within)
    assert "SECRET" not in as_typed(start + place.format(f"{before}SECRET{within}SECRET"))


@pytest.mark.parametrize("suffix", [".txt", ".csv", ".streams"])
@given(st.sampled_from(["# ", "#", "door ", "door\t", "door,", "a.mp4 # ", "<"]), st.sampled_from(PLACES), MARKS)
def test_a_lists_comments_and_bad_lines_show_no_secret(tmp_path_factory, suffix, start, place, marks):
    assume(".jpg" not in marks and "://" not in marks)
    path = tmp_path_factory.getbasetemp() / f"cameras{suffix}"
    path.write_text(f"0\n{start}rtsp://{place.format(f'SECRET{marks}SECRET')}\n")
    said = []
    frames = Frames(path, on_error=lambda *both: said.extend(both))  # Nothing is opened until a frame is asked for.
    assert "SECRET" not in repr([said, [as_typed(line) for line in read_sources(str(path))], frames.files])


@pytest.mark.parametrize(
    "words",
    [
        ["{url}"],
        ["predict", "{url}", str(MODEL)],
        ["predict", str(MODEL), "sorce={url}"],
        ["predict", str(MODEL), "a.jpg", "--conf", "{url}"],
        ["predict", str(MODEL), "a.jpg", "--source={url}"],
        ["val", str(MODEL), "--data", "{url}"],
        ["info", str(MODEL), "{url}"],
    ],
)
def test_a_url_in_the_wrong_place_is_not_echoed(words, capsys):
    assert main([word.format(url="rtsp://me:SECRET@127.0.0.1:1/a?k=SECRET") for word in words])
    assert "SECRET" not in "".join(capsys.readouterr())


def test_a_mistyped_url_is_no_missing_file():
    with pytest.raises(FileNotFoundError, match=r"an address starts like .*: rtsp:/cam$"):
        YOLO(MODEL)("rtsp:/me:SECRET@cam/live")


@pytest.mark.parametrize("name", ["img_p=3.jpg", "key=a@b.jpg"])
def test_an_error_names_a_file_as_it_is_called(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_text("no picture")
    assert main(["predict", str(MODEL), name]) == 1
    assert f"cannot read {name}: " in capsys.readouterr().err


def test_a_data_sets_list_shows_no_secret(tmp_path):
    (tmp_path / "val.txt").write_text("http://127.0.0.1:1/SECRET/a.jpg?k=SECRET\n")
    assert read_list(str(tmp_path / "val.txt")) == ["http://127.0.0.1:1/a.jpg"]


def test_python_calls_do_not_echo_a_url_in_the_wrong_place(model, tmp_path):
    url, picture = "http://me:SECRET@127.0.0.1:1/SECRET/a.onnx?k=SECRET", np.zeros((32, 32, 3), np.uint8)
    (tmp_path / "root.yaml").write_text(f"path: {url}\nval: images\nnames: [a]")
    (tmp_path / "split.yaml").write_text(f"val: {url}\nnames: [a]")
    own = YOLO(MODEL, verbose=False)
    next(stream := own.track([picture] * 2, stream=True, persist=url))
    for call in (
        lambda: own.track(picture, persist=url),
        lambda: compare(model, picture, url),
        lambda: model.val(tmp_path / "root.yaml"),
        lambda: model.val(tmp_path / "split.yaml"),
        lambda: model(picture, url),
    ):
        with pytest.raises((OSError, ValueError, TypeError, RuntimeError), match=r"http://127\.0\.0\.1:1") as caught:
            call()
        assert "SECRET" not in str(caught.value)
    stream.close()
    with pytest.warns(UserWarning, match=r"task='http://127\.0\.0\.1:1' has"):
        YOLO(MODEL, url)
