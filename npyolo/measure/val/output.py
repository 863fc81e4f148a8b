"""What a validation writes beside its report: COCO's predictions file, a label file for each picture, and the page."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from npyolo.arrays import Pair
from npyolo.graph.network import Head, Task
from npyolo.measure.val.labels import label_path
from npyolo.page import check_destination
from npyolo.predict.folders import Stems, make_folder
from npyolo.predict.options import Options
from npyolo.predict.postprocess import Found, in_picture
from npyolo.results.results import Results
from npyolo.text import file_name
from npyolo.vision.letterbox import Letterbox


class Output:
    """Where one call writes. Its folder is made when first needed."""

    def __init__(self, task: Task, options: Options) -> None:
        self._wanted = Path(options.project or Path("runs", task), options.name or "val").expanduser()
        self._exist_ok, self._plots = options.exist_ok, options.plots
        self._html = None if options.html is None else Path(options.html).expanduser()
        if self._html:
            check_destination(self._html)

    @cached_property
    def folder(self) -> Path:
        return make_folder(self._wanted, self._exist_ok)

    @property
    def folder_if_made(self) -> Path | None:
        return vars(self).get("folder")

    @property
    def page(self) -> Path | None:
        return self._html or (self.folder / "report.html" if self._plots else None)


def label_stems(pictures: Sequence[Path]) -> dict[Path, str]:
    """A file is named by its picture's path within the split, so a/1.jpg gives a_1.txt."""
    root, stems = os.path.commonpath([picture.parent for picture in pictures]), Stems()
    return {
        picture: stems.claim(file_name("_".join(picture.relative_to(root).with_suffix("").parts)), is_video=False)
        for picture in pictures
    }


class LabelFiles:
    """`save_txt`."""

    def __init__(self, folder: Path, pictures: Sequence[Path], names: dict[int, str], save_conf: bool) -> None:
        self.folder, self._names, self._save_conf = folder / "labels", names, save_conf
        real = self.folder.resolve()
        read = {label_path(picture).parent for picture in pictures}
        if real.exists() and ((folder / "images").is_dir() or any(own.resolve().is_relative_to(real) for own in read)):
            raise FileExistsError(f"{self.folder} holds a data set's own labels: save the predictions elsewhere")
        self.folder.mkdir(exist_ok=True)
        self._stems = label_stems(pictures)

    def write_objects(self, picture: Path, found: Found, head: Head, letterbox: Letterbox) -> None:
        """The lines hold fractions, so the resized picture can stand for the real one."""
        parts = in_picture(found, head, replace(letterbox, shape=letterbox.size))
        if masks := parts.get("masks"):
            parts["masks"] = replace(masks, shape=letterbox.size, corners=masks.corners - letterbox.corner[::-1])
        self.write(picture, letterbox.size, **parts)

    def write(self, picture: Path, shape: Pair = (1, 1), **parts: Any) -> None:
        results = Results(np.broadcast_to(np.uint8(0), (*shape, 3)), str(picture), self._names, **parts)
        (labels := self.folder / f"{self._stems[picture]}.txt").unlink(missing_ok=True)  # An earlier run's.
        results.save_txt(labels, self._save_conf)
