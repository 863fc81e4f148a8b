"""Tracks as the MOTChallenge benchmarks take them."""

from pathlib import Path

from npyolo.media.files import GrowingFile
from npyolo.results.results import Results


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


class MotFile:
    """The file of one video, or of a run of pictures, which later calls may go on with. Frames count from 1."""

    def __init__(self) -> None:
        self._file: GrowingFile | None = None
        self._frames = 0
        self._is_blank = False  # No frame has had a track yet.

    def write(self, results: Results, path: Path) -> None:
        """Add a frame. All go to the `path` of the first, as long as that is in the same folder."""
        file = self._file
        if file is None or file.path.parent != path.parent or (file.size and not file.path.exists()):
            file = self._file = None  # Which frees its name.
            file, self._frames, self._is_blank = GrowingFile(path), 0, True
        self._file, self._frames = file, self._frames + 1
        if lines := mot_lines(results, results.video.index + 1 if results.video else self._frames):
            self._is_blank = False
            file.append(lines.encode())

    def close(self) -> None:
        """The benchmarks want a file for a sequence with no tracks too."""
        if self._file and self._is_blank:
            self._file.append(b"")
