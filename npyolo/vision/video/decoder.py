"""From a video's packets to upright BGR frames. Importing this needs PyAV."""

from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import av
import av.filter
import numpy as np
from av.container import InputContainer
from av.sidedata.sidedata import Type
from av.video.reformatter import VideoReformatter

from npyolo.net.graph import Array

ASSUMED_FPS = 25  # For a source that states no rate, as in FFmpeg.


def video_stream(container: InputContainer, name: str) -> av.VideoStream:
    """The container's main video. An album cover is none."""
    stream = container.streams.best("video")
    if not isinstance(stream, av.VideoStream) or stream.disposition & av.stream.Disposition.attached_pic:
        raise ValueError(f"{name} holds no video")
    if stream.codec_context is None:
        raise ValueError(f"{name} holds video in a codec that PyAV cannot decode: convert it to H.264")
    return stream


def has_size(container: InputContainer) -> bool:
    return 0 < (container.size or 0) < 2**62


def frame_rate(stream: av.VideoStream) -> float:
    return float(stream.guessed_rate or stream.average_rate or ASSUMED_FPS)


def pixel_aspect(stored: Fraction | None, frame: av.VideoFrame) -> float:
    """The shape of the upright frame's pixels, from that of the stored ones."""
    aspect = float(stored or 1)
    return 1 / aspect if aspect != 1 and "transpose" in dict(_turning_filters(frame)) else aspect


def reason(error: av.FFmpegError) -> str:
    """What went wrong, without the address, which may hold a password."""
    return "no answer in time" if isinstance(error, av.ExitError) else str(error.strerror)


class Converter:
    """Turns the decoded frames of one video into upright BGR arrays."""

    def __init__(self) -> None:
        self._reformatter = VideoReformatter()
        self._layout: tuple[int, int, str] | None = None
        self._turn: av.filter.Graph | None = None

    def __call__(self, frame: av.VideoFrame) -> Array:
        layout = (frame.width, frame.height, frame.format.name)
        if layout != self._layout:
            self._layout, self._turn = layout, _turning_graph(frame)
        if self._turn:
            self._turn.vpush(frame)
            frame = self._turn.vpull()
        return np.ascontiguousarray(self._reformatter.reformat(frame, format="bgr24", threads=1).to_ndarray())


def _turning_graph(frame: av.VideoFrame) -> av.filter.Graph | None:
    """Filters that set such frames upright. They turn the planes, which is far quicker than turning BGR."""
    filters = list(_turning_filters(frame))
    if not filters:
        return None
    graph = av.filter.Graph()
    graph.threads = 1
    source = graph.add_buffer(width=frame.width, height=frame.height, format=frame.format, time_base=Fraction(1))
    graph.link_nodes(source, *(graph.add(*entry) for entry in filters), graph.add("buffersink")).configure()
    return graph


def _turning_filters(frame: av.VideoFrame) -> Iterator[tuple[str, str | None]]:
    matrix: Any = frame.side_data.get(Type.DISPLAYMATRIX)
    if matrix is None:
        return
    # The pixel (x, y) is shown at (a x + c y, b x + d y).
    (a, b), (c, d) = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3)[:2, :2].tolist()
    if abs(b) > abs(a):
        yield "transpose", "cclock_flip"
        a, d = c, b
    if a < 0:
        yield "hflip", None
    if d < 0:
        yield "vflip", None
