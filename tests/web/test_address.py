"""No part of a URL that could be a secret is ever shown, and no file's name is taken for a URL."""

import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from npyolo import YOLO
from npyolo.cli import main
from npyolo.demo import MODEL
from npyolo.web.address import Address, as_typed


@pytest.mark.parametrize(
    "url, shown",
    [
        ("rtsp://admin:12345@cam:554/live", "rtsp://cam:554/live"),
        ("https://token@host/a.jpg", "https://host/a.jpg"),
        ("rtsp://me@home.org:p@ss@10.0.0.2/live", "rtsp://10.0.0.2/live"),
        ("http://a:b@[::1]:80/live", "http://[::1]:80/live"),
        ("http://cam/shot?user=a&anything=b&size=2", "http://cam/shot?user=***&anything=***&size=***"),
        ("http://cam/a.jpg?hdnts=exp=1~hmac=b#c", "http://cam/a.jpg?hdnts=***"),
        ("http://cam/a.jpg?baretoken", "http://cam/a.jpg?***"),
        ("http://cam/a.jpg?dG9rZW4=", "http://cam/a.jpg?***"),
        ("http://cam:80?pwd=Admin@b", "http://cam:80?pwd=***"),
        ("rtsp://cam/user=a_password=b/c", "rtsp://cam/user=***"),
        ("https://host/file/bot12:b/a.jpg", "https://host/file/bot12:***"),
        ("https://host/bot12%3Ab/a.jpg", "https://host/bot12%3A***"),
        ("http://127.0.0.1:8080/logo@2x.png", "http://127.0.0.1:8080/logo@2x.png"),
        ("rtsp://admin:123/b@cam/live", "rtsp://***"),
        ("rtsp://admin:p@s/s #?@cam/live", "rtsp://***"),
        ("rtsp:/admin:b@cam/live", "rtsp:/cam/live"),
        ("rtsp//admin:b@cam/live", "rtsp//cam/live"),
        ("//admin:b@cam/live", "//cam/live"),
        ("admin:b@cam/video.mp4", "cam/video.mp4"),
        ("admin:b@10.0.0.2", "10.0.0.2"),
        ("cam/shot?pwd=b", "cam/shot?pwd=***"),
    ],
)
def test_what_is_shown(url, shown):
    address = as_typed(url)
    assert (address, address.url) == (shown, url)
    assert url.encode() not in pickle.dumps(str(address)) or url == shown


@pytest.mark.parametrize("path", ["12:30@gate.jpg", "img_p=3.jpg", r"C:\a\me@b", "C:/a/12:30@b.jpg", "a/12:30@b/c.jpg"])
def test_a_path_stays_as_it_is(path):
    assert as_typed(path) is path


@given(
    st.sampled_from(
        ["{}:{}@cam/a", "u:{}{}@cam:554", "cam/a?{{}}x={}{}", "cam/a?x=1&y={}&z={}", "cam/k={}/{}", "cam/b:{}{}"]
    ),
    st.text("@:/?#%=;~ 1", max_size=3).filter(lambda marks: "=" not in marks or not set(marks) & set("/?#")),
)
def test_a_secret_never_shows_whatever_marks_it_holds(form, marks):
    assert "SECRET" not in Address("rtsp://" + form.format("SECRET", f"SECRET{marks}SECRET"))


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
    with pytest.raises(FileNotFoundError, match=r"an address starts like .*: rtsp:/cam/live$"):
        YOLO(MODEL)("rtsp:/me:SECRET@cam/live")


@pytest.mark.parametrize("name", ["img_p=3.jpg", "key=a@b.jpg"])
def test_an_error_names_a_file_as_it_is_called(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_text("no picture")
    assert main(["predict", str(MODEL), name]) == 1
    assert f"cannot read {name}: " in capsys.readouterr().err
