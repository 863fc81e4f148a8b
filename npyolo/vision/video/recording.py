"""Frames from a video that has an end, and what is wrong with it if it is damaged."""

from collections.abc import Iterator
from typing import Any

import av
from av.container import InputContainer

from npyolo.vision.inputs.sources import Frame, VideoInfo
from npyolo.vision.video.decoder import Converter, frame_rate, pixel_aspect, reason, video_stream

# These state their length in a header. For the others FFmpeg guesses it, so it proves nothing.
STATED_LENGTH = ("mov", "matroska")
SLACK = 0.25  # Seconds by which a sound file's last packet may end before that length.


def read_recording(container: InputContainer, name: str, vid_stride: int) -> Iterator[Frame]:
    """Yield the frames that can be decoded, then raise if any were lost. Closes the container."""
    with container:
        stream = video_stream(container, name)
        fps = frame_rate(stream)
        total = stream.frames or round(_length(container, stream) * fps) or None
        convert = Converter()
        count, time, start, damage = 0, -1 / fps, None, None
        for decoded in _frames_and_faults(container, stream):
            if isinstance(decoded, str):
                damage = damage or f"frame {count} ({time + 1 / fps:.2f} s): {decoded}"
                continue
            ticks = decoded.dts if container.format.name == "avi" else decoded.pts  # AVI stores only the former.
            stamp = None if ticks is None else float(ticks * (stream.time_base or 0))
            if stamp is None or start is None or stamp - start <= time:  # None, the first, or a clock set back.
                time += 1 / fps
                start = None if stamp is None else stamp - time
            else:
                time = stamp - start
            if count % vid_stride == 0:
                aspect = pixel_aspect(stream.sample_aspect_ratio, decoded)
                yield Frame(convert(decoded), name, VideoInfo(count, time, fps, False, total, aspect))
            count += 1
    if damage:
        raise ValueError(f"{name} is damaged at {damage}; {count} frames could be read")
    if not count:
        raise ValueError(f"{name} holds no frames")


def _frames_and_faults(container: InputContainer, stream: av.VideoStream) -> Iterator[av.VideoFrame | str]:
    """The frames, and between them a text wherever something is broken."""
    reached, fault = 0.0, None
    try:
        for packet in container.demux():
            is_video = packet.stream is stream
            # Without a length of its own the video has the file's, which may be that of a longer sound track.
            if packet.pts is not None and (is_video or not stream.duration):
                reached = max(reached, float((packet.pts + (packet.duration or 0)) * packet.time_base))
            if is_video and packet.size:  # An empty packet would end the decoding.
                yield from _decode(stream, packet)
            if packet.is_corrupt and container.format.name != "mpegts":  # There it also marks a harmless joint.
                yield "a packet is incomplete"
    except av.FFmpegError as error:
        fault = reason(error)
    yield from _decode(stream, None)
    length = _length(container, stream)
    if fault:
        yield fault
    elif container.format.name.startswith(STATED_LENGTH) and reached < length - SLACK - 1 / frame_rate(stream):
        yield f"it ends early, and should last {length:.2f} s"


def _decode(stream: av.VideoStream, packet: "av.Packet[Any] | None") -> Iterator[av.VideoFrame | str]:
    try:
        for frame in stream.codec_context.decode(packet):
            if frame.is_corrupt:
                yield "the decoder had to guess a part of it"
            yield frame
    except av.FFmpegError as error:
        yield reason(error)


def _length(container: InputContainer, stream: av.VideoStream) -> float:
    """In seconds, or 0 if it is not known."""
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    return (container.duration or 0) / av.time_base
