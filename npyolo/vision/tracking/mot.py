"""Tracks as the MOTChallenge benchmarks take them."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from npyolo.vision.results.results import Results
from npyolo_convert.atomic import atomic_write


def mot_lines(results: Results, frame: int) -> str:
    """`frame,id,left,top,width,height,score,-1,-1,-1` for each track. A rotated box is given as its hull."""
    objects = results.objects
    if objects is None or objects.id is None:
        return ""
    rows = zip(objects.id.tolist(), objects.xyxy.tolist(), objects.conf.tolist(), strict=True)
    return "".join(
        f"{frame},{int(track)},{x1:.2f},{y1:.2f},{x2 - x1:.2f},{y2 - y1:.2f},{score:.4f},-1,-1,-1\n"
        for track, (x1, y1, x2, y2), score in rows
    )


@dataclass
class MotFile:
    """The file of a run of pictures, and its frames so far. Calls with `persist=True` share one."""

    path: Path | None = None
    frames: int = 0


class MotWriter:
    """One file for each video, and one for each run of pictures. Frames count from 1."""

    def __init__(self, pictures: MotFile | None = None) -> None:
        self._closing = ExitStack()
        self._file: BinaryIO | None = None
        self._video: Path | None = None
        self._pictures = pictures or MotFile()

    def write(self, results: Results, path: Path) -> None:
        """Add a frame. `path` is its video's own file; pictures all go to that of the first of them."""
        video = path if results.video else None
        if self._file is None or video != self._video:
            self.close()
            self._file, self._video = self._open(path, video is not None), video
        self._pictures.frames += 1
        frame = results.video.index + 1 if results.video else self._pictures.frames
        self._file.write(mot_lines(results, frame).encode())

    def _open(self, path: Path, is_video: bool) -> BinaryIO:
        earlier = self._pictures.path
        if not is_video and earlier and earlier.parent == path.parent and earlier.exists():
            return self._closing.enter_context(earlier.open("ab"))
        self._pictures.path, self._pictures.frames = None if is_video else path, 0
        return self._closing.enter_context(atomic_write(path))

    def close(self) -> None:
        self._file = None
        self._closing.close()
