"""From what a user types (a file, a folder, a pattern or a list) to the files that it means."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path

from npyolo.media.pictures import is_still_picture
from npyolo.text import printable
from npyolo.web.address import MOTION_JPEG, PICTURE_SUFFIXES, VIDEO_SUFFIXES, is_url

# The first bytes of MP4, Matroska, AVI, ASF, FLV, the MPEG streams, and MPEG-TS.
_VIDEO_START = rb"....ftyp|\x1aE\xdf\xa3|RIFF....AVI |0&\xb2u|FLV\x01|\0\0\0?\x01|(....)?G(.{187}(....)?G){3}"
STREAM_SUFFIXES = (".m3u8", ".flv", ".ts", *MOTION_JPEG)  # On a web server, these are often live.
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


def read_list(path: str) -> list[str]:
    """The lines of a list. A relative path is looked for beside the list, then in the working folder."""
    try:
        data = Path(path).read_bytes()
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise ValueError(f"cannot read the list {printable(path)}: save it as UTF-8 or UTF-16") from None
    lines = _cells(text.splitlines(), path) if suffix(path) == ".csv" else text.splitlines()
    if suffix(path) == ".streams":  # Ultralytics also takes several on a line.
        lines = [word for line in lines if not line.lstrip().startswith("#") for word in _words(line)]
    lines = [line.strip().strip('"') for line in lines if line.strip()]
    if not lines:
        raise ValueError(f"the list {printable(path)} is empty")
    beside = [os.path.join(os.path.dirname(path), line.replace("\\", "/")) for line in lines]
    return [near if os.path.exists(near) or _matches(near) else line for near, line in zip(beside, lines, strict=True)]


def _words(line: str) -> list[str]:
    """A line's addresses, cameras or files. A path with spaces in it stays whole."""
    words = line.split()
    is_whole = (is_url(word) or word.isdecimal() or suffix(word) in VIDEO_SUFFIXES for word in words)
    return words if all(is_whole) else [line]


def _cells(lines: list[str], path: str) -> list[str]:
    """Every cell of a table, or those under the heading `source`. Many spreadsheets write ; for a comma."""
    import csv

    head = next((line for line in lines if line.strip()), "")
    delimiter = ";" if re.search(r'(?i)(^|;)"?source"?(;|$)|;$', head.strip()) and ";" in head else ","
    try:
        rows = [row for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True) if "".join(row).strip()]
    except csv.Error as error:
        raise ValueError(f"cannot read the list {printable(path)}: {error}") from None
    headings = [cell.strip().lower() for cell in rows[0]] if rows else []
    if "source" not in headings:
        return [cell for row in rows for cell in row]
    column = headings.index("source")
    return [row[column] for row in rows[1:] if column < len(row)]


def list_files(text: str) -> list[str]:
    """The file `text`, or the pictures and videos in the folder or matched by the pattern, sorted by name."""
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
