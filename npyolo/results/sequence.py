"""Results one after another: where a run of them has got to, and its tracks as MOTChallenge's text."""

from pathlib import Path

from npyolo.media.files import GrowingFile
from npyolo.media.frame import VideoInfo
from npyolo.results.results import Results


class Playhead:
    """Counts the frames and seconds of a run of results, which go on from one video to the next."""

    def __init__(self) -> None:
        self.frames, self.seconds = -1, 0.0
        self._path = ""
        self._video: VideoInfo | None = None

    def advance(self, results: Results) -> bool:
        """Take the next result. Returns whether it starts a video, or is the first picture of several in a row."""
        before, video, is_same_path = self._video, results.video, results.path == self._path
        self._video, self._path = video, results.path
        if before and video and is_same_path and video.index > before.index:
            self.frames += video.index - before.index
            self.seconds += video.time - before.time
            return False
        self.frames += 1
        self.seconds += 1 / before.fps if before and before.fps else 0
        return bool(before or video or not self.frames)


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
