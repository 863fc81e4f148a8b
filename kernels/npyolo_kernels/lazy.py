"""A package's public names, imported when they are first used, so that a start loads only what it needs."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any


def on_first_use(package: str, homes: Mapping[str, str]) -> Callable[[str], Any]:
    """A module's `__getattr__`. `homes` has the names that each module gives."""

    def find(name: str) -> Any:
        for home, names in homes.items():
            if name in names.split():
                return getattr(import_module(home), name)
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find
