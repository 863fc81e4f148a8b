"""Find a model by name: on disk, in the models folder, or at its publisher."""

import os
import re
import sys
from pathlib import Path
from typing import BinaryIO

from npyolo.web.address import Address, as_typed
from npyolo_convert import ModelError, load
from npyolo_convert.limits import MAX_DOWNLOAD
from npyolo_kernels.system import user_cache

RELEASE_URL = "https://github.com/ultralytics/assets/releases/download/v8.4.0"

_OFFICIAL = (
    r"(yolo(v8|11|26)[nsmlx](-(seg|pose|obb|cls))?|yolov8[nsmlx]-oiv7|yolov8x6|yolov8x-pose-p6"
    r"|yolo26[nsmlx]-(objv1-(150|seg)|distill)|yolo11n-grayscale"
    r"|yolo12[nsmlx]|yolov9[tsmce]|yolov9[ce]-seg|yolov10[nsmblx]|yolov5[nsmlx]6?u|yolov3(-spp|-tiny)?u)\.pt"
)


def find_model(name: str | os.PathLike[str]) -> Path:
    """The file that `name` stands for. Only an official name with no folder in it is ever downloaded."""
    text = as_typed(os.fspath(name))
    if isinstance(text, Address):
        raise FileNotFoundError(f"a model is a file, not an address: download {text} first")
    path = Path(text if os.path.exists(text) else os.path.expanduser(text))
    if text and path.is_dir():
        if not (path / "model.npz").is_file():
            raise FileNotFoundError(f"{text} is a folder with no model.npz in it: name a .pt or .npz file, or a bundle")
        return path / "model.npz"
    if text and path.exists():
        return path
    if not text or path.name != text:
        raise FileNotFoundError(f"no model file {text!r}")
    if re.fullmatch(_OFFICIAL, f"{text}.pt"):
        return find_model(f"{text}.pt")
    stored = models_folder() / text
    if not stored.is_file():
        if not re.fullmatch(_OFFICIAL, text):
            raise FileNotFoundError(
                f"no model file {text!r} here or in {stored.parent}, and it is no official name such as yolov8n.pt"
            )
        download(f"{RELEASE_URL}/{text}", stored)
    return stored


def models_folder() -> Path:
    """NPYOLO_MODELS, or else a folder in the user's cache."""
    if chosen := os.environ.get("NPYOLO_MODELS"):
        return Path(os.path.expanduser(chosen))
    if (cache := user_cache()) is None:
        raise FileNotFoundError("there is no home folder to keep models in: set NPYOLO_MODELS, or give a model's path")
    return cache / "models"


def download(url: str, path: Path) -> None:
    """Fetch a model. Nothing appears at `path` unless all of it arrives and can be read as a model."""
    from npyolo_convert.atomic import atomic_write

    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as file:
            _fetch(url, file, path.name)
            file.flush()
            _check(file.name)
    except (OSError, ImportError) as error:
        raise OSError(
            f"cannot download {url}: {error}. "
            f"Fetch it by other means, and put it in {path.parent} (or set NPYOLO_MODELS)"
        ) from None


def _fetch(url: str, file: BinaryIO, title: str) -> None:
    from tqdm import tqdm

    from npyolo.web.client import TIMEOUT, Download, Site

    with Download(Site(TIMEOUT), url) as arriving:
        label = f"Downloading {title} (AGPL-3.0)"
        with tqdm(desc=label, total=arriving.size, unit="B", unit_scale=True, file=sys.stderr) as bar:
            while chunk := arriving.read(1 << 16):
                file.write(chunk)
                bar.update(len(chunk))
                if file.tell() > MAX_DOWNLOAD:
                    raise OSError(f"the server sends more than {MAX_DOWNLOAD:,} bytes")


def _check(draft: str) -> None:
    """A hotel's login page arrives whole too, and would then stand in the model's place for ever."""
    try:
        load(draft)
    except ModelError as error:
        raise OSError(f"what arrived is no model ({error.__cause__})") from None
