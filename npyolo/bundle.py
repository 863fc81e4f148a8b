"""A folder that runs one model with NumPy alone: the weights, the compiled kernels, and this very source."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import npyolo_convert
import npyolo_kernels
from npyolo.engine.head import Candidates
from npyolo.graph.network import Head, Level
from npyolo.graph.ops import Op
from npyolo.net.own import copy_blocks
from npyolo.predict.postprocess import Found, choose, in_picture
from npyolo.vision.letterbox import Letterbox
from npyolo.vision.nms import Rule
from npyolo_convert import Checkpoint, save
from npyolo_convert.npz import QUANTIZED
from npyolo_kernels.cpu.backend import CpuBackend
from npyolo_kernels.cpu.running.prebuilt import FACTS
from npyolo_kernels.cpu.target import TARGETS, Target, host_target

FOLDERS = Path(__file__).parent, Path(npyolo_kernels.__path__[0]), Path(npyolo_convert.__path__[0])
PACKAGES = {folder.name: folder for folder in FOLDERS}
KERNELS = Path("npyolo_kernels/cpu")
ENTRIES = (*PACKAGES, "model.npz")  # Anything else in a bundle's folder is its user's.
LEFT_OUT = {  # What prediction and tracking do not need.
    "npyolo": "bundle clib demo measure page parity profile quantize",
    "npyolo/cli": "compare convert demo export info profile quantize trace val",
    "npyolo/net": "arguments callables config config_file head_makers info makers weights",
    "npyolo_kernels": "cuda",
    "npyolo_kernels/cpu": "compiling profiling",
}
STAND_IN = (
    'raise ImportError("a bundle only predicts and tracks: for {}, use npyolo as installed, not from a bundle")\n'
)


def export(checkpoint: Checkpoint, out: str | os.PathLike[str], target: str | None, cc: str | None) -> None:
    """Write the bundle into `out`, which must be new, empty or an earlier bundle.

    With a target it is for Linux. Without one it is for this machine.
    """
    folder, chosen = Path(os.path.realpath(out)), named_target(target)
    is_bundle, system = (folder / KERNELS / FACTS.name).is_file(), "linux" if target else sys.platform
    if folder.exists() and not is_bundle and (not folder.is_dir() or any(folder.iterdir())):
        raise FileExistsError(f"{folder} exists and is not a bundle: choose a new or empty folder")

    from npyolo_kernels.cpu.compiling.link import find_linker, link

    linker, int8 = find_linker(chosen, system, cc), checkpoint.network.kind == QUANTIZED
    nearest = next(place for place in (folder, *folder.parents) if place.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise OSError(f"cannot write {folder}: {nearest} is not a writable folder")
    with tempfile.TemporaryDirectory(prefix=".npyolo-export-", dir=nearest) as scratch:
        draft = Path(scratch, "new")
        _copy_source(draft)
        save(checkpoint, draft / "model.npz")
        link(chosen, system, linker, int8, draft / KERNELS, _rehearse)
        _move_in(draft, folder, Path(scratch))


def named_target(name: str | None) -> Target:
    """By default, the base of this machine's."""
    if name is not None and name not in TARGETS:
        raise ValueError(f"target must be one of {', '.join(TARGETS)}, not {name!r}")
    return TARGETS[name or host_target().base]


def _rehearse(backend: CpuBackend) -> None:
    """Call each kernel that follows the network, once. They are the same for every head."""
    level, zeros = Level(8, *[Op("", (), 1)] * 3), np.zeros((7, 1), np.float32)
    head, letterbox = Head("segment", 1, (level,)), Letterbox.fit((1, 1), (1, 1))
    choose(head, Candidates(head, np.arange(1), zeros, (zeros, zeros[0]), None), Rule(), backend)
    in_picture(Found(zeros.T, zeros[None]), head, letterbox, tools=backend)


def _copy_source(draft: Path) -> None:
    """With byte code, because a device that cannot write to the folder would compile it at every start."""
    for name, source in PACKAGES.items():
        shutil.copytree(
            source, draft / name, ignore=shutil.ignore_patterns("__pycache__"), copy_function=shutil.copyfile
        )
        for place, _, _ in os.walk(draft / name):
            os.chmod(place, draft.stat().st_mode)  # An installed package may be read-only.
    for package, names in LEFT_OUT.items():
        for path in (draft / package / name for name in names.split()):
            if path.is_dir():
                shutil.rmtree(path)
            path.with_suffix(".py").write_text(STAND_IN.format(path.name))
    with open(draft / "npyolo" / "__init__.py", "a") as first:
        first.write("\nimport npyolo.unchanged\n")
    copy_blocks(draft / "npyolo")
    settings = "-q", "--invalidation-mode=checked-hash", "-s", draft
    environment = os.environ | {"PYTHONNODEBUGRANGES": "1", "PYTHONPYCACHEPREFIX": "", "PYTHONOPTIMIZE": ""}
    subprocess.run([sys.executable, "-m", "compileall", *settings, draft], env=environment, cwd=draft, check=True)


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
