"""Results: one picture, what was found in it, and the ways to show and save that."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from copy import copy, deepcopy
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from npyolo.address import HIDDEN
from npyolo.arrays import Array, Pair
from npyolo.checks import StrPath, check_flag
from npyolo.results import records
from npyolo.results.containers import OBB, Boxes, Keypoints, Masks, Objects, Probs
from npyolo.results.style import Style
from npyolo.results.tensor import OnHost
from npyolo.text import csv_text, file_name, printable

if TYPE_CHECKING:
    from npyolo.media.frame import VideoInfo
    from npyolo.results.tally import Tally

_CONTAINERS = {"boxes": Boxes, "masks": Masks, "probs": Probs, "keypoints": Keypoints, "obb": OBB}


class Results(OnHost):
    """What a model found in one picture. `boxes`, `masks`, `probs`, `keypoints` and `obb` are None where the task
    has none. Indexing picks objects, from all of them alike.
    """

    depth = semantic_mask = None  # Parts of tasks that only Ultralytics has.

    def __init__(
        self,
        orig_img: Array,
        path: str,
        names: Mapping[int, str],
        boxes: Any = None,
        masks: Any = None,
        probs: Any = None,
        keypoints: Any = None,
        obb: Any = None,
        speed: dict[str, float] | None = None,
        video: VideoInfo | None = None,
    ) -> None:
        self.orig_img = orig_img
        self.orig_shape: Pair = (orig_img.shape[0], orig_img.shape[1])
        self.path = path
        self.names = names
        self.speed: dict[str, Any] = speed or dict.fromkeys(("preprocess", "inference", "postprocess"))
        self.video = video
        self.save_dir: str | None = None
        self.trails: dict[int, Array] = {}  # For each track id, the (P, 2) points that it came by.
        self.source = 0  # Which of the call's pictures, videos and cameras it is from.
        self.events: list[dict[str, Any]] = []  # The crossings that lines and zones have seen in this frame.
        self.tallies: list[Tally] = []  # And their counts so far.
        self.boxes: Boxes | None = None
        self.masks: Masks | None = None
        self.probs: Probs | None = None
        self.keypoints: Keypoints | None = None
        self.obb: OBB | None = None
        self._hold(boxes=boxes, masks=masks, probs=probs, keypoints=keypoints, obb=obb)

    def _hold(self, **parts: Any) -> None:
        for name, part in parts.items():
            if part is not None:
                container = _CONTAINERS[name]
                setattr(self, name, part if isinstance(part, container) else container(part, self.orig_shape))

    def update(
        self, boxes: Any = None, masks: Any = None, probs: Any = None, obb: Any = None, keypoints: Any = None
    ) -> None:
        """Replace the parts that are given. Boxes are clipped to the picture."""
        self._hold(boxes=boxes, masks=masks, probs=probs, keypoints=keypoints, obb=obb)
        if boxes is not None and self.boxes is not None:
            self.boxes = self.boxes[:]
            self.boxes.xyxy[:] = np.clip(self.boxes.xyxy, 0, self.orig_shape[::-1] * 2)

    @property
    def frame(self) -> int | None:
        """The frame's number in its video, from 0."""
        return self.video.index if self.video else None

    @property
    def time(self) -> float | None:
        """The seconds from the start of the video."""
        return self.video.time if self.video else None

    @property
    def objects(self) -> Objects | None:
        """`obb` or `boxes`, whichever the task has."""
        return self.boxes if self.obb is None else self.obb

    def class_name(self, index: float) -> str:
        """A class's name, or its number if it has none."""
        try:
            return str(self.names[int(index)])
        except LookupError:
            return str(int(index))

    def _parts(self) -> dict[str, Any]:
        return {name: part for name in _CONTAINERS if (part := getattr(self, name)) is not None}

    def __len__(self) -> int:
        return next(map(len, self._parts().values()), 0)

    def __getitem__(self, index: Any) -> Results:
        chosen = self.new()
        chosen._hold(**{name: part[index] for name, part in self._parts().items()})
        return chosen

    def __iter__(self) -> Iterator[Results]:
        return (self[index] for index in range(len(self)))

    def new(self) -> Results:
        """Results of the same picture with nothing found."""
        empty = copy(self)
        empty.boxes = empty.masks = empty.probs = empty.keypoints = empty.obb = None
        return empty

    def snapshot(self) -> Results:
        """A copy that no later edit of this result can change."""
        twin: Results = deepcopy(self, {id(self.names): copy(self.names)})
        return twin

    def numpy(self) -> Results:
        twin = copy(self)
        twin._hold(**{name: part.numpy() for name, part in self._parts().items()})
        return twin

    def to(self, *args: Any, **options: Any) -> Results:
        return self

    def __repr__(self) -> str:
        height, width = self.orig_shape
        return f"<Results of {printable(self.path)}, {width}x{height}: {self.verbose().removesuffix(', ')}>"

    def verbose(self) -> str:
        """The part of a log line that says what was found, such as "4 persons, 1 bus, "."""
        return records.log_text(self)

    def summary(self, normalize: bool = False, decimals: int = 5) -> list[dict[str, Any]]:
        """A dict of plain Python values for each object, or for each of a classifier's five best classes."""
        return records.summary(self, normalize, decimals)

    def to_json(self, normalize: bool = False, decimals: int = 5) -> str:
        return json.dumps(self.summary(normalize, decimals), separators=(",", ":"))

    def to_csv(self, normalize: bool = False, decimals: int = 5) -> str:
        return csv_text(self.summary(normalize, decimals))

    def to_df(self, normalize: bool = False, decimals: int = 5) -> Any:
        """`summary` as a Polars DataFrame."""
        try:
            import polars
        except ImportError:
            raise ImportError("to_df needs Polars: pip install polars, or use pandas.DataFrame(r.summary())") from None
        return polars.DataFrame(self.summary(normalize, decimals))

    def save_txt(self, txt_file: StrPath, save_conf: bool = False) -> str:
        """Write a label file, a line an object. With no objects no file is made, and an old one is emptied."""
        from npyolo_convert.atomic import atomic_write

        check_flag("save_conf", save_conf)
        path = self._not_the_input(txt_file)
        text = records.label_text(self, save_conf)
        if text or path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with atomic_write(path) as file:
                file.write(text.encode())
        return str(txt_file)

    def save_crop(self, save_dir: StrPath, file_name: StrPath = "im.jpg") -> None:
        """Write each object, with a margin, as `save_dir/<class name>/<file_name>`. No file is replaced."""
        from npyolo.results.cutouts import save_cutouts

        save_cutouts(self, Path(save_dir), Path(file_name).stem)

    def plot(
        self,
        conf: bool = True,
        line_width: float | None = None,
        font_size: float | None = None,
        font: StrPath | None = None,
        pil: bool = False,
        img: Any = None,
        *,
        show: bool = False,
        save: bool = False,
        filename: StrPath | None = None,
        **options: Any,
    ) -> Any:
        """A new BGR array (or with `pil`, a Pillow image) of the picture or `img`, with what was found drawn on it.

        `options` are the other fields of `Style`: labels, boxes, masks, probs, trails, kpt_radius, kpt_line,
        color_mode and txt_color.
        """
        from npyolo.media.files import to_pillow
        from npyolo.results.draw import draw

        image = draw(self, Style(conf=conf, line_width=line_width, font_size=font_size, font=font, **options), img)
        if save:
            self._write(image, filename)
        if show:
            from npyolo.media import window

            window.show(image, self.path, wait=self.video is None)
        return to_pillow(image) if pil else image

    def show(self, *args: Any, **options: Any) -> None:
        """Display `plot` in a window."""
        self.plot(*args, **options, show=True)

    def save(self, filename: StrPath | None = None, *args: Any, **options: Any) -> str:
        """Write `plot` to a file and return its name: by default results_<picture's name>, numbered if that exists."""
        return self._write(self.plot(*args, **{**options, "pil": False}), filename)

    def _write(self, image: Array, filename: StrPath | None) -> str:
        from npyolo.media.files import photo_suffix, write_new_picture, write_picture

        if filename:
            write_picture(image, self._not_the_input(filename))
            return str(filename)
        suffix = Path(self.path).suffix
        if suffix.lower() not in (".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff"):
            suffix = photo_suffix(self.orig_img)
        return str(write_new_picture(image, Path(f"results_{self.frame_stem(stem_of(self.path))}{suffix}")))

    def frame_stem(self, stem: str) -> str:
        """`stem`, and for a video the frame's number, which in file names counts from 1 as Ultralytics' do."""
        return f"{stem}_{self.video.index + 1}" if self.video else stem

    def _not_the_input(self, path: StrPath) -> Path:
        if os.path.exists(path) and os.path.exists(self.path) and os.path.samefile(path, self.path):
            raise ValueError(f"{printable(path)} is the input, which npyolo never overwrites: choose another name")
        return Path(path)


def stem_of(path: str) -> str:
    """What the files made from an input are called, less their suffix."""
    if "://" in path:
        from urllib.parse import unquote, urlsplit

        address = urlsplit(path)
        path = unquote(address.path).replace(HIDDEN, "").strip("/:=") or f"{address.hostname}.stream"
    return file_name(Path(path).stem)
