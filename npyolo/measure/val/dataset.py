"""Finding a data set's pictures: through its data.yaml, or for a classifier by their folders. Nothing is written."""

import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from npyolo.graph.network import Task
from npyolo.measure.val.labels import LabelFormat
from npyolo.measure.val.places import SPLIT_NAMES, SPLITS, listed_picture, locate, only_one
from npyolo.media.listing import read_list
from npyolo.web.address import PICTURE_SUFFIXES
from npyolo.yaml_file import read_yaml, scalar
from npyolo_convert.limits import MAX_CLASSES, MAX_DATA_YAML_BYTES

CLASS_LIST = "classes.txt"


@dataclass(frozen=True, eq=False)
class Dataset:
    """One split of a data set for detection, segmentation, pose or rotated boxes."""

    pictures: list[Path]
    source: str  # where they were found
    labels: LabelFormat
    names: dict[int, str]  # Empty if the data.yaml gives only `nc`.
    sigmas: list[float] | None  # pose: its own `kpt_oks_sigmas`
    coco: bool  # Whether this is COCO itself, whose category numbers have gaps.


def open_dataset(data: Path, split: str, task: Task) -> Dataset:
    """The data set that a data.yaml, a classes.txt or their folder describes. A `download` entry is ignored."""
    file = Path(os.path.abspath(data / "data.yaml" if data.is_dir() else data))
    if data.is_dir() and not file.exists() and (data / CLASS_LIST).is_file():
        file = file.with_name(CLASS_LIST)
    config = _entries_beside(file, split) if file.name == CLASS_LIST else _entries(file)
    entries = next((config[key] for key in SPLIT_NAMES.get(split, (split,)) if config.get(key)), None)
    if entries is None:
        others = _other_splits([name for name in SPLITS if config.get(name)])
        raise ValueError(f"{file} has no '{split}:' entry to say where those pictures are{others}")
    places = [
        locate(file, _text(file, "path", config.get("path", "")), _text(file, split, entry))
        for entry in _as_list(entries)
    ]
    found = {place: list(_pictures_at(place, file.parent)) for place in places}
    pictures = sorted({picture for some in found.values() for picture in some}, key=str)
    if not pictures:
        raise FileNotFoundError(f"no pictures in {', '.join(map(str, places))}")
    names, nc = _classes(file, config)
    kpt_shape = _kpt_shape(file, config) if task == "pose" or config.get("kpt_shape") else None
    sigmas = _numbers(file, config, "kpt_oks_sigmas") or None
    if kpt_shape and sigmas and len(sigmas) != kpt_shape[0]:
        raise ValueError(f"{file}: 'kpt_oks_sigmas' must hold {kpt_shape[0]} numbers, one for each keypoint")
    coco = places[0].name in ("val2017.txt", "test-dev2017.txt") and "coco" in str(places[0])
    source = "; ".join(_source(place, some) for place, some in found.items())
    return Dataset(pictures, source, LabelFormat(task, nc, kpt_shape), names, sigmas, coco)


def class_root(data: Path, split: str) -> Path:
    """The folder that holds a classifier's class folders: <data>/<split>, or <data> itself."""
    if not data.is_dir():
        raise FileNotFoundError(
            f"{data} is not a folder: a classifier's data is a folder with {split}/<class>/<picture>"
        )
    data = Path(os.path.abspath(data))
    if (data / split).is_dir():
        return data / split
    splits = [name for name in SPLITS if (data / name).is_dir()]
    if found := only_one(
        f"the split is '{split}'", (data / name for name in splits if name in SPLIT_NAMES.get(split, ()))
    ):
        return found
    if split != "val":
        raise FileNotFoundError(f"{data} has no folder '{split}'{_other_splits(splits)}")
    if "test" in splits and _subfolders(data / "test"):
        warnings.warn(f"{data} has no folder 'val': using {data / 'test'}", stacklevel=2)
        return data / "test"
    if not _has_class_pictures(data):  # "train" alone may be a class, the vehicle.
        raise FileNotFoundError(f"no pictures in {data / split / '<class>'}{_other_splits(splits)}")
    return data


def class_folders(root: Path) -> dict[str, list[Path]]:
    """A classifier's pictures by class name."""
    if not _has_class_pictures(root):
        raise FileNotFoundError(f"no pictures in {root / '<class>'}")
    return {folder.name: sorted(pictures_under(folder), key=str) for folder in _subfolders(root)}


def _subfolders(root: Path) -> list[Path]:
    return sorted((folder for folder in root.iterdir() if folder.is_dir() and _shown(folder.name)), key=str)


def _has_class_pictures(root: Path) -> bool:
    return any(_is_picture(file.name) for folder in _subfolders(root) for file in folder.iterdir())


def _other_splits(splits: list[str]) -> str:
    return f": choose the split {' or '.join(splits)}" if splits else ""


def _source(place: Path, pictures: list[Path]) -> str:
    """The folder that a place's pictures are in, for the report."""
    if place.is_dir():
        return str(place)
    folders = {picture.parent for picture in pictures}
    shared = os.path.commonpath(folders) if len({folder.anchor for folder in folders}) == 1 else "several drives"
    return f"{shared}, as listed in {place}"


def _entries(file: Path) -> dict[str, Any]:
    """The file's entries that are not empty."""
    if not file.is_file():
        raise FileNotFoundError(f"no such data set file: {file}")
    config = read_yaml(file, MAX_DATA_YAML_BYTES, max_values=1_000_000)
    return {key: value for key, value in config.items() if not isinstance(value, str) or scalar(value) is not None}


def _entries_beside(file: Path, split: str) -> dict[str, Any]:
    """What a data.yaml would say of a labelling tool's folder, which lists its classes one to a line."""
    if file.stat().st_size > MAX_DATA_YAML_BYTES:
        raise ValueError(f"{file} is too large for a list of classes")
    names = [line.strip() for line in file.read_text("utf-8-sig", "replace").rstrip().splitlines()]
    if not names:
        raise ValueError(f"{file} is empty: it must name the classes, one to a line")
    forms = ("images/{}", "{}/images")
    splits = {
        name: form.format(name) for name in SPLITS for form in forms if (file.parent / form.format(name)).is_dir()
    }
    return {"names": names, **(splits or {split: "images" if (file.parent / "images").is_dir() else "."})}


def _pictures_at(place: Path, home: Path) -> Iterator[Path]:
    """The pictures under a folder, or those that a text file lists. `home` is the data.yaml's folder."""
    if place.is_dir():
        yield from pictures_under(place)
        return
    if place.suffix.lower() != ".txt":
        raise ValueError(f"{place} is neither a folder nor a .txt list of pictures")
    for line in read_list(str(place)):
        yield listed_picture(line, place, [place.parent, home])


def pictures_under(folder: Path) -> Iterator[Path]:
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
