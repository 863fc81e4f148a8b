"""Open and write model files. A file's content tells its format, not its name."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from npyolo_convert import npz
from npyolo_convert.archive import Archive, Source, open_archive
from npyolo_convert.tree import Checkpoint, ModelError, Module

if TYPE_CHECKING:
    from npyolo_convert.pt import PtFile

# Tensors that Ultralytics keeps as plain attributes, which torch leaves out of a state dict.
_NOT_STATE = ("stride", "anchors", "strides", "class_weights")


def load(path: Source) -> Checkpoint:
    """Read a checkpoint or a converted model, from a path, bytes or a file object. Nothing in it is run."""
    with open_archive(path) as archive:
        return npz.read(archive) if npz.MANIFEST in archive.sizes else _pt_file(archive).checkpoint()


def load_state_dict(path: Source) -> dict[str, NDArray[Any]]:
    """Parameters and buffers under torch's names, from a checkpoint, a converted model or a bare state dict."""
    with open_archive(path) as archive:
        if npz.MANIFEST in archive.sizes:
            return dict(_state(npz.read(archive).network, ""))
        file = _pt_file(archive)
        return file.state_dict() or dict(_state(file.checkpoint().network, ""))


def save(checkpoint: Checkpoint, path: str | os.PathLike[str]) -> None:
    """Write a converted model, atomically. It replaces only another converted model, and int8 never a float32 one."""
    from npyolo_convert.atomic import atomic_write

    if os.path.exists(path):
        name, members = os.fspath(path), _members(path)
        if npz.MANIFEST not in members:
            raise FileExistsError(f"{name} exists and is not a converted model: choose another name")
        if checkpoint.network.kind == npz.QUANTIZED and "int8.npy" not in members:
            raise FileExistsError(f"{name} is a float32 model, which int8 cannot give back: choose another name")
    with atomic_write(path) as file:
        npz.write(checkpoint, file)


def convert(source: str | os.PathLike[str], target: str | os.PathLike[str] | None = None) -> Path:
    """Convert best.pt to `target`, by default best.npz beside it, and return the path."""
    checkpoint = load(source)
    path = Path(source).with_suffix(".npz") if target is None else Path(target)
    if path.exists() and path.samefile(source):
        raise FileExistsError(f"{path} is the input itself: choose another name")
    save(checkpoint, path)
    return path


def _pt_file(archive: Archive) -> "PtFile":
    from npyolo_convert.pt import PtFile  # A converted model starts sooner without the pickle machinery.

    return PtFile(archive)


def _members(path: str | os.PathLike[str]) -> Collection[str]:
    with suppress(ModelError), open_archive(path) as archive:
        return archive.sizes
    return ()


def _state(module: Module, prefix: str) -> Iterator[tuple[str, NDArray[Any]]]:
    yield from ((prefix + key, array) for key, array in module.arrays.items() if key not in _NOT_STATE)
    for key, child in module.children.items():
        yield from _state(child, f"{prefix}{key}.")
