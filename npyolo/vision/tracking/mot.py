"""Tracks as the MOTChallenge benchmarks take them."""

from contextlib import ExitStack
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


class MotWriter:
    """One file for each video, and one for each run of pictures. Frames count from 1."""

    def __init__(self) -> None:
        self._closing = ExitStack()
        self._file: BinaryIO | None = None
        self._video: Path | None = None
        self._count = 0

    def write(self, results: Results, path: Path) -> None:
        """Add a frame. `path` is its video's own file; pictures all go to that of the first of them."""
        video = path if results.video else None
        if self._file is None or video != self._video:
            self.close()
            self._file, self._video, self._count = self._closing.enter_context(atomic_write(path)), video, 0
        self._count += 1
        self._file.write(mot_lines(results, results.video.index + 1 if results.video else self._count).encode())

    def close(self) -> None:
        self._file = None
        self._closing.close()
