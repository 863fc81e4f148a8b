"""Checks on the arguments that a user gives a block, in Python or in a YAML. Each name has one meaning."""

import inspect
import reprlib
from collections.abc import Callable
from typing import Any

import numpy as np

from npyolo_convert.limits import MAX_BINS, MAX_CHANNELS, MAX_LEVELS, MAX_REPEATS, MAX_WINDOW
from npyolo_convert.tree import Module

Rule = tuple[Callable[[Any], bool], str]  # A test, and what it asks for.


def _whole(least: int, most: int) -> Rule:
    return lambda value: type(value) is int and least <= value <= most, f"a whole number from {least} to {most}"


def _several(rule: Rule, lengths: range, wanted: str) -> Rule:
    return lambda value: isinstance(value, list) and len(value) in lengths and all(map(rule[0], value)), wanted


def _window(least: int) -> Rule:
    """One size, or a list of them: SPP has three, and Bottleneck may have two pairs."""
    one, wanted = _whole(least, MAX_WINDOW)
    pair, _ = _several((one, wanted), range(2, 3), "")
    several, _ = _several((lambda value: one(value) or pair(value), wanted), range(1, 9), "")
    return lambda value: one(value) or several(value), f"{wanted}, or a list of those"


_CHANNELS = _whole(1, MAX_CHANNELS)
_LEVELS = _several(_CHANNELS, range(1, MAX_LEVELS + 1), f"a list of 1 to {MAX_LEVELS} positive whole numbers")
_FLAG: Rule = (lambda value: value in (True, False, None), "true or false")
_FACTOR: Rule = (lambda value: type(value) in (int, float) and 0 < value <= 16, "a number above 0, and at most 16")

RULES: dict[str, Rule] = {
    **dict.fromkeys(("c1", "c2", "channels", "max_channels", "g", "nc", "nm", "npr", "ne"), _CHANNELS),
    **dict.fromkeys(("n", "repeats"), _whole(1, MAX_REPEATS)),
    **dict.fromkeys(("k", "s", "d"), _window(1)),
    **dict.fromkeys(("shortcut", "c3k", "attn", "end2end"), _FLAG),
    **dict.fromkeys(("e", "depth", "width"), _FACTOR),
    "ch": _LEVELS,
    "p": _window(0),
    "reg_max": _whole(1, MAX_BINS),
    "bins": _whole(2, MAX_BINS),
    "kpt_shape": _several(_CHANNELS, range(2, 3), "[keypoints, 2 or 3]"),
}


def checked(name: str, value: Any) -> Any:
    """The value in Python's own types, if it suits its name."""
    if name not in RULES:
        return value
    value = _plain(value)
    accepts, wanted = RULES[name]
    if not accepts(value):
        raise ValueError(f"{name} must be {wanted}, not {reprlib.repr(value)}")
    return value


def make(maker: Callable[..., Module], *args: Any, **kwargs: Any) -> Module:
    """Call a maker with checked arguments."""
    signature = inspect.signature(maker)
    given = signature.bind(*args, **kwargs).arguments
    for name, value in given.items():
        if value is not signature.parameters[name].default:
            given[name] = checked(name, value)
    return maker(**given)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value
