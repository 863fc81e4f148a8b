"""Results: one picture, what was found in it, and the ways to show and save that."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from npyolo.arrays import Array
from npyolo.checks import StrPath, check_flag
from npyolo.drawing.style import Style
from npyolo.media import window
from npyolo.media.arrays import visible
from npyolo.media.files import append, photo_suffix, to_pillow, write_new_picture, write_picture
from npyolo.results import records
from npyolo.results.found import Found
from npyolo.text import csv_text, printable
from npyolo.text import file_name as safe_name
from npyolo.web.address import HIDDEN


class Results(Found):
    """What a model found in one picture. `Found` has the members that hold it."""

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
        """Add a line for each object to a label file. With no objects no file is made."""
        check_flag("save_conf", save_conf)
        path = self._not_the_input(txt_file)
        if text := records.label_text(self, save_conf):
            append(text.encode(), path)
        return str(txt_file)

    def save_crop(self, save_dir: StrPath, file_name: StrPath = "im.jpg") -> None:
        """Write each object, with a margin, as `save_dir/<class name>/<file_name>`. No file is replaced."""
        if self.objects is None:
            raise ValueError("save_crop needs boxes, and a classifier finds none")
        for box, cls in zip(self.objects.xyxy.numpy(), self.objects.cls.tolist(), strict=True):
            if (cutout := _cut_out(self.orig_img, box)).size:
                name = safe_name(Path(file_name).stem) + photo_suffix(cutout)
                write_new_picture(visible(cutout), Path(save_dir, safe_name(self.class_name(cls)), name))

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
        from npyolo.results.draw import draw

        image = draw(self, Style(conf=conf, line_width=line_width, font_size=font_size, font=font, **options), img)
        if save:
            self._write(image, filename)
        if show:
            window.show(image, self.path, wait=self.video is None)
        return to_pillow(image) if pil else image

    def show(self, *args: Any, **options: Any) -> None:
        """Display `plot` in a window."""
        self.plot(*args, **options, show=True)

    def save(self, filename: StrPath | None = None, *args: Any, **options: Any) -> str:
        """Write `plot` to a file and return its name: by default results_<picture's name>, numbered if that exists."""
        return self._write(self.plot(*args, **{**options, "pil": False}), filename)

    def _write(self, image: Array, filename: StrPath | None) -> str:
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


def _cut_out(picture: Array, box: Array) -> Array:
    """The box, grown to 1.02 times its size plus 10 pixels."""
    centre, half = (box[:2] + box[2:]) / 2, ((box[2:] - box[:2]) * 1.02 + 10) / 2
    left, top, right, bottom = np.concatenate([centre - half, centre + half]).clip(0).astype(int)
    return picture[top:bottom, left:right]


def stem_of(path: str) -> str:
    """What the files made from an input are called, less their suffix."""
    if "://" in path:
        from urllib.parse import unquote, urlsplit

        address = urlsplit(path)
        path = unquote(address.path).strip("/") or f"{address.hostname}.stream".replace(HIDDEN, "stream")
    return safe_name(Path(path).stem)
