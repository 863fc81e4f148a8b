"""From an opened video to its frames, each with its time, and to a verdict on whether any were lost."""

from collections.abc import Iterator
from typing import Any

import av

from npyolo.media.video.damage import Damage, length
from npyolo.media.video.opening import Opened, reason

ASSUMED_FPS = 25  # For a source that states no rate, as in FFmpeg.


class Decoder:
    """`packets` reads the source. `frames` takes what that gives, in order, and works on after the source is closed."""

    def __init__(self, opened: Opened) -> None:
        container, self._opened = opened.container, opened
        stream = container.streams.best("video")
        if not isinstance(stream, av.VideoStream) or stream.disposition & av.stream.Disposition.attached_pic:
            raise ValueError(f"{opened.name} holds no video")  # An album cover is none.
        if stream.codec_context is None:
            raise ValueError(f"{opened.name} holds video in a codec that PyAV cannot decode: convert it to H.264")
        self._codec, self._index, self._tick = stream.codec_context, stream.index, stream.time_base or 0
        self._by_dts = container.format.name == "avi"  # It stores nothing else.
        self.fps = float(stream.guessed_rate or stream.average_rate or ASSUMED_FPS)
        self.total = stream.frames or round(length(container, stream) * self.fps) or None
        self.aspect = stream.sample_aspect_ratio
        self.has_clock = av.format.Flags.no_timestamps not in av.format.Flags(container.format.flags)
        self._damage = Damage(container, stream, self.fps)
        self._count, self._time = 0, -1 / self.fps
        self._start: float | None = None  # The source's clock at our time 0.

    def packets(self) -> "Iterator[av.Packet[Any] | str | None]":
        """Each packet, the reason wherever some were lost, and None at the end."""
        failure, told = "", False
        while True:
            try:
                for packet in self._opened.container.demux():
                    if self._opened.container.format.name == "hls" and self._opened.failure() and not told:
                        told = True
                        yield self._opened.failure()
                    if packet.size:  # An empty packet would end the decoding.
                        yield packet
            except av.BlockingIOError:  # A Mac's camera has no frame yet, or MPEG-TS has long searched in vain.
                yield "some of its bytes are no video"
                continue
            except IndexError:  # Before PyAV 19, this follows the last packet if a track started late.
                pass
            except av.FFmpegError as error:
                failure = reason(error)
            break
        yield None
        if failure := self._opened.failure() or failure:
            yield failure

    @property
    def fault(self) -> str | None:
        """The first damage so far, and where it is."""
        return self._damage.fault

    def is_video(self, packet: "av.Packet[Any]") -> bool:
        return packet.stream_index == self._index

    def frames(self, packet: "av.Packet[Any] | str | None") -> Iterator[tuple[av.VideoFrame, float]]:
        if isinstance(packet, str):
            self._damage.note(packet)
            return
        if packet is not None:
            self._damage.see_packet(packet)
        try:
            for frame in self._codec.decode(packet) if packet is None or self.is_video(packet) else ():
                if frame.is_corrupt:
                    self._damage.note("the decoder had to guess a part of it")
                yield frame, self._time_of(frame)
        except av.FFmpegError as error:
            self._damage.note(reason(error))

    def _time_of(self, frame: av.VideoFrame) -> float:
        ticks = frame.dts if self._by_dts else frame.pts
        stamp = None if ticks is None else float(ticks * self._tick)
        if stamp is None or self._start is None or stamp - self._start <= self._time:  # Or a clock was set back.
            self._time += 1 / self.fps
            self._start = self._start if stamp is None else stamp - self._time
        else:
            self._time = stamp - self._start
        self._count += 1
        self._damage.see_frame(self._time)
        return self._time

    def check_whole(self) -> None:
        """After the last packet of a recording, raise if any frame was lost."""
        self._damage.see_end(self._opened.ends())
        if self._damage.fault:
            raise ValueError(
                f"{self._opened.name} is damaged at {self._damage.fault}; {self._count} frames could be read"
            )
        if not self._count:
            raise ValueError(f"{self._opened.name} holds no frames")
