"""H.264 in MP4, in the one flavour that every browser plays: 8 bits, 4:2:0, even sides, the index first.

While it is being written the file is a run of fragments, so that it plays up to its last second whatever happens.
"""

import os
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import Colorspace, VideoReformatter

from npyolo.arrays import Array
from npyolo.media.files import GrowingFile
from npyolo.media.frame import VideoInfo
from npyolo_convert.atomic import atomic_write

TICKS = 360_000  # A second. The frames of 24, 25, 30, 50 and 60 a second, also ÷ 1.001, all start on a tick.
LONGEST_PAUSE = 90 * 60  # Seconds. MP4 gives a frame less than 2 ** 31 ticks.
QUALITY = {"preset": "veryfast", "crf": "21", "tune": "zerolatency"}  # The encoder holds no frame back.
FRAGMENTS = {"movflags": "empty_moov+default_base_moof", "frag_duration": "1000000", "flush_packets": "1"}
BT709 = 1  # The colours that players assume, as FFmpeg numbers the matrix, the primaries and the curve.


class _Pipe(bytearray):
    """Collects what FFmpeg writes. It cannot seek, so nothing that has been passed on is ever changed."""

    write = bytearray.extend


class VideoWriter:
    """Writes frames at their own times. `close` may come at any frame."""

    def __init__(self, path: str | os.PathLike[str], info: VideoInfo) -> None:
        self._file, self._pipe, self._has_failed = GrowingFile(Path(path)), _Pipe(), False
        self._start = info.time
        self._tick, self._index = -1, info.index  # Of the latest frame.
        self._last_lasts = round(TICKS / info.fps)  # Every other frame is shown until the next.
        self._reformatter = VideoReformatter()
        pipe: Any = self._pipe
        self._container = av.open(pipe, "w", "mp4", container_options=FRAGMENTS)
        self._stream = self._container.add_stream("libx264", Fraction(info.fps).limit_denominator(1001), QUALITY)

    def write(self, bgr: Array, info: VideoInfo) -> None:
        """Add a frame. An odd side repeats its last pixels, and a later change of size is scaled away."""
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
            self._stream.codec_context.width,
            self._stream.codec_context.height,
            "yuv420p",
            dst_colorspace=Colorspace.ITU709,
            dst_color_range="MPEG",
            threads=1,
        )
        frame.pts, frame.time_base = tick, Fraction(1, TICKS)
        self._encode(frame)
        self._pass_on()

    def close(self) -> None:
        """Turn the fragments into an ordinary MP4, which opens and seeks sooner. With no room for that, they stay."""
        with self._container:
            if self._tick >= 0:
                self._encode(None)
        if self._tick >= 0 and not self._has_failed:
            self._pass_on()
            with suppress(OSError, av.FFmpegError):
                _join_fragments(self._file.path)

    def _pass_on(self) -> None:
        if self._pipe.find(b"moof") >= 0:  # The header waits for the first fragment.
            self._has_failed = True  # A later fragment must not follow one that is lost.
            self._file.append(bytes(self._pipe))
            self._pipe.clear()
            self._has_failed = False

    def _configure(self, height: int, width: int, pixel_aspect: float) -> None:
        codec = self._stream.codec_context
        codec.height, codec.width, codec.pix_fmt = height, width, "yuv420p"
        codec.sample_aspect_ratio = Fraction(pixel_aspect).limit_denominator(1000)
        codec.colorspace = codec.color_primaries = codec.color_trc = BT709
        codec.time_base = self._stream.time_base = Fraction(1, TICKS)
        codec.max_b_frames = 0  # With them, MP4 gets the length of a video wrong whose frames come unevenly.

    def _encode(self, frame: av.VideoFrame | None) -> None:
        try:
            for packet in self._stream.encode(frame):
                packet.duration = self._last_lasts
                self._container.mux(packet)
        except av.FFmpegError as error:
            raise OSError(f"cannot write {self._file.path}: {error.strerror}") from None


def _join_fragments(path: Path) -> None:
    # The draft goes by name, as FFmpeg opens it a second time to move the index to its front.
    with (
        atomic_write(path) as draft,
        av.open(f"file:{path}") as fragments,
        av.open(f"file:{draft.name}", "w", "mp4", container_options={"movflags": "+faststart"}) as whole,
    ):
        stream = whole.add_stream_from_template(fragments.streams.video[0])
        for packet in fragments.demux():
            if packet.size:
                packet.stream = stream
                whole.mux(packet)
