"""What a run leaves behind: a folder of drawn pictures, videos, label files and crops, or a window."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Self

from npyolo.vision.inputs.pictures import from_pillow
from npyolo.vision.outputs.stems import Stems
from npyolo.vision.results.results import Results, StrPath, stem_of
from npyolo.vision.text import numbered
from npyolo.vision.tracking.mot import MotFile, MotWriter

if TYPE_CHECKING:
    from npyolo.vision.video.writer import VideoWriter

Runs = dict[tuple[int, str], tuple[Path, Stems]]  # By process and wanted folder: the one that was made, and its names.


class Output:
    """Saves and shows the Results of one run, in order.

    The folder is `project/name`, or runs/<task>/predict. If it exists, a number is added, unless `exist_ok`: then
    the files of earlier runs may be replaced. Those among `inputs` never are, and None says that any file may be one.
    Outputs that share `runs` go on in one folder, as the calls of one model do.
    """

    def __init__(
        self,
        task: str,
        *,
        save: bool = False,
        save_txt: bool = False,
        save_conf: bool = False,
        save_crop: bool = False,
        save_mot: bool = False,
        show: bool = False,
        project: StrPath | None = None,
        name: StrPath | None = None,
        exist_ok: bool = False,
        show_labels: bool = True,
        show_conf: bool = True,
        show_boxes: bool = True,
        show_trails: bool = True,
        line_width: float | None = None,
        font: StrPath | None = None,
        inputs: Iterable[StrPath] | None = (),
        runs: Runs | None = None,
        mot_file: MotFile | None = None,
    ) -> None:
        if save_crop and task == "classify":
            raise ValueError("save_crop needs boxes, and a classifier finds none")
        self._save, self._show = save, show
        self._save_txt, self._save_conf, self._save_crop = save_txt, save_conf, save_crop
        if save or show:
            from npyolo.vision.outputs.draw import Style

            self._style = Style(
                labels=show_labels,
                conf=show_conf,
                boxes=show_boxes,
                trails=show_trails,
                line_width=line_width,
                font=font,
            )
        self.folder: Path | None = None
        self._is_new = False
        self._stems = Stems()
        self._runs = {} if runs is None or exist_ok else runs
        if save or save_txt or save_crop or save_mot:
            wanted = Path(project or Path("runs", task), str(name or "predict")).expanduser()
            self._run = os.getpid(), os.path.abspath(wanted)
            if (earlier := self._runs.get(self._run)) and earlier[0].is_dir():
                self.folder, self._stems = earlier
            else:
                self._is_new = not (exist_ok and wanted.is_dir())
                self.folder = make_folder(wanted, exist_ok)
        self._inputs = set() if self._is_new else {_identity(path) for path in inputs or ()} - {None}
        self._knows_inputs = inputs is not None
        self.stem = ""  # What the files of the latest picture or video are called, less their suffix.
        self._last_frame: tuple[str, int] | None = None  # The path and the number.
        self._writer: VideoWriter | None = None
        self._mot = MotWriter(mot_file) if save_mot else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Finish the video in hand. A new folder that got no result is removed."""
        try:
            self._end_video()
        finally:
            if self._mot:
                self._mot.close()
        if self._show and self._last_frame:
            from npyolo.vision.outputs import window

            window.close()
        if self.folder and self._is_new and not self.stem:
            with suppress(OSError):
                self.folder.rmdir()

    def write(self, results: Results) -> None:
        """Save and show one result. Only the main thread can show."""
        if not self._continues_video(results):
            self._end_video()
            self.stem = self._new_stem(results, self.folder) if self.folder else ""
        self._last_frame = (results.path, results.video.index) if results.video else None
        if self.folder:
            self._runs[self._run] = self.folder, self._stems  # Only now: a folder that gets no result is removed.
            results.save_dir = str(self.folder)
            stem = results.frame_stem(self.stem)
            if self._save_txt:
                (self.folder / "labels").mkdir(exist_ok=True)
                results.save_txt(self.folder / "labels" / f"{stem}.txt", self._save_conf)
            if self._save_crop:
                results.save_crop(self.folder / "crops", f"{stem}.jpg")
            if self._mot:
                self._mot.write(results, self.folder / f"{self.stem}.txt")
        if self._save or self._show:
            self._present(results)

    def _present(self, results: Results) -> None:
        from npyolo.vision.outputs.draw import draw
        from npyolo.vision.outputs.files import photo_suffix, write_picture

        image = draw(results, self._style)
        if self._save and self.folder and results.video:
            from npyolo.vision.video.writer import VideoWriter

            self._writer = self._writer or VideoWriter(self.folder / f"{self.stem}.mp4", results.video)
            self._writer.write(from_pillow(image), results.video)
        elif self._save and self.folder:
            write_picture(image, self.folder / (self.stem + photo_suffix(results.orig_img)))
        if self._show:
            from npyolo.vision.outputs import window

            # A photo waits for a key. An array does not: it may be one frame of the caller's own loop.
            window.show(from_pillow(image), results.path, wait=results.video is None and os.path.isfile(results.path))

    def _continues_video(self, results: Results) -> bool:
        if results.video is None or self._last_frame is None:
            return False
        path, index = self._last_frame
        return results.path == path and results.video.index > index

    def _new_stem(self, results: Results, folder: Path) -> str:
        while True:
            stem = self._stems.claim(stem_of(results.path), is_video=results.video is not None)
            targets = [folder / f"{stem}{suffix}" for suffix in (".jpg", ".png", ".mp4", ".txt")]
            if not any(self._is_input(target, results) for target in (*targets, folder / "labels" / f"{stem}.txt")):
                return stem

    def _is_input(self, target: Path, results: Results) -> bool:
        """Whether a file may be an input, or lies beside this one, and so is the user's rather than a run's."""
        if self._is_new or not target.exists():
            return False
        beside = os.path.isfile(results.path) and target.parent.samefile(Path(results.path).parent)
        return beside or not self._knows_inputs or _identity(target) in self._inputs

    def _end_video(self) -> None:
        writer, self._writer = self._writer, None
        if writer:
            writer.close()


def make_folder(wanted: Path, exist_ok: bool = False) -> Path:
    """Create `wanted`, or else wanted-2 and so on. Creating is the test, so two processes never get the same one."""
    wanted.parent.mkdir(parents=True, exist_ok=True)
    if exist_ok:
        wanted.mkdir(exist_ok=True)
        return wanted
    numbers = count(1)
    while True:
        folder = Path(numbered(str(wanted), next(numbers)))
        with suppress(FileExistsError):
            folder.mkdir()
            return folder


def _identity(path: StrPath) -> tuple[int, int] | None:
    """What all names of one file have in common."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino
