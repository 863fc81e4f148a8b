"""Frames from video files, cameras and streams."""

import os
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import partial
from time import monotonic

from npyolo.media.frame import Frame, VideoInfo
from npyolo.media.incoming import Incoming
from npyolo.media.listing import CAMERA_PATHS
from npyolo.media.video.converter import Converter, pixel_aspect
from npyolo.media.video.decoder import Decoder
from npyolo.media.video.live import read_live
from npyolo.media.video.opening import Opened, open_camera, open_file, open_stream, stream_timeout
from npyolo.media.video.served import open_incoming, open_served
from npyolo.web.address import Address, as_typed


def read_video(
    source: str | int | os.PathLike[str],
    *,
    vid_stride: int = 1,
    stream_buffer: bool = False,
    bits: int | None = None,
    incoming: Incoming | None = None,
    on_outage: Callable[[str], None] | None = None,
    is_camera: bool = False,
) -> Generator[Frame, None, None]:
    """Every `vid_stride`-th frame of a file, a camera (by its index) or a URL, starting with the first.

    A live source gives its newest frame each time, or with `stream_buffer` all of them.
    `incoming` is the source's bytes, if it is a pipe or its server has been asked already.
    `on_outage` hears, on another thread, why a live source gives no frames, while it is tried again.
    `is_camera` says so of a pipe. Where its frames carry no time, they then get that of their arrival.
    """
    timeout = stream_timeout()
    place = source if isinstance(source, int) else as_typed(os.fspath(source))
    connect: Callable[[], Opened]
    if isinstance(place, Address) and place.scheme in ("http", "https"):
        from npyolo.web.client import Site

        site = incoming.file.site if incoming else Site(timeout)
        connect = partial(open_served, place, site, timeout)
    elif isinstance(place, Address):
        connect = partial(open_stream, place, timeout)
    elif isinstance(place, int) or place.startswith(CAMERA_PATHS):
        connect = partial(open_camera, place, timeout)
    else:
        connect = partial(open_file, place)
    opened = open_incoming(incoming, timeout) if incoming else connect()
    convert = Converter(opened.name, bits)
    if opened.is_recording:
        is_piped = bool(incoming and not incoming.is_served)
        opened.is_camera = is_piped and is_camera
        yield from _read_recording(opened, convert, vid_stride, is_piped)
    else:
        yield from read_live(opened, connect, convert, vid_stride, stream_buffer, timeout, on_outage)


def _read_recording(opened: Opened, convert: Converter, vid_stride: int, is_piped: bool) -> Iterator[Frame]:
    """Yield the frames that can be decoded, then raise if any were lost."""
    with closing(opened):
        decoder, has_warned = Decoder(opened), False
        began, has_clock = 0.0, decoder.has_clock and not opened.container.format.name.endswith("_pipe")
        frames = (timed for packet in decoder.packets() for timed in decoder.frames(packet))
        for index, (frame, time) in enumerate(frames):
            if is_piped and decoder.fault and not has_warned:  # A pipe may have no end at which to say so.
                has_warned = True
                warnings.warn(f"{opened.name} is damaged at {decoder.fault}", stacklevel=1)
            if index % vid_stride == 0:
                aspect, arrived = pixel_aspect(decoder.aspect, frame), monotonic() if is_piped else None
                if arrived and opened.is_camera and not has_clock:
                    time = arrived - (began := began or arrived)
                info = VideoInfo(index, time, decoder.fps, False, decoder.total, aspect, arrived)
                yield Frame(convert(frame), opened.name, info)
    decoder.check_whole()
