import unicodedata
from pathlib import PurePosixPath, PureWindowsPath

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from npyolo.text import file_name, printable, spreadsheet_cell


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
