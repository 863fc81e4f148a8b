"""Frames from a camera or a stream, which go on whether or not we keep up."""

import contextlib
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from queue import Empty, SimpleQueue
from typing import Any

import av
from av.container import InputContainer

from npyolo.vision.inputs.sources import Frame, VideoInfo
from npyolo.vision.video.decoder import Converter, frame_rate, pixel_aspect, reason, video_stream

RETRY_PAUSE = 0.25  # Seconds between attempts to reconnect.
Shot = tuple[av.VideoFrame, VideoInfo]


def read_live(
    container: InputContainer,
    reconnect: Callable[[], InputContainer],
    name: str,
    vid_stride: int,
    keep_all: bool,
    timeout: float,
) -> Iterator[Frame]:
    """Yield frames until none has come for `timeout` seconds, which is an error. Closes the container.

    A web server may send a recording without its size, so that it looks live. It ends when it would start again.
    """
    receiver = _Receiver(reconnect, name, vid_stride, keep_all)
    thread = threading.Thread(target=receiver.run, args=(container,), name="npyolo-live", daemon=True)
    thread.start()
    convert = Converter()
    try:
        while (shots := receiver.take(timeout)) is not None:
            for decoded, info in shots:
                yield Frame(convert(decoded), name, info)
        if not receiver.stopped.is_set():
            raise TimeoutError(f"{name} gave no frame for {timeout:g} s: {receiver.trouble}")
    finally:
        receiver.stopped.set()
        if not sys.is_finalizing():
            thread.join(1)  # Mostly enough to free a camera for the next call. A stalled stream ends later.


class _Receiver:
    """Takes packets from the source as they come, on its own thread, and reconnects when it drops."""

    def __init__(self, reconnect: Callable[[], InputContainer], name: str, vid_stride: int, keep_all: bool) -> None:
        self._reconnect, self._name, self._vid_stride, self._keep_all = reconnect, name, vid_stride, keep_all
        self._waiting: deque[Iterable[Shot]] = deque(maxlen=None if keep_all else 1)
        self._news: SimpleQueue[None] = SimpleQueue()  # No Condition, which Ctrl-C can leave locked.
        self._began: float | None = None  # When the first frame came.
        self._heard = time.monotonic()  # When the last one did.
        self._time = 0.0
        self._count = 0
        self._opening: tuple[int | None, bytes] | None = None  # The time and data that the last connection began with.
        self.trouble = "it sends nothing"
        self.stopped = threading.Event()

    def take(self, timeout: float) -> Iterable[Shot] | None:
        """The next frames, or None once the last one is `timeout` seconds old or the source has stopped."""
        while True:
            left = 0 if self.stopped.is_set() else self._heard + timeout - time.monotonic()
            if self._waiting:
                return self._waiting.popleft()
            if left <= 0:
                return None
            with contextlib.suppress(Empty):
                self._news.get(timeout=left)

    def run(self, container: InputContainer | None) -> None:
        while container or not self.stopped.wait(RETRY_PAUSE):
            try:
                with container or self._reconnect() as connection:
                    self._receive(connection)
                self.trouble = "the stream ended"
            except av.FFmpegError as error:
                self.trouble = reason(error)
            except (OSError, ValueError) as error:
                self.trouble = str(error)
            container = None

    def _receive(self, container: InputContainer) -> None:
        stream = video_stream(container, self._name)
        stamped = av.format.Flags.no_timestamps not in av.format.Flags(container.format.flags)
        decode = self._decoder(stream.codec_context, frame_rate(stream), stamped)
        may_replay = stamped and self._name.lower().startswith("http")
        while not self.stopped.is_set():
            try:
                for packet in container.demux(stream):
                    if may_replay and packet.size:
                        self._stop_if_replayed(packet)
                        may_replay = False
                    if self.stopped.is_set():
                        break
                    self._hand_over(decode(packet, time.monotonic()))
                return
            except av.BlockingIOError:  # How a Mac's camera says that its next frame is not ready.
                time.sleep(0.005)

    def _stop_if_replayed(self, first: "av.Packet[Any]") -> None:
        earlier, self._opening = self._opening, (first.pts, bytes(first))
        if self._opening == earlier:
            self.stopped.set()
            self._news.put(None)

    def _hand_over(self, shots: Iterator[Shot]) -> None:
        # A backlog waits undecoded, as packets are a small fraction of their frames' size.
        ready: list[Iterable[Shot]] = [shots] if self._keep_all else [[shot] for shot in shots]
        self._waiting.extend(ready)
        if self._news.empty():
            self._news.put(None)

    def _decoder(
        self, codec: av.VideoCodecContext, fps: float, stamped: bool
    ) -> Callable[["av.Packet[Any]", float], Iterator[Shot]]:
        """The decoder of one connection. Its frames' numbers and times go on from those of the last."""
        start: float | None = None  # The source's clock at our time 0.

        def decode(packet: "av.Packet[Any]", arrival: float) -> Iterator[Shot]:
            nonlocal start
            with contextlib.suppress(av.FFmpegError):  # Networks lose packets; the next key frame repairs that.
                for frame in codec.decode(packet):
                    self._began, self._heard = self._began or arrival, arrival
                    stamp = frame.time if stamped and frame.pts is not None else arrival
                    if start is None or stamp - start < self._time:
                        start = stamp - max(arrival - self._began, self._time)
                    self._time = max(stamp - start, self._time)  # The line above rounds.
                    self._count += 1
                    if (self._count - 1) % self._vid_stride == 0:
                        aspect = pixel_aspect(codec.sample_aspect_ratio, frame)
                        yield frame, VideoInfo(self._count - 1, self._time, fps, live=True, pixel_aspect=aspect)

        return decode
