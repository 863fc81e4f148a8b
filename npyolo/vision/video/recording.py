"""Frames from a video that has an end."""

import errno
from collections.abc import Iterator
from typing import Any

import av
from av.container import InputContainer

from npyolo.vision.inputs.listing import is_url
from npyolo.vision.inputs.sources import Frame, VideoInfo
from npyolo.vision.video.damage import Damage, length
from npyolo.vision.video.decoder import Converter, frame_rate, has_size, pixel_aspect, reason, video_stream

NO_RANGES = "its index is at its end, and the server sends it only from its start: download it first"


def read_recording(container: InputContainer, name: str, vid_stride: int) -> Iterator[Frame]:
    """Yield the frames that can be decoded, then raise if any were lost. Closes the container."""
    with container:
        stream = video_stream(container, name)
        fps = frame_rate(stream)
        total = stream.frames or round(length(container, stream) * fps) or None
        convert, damage = Converter(), Damage(container, stream)
        count, time, start = 0, -1 / fps, None
        for decoded in _frames(container, stream, damage, name):
            ticks = decoded.dts if container.format.name == "avi" else decoded.pts  # AVI stores only the former.
            stamp = None if ticks is None else float(ticks * (stream.time_base or 0))
            if stamp is None or start is None or stamp - start <= time:  # None, the first, or a clock set back.
                time += 1 / fps
                start = start if stamp is None else stamp - time
            else:
                time = stamp - start
            damage.see_frame(time)
            if count % vid_stride == 0:
                aspect = pixel_aspect(stream.sample_aspect_ratio, decoded)
                yield Frame(convert(decoded), name, VideoInfo(count, time, fps, False, total, aspect))
            count += 1
    if damage.fault:
        raise ValueError(f"{name} is damaged at {damage.fault}; {count} frames could be read")
    if not count:
        raise ValueError(f"{name} holds no frames")


def _frames(container: InputContainer, stream: av.VideoStream, damage: Damage, name: str) -> Iterator[av.VideoFrame]:
    started, failure = False, None
    try:
        for packet in _packets(container, damage):
            damage.see_packet(packet)
            if packet.stream is stream and packet.size:  # An empty packet would end the decoding.
                started = True
                yield from _decode(stream, packet, damage)
    except av.FFmpegError as error:
        hung_up = error.errno == errno.EIO and is_url(name)
        if hung_up and not started and container.format.name.startswith("mov"):
            raise OSError(f"cannot read {name}: {NO_RANGES}") from None
        if not hung_up or has_size(container):  # A server that states no size can only end so.
            failure = reason(error)
    yield from _decode(stream, None, damage)
    if failure:
        damage.note(failure)
    damage.see_end()


def _packets(container: InputContainer, damage: Damage) -> "Iterator[av.Packet[Any]]":
    while True:
        try:
            yield from container.demux()
            return
        except av.BlockingIOError:  # MPEG-TS has searched a long stretch in vain, and will search on if asked.
            damage.note("some of its bytes are no video")


def _decode(stream: av.VideoStream, packet: "av.Packet[Any] | None", damage: Damage) -> Iterator[av.VideoFrame]:
    try:
        for frame in stream.codec_context.decode(packet):
            if frame.is_corrupt:
                damage.note("the decoder had to guess a part of it")
            yield frame
    except av.FFmpegError as error:
        damage.note(reason(error))
