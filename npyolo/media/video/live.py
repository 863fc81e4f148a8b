"""Frames from a source with no stated end, which may go on whether or not we keep up."""

import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from time import monotonic, sleep
from typing import Any, NamedTuple

import av

from npyolo.media.frame import Feed, Frame, VideoInfo
from npyolo.media.video.converter import Converter, pixel_aspect
from npyolo.media.video.decoder import Decoder
from npyolo.media.video.opening import STUDY, Opened
from npyolo.media.video.pace import Pace

RETRY_PAUSE = 0.25  # Seconds between attempts to reconnect.
FASTEST_CAMERA = 240  # Frames a second: the clock of a stream that has none of its own.
MOST_AHEAD = 64 << 20  # Bytes of a recording that wait in memory.


def read_live(
    opened: Opened, reconnect: Callable[[], Opened], convert: Converter, vid_stride: int, keep_all: bool, timeout: float
) -> Iterator[Frame]:
    """Yield frames until none has come for `timeout` seconds, which is an error, or a recording has ended."""
    backlog = _Backlog(vid_stride, keep_all)
    receiver = _Receiver(backlog, reconnect)
    thread = threading.Thread(target=receiver.run, args=(opened,), name="npyolo-live", daemon=True)
    thread.start()
    try:
        while True:
            left = 0 if receiver.stopped else receiver.heard + timeout - monotonic()
            if shot := backlog.take():
                frame, info, on_time = shot
                feed = Feed(
                    backlog.has_frame,
                    on_time or opened.is_camera or not opened.may_be_recording,
                    on_time and not keep_all,
                )
                yield Frame(convert(frame), opened.name, info, feed=feed)
            elif left > 0:
                with suppress(Empty):
                    receiver.news.get(timeout=left)
            else:
                break
        if not receiver.recording:
            raise TimeoutError(f"{opened.name} gave no frame for {timeout:g} s: {receiver.trouble}")
        receiver.recording.check_whole()
    finally:
        receiver.stopped = True
        if not sys.is_finalizing():
            thread.join(1)  # Mostly enough to free a camera for the next call. A stalled stream ends later.


@dataclass
class _Arrival:
    packet: "av.Packet[Any] | str | None"  # As `Decoder.packets` gives it.
    decoder: Decoder
    time: float
    size: int
    is_early: bool | None = None  # Only once it is known not to be may its frames be dropped.


class _Decoded(NamedTuple):
    frame: av.VideoFrame
    number: int
    time: float
    arrival: _Arrival


class _Backlog:
    """What has arrived and is not yet taken. It waits as packets, which are a small fraction of their frames' size."""

    def __init__(self, vid_stride: int, keep_all: bool) -> None:
        self._vid_stride, self._keep_all = vid_stride, keep_all
        self._packets: deque[_Arrival] = deque()
        self._frames: deque[_Decoded] = deque()
        self._decoding = threading.Lock()
        self._bytes_in = self._bytes_out = self._count = 0
        self._decoder: Decoder | None = None
        self._began = self._offset = self._time = 0.0

    @property
    def size(self) -> int:
        return self._bytes_in - self._bytes_out

    def put(self, arrival: _Arrival) -> None:
        """The receiver decodes too, so that the newest frame is ready when it is asked for."""
        self._bytes_in += arrival.size
        self._packets.append(arrival)
        if self._decoding.acquire(blocking=False):
            try:
                self._advance()
            finally:
                self._decoding.release()

    def has_frame(self) -> bool:
        with self._decoding:
            self._advance()
            return bool(self._frames)

    def take(self) -> tuple[av.VideoFrame, VideoInfo, bool] | None:
        """A frame, its place, and whether it is known to have kept to its clock."""
        with self._decoding:
            self._advance()
            if not self._frames:
                return None
            frame, index, time, arrival = self._frames.popleft()
        aspect = pixel_aspect(arrival.decoder.aspect, frame)
        info = VideoInfo(index, time, arrival.decoder.fps, not arrival.is_early, pixel_aspect=aspect)
        return frame, info, arrival.is_early is False

    def _advance(self) -> None:
        """Decode until the first frame is one that must be kept, or is the newest."""
        budget = len(self._packets)  # More may keep coming meanwhile.
        while not self._frames or (self._frames[0].arrival.is_early is False and not self._keep_all):
            if len(self._frames) > 1:
                self._frames.popleft()
            elif self._packets and (budget > 0 or not self._frames):
                budget -= 1
                self._decode(self._packets.popleft())
            else:
                return

    def _decode(self, arrival: _Arrival) -> None:
        """The numbers and times of a connection's frames go on from those of the last."""
        self._bytes_out += arrival.size
        for frame, time in arrival.decoder.frames(arrival.packet):
            self._began = self._began or arrival.time
            if arrival.decoder is not self._decoder:
                self._decoder, self._offset = arrival.decoder, max(arrival.time - self._began, self._time)
            by_arrival = not arrival.decoder.has_clock and not arrival.is_early
            self._time = max(arrival.time - self._began if by_arrival else self._offset + time, self._time)
            if self._count % self._vid_stride == 0:
                self._frames.append(_Decoded(frame, self._count, self._time, arrival))
            self._count += 1


class _Receiver:
    """Takes packets from the source as they come, on its own thread, and reconnects when it drops."""

    def __init__(self, backlog: _Backlog, reconnect: Callable[[], Opened]) -> None:
        self._backlog, self._reconnect = backlog, reconnect
        self.news: SimpleQueue[None] = SimpleQueue()  # No Condition, which Ctrl-C can leave locked.
        self.heard = monotonic()  # When the last frame came.
        self.trouble = "it sends nothing"
        self.stopped = False
        self.recording: Decoder | None = None  # Set once the source has turned out to be one, and has ended.
        self._previous: tuple[Decoder, int | None, bytes] | None = None  # A connection, and its first packet.
        self._was_live = False

    def run(self, opened: Opened | None) -> None:
        while opened or not self.stopped:
            try:
                with closing(opened or self._reconnect()) as connection:
                    self._receive(connection)
            except (OSError, ValueError) as error:
                self.trouble = str(error)
            opened = None
            self._tell()
            sleep(0 if self.stopped else RETRY_PAUSE)

    def _receive(self, opened: Opened) -> None:
        decoder, pace = Decoder(opened), Pace(min(opened.seconds, 1.5 * STUDY), opened.head_start)
        may_be_recording = opened.may_be_recording and not opened.is_camera
        undecided: list[_Arrival] = []
        count, held_up = 0, 0.0
        for packet in decoder.packets():
            arrival = _Arrival(packet, decoder, monotonic(), packet.size if isinstance(packet, av.Packet) else 0)
            undecided.append(arrival)
            if not isinstance(packet, av.Packet):
                self.trouble = packet or "the stream ended"
                sleep(0.005)  # A Mac's camera says so that its next frame is not ready.
            elif decoder.is_video(packet):
                if not count and may_be_recording and decoder.has_clock and self._is_replay(decoder, packet):
                    return
                count, self.heard = count + 1, arrival.time
                ticks = packet.pts if packet.dts is None else packet.dts
                stamp = (
                    float(ticks * packet.time_base)
                    if decoder.has_clock and ticks is not None
                    else count / FASTEST_CAMERA
                )
                if (verdict := not opened.is_camera and pace.is_early(stamp, arrival.time - held_up)) is not None:
                    while undecided:
                        undecided.pop().is_early = verdict
            self._backlog.put(arrival)
            self._tell()
            while arrival.is_early and self._backlog.size > MOST_AHEAD and not self.stopped:
                before = monotonic()
                sleep(0.02)
                self.heard = monotonic()
                held_up += self.heard - before
            if self.stopped:
                return
        self._was_live |= pace.was_live
        if opened.has_ended() or (may_be_recording and pace.was_early and not self._was_live):
            self.recording, self.stopped = decoder, True

    def _is_replay(self, decoder: Decoder, first: "av.Packet[Any]") -> bool:
        """A server that starts the same video again was sending a recording, if only as fast as it plays."""
        previous, self._previous = self._previous, (decoder, first.pts, bytes(first))
        if previous and previous[1:] == self._previous[1:]:
            self.recording, self.stopped = previous[0], True
        return self.stopped

    def _tell(self) -> None:
        if self.news.empty():
            self.news.put(None)
