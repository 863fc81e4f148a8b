"""H.264 in MP4, in the one flavour that every browser plays: 8 bits, 4:2:0, even sides, the index first."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from typing import TYPE_CHECKING

import numpy as np

from npyolo.net.graph import Array
from npyolo.vision.inputs.sources import VideoInfo
from npyolo.vision.video.reader import require_pyav
from npyolo_convert.atomic import atomic_write

if TYPE_CHECKING:
    import av

TICKS = 360_000  # A second. The frames of 24, 25, 30, 50 and 60 a second, also ÷ 1.001, all start on a tick.
LONGEST_PAUSE = 90 * 60  # Seconds. MP4 gives a frame less than 2 ** 31 ticks.
QUALITY = {"preset": "veryfast", "crf": "21"}
BT709 = 1  # The colours that players assume, as FFmpeg numbers the matrix, the primaries and the curve.


class VideoWriter:
    """Writes frames at their own times. The file appears on `close`, which may come at any frame."""

    def __init__(self, path: str | os.PathLike[str], info: VideoInfo) -> None:
        require_pyav()
        import av
        from av.video.reformatter import VideoReformatter

        self._path = os.fspath(path)
        self._start = info.time
        self._tick, self._index = -1, info.index  # Of the latest frame.
        self._last_lasts = round(TICKS / info.fps)  # Every other frame is shown until the next.
        self._reformatter = VideoReformatter()
        with ExitStack() as files:
            draft = files.enter_context(atomic_write(path))
            # By name, as FFmpeg opens the file a second time to move the index to its front.
            self._container = av.open(f"file:{draft.name}", "w", "mp4", options={"movflags": "+faststart"})
            self._stream = self._container.add_stream("libx264", Fraction(info.fps).limit_denominator(1001), QUALITY)
            self._files = files.pop_all()

    def write(self, bgr: Array, info: VideoInfo) -> None:
        """Add a frame. An odd side repeats its last pixels, and a later change of size is scaled away."""
        import av
        from av.video.reformatter import Colorspace

        height, width = bgr.shape[:2]
        if height % 2 or width % 2:
            bgr = np.pad(bgr, ((0, height % 2), (0, width % 2), (0, 0)), mode="edge")
        self._start = max(self._start, info.time - self._tick / TICKS - LONGEST_PAUSE)
        tick = max(round((info.time - self._start) * TICKS), self._tick + 1)
        if self._tick < 0:
            self._configure(bgr.shape[0], bgr.shape[1], info.pixel_aspect)
        else:  # As long as the frame before, unless that stood still, as in a recording of a screen.
            self._last_lasts = min(tick - self._tick, round(TICKS * max(info.index - self._index, 1) / info.fps))
        self._tick, self._index = tick, info.index
        frame = self._reformatter.reformat(
            av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(bgr), "bgr24"),
            self._stream.width,
            self._stream.height,
            "yuv420p",
            dst_colorspace=Colorspace.ITU709,
            dst_color_range="MPEG",
            threads=1,
        )
        frame.pts, frame.time_base = tick, Fraction(1, TICKS)
        with self._naming_the_file():
            self._encode(frame)

    def close(self) -> None:
        with self._files, self._naming_the_file(), self._container:
            if self._tick >= 0:
                self._encode(None)

    def _configure(self, height: int, width: int, pixel_aspect: float) -> None:
        codec = self._stream.codec_context
        codec.height, codec.width, codec.pix_fmt = height, width, "yuv420p"
        codec.sample_aspect_ratio = Fraction(pixel_aspect).limit_denominator(1000)
        codec.colorspace = codec.color_primaries = codec.color_trc = BT709
        codec.time_base = self._stream.time_base = Fraction(1, TICKS)
        codec.max_b_frames = 0  # With them, MP4 gets the length of a video wrong whose frames come unevenly.

    def _encode(self, frame: av.VideoFrame | None) -> None:
        for packet in self._stream.encode(frame):
            packet.duration = self._last_lasts
            self._container.mux(packet)

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        import av

        try:
            yield
        except av.FFmpegError as error:
            raise OSError(f"cannot write {self._path}: {error.strerror}") from None
