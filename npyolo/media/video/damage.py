"""Where a recording broke. FFmpeg reports some damage, and passes over the rest, which its packets then betray."""

from typing import Any

import av
from av.container import InputContainer

from npyolo.media.incoming import has_second_picture
from npyolo.media.video.endings import Ends, is_cut

SLACK = 0.25  # Seconds by which a sound file's last packet may end before its stated length.
MOST_OVERHEAD = 4096  # Bytes between two packets. More than that were skipped, or are padding.
REORDER = 16  # The most frames that a decoder holds back.
LEAST_PICTURE = 16  # Bytes.
MIXED = "its pictures must all have one format, such as JPEG or PNG"
UNKNOWN_AVI_LENGTH = 1 << 30  # What an AVI that was written to a pipe states.


def length(container: InputContainer, stream: av.VideoStream) -> float:
    """In seconds, or 0 if it is not known."""
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    return (container.duration or 0) / av.time_base


class Damage:
    """Sees a recording's packets and frames go by, and keeps the first fault."""

    def __init__(self, container: InputContainer, stream: av.VideoStream, fps: float) -> None:
        self.fault: str | None = None
        self._format, self._period = container.format.name.split(",")[0], 1 / fps
        self._stated = _stated_length(self._format, container, stream)
        # Without a length of its own the video has the file's, which may be that of a longer sound track.
        self._timed = stream.index if stream.duration else None
        self._count, self._due = 0, 0.0  # The next frame's number and time.
        self._reached = 0.0  # On the file's own clock.
        self._end: int | None = None  # Of the last packet, in bytes.
        self._last_skip, self._largest_skip, self._place_of_largest = -REORDER, 0, ""
        self._has_joint = False
        self._packed = 0  # Bytes in all packets.
        self._is_pictures = self._format in ("mjpeg", "gif") or self._format.endswith("_pipe")

    def note(self, reason: str, place: str = "") -> None:
        self.fault = self.fault or f"{place or self._place()}: {reason}"

    def see_packet(self, packet: "av.Packet[Any]") -> None:
        stamp = packet.dts if self._format == "avi" else packet.pts
        if stamp is not None and self._timed in (None, packet.stream_index):
            self._reached = max(self._reached, float((stamp + (packet.duration or 0)) * packet.time_base))
        if packet.is_corrupt and self._format == "mpegts":  # There it also marks a harmless joint.
            self._has_joint = True
        elif packet.is_corrupt:
            self.note("a packet is incomplete")
        self._packed += packet.size
        if self._is_pictures and has_second_picture(bytes(packet)):  # Only the first of a packet is decoded.
            self.note(MIXED)
        if packet.pos is not None:
            skipped = 0 if self._end is None else packet.pos - self._end
            if skipped > MOST_OVERHEAD:
                self._last_skip = self._count
            if skipped > max(MOST_OVERHEAD, self._largest_skip):
                self._largest_skip, self._place_of_largest = skipped, self._place()
            self._end = packet.pos + packet.size

    def see_frame(self, time: float) -> None:
        """A jump in time may be an uneven rate, and skipped bytes may be padding. Together they are a hole."""
        resyncs_silently = self._format == "matroska" or self._has_joint
        if resyncs_silently and self._count - self._last_skip < REORDER and time > self._due + 1.5 * self._period:
            self.note("some frames are missing")
        self._count, self._due = self._count + 1, time + self._period

    def see_end(self, ends: Ends | None) -> None:
        if self._reached < self._stated - SLACK - self._period:
            if self._format == "avi" and self._largest_skip:  # Its frames have no times, so a hole shows only now.
                self.note("some frames are missing", self._place_of_largest)
            self.note(f"it ends early, and should last {self._stated:.2f} s")
        if ends and self._format.endswith("_pipe") and ends.size - self._packed > LEAST_PICTURE:
            self.note(MIXED)  # FFmpeg has passed over what it did not know.
        if ends and is_cut(self._format, ends, self._end or 0):
            self.note("it ends early, in the middle of its data")

    def _place(self) -> str:
        return f"frame {self._count} ({self._due:.2f} s)"


def _stated_length(format: str, container: InputContainer, stream: av.VideoStream) -> float:
    """In seconds, from a header. For other formats FFmpeg guesses it, so it proves nothing."""
    if format == "avi" and stream.frames < UNKNOWN_AVI_LENGTH:
        return float(stream.frames * (stream.time_base or 0))
    return length(container, stream) if format in ("mov", "matroska", "flv") else 0
