"""What a run leaves behind: a folder of drawn pictures, videos, label files and crops, or a window."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from npyolo.checks import StrPath
from npyolo.media import window
from npyolo.media.folders import Run, Runs
from npyolo.predict.options import Options
from npyolo.results.mot import MotFile
from npyolo.results.results import Results, stem_of

if TYPE_CHECKING:
    from typing_extensions import Self

    from npyolo.media.video.writer import VideoWriter


class Output:
    """Saves and shows the Results of one run, in order.

    The folder is `project/name`, or runs/<task>/predict. If it exists, a number is added, unless `exist_ok`: then
    the files of earlier runs may be replaced. Those among `inputs` never are, and None says that any file may be one.
    Outputs that share `runs` go on in one folder, as the calls of one model do.
    """

    def __init__(
        self, task: str, options: Options, inputs: Iterable[StrPath] | None = (), runs: Runs | None = None
    ) -> None:
        if options.save_crop and task == "classify":
            raise ValueError("save_crop needs boxes, and a classifier finds none")
        if options.save or options.show:
            from npyolo.results.fonts import named_font

            named_font(options.style.font)  # Refuses a missing one before any work is done.
        self._options, self._runs = options, runs or Runs()
        self._saves = options.save or options.save_txt or options.save_crop or options.save_mot
        self._wanted = Path(options.project or Path("runs", task), options.name or "predict").expanduser()
        self._run: Run | None = None
        self._input_paths = inputs
        self.stem = ""  # What the files of the latest picture or video are called, less their suffix.
        self._last_frame: tuple[str, int] | None = None  # The path and the number.
        self._writer: VideoWriter | None = None
        self._mot: MotFile | None = None

    @property
    def folder(self) -> Path | None:
        """None until there is something to save."""
        return self._run.folder if self._run else None

    def prepare(self, results: Results) -> None:
        """Make the folder if this is the first result, and tell the result of it."""
        if self._saves and not self._run:
            self._run = self._runs.join(self._wanted, self._options.exist_ok)
            self._inputs = set() if self._run.is_new else {_identity(path) for path in self._input_paths or ()}
        if self._run:
            results.save_dir = str(self._run.folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Finish the video in hand."""
        self._end_video()
        if self._options.show and self._last_frame:
            window.close()

    def write(self, results: Results, sequence: MotFile | None = None) -> None:
        """Save and show one result. Only the main thread can show. A picture's tracks go on in `sequence`."""
        self.prepare(results)
        if not self._continues_video(results):
            if results.video or self._last_frame:
                self._end_video()
            self.stem = self._new_stem(results, self._run) if self._run else ""
        self._last_frame = (results.path, results.video.index) if results.video else None
        if self.folder:
            stem = results.frame_stem(self.stem)
            if self._options.save_txt:
                (self.folder / "labels").mkdir(exist_ok=True)
                results.save_txt(self.folder / "labels" / f"{stem}.txt", self._options.save_conf)
            if self._options.save_crop:
                results.save_crop(self.folder / "crops", f"{stem}.jpg")
            if self._options.save_mot:
                self._mot = self._mot or (MotFile() if results.video else sequence) or MotFile()
                self._mot.write(results, self.folder / f"{self.stem}.txt")
        if self._options.save or self._options.show:
            self._present(results)

    def _present(self, results: Results) -> None:
        from npyolo.media.files import photo_suffix, write_picture
        from npyolo.results.draw import draw

        image = draw(results, self._options.style)
        if self._options.save and self.folder and results.video:
            from npyolo.media.video.writer import VideoWriter

            self._writer = self._writer or VideoWriter(self.folder / f"{self.stem}.mp4", results.video)
            self._writer.write(image, results.video)
        elif self._options.save and self.folder:
            write_picture(image, self.folder / (self.stem + photo_suffix(results.orig_img)))
        if self._options.show:
            # A photo waits for a key. An array does not: it may be one frame of the caller's own loop.
            window.show(image, results.path, wait=results.video is None and os.path.isfile(results.path))

    def _continues_video(self, results: Results) -> bool:
        if results.video is None or self._last_frame is None:
            return False
        path, index = self._last_frame
        return results.path == path and results.video.index > index

    def _new_stem(self, results: Results, run: Run) -> str:
        while True:
            stem = run.stems.claim(stem_of(results.path), is_video=results.video is not None)
            targets = [run.folder / f"{stem}{suffix}" for suffix in (".jpg", ".png", ".mp4", ".txt")]
            targets.append(run.folder / "labels" / f"{stem}.txt")
            if run.is_new or not any(self._is_input(target, results) for target in targets):
                return stem

    def _is_input(self, target: Path, results: Results) -> bool:
        """Whether a file may be an input, or lies beside this one, and so is the user's rather than a run's."""
        if not target.exists():
            return False
        beside = os.path.isfile(results.path) and target.parent.samefile(Path(results.path).parent)
        return beside or self._input_paths is None or _identity(target) in self._inputs

    def _end_video(self) -> None:
        (writer, mot), self._writer, self._mot = (self._writer, self._mot), None, None
        try:
            if writer:
                writer.close()
        finally:
            if mot:
                mot.close()


def _identity(path: StrPath) -> tuple[int, int] | None:
    """What all names of one file have in common."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino
