"""Declaring an argument once: its default, its check, and its flag on the command line."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from npyolo.web.address import quoted

StrPath = str | os.PathLike[str]


def check_fraction(name: str, value: Any) -> None:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number from 0 to 1, not {quoted(value)}")
    if not 0 <= float(value) <= 1:
        hint = f": for {float(value):g}%, write {name}={float(value) / 100:g}" if 1 < float(value) <= 100 else ""
        raise ValueError(f"{name} must be from 0 to 1, not {value}{hint}")


def check_flag(name: str, value: Any) -> None:
    """Any text is true to Python, "False" too."""
    if not isinstance(value, int | np.bool_) or value not in (0, 1):
        raise TypeError(f"{name} must be True or False, not {quoted(value)}")


def check_count(name: str, value: Any) -> None:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise TypeError(f"{name} must be a whole number, not {quoted(value)}")
    if value < 1:
        raise ValueError(f"{name} must be 1 or more, not {value}")


def check_pixels(name: str, value: Any) -> None:
    if not (isinstance(value, Real) and 0 <= float(value) <= 1000):
        raise ValueError(f"{name} must be a number of pixels from 0 to 1000, not {quoted(value)}")


def check_path(name: str, value: Any) -> None:
    if not isinstance(value, str | os.PathLike):
        raise TypeError(f"{name} must be a string or a path, not {quoted(value)}")


def size(text: str) -> int | tuple[int, int]:
    """`640`, or a height and width as `384,640`, `384x640` or `[384, 640]`."""
    sides = re.fullmatch(r"([0-9]+)(?:[ ,x×]+([0-9]+))?", text.strip("[]() "))
    if not sides:
        raise ValueError(f"expected a size such as 640 or 384,640, not {text!r}")
    return (int(sides[1]), int(sides[2])) if sides[2] else int(sides[1])


def suggestion(word: str, known: Iterable[str]) -> str:
    from difflib import get_close_matches

    known = list(known)
    if close := get_close_matches(word, known, n=1):
        return f": did you mean {close[0]!r}?"
    return f": choose from {', '.join(map(repr, known[:12]))}{', ...' if len(known) > 12 else ''}"


@dataclass(frozen=True, eq=False)
class Kind:
    """A kind of value. Without a check here, whoever uses the value checks it."""

    check: Callable[[str, Any], None] = lambda name, value: None
    parse: Callable[[str], Any] = str  # From a word of the command line.
    shown_as: str | None = None


FLAG, FRACTION, COUNT = Kind(check_flag), Kind(check_fraction, float), Kind(check_count, int, "N")
PIXELS, PATH = Kind(check_pixels, float, "PIXELS"), Kind(check_path, str, "PATH")
ANY, SIZE, WORDS = Kind(), Kind(parse=size, shown_as="SIZE"), Kind(shown_as="WORD")


def one_of(*choices: Any) -> Kind:
    def check(name: str, value: Any) -> None:
        if value not in choices:
            raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {quoted(value)}")

    return Kind(check, type(choices[0]))


class Option(NamedTuple):
    default: Any
    kind: Kind
    help: str  # Empty for one that only Ultralytics' users ask for.
    commands: str = "predict track"
    argument: str = ""  # What the commands call it, if not as its field.


def option(*declaration: Any, **named: Any) -> Any:
    """A dataclass's field that is an Option."""
    declared = Option(*declaration, **named)
    return field(default=declared.default, metadata={"option": declared})
