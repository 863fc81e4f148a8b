"""From what a user types (a file, a folder, a pattern or a list) to the files that it means."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path

from npyolo.media.pictures import is_still_picture
from npyolo.text import printable
from npyolo.web.address import MOTION_JPEG, PICTURE_SUFFIXES, VIDEO_SUFFIXES, Address, as_typed, is_url

# The first bytes of MP4, Matroska, AVI, ASF, FLV, the MPEG streams, and MPEG-TS.
_VIDEO_START = rb"....ftyp|\x1aE\xdf\xa3|RIFF....AVI |0&\xb2u|FLV\x01|\0\0\0?\x01|(....)?G(.{187}(....)?G){3}"
LIST_SUFFIXES = (".txt", ".csv", ".streams")
CAMERA_PATHS = ("/dev/video", "/dev/v4l/")


def suffix(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def is_video_file(path: str) -> bool:
    if suffix(path) in PICTURE_SUFFIXES - {".gif"} or not os.path.isfile(path):
        return path.startswith(CAMERA_PATHS)
    if suffix(path) in MOTION_JPEG:
        return True
    return (suffix(path) in VIDEO_SUFFIXES | {".gif"} or _starts_as_video(path)) and not is_still_picture(path)


def _starts_as_video(path: str) -> bool:
    with suppress(OSError), open(path, "rb") as file:  # Whoever goes on to read the file reports the error.
        return re.match(_VIDEO_START, file.read(1024), re.DOTALL) is not None
    return False


def is_list_file(path: str) -> bool:
    return suffix(path) in LIST_SUFFIXES and os.path.isfile(path) and not is_still_picture(path)


class BadLine(str):
    """Where in a list a line stands that names nothing. It is not quoted, as it may hold a part of a password."""


def read_list(path: str) -> list[str]:
    """The entries of a list. A relative path is looked for beside the list, then in the working folder."""
    return [Address(entry) if is_url(entry) else entry for _, entry in _numbered_entries(path)]


def read_sources(path: str) -> list[str]:
    """The same without comments, and with a BadLine for what is no source, nor even a missing file's name."""
    sources, commented = list[str](), 0
    for number, entry in _numbered_entries(path):
        if number == commented or (entry.startswith("#") and not os.path.exists(entry)):
            commented = number
        else:
            sources.append(entry if _may_be_source(entry) else BadLine(f"line {number} of {path}"))
    if not sources:
        raise ValueError(f"the list {printable(path)} holds only comments")
    return sources


def _may_be_source(entry: str) -> bool:
    if is_url(entry) or entry.isdecimal() or entry.lower().startswith(("file://", *CAMERA_PATHS)):
        return True
    is_name = suffix(entry) in PICTURE_SUFFIXES | VIDEO_SUFFIXES and not re.search("[@=]", entry)
    return _exists(os.path.expanduser(entry)) or (is_name and not isinstance(as_typed(entry), Address))


def _exists(path: str) -> bool:
    return os.path.exists(path) or bool(_matches(path))


def _numbered_entries(path: str) -> list[tuple[int, str]]:
    try:
        data = Path(path).read_bytes()
        lines = data.decode(json.detect_encoding(data)).splitlines()
    except UnicodeDecodeError:
        raise ValueError(f"cannot read the list {printable(path)}: save it as UTF-8 or UTF-16") from None
    entries = []
    for number, cells in _rows(lines, path) if suffix(path) == ".csv" else enumerate(([line] for line in lines), 1):
        if suffix(path) == ".streams" and not cells[0].lstrip().startswith("#"):
            cells = _words(cells[0])
        for entry in (cell.strip().strip('"') for cell in cells if cell.strip()):
            near = os.path.join(os.path.dirname(path), entry.replace("\\", "/"))
            entries.append((number, near if not is_url(entry) and _exists(near) else entry))
    if not entries:
        raise ValueError(f"the list {printable(path)} is empty")
    return entries


def _words(line: str) -> list[str]:
    """A line's addresses, cameras or files, as Ultralytics takes several. A path with spaces in it stays whole."""
    words = line.split()
    is_whole = (is_url(word) or word.isdecimal() or suffix(word) in VIDEO_SUFFIXES for word in words)
    return words if all(is_whole) else [line]


def _rows(lines: list[str], path: str) -> list[tuple[int, list[str]]]:
    """Each line's number, and its cell under the heading `source`, or without that heading all of its cells.

    Spreadsheets write ; or a tab for a comma, and may put a title or `sep=;` above the headings.
    """
    import csv

    head = next((line for line in lines if line.strip()), "")
    delimiter = "\t" if "\t" in head else ";" if head.strip().endswith(";") else ","
    start, column = 0, None
    for number, line in enumerate(lines, 1):
        if stated := re.fullmatch(r'"?sep=(.)"?', line):
            start, delimiter = number, stated[1]
        elif found := re.search(r'(?i)(^|[,;\t]) *"?source"? *($|[,;\t])', line):
            start, delimiter, column = number, found[1] or found[2] or delimiter, line[: found.end(1)]
        if column is not None or re.search(r"[./\\]", line):  # A line with a path or an address is no title.
            break
    try:
        reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
        rows = [(start + reader.line_num, row) for row in reader]
        if column is None:
            return rows
        before = len(next(csv.reader([f"{column}source"], delimiter=delimiter, skipinitialspace=True))) - 1
    except csv.Error as error:
        raise ValueError(f"cannot read the list {printable(path)}: {error}") from None
    return [(number, row[before : before + 1]) for number, row in rows if not "".join(row).startswith("#")]


def list_files(text: str) -> list[str]:
    """The file `text`, or the pictures and videos in the folder or matched by the pattern, sorted by name."""
    if isinstance(text, BadLine):
        raise FileNotFoundError(f"{printable(text)} names no file, folder, camera or address such as rtsp://host/path")
    path = text if os.path.exists(text) else os.path.expanduser(text)
    if os.path.isdir(path):
        found = [os.path.join(path, name) for name in os.listdir(path) if not name.startswith(".")]
        problem = "no pictures or videos directly in the folder"
    elif os.path.exists(path):
        return [path]
    else:
        found = _matches(path)
        problem = "no pictures or videos match" if "*" in path else "no such file or folder:"
    files = sorted(filter(_is_media, found))
    if not files:
        raise FileNotFoundError(f"{problem} {printable(text) or repr(text)}")
    return files


def counting_order(path: str) -> list[str | int]:
    """A key that sorts frame2 before frame10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", path))]


def _matches(pattern: str) -> list[str]:
    """What a pattern matches. Its leading folders that exist are no pattern, whatever brackets they hold."""
    if not any(sign in pattern for sign in "*?["):
        return []
    folder = next((parent for parent in Path(pattern).parents if os.path.isdir(parent)), None)
    if folder is None:
        return []
    import glob

    names = glob.glob(str(Path(pattern).relative_to(folder)), root_dir=folder, recursive=True)
    return [str(folder / name) for name in names]


def _is_media(path: str) -> bool:
    """The suffix decides, so that a damaged picture is reported and not skipped. With no suffix, the contents do."""
    if suffix(path):
        known = suffix(path) in PICTURE_SUFFIXES or suffix(path) in VIDEO_SUFFIXES
        return known and (os.path.isfile(path) or not os.path.exists(path))  # A broken link is reported too.
    return os.path.isfile(path) and is_still_picture(path)
