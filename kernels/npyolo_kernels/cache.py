"""Compiled code, kept in the user's cache. Numba's own cache would miss an edit to a helper in another file."""

import hashlib
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from npyolo_kernels.system import user_cache

DIGEST = 32  # A cache file is the SHA-256 of its name and its code, and then the code.


def cached(label: str, key: str, sources: Path, make: Callable[[], bytes], notice: str) -> bytes:
    """What `make` gives, which depends only on `key` and the Python files under `sources`.

    `label` starts the file's name, and `notice` is printed if there is work to do.
    """
    folder = Path(chosen).expanduser() if (chosen := os.environ.get("NPYOLO_CACHE")) else user_cache()
    version = hashlib.sha256(key.encode())
    for source in sorted(sources.rglob("*.py")):
        version.update(source.read_bytes())
    path = folder / f"{label}-{version.hexdigest()[:20]}.bin" if folder else None
    code = _read(path) if path else None
    if code is None:
        say(notice)
        code = make()
        if path:
            _write(path, code)
    return code


def say(text: str) -> None:
    """Explain a wait, on standard error if there is one."""
    if sys.stderr:
        print(f"npyolo: {text}", file=sys.stderr)


def _digest(path: Path, code: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + code).digest()


def _read(path: Path) -> bytes | None:
    with suppress(OSError):
        stored = path.read_bytes()
        if stored[:DIGEST] == _digest(path, stored[DIGEST:]):
            return stored[DIGEST:]
    return None


def _write(path: Path, code: bytes) -> None:
    """Racing writers write the same bytes, and a reader of a torn file only compiles again."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        path.write_bytes(_digest(path, code) + code)
    except OSError as error:
        say(f"cannot keep compiled code ({error}): set NPYOLO_CACHE to a writable folder")
