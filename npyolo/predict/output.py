"""What a run leaves behind: a folder of drawn pictures, videos, label files and crops, or a window."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from npyolo.checks import StrPath
from npyolo.media import window
from npyolo.predict.folders import Run, Runs
from npyolo.predict.options import Options
from npyolo.results.results import Results, stem_of
from npyolo.results.sequence import MotFile, Playhead
from npyolo.text import numbered

if TYPE_CHECKING:
    from npyolo.media.video.writer import VideoWriter


class _Lane:
    """The files in hand, for sources that come one after another."""

    def __init__(self) -> None:
        self.stem = ""  # What the files of the latest picture or video are called, less their suffix.
        self.playhead = Playhead()
        self.writer: VideoWriter | None = None
        self.mot: MotFile | None = None

    def end_video(self) -> None:
        (writer, mot), self.writer, self.mot = (self.writer, self.mot), None, None
        try:
            if writer:
                writer.close()
        finally:
            if mot:
                mot.close()


class Output(AbstractContextManager["Output"]):
    """Saves and shows the Results of one run, in order.

    The folder is `project/name`, or runs/<task>/predict. If it exists, a number is added, unless `exist_ok`: then
    the files of earlier runs may be replaced. Those among `inputs` never are, and None says that any file may be one.
    Outputs that share `runs` go on in one folder, as the calls of one model do.
    `names` are those of the sources, if several may be read at once.
    """

    def __init__(
        self,
        task: str,
        options: Options,
        inputs: Iterable[StrPath] | None = (),
        runs: Runs | None = None,
        names: Sequence[str] = (),
    ) -> None:
        if options.save_crop and task == "classify":
            raise ValueError("save_crop needs boxes, and a classifier finds none")
        if options.save or options.show:
            from npyolo.drawing.fonts import named_font

            named_font(options.style.font)  # Refuses a missing one before any work is done.
        self._options, self._runs = options, runs or Runs()
        self._saves = options.save or options.save_txt or options.save_crop or options.save_mot
        self._wanted = Path(options.project or Path("runs", task), options.name or "predict").expanduser()
        self._run: Run | None = None
        self._input_paths = inputs
        self._lanes: dict[int, _Lane] = {}
        self._shows_video = False
        # Cameras of one make share a name. Their numbers go by the list, not by which answers first.
        self._stems, taken = [stem_of(name) for name in names], Counter[str]()
        for index, stem in enumerate(self._stems):
            taken[stem] += 1
            self._stems[index] = numbered(stem, taken[stem], ".")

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

    def __exit__(self, *error: object) -> None:
        """Finish the videos in hand."""
        self.end(list(self._lanes))
        if self._shows_video:
            window.close()

    def end(self, lanes: Iterable[int]) -> None:
        """Finish these lanes' videos, each even if another's fails."""
        with ExitStack() as stack:
            for key in lanes:
                stack.callback(self._lanes.pop(key, _Lane()).end_video)

    def write(self, results: Results, sequence: MotFile | None = None, key: int = 0) -> None:
        """Save and show one result, of the lane `key`. Only the main thread can show.

        A picture's tracks go on in `sequence`.
        """
        self.prepare(results)
        lane = self._lanes.setdefault(key, _Lane())
        if is_cut := lane.playhead.advance(results):
            lane.end_video()
        if is_cut or not results.video:
            wanted = self._stems[results.source] if key and self._stems else stem_of(results.path)
            lane.stem = self._new_stem(wanted, results, self._run) if self._run else ""
        if self.folder:
            stem = results.frame_stem(lane.stem)
            if self._options.save_txt:
                (self.folder / "labels").mkdir(exist_ok=True)
                (labels := self.folder / "labels" / f"{stem}.txt").unlink(missing_ok=True)  # An earlier run's.
                results.save_txt(labels, self._options.save_conf)
            if self._options.save_crop:
                results.save_crop(self.folder / "crops", f"{stem}.jpg")
            if self._options.save_mot:
                lane.mot = lane.mot or (MotFile() if results.video else sequence) or MotFile()
                lane.mot.write(results, self.folder / f"{lane.stem}.txt")
        if self._options.save or self._options.show:
            self._present(results, key)

    def _present(self, results: Results, key: int) -> None:
        from npyolo.media.files import photo_suffix, write_picture
        from npyolo.results.draw import draw

        image, lane = draw(results, self._options.style), self._lanes[key]
        if self._options.save and self.folder and results.video:
            from npyolo.media.video.writer import VideoWriter

            lane.writer = lane.writer or VideoWriter(self.folder / f"{lane.stem}.mp4", results.video)
            lane.writer.write(image, results.video)
        elif self._options.save and self.folder:
            write_picture(image, self.folder / (lane.stem + photo_suffix(results.orig_img)))
        if self._options.show:
            # A photo waits for a key. An array does not: it may be one frame of the caller's own loop.
            self._shows_video = results.video is not None
            wait = not self._shows_video and not key and os.path.isfile(results.path)
            window.show(image, results.path, wait, key)

    def _new_stem(self, wanted: str, results: Results, run: Run) -> str:
        while True:
            stem = run.stems.claim(wanted, is_video=results.video is not None)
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


def _identity(path: StrPath) -> tuple[int, int] | None:
    """What all names of one file have in common."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino
