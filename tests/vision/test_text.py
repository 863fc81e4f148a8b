import unicodedata
from pathlib import PurePosixPath, PureWindowsPath

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from npyolo.vision.text import file_name, printable, spreadsheet_cell, without_password


@given(st.text(st.characters(max_codepoint=0x2100) | st.characters(categories=["Cs"])))
def test_printable_text_is_one_line_with_no_control_character(text):
    shown = printable(text)
    assert len(shown.splitlines()) <= 1
    assert not {unicodedata.category(letter) for letter in shown} & {"Cc", "Cs"}


def test_printable_keeps_other_scripts_and_shows_what_it_removes():
    assert printable("猫 é \x1b[2J\n") == "猫 é \\x1b[2J\\n"


@given(st.text("./\\: a猫\0*", max_size=6) | st.text())
@example("猫" * 200)
def test_a_file_name_is_one_visible_name_on_every_system(text):
    name = file_name(text)
    assert PurePosixPath(name).parts == PureWindowsPath(name).parts == (name,)
    assert name[0] != "." and name[-1] not in ". " and len(name.encode()) < 200
    assert not set(name) & set('<>:"|?*\0')


@pytest.mark.parametrize(
    "text, name", [("stop sign", "stop sign"), ("猫", "猫"), ("NUL", "_NUL"), ("com1.a", "_com1.a")]
)
def test_a_file_name_changes_only_what_it_must(text, name):
    assert file_name(text) == name


@pytest.mark.parametrize("text", ["=SUM(1)", "+1", "-1+2", "@x", "  =1"])
def test_a_formula_is_quoted(text):
    assert spreadsheet_cell(text) == "'" + text


@pytest.mark.parametrize(
    "url, shown",
    [
        ("rtsp://admin:12345@cam:554/live", "rtsp://admin:***@cam:554/live"),
        ("rtsp://me@home.org:p@s/s #?@cam/live", "rtsp://me@home.org:***@cam/live"),
        ("http://cam/shot?user=a&pwd=b&size=2", "http://cam/shot?user=a&pwd=***&size=2"),
        ("http://cam/a.jpg?X-Amz-Signature=b", "http://cam/a.jpg?X-Amz-Signature=***"),
        ("rtsp://cam/user=a_password=b", "rtsp://cam/user=a_password=***"),
        ("no such file: rtsp:/admin:b@cam/live", "no such file: rtsp:/admin:***@cam/live"),
        ("admin:b@cam/live", "admin:***@cam/live"),
        ("j.doe:a/b c@cam/live", "j.doe:***@cam/live"),
        ("me@home.org:b@cam", "me@home.org:***@cam"),
        ("http://cam/x?usr=a&psw=b;c d&jwt=e&n=1", "http://cam/x?usr=a&psw=***&jwt=***&n=1"),
        ("http://cam/x&passw=b&pword=c", "http://cam/x&passw=***&pword=***"),
        ("cannot open http://cam/x?pwd=b: refused", "cannot open http://cam/x?pwd=***: refused"),
        ("http://cam/x?pwd=*** holds no video", "http://cam/x?pwd=*** holds no video"),
        ("http://cam/x?pwd=***b&n=1", "http://cam/x?pwd=***&n=1"),
        ("cannot open http://cam/x?pwd=***: refused", "cannot open http://cam/x?pwd=***: refused"),
        ("1:b@cam", "1:***@cam"),
        ("//admin:b@cam/live", "//admin:***@cam/live"),
        ("rtsp//admin:b@cam/live", "rtsp//admin:***@cam/live"),
        ("unknown: 'admin:b@cam'", "unknown: 'admin:***@cam'"),
        ("sorce=admin:b@cam", "sorce=admin:***@cam"),
        ("rtsp://a[1:b@cam/live", "rtsp://a[1:***@cam/live"),
        ("http://a[1]:b@[::1]/live", "http://a[1]:***@[::1]/live"),
        ("rtsp://[::1]:554/a@b", "rtsp://[::1]:554/a@b"),
        (r"C:\photos\me@home.jpg", r"C:\photos\me@home.jpg"),
        ("rtsp://admin:123/b@cam/live", "rtsp://admin:***@cam/live"),
        ("https://token@host/a.jpg", "https://***@host/a.jpg"),
        ("http://cam/v?u=a&p=b&group=c&password1=d", "http://cam/v?u=a&p=***&group=c&password1=***"),
        ("C:/photos/12:30@home.jpg", "C:/photos/12:30@home.jpg"),
        ("http://host:8080/logo@2x.png", "http://host:8080/logo@2x.png"),
        ("http://[::1]:80/logo@2x.png", "http://[::1]:80/logo@2x.png"),
    ],
)
def test_passwords_are_hidden(url, shown):
    assert without_password(url) == shown
