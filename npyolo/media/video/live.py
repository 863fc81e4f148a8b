"""Frames from a source with no stated end, which may go on whether or not we keep up."""

import sys
import threading
import warnings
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

RETRY_PAUSE = 0.25  # Seconds between attempts to reconnect.
BLINK = 1.0  # Seconds without a frame before a lost connection counts as an outage.
FASTEST_CAMERA = 240  # Frames a second: the clock of a stream that has none of its own.
MOST_AHEAD = 64 << 20  # Bytes of a recording that wait in memory.

JITTER = 0.1  # Seconds by which a live frame may beat all those before it.
DRIFT = 0.05  # The share by which a camera's clock may run fast.
PROOF = 1.0  # Seconds for which a source must keep to its clock, at least, to count as live.
RECOVERY = 7  # And the seconds that a recording gets to win back each one that the network has cost it.
WAITS = 5  # How often we must have waited for it meanwhile: one stall proves nothing.


def read_live(
    opened: Opened,
    reconnect: Callable[[], Opened],
    convert: Converter,
    vid_stride: int,
    keep_all: bool,
    timeout: float,
    on_outage: Callable[[str], None] | None,
) -> Iterator[Frame]:
    """Yield frames until none has come for `timeout` seconds, which is an error, or a recording has ended."""
    backlog = _Backlog(vid_stride, keep_all)
    receiver = _Receiver(backlog, reconnect, on_outage)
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
        if receiver.was_replayed:
            warnings.warn(f"{opened.name} starts the same video again, so it is taken for a recording", stacklevel=1)
        receiver.recording.check_whole()
    finally:
        receiver.stopped = True
        if not sys.is_finalizing():
            thread.join(1)  # Mostly enough to free a camera for the next call. A stalled stream ends later.


class Pace:
    """Follows a source's lead: how far its own clock is ahead of ours.

    A recording keeps gaining. A camera may start with a burst, but then its lead stays as it is.
    `excused` is the seconds that arrived while the source was being opened, and so only seem to come at once.
    `head_start` is a lead that the source has by design, as a live playlist has its last few segments.
    """

    def __init__(self, excused: float, head_start: float = 0) -> None:
        self._excused, self._best = max(excused, head_start), head_start
        self._played = self._lead = 0.0
        self._last: tuple[float, float] | None = None  # The stamp and the arrival of the packet before.
        self._steady, self._dip, self._waits = 0.0, 0.0, 0  # Since the lead last grew.
        self.was_early = self.was_live = False

    def is_early(self, stamp: float, arrival: float) -> bool | None:
        """Whether this packet, and those still undecided before it, came ahead of their clock. None: undecided."""
        (last_stamp, last_arrival), self._last = self._last or (stamp, arrival), (stamp, arrival)
        step, waited = min(max(stamp - last_stamp, -1), 1), arrival - last_arrival  # A clock may be set.
        self._played += step
        self._lead += step - waited * (1 + DRIFT)
        self._steady += waited
        self._waits += waited > abs(step) / 2 > 0
        if self._lead > self._best + JITTER:
            self._best, self._steady, self._dip, self._waits = self._lead, 0.0, 0.0, 0
            if self._played > self._excused:
                self.was_early = True
                return True
        self._dip = max(self._dip, self._best - max(self._lead, self._excused))
        if self._waits >= WAITS and self._steady > PROOF + RECOVERY * self._dip:
            self.was_live = True
            return False
        return None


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
        info = VideoInfo(
            index, time, arrival.decoder.fps, not arrival.is_early, pixel_aspect=aspect, arrived=arrival.time
        )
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

    def __init__(
        self, backlog: _Backlog, reconnect: Callable[[], Opened], on_outage: Callable[[str], None] | None
    ) -> None:
        self._backlog, self._reconnect, self._on_outage = backlog, reconnect, on_outage
        self.news: SimpleQueue[None] = SimpleQueue()  # No Condition, which Ctrl-C can leave locked.
        self.heard = monotonic()  # When the last frame came.
        self.trouble = "it sends nothing"
        self.stopped = False
        self.recording: Decoder | None = None  # Set once the source has turned out to be one, and has ended.
        self.was_replayed = False
        self._first: tuple[Decoder, int | None, bytes] | None = None  # The first connection, and its first packet.
        self._format = ""

    def run(self, opened: Opened | None) -> None:
        while opened or not self.stopped:
            try:
                with closing(opened or self._reconnect()) as connection:
                    self._receive(connection)
            except (OSError, ValueError) as error:
                self.trouble = str(error)
            opened = None
            if self._on_outage and not self.stopped and monotonic() - self.heard > BLINK:
                self._on_outage(self.trouble)
            self._tell()
            sleep(0 if self.stopped else RETRY_PAUSE)

    def _receive(self, opened: Opened) -> None:
        """Only the first connection can turn out to be a recording. A later one is a camera's "no signal" card."""
        format = opened.container.format.name.replace("jpeg_pipe", "mjpeg")  # FFmpeg may guess either of these.
        is_first, self._format = not self._format, self._format or format
        if opened.is_recording or format != self._format:
            raise OSError("a picture or a recording comes in place of the stream")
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
        if opened.has_ended() or (is_first and may_be_recording and pace.was_early and not pace.was_live):
            self.recording, self.stopped = decoder, True

    def _is_replay(self, decoder: Decoder, first: "av.Packet[Any]") -> bool:
        """A server that starts the same video again was sending a recording, if only as fast as it plays."""
        if self._first and self._first[1:] == (first.pts, bytes(first)):
            self.recording, self.was_replayed, self.stopped = self._first[0], True, True
        self._first = self._first or (decoder, first.pts, bytes(first))
        return self.stopped

    def _tell(self) -> None:
        if self.news.empty():
            self.news.put(None)
