"""Where a path in a data set leads, now that the data set has been exported, copied or moved."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path, PureWindowsPath

from npyolo.web.address import Address, is_url

SPLIT_NAMES = {"val": ("val", "valid", "validation")}
SPLITS = ("train", *SPLIT_NAMES["val"], "test")


def locate(file: Path, root: str, entry: str) -> Path:
    """Where an entry of a data.yaml leads: as it is written, or else by the end of its old path, beside the file."""
    for url in filter(is_url, (root, entry)):
        raise FileNotFoundError(f"{file} names the address {Address(url)}: download the data set, and name its folder")
    root_path, relative = as_path(root), as_path(entry)
    written = [file.parent / root_path / relative, *([root_path / relative] if root else [])]
    if found := next((place for place in map(_absolute, written) if place.exists()), None):
        return found
    if _is_absolute(entry):
        guesses = _endings(relative, file.parent)
    else:
        # Roboflow writes ../valid/images for a folder beside the data.yaml.
        forms = [relative, *([Path(*relative.parts[1:])] if relative.parts[:1] == ("..",) else [])]
        if found := next((p for p in (_absolute(file.parent / root_path / f) for f in forms) if p.exists()), None):
            return found
        ends = (file.parent.joinpath(*root_path.parts[start:]) for start in range(1, len(root_path.parts) + 2))
        guesses = [base / form for base in (*ends, *([root_path] if root else [])) for form in forms]
    if found := only_one(f"{file} names '{entry}'", guesses):
        return found
    tried = " and no ".join(dict.fromkeys(str(_absolute(place)) for place in written))
    raise FileNotFoundError(f"{file} names '{entry}', but there is no {tried}, nor does its end fit in {file.parent}")


def listed_picture(line: str, listing: Path, folders: Sequence[Path]) -> Path:
    """Where a line of a list leads. CVAT starts each with data/, a folder that its export does not have."""
    path = as_path(line)
    written = _absolute(Path(line) if os.path.exists(line) else listing.parent / path)
    if written.exists():
        return written
    if _is_absolute(line):
        guesses = [place for folder in folders for place in _endings(path, folder)]
    else:
        forms = [path, *([Path(*path.parts[1:])] if path.parts[:1] == ("data",) else [])]
        guesses = [folder / form for folder in folders for form in forms]
    return only_one(f"{listing} names '{line}'", guesses) or written


def only_one(what: str, guesses: Iterable[Path]) -> Path | None:
    """The guess that exists, if any. To choose among several could be to measure the wrong pictures."""
    fits = list({place.resolve(): place for place in map(_absolute, guesses) if place.exists()}.values())
    if len(fits) > 1:
        raise ValueError(f"{what}, which could be {' or '.join(map(str, fits))}: name the one that you mean")
    return fits[0] if fits else None


def as_path(text: str) -> Path:
    return Path(os.path.expanduser(text.replace("\\", "/")))


def _endings(path: Path, folder: Path) -> list[Path]:
    """The path's last parts, in the folder. They keep the split's name: ./images is not the old valid/images."""
    parts = path.parts
    named = [index for index, part in enumerate(parts[-3:], max(len(parts) - 3, 0)) if part.lower() in SPLITS]
    last = named[-1] + (folder.name == parts[named[-1]]) if named else len(parts) - 1
    return [folder.joinpath(*parts[start:]) for start in range(1, last + 1)]


def _is_absolute(text: str) -> bool:
    """On any system."""
    return bool(PureWindowsPath(as_path(text)).anchor)


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))
