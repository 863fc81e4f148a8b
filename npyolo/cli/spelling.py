"""Ultralytics' way to write a command, `detect predict model=best.pt conf=0.4`, turned into argparse's."""

import argparse
import os
import re
from collections.abc import Container

from npyolo.web.address import Address, as_typed

TASKS = ("detect", "segment", "pose", "obb", "classify")


class _Setting(str):
    """`key=URL`, as it may be shown."""

    value: Address


def without_secrets(word: str) -> str:
    """The word as it may be shown, for argparse quotes what it refuses. A source still knows its whole address."""
    key = re.match(r"-*[a-z][\w-]*=|", word)
    value = as_typed(word[key.end() :] if key else word)
    if not key or not key[0] or not isinstance(value, Address):
        return value if isinstance(value, Address) else word
    setting = _Setting(key[0] + value)
    setting.value = value
    return setting


def command_first(words: list[str], commands: Container[str]) -> list[str]:
    """Drop a task, which the model knows for itself, and move `mode=predict` to the front."""
    words = [word for word in words if word not in [f"task={task}" for task in TASKS]]
    if words and words[0] in TASKS:
        words = words[1:]
    for i, word in enumerate(words):
        if word.startswith("mode=") and word.removeprefix("mode=") in commands:
            return [word.removeprefix("mode="), *words[:i], *words[i + 1 :]]
    return words


def as_options(words: list[str], parser: argparse.ArgumentParser) -> list[str]:
    """Rewrite each `key=value` as the parser's option, or as its positional argument, of that name."""
    options = {flag: action for action in parser._actions for flag in action.option_strings}
    places = [action.dest for action in parser._actions if not action.option_strings]
    placed: dict[int, str] = {}
    rest: list[str] = []
    for word in _rejoined(words, "--imgsz" in options and options["--imgsz"].nargs is None):
        pair = re.fullmatch(r"([a-z][a-z0-9_]*)=(.*)", word, re.DOTALL)
        is_value = bool(rest) and rest[-1] in options and options[rest[-1]].nargs != 0
        if not pair or is_value or os.path.exists(word):
            rest.append(word)
            continue
        key, value = pair.groups()
        flag = "--" + key.replace("_", "-")
        if key in places:
            placed[places.index(key)] = word.value if isinstance(word, _Setting) else value
        elif flag not in options:
            parser.error(f"unknown argument {key!r}")
        elif value.lower() == "none":
            continue
        elif options[flag].nargs != 0:
            rest.append(f"{flag}={value}")
        elif value.lower() in ("true", "1"):
            rest.append(flag)
        elif value.lower() not in ("false", "0"):
            parser.error(f"{key} must be True or False, not {value!r}")
        elif (negative := f"--no-{flag[2:]}") in options:
            rest.append(negative)
    for place in sorted(placed):
        leading = next((i for i, word in enumerate(rest) if word.startswith("-")), len(rest))
        rest.insert(min(place, leading), placed[place])
    return rest


def _rejoined(words: list[str], imgsz_is_one_value: bool) -> list[str]:
    """Mend the values that a shell has split: `classes=[0, 2]` and `--imgsz 384 640`."""
    joined: list[str] = []
    for word in words:
        if joined and re.fullmatch(r"\w+=[\[(][^\])]*", joined[-1]):
            joined[-1] += f" {word}"
        elif imgsz_is_one_value and joined[-2:-1] == ["--imgsz"] and re.fullmatch(r"[0-9]{2,}", word):
            joined[-1] += f",{word}"  # One digit would be a camera.
        else:
            joined.append(word)
    return joined
