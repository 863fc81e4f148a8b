"""Compiled code, kept in the user's cache. Numba's own cache would miss an edit to a helper in another file."""

import hashlib
import os
import pkgutil
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from npyolo_kernels.system import user_cache

DIGEST = 32  # A cache file is the SHA-256 of its name and its code, and then the code.


def cached(label: str, key: str, make: Callable[[], bytes], notice: str) -> bytes:
    """What `make` gives, which must depend only on `key` and on the versions of Numba and Python.

    `label` starts the file's name, and `notice` is printed if there is work to do.
    """
    folder = Path(chosen).expanduser() if (chosen := os.environ.get("NPYOLO_CACHE")) else user_cache()
    version = hashlib.sha256(f"{key} {sys.version_info[:2]} {_numba_version()}".encode())
    path = folder / f"{label}-{version.hexdigest()[:20]}.bin" if folder else None
    code = _read(path) if path else None
    if code is None:
        _say_once(notice)
        code = make()
        if path:
            _write(path, code)
    return code


def say(text: str) -> None:
    """Explain a wait, on standard error if there is one."""
    if sys.stderr:
        print(f"npyolo: {text}", file=sys.stderr)


_say_once = cache(say)


@cache
def modules_digest(*names: str) -> str:
    """Of these modules and all below them, for a key. None is imported."""
    return _digest_of(spec for name in names for spec in _modules(find_spec(name)))


def code_digest(*things: Any) -> str:
    """Of these functions and classes, and of the constants and our own functions that they use, for a key.

    So an edit to one helper compiles only those kernels again that call it.
    """
    found: dict[int, str] = {}

    def visit(thing: Any) -> str:
        if not isinstance(thing, FunctionType | type | property):
            return str([*map(visit, thing)]) if type(thing) is tuple else _text(thing)
        if isinstance(thing, property):
            return visit(thing.fget)
        if thing.__module__.startswith("npyolo") and id(thing) not in found:
            found[id(thing)] = ""
            if isinstance(thing, type):
                parts = [getattr(thing, "_fields", ()), *(x for x in vars(thing).values() if isinstance(x, property))]
            else:
                used = [thing.__globals__.get(name) for name in thing.__code__.co_names]
                parts = [thing.__code__, *vars(thing).items(), *(x for x in used if not isinstance(x, ModuleType))]
            found[id(thing)] = str([*map(visit, parts)])
        return thing.__qualname__

    return hashlib.sha256(f"{visit(things)} {[*found.values()]}".encode()).hexdigest()


@cache
def _numba_version() -> str:
    return _digest_of(spec for spec in _children(find_spec("numba")) if spec.name == "numba._version")


def _digest_of(specs: Iterable[Any]) -> str:
    """The importer has each module's code, even where an app has no source files."""
    digest = hashlib.sha256()
    for spec in specs:
        source = spec.loader.get_source(spec.name)
        digest.update(f"{spec.name} {_text(spec.loader.get_code(spec.name)) if source is None else source}".encode())
    return digest.hexdigest()


def _text(value: object) -> str:
    """Of byte code or one of its constants, the same in every run. Marshal's bytes are not."""
    if isinstance(value, CodeType):
        return f"{value.co_code!r} {value.co_names} {value.co_varnames} {[*map(_text, value.co_consts)]}"
    return str(sorted(map(repr, value))) if isinstance(value, frozenset) else repr(value)


def _modules(spec: Any) -> Iterator[Any]:
    """The spec of a module, and of all those below it. None of them is imported."""
    yield spec
    for child in _children(spec):
        yield from _modules(child)


def _children(spec: Any) -> Iterator[Any]:
    for module in pkgutil.iter_modules((spec and spec.submodule_search_locations) or [], f"{spec and spec.name}."):
        yield module.module_finder.find_spec(module.name, None)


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
        _say_once(
            f"cannot keep compiled code in {path.parent} ({error.strerror}): set NPYOLO_CACHE to a writable folder"
        )
