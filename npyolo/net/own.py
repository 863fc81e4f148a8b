"""Files of a user's own blocks: running them, and carrying them into a bundle."""

import os
from functools import cache
from pathlib import Path

BUNDLED = Path(__file__).with_name("own_blocks")  # Only a bundle has this folder.
_loaded: dict[Path, bytes] = {}


def load_blocks(file: str | os.PathLike[str]) -> None:
    """Run a Python file of `@block` functions. Any bundle that this process exports gets a copy, and runs that."""
    import runpy
    import traceback

    path = Path(file).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"there is no file of blocks {os.fspath(file)!r}")
    try:
        runpy.run_path(str(path))
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f"{path}, line {lines[-1]}" if lines else path
        raise ValueError(f"cannot load the blocks in {where}: {type(error).__name__}: {error}") from error
    _loaded.pop(path.resolve(), None)  # The latest definition wins, in a bundle too.
    _loaded[path.resolve()] = path.read_bytes()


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
