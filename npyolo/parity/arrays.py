"""The arrays of a port, from a folder or a dict, before anything is known of what they hold."""

import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from npyolo.arrays import Array
from npyolo.parity.trace import INDEX
from npyolo.web.address import PICTURE_SUFFIXES

FLAT_TYPES = ("<f4", "<f2", "i1", "u1", "<i2", "<u2", "<i4", "<f8")
DETECTIONS = (".txt", ".json")
BESIDE_THE_POINT = (".log", ".md", *PICTURE_SUFFIXES)
MAX_NPZ_BYTES = 4 << 30


@dataclass(frozen=True, eq=False)
class Dumped:
    """One array. A flat file states no type, so it has a reading for each that its length allows."""

    name: str
    readings: tuple[Array, ...]
    step: Array | None = None  # Of integers, if the port states it: one number, or one for each channel.
    zero: Array | None = None


@dataclass
class Dump:
    arrays: list[Dumped] = field(default_factory=list)
    detections: list[Path] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)


def open_dump(source: Path | Mapping[str, Any]) -> Dump:
    """A folder's files, one such file, or a dict of arrays."""
    if isinstance(source, Mapping):
        return Dump([Dumped(str(name), (_numbers(name, np.asarray(array)),)) for name, array in source.items()])
    dump = Dump()
    for path in sorted(source.iterdir()) if source.is_dir() else [source]:
        suffix = path.suffix.lower() if path.is_file() else ""
        if path.name[0] == "." or path.name == INDEX or suffix in BESIDE_THE_POINT:
            continue
        if suffix in (".npy", ".npz", ".bin", ".raw"):
            dump.arrays += _read(path)
        elif suffix in DETECTIONS:
            dump.detections.append(path)
        else:
            dump.unread.append(f"{path.name} is no .npy, .npz, .bin, .raw, .txt or .json file")
    return dump


def with_stated_scales(arrays: list[Dumped], known: Mapping[str, Any]) -> list[Dumped]:
    """NAME.step and NAME.zero go to the integers NAME or NAME.levels. Those that are `known` are also judged alone."""
    by_name, used = {one.name: one for one in arrays}, set[Dumped]()

    def scaled(one: Dumped) -> Dumped:
        step, zero = (by_name.get(f"{one.name.removesuffix('.levels')}.{part}") for part in ("step", "zero"))
        integers = tuple(array for array in one.readings if array.dtype.kind != "f")
        if not step or not integers:
            return one
        used.update(part for part in (step, zero) if part and part.name not in known)
        return Dumped(one.name, integers, step.readings[0].ravel(), zero.readings[0].ravel() if zero else None)

    found = {one: scaled(one) for one in arrays}
    return [new for one, new in found.items() if one not in used]


def _read(path: Path) -> Iterator[Dumped]:
    """Files are mapped and not read, so that a header cannot ask for memory."""
    name, suffix = unquote(path.stem), path.suffix.lower()
    try:
        if suffix == ".npy":
            yield Dumped(name, (_numbers(path, np.lib.format.open_memmap(path, mode="r")),))
        elif suffix == ".npz":
            with zipfile.ZipFile(path) as archive:
                if sum(member.file_size for member in archive.infolist()) > MAX_NPZ_BYTES:
                    raise ValueError(f"it holds over {MAX_NPZ_BYTES >> 30} GiB")
            with np.load(path) as arrays:
                for key in arrays:
                    title = f"{name}/{key}" if key.startswith("arr_") else key  # NumPy's name for what has none.
                    yield Dumped(title, (_numbers(key, np.asarray(arrays[key])),))
        else:
            data = np.memmap(path, np.uint8, "r")
            yield Dumped(name, tuple(data.view(kind) for kind in FLAT_TYPES if not len(data) % np.dtype(kind).itemsize))
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} is not a {suffix} file of numbers: {error}") from error


def _numbers(name: object, array: Array) -> Array:
    if array.dtype.kind not in "fiu":
        raise ValueError(f"{name} holds {array.dtype}, not floats or integers")
    return array
