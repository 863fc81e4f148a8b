"""From a decoded frame to an upright BGR picture."""

from collections.abc import Iterator
from fractions import Fraction
from typing import Any, SupportsFloat

import av
import av.filter
import numpy as np
from av.sidedata.sidedata import Type
from av.video.reformatter import VideoReformatter

from npyolo.arrays import Array
from npyolo.media.arrays import from_array

COLOUR_MATRICES = {8: "YCgCo", 10: "BT.2020 with constant luminance", 13: "constant luminance", 14: "ICtCp"}


def pixel_aspect(stored: SupportsFloat | None, frame: av.VideoFrame) -> float:
    """The shape of the upright frame's pixels, from that of the stored ones."""
    aspect = float(stored or 1)
    return 1 / aspect if aspect != 1 and "transpose" in dict(_turning_filters(frame)) else aspect


class Converter:
    """Turns the decoded frames of one video into upright BGR arrays."""

    def __init__(self, name: str, bits: int | None) -> None:
        self._name, self._bits = name, bits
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
        is_grey = frame.format.name.startswith("gray")
        is_deep = frame.format.components[0].bits == 16 and (is_grey or frame.format.is_rgb)  # As a sensor gave it.
        wanted = "bgr24" if not is_deep else "gray16le" if is_grey else "rgb48le"
        try:
            pixels = self._reformatter.reformat(frame, format=wanted, threads=1).to_ndarray()
            return from_array(pixels, "rgb", self._bits) if is_deep else np.ascontiguousarray(pixels)
        except av.FFmpegError:
            colours = COLOUR_MATRICES.get(frame.colorspace, f"matrix {frame.colorspace}")
            problem = f"FFmpeg cannot convert its colours ({frame.format.name}, {colours}): encode it as BT.709"
        except ValueError as error:
            problem = str(error)
        raise ValueError(f"cannot read {self._name}: {problem}")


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
