"""Stops a bundle from importing files that were copied over it while it ran, and so from mixing two exports.

Only a bundle imports this, from a line that `export` adds. Weights and kernels are safe once they are loaded.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGES = "npyolo", "npyolo_kernels", "npyolo_convert"
FACTS = os.path.join(ROOT, "npyolo_kernels", "cpu", "kernels.json")


def _stamp(path: str) -> tuple[int, int] | None:
    with suppress(OSError):
        return (found := os.stat(path)).st_size, found.st_mtime_ns
    return None


class Unchanged:
    """A finder that finds nothing, but first checks the module's file and the kernels' against how they were."""

    def __init__(self) -> None:
        folders = (entry for package in PACKAGES for entry in os.walk(ROOT / package) if "__pycache__" not in entry[0])
        paths = (os.path.join(folder, name) for folder, _, names in folders for name in names)
        self._stamps = {path: _stamp(path) for path in paths}

    def find_spec(self, name: str, *_: object) -> None:
        stem = os.path.join(ROOT, *name.split("."))
        files = FACTS, f"{stem}.py", os.path.join(stem, "__init__.py")
        if name.partition(".")[0] in PACKAGES and any(_stamp(file) != self._stamps.get(file) for file in files):
            raise OSError(f"the bundle in {ROOT} was replaced while this program ran: start the program again")


sys.meta_path.insert(0, Unchanged())
