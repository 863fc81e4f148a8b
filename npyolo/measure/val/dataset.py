"""Finding a data set's pictures: through its data.yaml, or for a classifier by their folders. Nothing is written."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from npyolo.graph.network import Task
from npyolo.measure.val.labels import LabelFormat
from npyolo.media.listing import PICTURE_SUFFIXES, read_list
from npyolo.yaml_file import read_yaml, scalar
from npyolo_convert.limits import MAX_CLASSES, MAX_DATA_YAML_BYTES

SPLIT_NAMES = {"val": ("val", "valid", "validation")}


@dataclass(frozen=True, eq=False)
class Dataset:
    """One split of a data set for detection, segmentation, pose or rotated boxes."""

    pictures: list[Path]
    labels: LabelFormat
    names: dict[int, str]  # Empty if the data.yaml gives only `nc`.
    sigmas: list[float] | None  # pose: its own `kpt_oks_sigmas`
    coco: bool  # Whether this is COCO itself, whose category numbers have gaps.


def open_dataset(data: Path, split: str, task: Task) -> Dataset:
    """The data set that a data.yaml, or the folder that holds one, describes. Its `download` entry is ignored."""
    file = Path(os.path.abspath(data / "data.yaml" if data.is_dir() else data))
    config = _entries(file)
    entries = next((config[key] for key in SPLIT_NAMES.get(split, (split,)) if config.get(key)), None)
    if entries is None:
        raise ValueError(f"{file} has no '{split}:' entry to say where those pictures are")
    places = [
        _locate(file, _text(file, "path", config.get("path", "")), _text(file, split, entry))
        for entry in _as_list(entries)
    ]
    pictures = sorted({picture for place in places for picture in _pictures_at(place)}, key=str)
    if not pictures:
        raise FileNotFoundError(f"no pictures in {', '.join(map(str, places))}")
    names, nc = _classes(file, config)
    kpt_shape = _kpt_shape(file, config) if task == "pose" or config.get("kpt_shape") else None
    sigmas = _numbers(file, config, "kpt_oks_sigmas") or None
    if kpt_shape and sigmas and len(sigmas) != kpt_shape[0]:
        raise ValueError(f"{file}: 'kpt_oks_sigmas' must hold {kpt_shape[0]} numbers, one for each keypoint")
    coco = places[0].name in ("val2017.txt", "test-dev2017.txt") and "coco" in str(places[0])
    return Dataset(pictures, LabelFormat(task, nc, kpt_shape), names, sigmas, coco)


def class_folders(data: Path, split: str) -> dict[str, list[Path]]:
    """A classifier's pictures by class name, from <data>/<split>/<class>/, or from <data>/<class>/."""
    if not data.is_dir():
        raise FileNotFoundError(
            f"{data} is not a folder: a classifier's data is a folder with {split}/<class>/<picture>"
        )
    splits = [name for name in ("train", *SPLIT_NAMES["val"], "test", split) if (data / name).is_dir()]
    chosen = [name for name in SPLIT_NAMES.get(split, (split,)) if name in splits]
    # "train" alone may be a class, the vehicle.
    if not chosen and (split != "val" or "test" in splits):
        raise FileNotFoundError(
            f"{data} has no folder '{split}'" + (f": choose the split {' or '.join(splits)}" if splits else "")
        )
    root = data / chosen[0] if chosen else data
    folders = sorted((folder for folder in root.iterdir() if folder.is_dir() and _shown(folder.name)), key=str)
    if not any(_is_picture(file.name) for folder in folders for file in folder.iterdir()):
        raise FileNotFoundError(f"no pictures in {data / split / '<class>'}")
    return {folder.name: sorted(_pictures_under(folder), key=str) for folder in folders}


def _entries(file: Path) -> dict[str, Any]:
    """The file's entries that are not empty."""
    if not file.is_file():
        raise FileNotFoundError(f"no such data set file: {file}")
    config = read_yaml(file, MAX_DATA_YAML_BYTES)
    return {key: value for key, value in config.items() if not isinstance(value, str) or scalar(value) is not None}


def _locate(file: Path, root: str, entry: str) -> Path:
    """Where an entry leads, from the data.yaml's `path`, or else from its own folder, as in a moved data set."""
    root_path, relative = _path(root), _path(entry)
    bases = [file.parent / root_path, *([root_path] if root else []), file.parent]
    tried = [base / relative for base in bases]
    if relative.parts[:1] == ("..",):  # Roboflow writes ../valid/images for a folder beside the data.yaml.
        tried += [base.joinpath(*relative.parts[1:]) for base in bases]
    places = list(dict.fromkeys(Path(os.path.abspath(place)) for place in tried))
    for place in places:
        if place.exists():
            return place
    raise FileNotFoundError(f"{file} names '{entry}', but there is no {' and no '.join(map(str, places))}")


def _pictures_at(place: Path) -> Iterator[Path]:
    """The pictures under a folder, or those that a text file lists."""
    if place.is_dir():
        yield from _pictures_under(place)
        return
    if place.suffix.lower() != ".txt":
        raise ValueError(f"{place} is neither a folder nor a .txt list of pictures")
    for line in read_list(str(place)):
        yield Path(os.path.abspath(line if os.path.exists(line) else place.parent / _path(line)))


def _pictures_under(folder: Path) -> Iterator[Path]:
    visited = set()
    for parent, folders, files in os.walk(folder, onerror=_raise, followlinks=True):
        visited.add(os.path.realpath(parent))  # A link may lead in a circle.
        folders[:] = [name for name in folders if _shown(name) and os.path.realpath(Path(parent, name)) not in visited]
        yield from (Path(parent, name) for name in files if _is_picture(name))


def _raise(error: OSError) -> None:
    raise error


def _shown(name: str) -> bool:
    """False for what editors and archivers leave behind: .ipynb_checkpoints, ._photo.jpg, __MACOSX."""
    return not name.startswith(".") and name != "__MACOSX"


def _is_picture(name: str) -> bool:
    return _shown(name) and Path(name).suffix.lower() in PICTURE_SUFFIXES


def _path(text: str) -> Path:
    return Path(os.path.expanduser(text.replace("\\", "/")))


def _classes(file: Path, config: dict[str, Any]) -> tuple[dict[int, str], int]:
    listed = config.get("names", [])
    if isinstance(listed, dict):
        if not all(key.isdecimal() for key in listed):
            raise ValueError(f"{file}: 'names' must map class numbers to names, as in '0: person'")
        names = {int(key): _text(file, "names", name) for key, name in listed.items()}
    else:
        names = {number: _text(file, "names", name) for number, name in enumerate(_as_list(listed))}
    stated = _numbers(file, config, "nc")
    if not names and not stated:
        raise ValueError(f"{file} has neither 'names:' nor 'nc:' to say what its classes are")
    nc = max(names) + 1 if names else int(stated[0])
    if stated and stated != [nc]:
        raise ValueError(f"{file} says 'nc: {stated[0]:g}', but its names are those of {nc} classes")
    if nc > MAX_CLASSES:
        raise ValueError(f"{file} has {nc} classes: the limit is {MAX_CLASSES}")
    return names, nc


def _kpt_shape(file: Path, config: dict[str, Any]) -> tuple[int, int]:
    shape = _numbers(file, config, "kpt_shape")
    if len(shape) != 2 or not shape[0].is_integer() or shape[1] not in (2, 3):
        raise ValueError(f"{file}: a pose data set needs 'kpt_shape: [points, 2 or 3]'")
    return int(shape[0]), int(shape[1])


def _numbers(file: Path, config: dict[str, Any], key: str) -> list[float]:
    try:
        numbers = [float(value) for value in _as_list(config.get(key, []))]
        if all(0 < number < float("inf") for number in numbers):
            return numbers
    except (TypeError, ValueError):
        pass
    raise ValueError(f"{file}: '{key}' must hold only positive numbers")


def _text(file: Path, key: str, value: object) -> str:
    if not isinstance(value, str):
        raise ValueError(f"{file}: '{key}' holds a {type(value).__name__} where plain text is expected")
    return value


def _as_list(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list) else [value]
