"""Files of a user's own code: running them, and carrying their blocks into a bundle."""

import os
import sys
import zlib
from functools import cache
from pathlib import Path
from types import ModuleType

from npyolo.engine.reference import Functions
from npyolo.engine.replacing import REPLACEABLE

BUNDLED = Path(__file__).with_name("own_blocks")  # Only a bundle has this folder.
_loaded: dict[Path, bytes] = {}


def load_blocks(file: str | os.PathLike[str]) -> None:
    """Run a Python file of `@block` functions. Any bundle that this process exports gets a copy, and runs that."""
    run_file(file, "blocks")
    path = Path(file).expanduser().resolve()
    _loaded.pop(path, None)  # The latest definition wins, in a bundle too.
    _loaded[path] = path.read_bytes()


def load_ops(file: str | os.PathLike[str]) -> Functions:
    """What `--ops` reads: a Python file's dict `ops`, or else its functions that are named as the reference's are."""
    names = vars(run_file(file, "ops"))
    if isinstance(functions := names.get("ops"), dict):
        return functions
    found = {name: names[name] for name in REPLACEABLE if name in names}
    # One of npyolo's own that the file has only imported replaces nothing.
    own = {name: one for name, one in found.items() if not getattr(one, "__module__", "").startswith("npyolo")}
    if not own:
        raise ValueError(f"{os.fspath(file)} has no dict `ops`, and defines none of {', '.join(REPLACEABLE)}")
    return own


def run_file(file: str | os.PathLike[str], what: str) -> ModuleType:
    """The file as a module. Its name is the same in every run, as Numba needs for functions with `cache=True`."""
    import traceback

    path = Path(file).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"there is no file of {what} {os.fspath(file)!r}")
    name = f"own_{what}_{zlib.crc32(os.fsencode(path.resolve())):x}"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f"{path}, line {lines[-1]}" if lines else path
        raise ValueError(f"cannot load the {what} in {where}: {type(error).__name__}: {error}") from error
    return module


@cache
def load_bundled() -> None:
    for path in sorted(BUNDLED.glob("*.py")) if BUNDLED.is_dir() else ():
        load_blocks(path)


def copy_blocks(package: Path) -> None:
    """Put the loaded files into a bundle's copy of this package."""
    for number, source in enumerate(_loaded.values()):
        folder = package / BUNDLED.parent.name / BUNDLED.name
        folder.mkdir(exist_ok=True)
        (folder / f"blocks{number:03}.py").write_bytes(source)
