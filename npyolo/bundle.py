"""A folder that runs one model with NumPy alone: the weights, the compiled kernels, and this very source."""

import compileall
import json
import os
import shutil
import tempfile
import zlib
from pathlib import Path
from py_compile import PycInvalidationMode

import npyolo_convert
import npyolo_kernels
from npyolo_convert import Checkpoint, save
from npyolo_convert.npz import QUANTIZED
from npyolo_kernels.cache import say
from npyolo_kernels.cpu.library import PREBUILT, PREBUILT_FACTS
from npyolo_kernels.cpu.target import TARGETS, host_target

FOLDERS = Path(__file__).parent, Path(npyolo_kernels.__path__[0]), Path(npyolo_convert.__path__[0])
PACKAGES = {folder.name: folder for folder in FOLDERS}
KERNELS = Path("npyolo_kernels/cpu")
ENTRIES = (*PACKAGES, "model.npz")  # Anything else in a bundle's folder is its user's.
NEEDS_NUMBA = ("dialect", "compiler.py", "jit.py", "link.py")


def export(
    checkpoint: Checkpoint, out: str | os.PathLike[str], target: str | None = None, cc: str | None = None
) -> str:
    """Write the bundle into `out`, which must be new, empty or an earlier bundle, and return its target's name."""
    if PREBUILT_FACTS.exists():
        raise OSError("a bundle cannot export: run the installed npyolo, without the bundle on PYTHONPATH")
    if target is not None and target not in TARGETS:
        raise ValueError(f"target must be one of {', '.join(TARGETS)}, not {target!r}")
    folder, chosen = Path(os.path.realpath(out)), TARGETS[target or host_target().base]
    is_bundle = (folder / KERNELS / PREBUILT_FACTS.name).is_file()
    if folder.exists() and not is_bundle and (not folder.is_dir() or any(folder.iterdir())):
        raise FileExistsError(f"{folder} exists and is not a bundle: choose a new or empty folder")

    from npyolo_kernels.cpu.link import find_linker, link

    linker = find_linker(chosen, cc)
    nearest = next(place for place in (folder, *folder.parents) if place.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise OSError(f"cannot write {folder}: {nearest} is not a writable folder")
    say(f"compiling the kernels for {chosen.name}")
    with tempfile.TemporaryDirectory(prefix=".npyolo-export-", dir=nearest) as scratch:
        draft = Path(scratch, "new")
        _copy_source(draft)
        save(checkpoint, draft / "model.npz")
        link(chosen, linker, draft / KERNELS / PREBUILT.name, checkpoint.network.kind == QUANTIZED)
        facts = {"target": chosen.name, "crc32": zlib.crc32((draft / KERNELS / PREBUILT.name).read_bytes())}
        (draft / KERNELS / PREBUILT_FACTS.name).write_text(json.dumps(facts))
        _move_in(draft, folder, Path(scratch))
    return chosen.name


def _copy_source(draft: Path) -> None:
    """With byte code, because a device that cannot write to the folder would compile it at every start."""
    for name, source in PACKAGES.items():
        skipped = ("__pycache__", *(NEEDS_NUMBA if name == "npyolo_kernels" else ()))
        shutil.copytree(source, draft / name, ignore=shutil.ignore_patterns(*skipped), copy_function=shutil.copyfile)
        for place, _, _ in os.walk(draft / name):
            os.chmod(place, draft.stat().st_mode)  # An installed package may be read-only.
    compileall.compile_dir(draft, quiet=1, stripdir=str(draft), invalidation_mode=PycInvalidationMode.CHECKED_HASH)


def _move_in(draft: Path, folder: Path, bin: Path) -> None:
    """Swap the bundle's own entries by renaming, and swap back if that stops half way."""
    folder.mkdir(parents=True, exist_ok=True)
    moves = [(folder / name, bin / name) for name in ENTRIES if os.path.lexists(folder / name)]
    moves += [(draft / name, folder / name) for name in ENTRIES]
    done = []
    try:
        for old, new in moves:
            done.append((old.rename(new), old))
    except BaseException:
        for new, old in reversed(done):
            new.rename(old)
        raise
