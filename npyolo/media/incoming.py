"""Bytes from a server or a pipe. Only they can tell whether the source is a picture or a video."""

import io
import os
import re
from typing import Any

from npyolo.media.pictures import MAX_STREAM_BYTES, picture_format
from npyolo.text import printable
from npyolo.web.address import VIDEO_SUFFIXES, Address

STDIN = "/dev/stdin"  # The name of standard input, on Windows too.
HEAD_BYTES = 64
TAIL_BYTES = 1 << 16
ENDLESS = 2**31 - 1, 2**32 - 1, 2**63 - 1  # The lengths that cameras state for want of one.
_GIF_FRAME = rb"\x21\xf9\x04....\0[\x21\x2c]"  # Each of a GIF's frames has this block.
# The start of a picture, in more detail than `picture_format` needs: pixels must not look like one by chance.
_JPEG = rb"\xff\xd8\xff"
_OTHERS = (
    rb"\x89PNG\r\n|RIFF....WEBPVP8|BM....\0{4}..\0\0.\0\0\0|GIF8[79]a|\0\0\0\x0cjP  |P[1-6]\s+\d+\s+\d+\s"
    rb"|\0\0\0.ftyp(avi|hei|mif)"
)
_ANY = rb"(%b|%b|II\*\0|MM\0\*|\xff\x4f\xff\x51)" % (_JPEG, _OTHERS)
_GAP = rb"[\0\s -~\xff]{0,65536}?"  # Padding, or a line that the sender has printed between two pictures.
# What shows that a further picture follows one of each format. BMP, WebP and PPM state their length.
_NEXT = {"Jpeg": rb"\xff\xd9" + _GAP + _ANY, "Jpeg2K": rb"\xff\xd9" + _ANY}
_NEXT |= {"Png": rb"IEND\xaeB`\x82" + _GAP + _ANY, "Gif": _GIF_FRAME + rb"|\0;" + _ANY}
_NEXT |= dict.fromkeys(("Bmp", "WebP", "Ppm"), _ANY)
# A TIFF has no mark at its end, and may hold a JPEG as a thumbnail.
_NEXT["Tiff"] = rb"%b|\0{4}(II\*\0|MM\0\*)|%b(\xe0..JFIF|\xe1..Exif|\xfe..Lavc).*\xff\xd9\Z" % (_OTHERS, _JPEG)


def is_pipe(source: Any) -> bool:
    """Also a file that the shell has made our input: /dev/stdin has no suffix that could say what it holds."""
    if isinstance(source, str):
        return source.startswith((STDIN, "/dev/fd/")) or (os.path.exists(source) and not os.path.isfile(source))
    can_seek = hasattr(source, "seekable") and source.seekable()
    return hasattr(source, "read") and not can_seek and not isinstance(source, io.TextIOBase)


def connect(source: Any, shown: str, site: Any = None) -> "Incoming":
    """Open a web address, a pipe's path, or a caller's open file."""
    if isinstance(source, Address):
        from npyolo.web.client import Download, Site

        try:
            return Incoming(Download(site or Site(), source.url), shown, is_served=True)
        except OSError as error:
            raise OSError(printable(f"cannot open {shown}: {error}{source.hint}")) from None
    if isinstance(source, str):
        return Incoming(open(0 if source == STDIN else source, "rb", buffering=0, closefd=source != STDIN), shown)
    return Incoming(source, shown, stays_open=True)


class Incoming(io.RawIOBase):
    """A file in which one can look ahead.

    FFmpeg calls `read`, which therefore never raises: it ends early, and `failure` then says why.
    """

    def __init__(self, file: Any, shown: str, is_served: bool = False, stays_open: bool = False) -> None:
        self.file, self.shown, self.is_served, self._stays_open = file, shown, is_served, stays_open
        self.kind: str = file.kind if is_served else ""  # As the server states them.
        self.size: int | None = file.size if is_served and file.size not in ENDLESS else None
        suffix = os.path.splitext(shown)[1].lower()
        self.name = f"stream{suffix}" if suffix in VIDEO_SUFFIXES else "stream"  # FFmpeg's hint of the format.
        self.failure, self._failed_at = "", -1
        self.tail = b""  # The last bytes that arrived.
        self._place, self._ahead = 0, bytearray()
        self.head = self.peek(HEAD_BYTES)

    @property
    def is_playlist(self) -> bool:
        return self.head.lstrip(b"\xef\xbb\xbf").startswith(b"#EXTM3U")

    def only_picture(self) -> io.BytesIO | None:
        """The whole of it, unless it is a video. Pictures that follow one another with no stated end are one."""
        format, count = picture_format(self.head), 1 << 12
        if not format and not self.is_playlist and self.kind.startswith(("image/", "text/html", "application/json")):
            raise OSError(printable(f"cannot read {self.shown}: the server sent {self.kind}, which is no picture"))
        if self.kind.startswith("video/") or (self.head and not format):
            return None
        while True:
            data = self.peek(count)
            if (format == "Gif" or self.size is None) and has_second_picture(data):
                if format in ("Avif", "Heif"):  # FFmpeg would read the first alone.
                    raise ValueError(printable(f"cannot read {self.shown}: send a run of pictures as JPEG or PNG"))
                return None
            if len(data) < count:
                break
            if count > MAX_STREAM_BYTES:
                limit = f"the limit of {MAX_STREAM_BYTES >> 20} MB"
                raise ValueError(printable(f"cannot read {self.shown}: it is longer than {limit}"))
            count = min(2 * count, MAX_STREAM_BYTES + 1)
        self.check()
        self._ahead.clear()
        return io.BytesIO(data)

    def check(self) -> None:
        if self.failure:
            raise OSError(printable(f"cannot read {self.shown}: {self.failure} after {self._failed_at:,} bytes"))

    def peek(self, count: int) -> bytes:
        """The next bytes, which stay unread."""
        while len(self._ahead) < count and (more := self._receive(min(count - len(self._ahead), 1 << 20))):
            self._ahead += more
        return bytes(memoryview(self._ahead)[:count])

    def read(self, size: int = -1) -> bytes:
        """What has arrived, up to `size`, waiting only if that is nothing."""
        if size < 0:
            return self.readall()
        data = bytes(self._ahead[:size]) if self._ahead else self._receive(size)
        del self._ahead[:size]
        self._place += len(data)
        return data

    def _receive(self, size: int) -> bytes:
        place = self._place + len(self._ahead)
        try:
            data: bytes = b"" if place == self._failed_at else getattr(self.file, "read1", self.file.read)(size) or b""
        except OSError as error:
            self.failure, self._failed_at = str(error), place
            return b""
        if place < self._failed_at < place + len(data):  # A second attempt got further.
            self.failure, self._failed_at = "", -1
        self.tail = (self.tail + data[-TAIL_BYTES:])[-TAIL_BYTES:]
        return data

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self.size is not None and bool(self.file.seekable())

    def tell(self) -> int:
        return self._place

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._ahead.clear()
        self._place = offset + (0, self._place, self.size or 0)[whence]
        self.file.seek(self._place)
        return self._place

    def close(self) -> None:
        if not self._stays_open:
            self.file.close()
        super().close()


def has_second_picture(data: bytes) -> bool:
    """Whether one of any format follows the first. A thumbnail is none, nor is what a phone adds to its photo."""
    format, start = picture_format(data[:HEAD_BYTES]), 1
    if format in ("Avif", "Heif"):  # Boxes that state their length, in 4 bytes or else in 8.
        start = 0
        while (length := int.from_bytes(data[start : start + 4], "big")) > 0:
            start += length if length > 1 else max(int.from_bytes(data[start + 8 : start + 16], "big"), 1)
            if picture_format(data[start : start + HEAD_BYTES]):
                return True
        return False
    if format == "Tiff" and data.find(data[:22], 1) > 0:  # The same header and first tag, which is the width.
        return True
    if format == "Gif":
        start = first.end() if (first := re.search(_GIF_FRAME, data, re.DOTALL)) else start
    elif format == "Bmp":
        start = max(int.from_bytes(data[2:6], "little"), start)
    elif format == "WebP":
        start = int.from_bytes(data[4:8], "little") + 8
    elif format == "Ppm" and (size := re.match(rb"P([56])\s+(\d{1,9})\s+(\d{1,9})\s", data)):
        start = int(size[2]) * int(size[3]) * (3 if size[1] == b"6" else 1)
    elif format == "Jpeg":  # Up to its scan, a JPEG is segments that state their length.
        start = 2
        while start < len(data) and data[start : start + 2] != b"\xff\xda":
            if data[start + 4 : start + 8] == b"MPF\0":  # It lists the further pictures as its own.
                return False
            if data[start] != 0xFF:
                break
            start += 2 + int.from_bytes(data[start + 2 : start + 4], "big")
    return bool(format and re.compile(_NEXT[format], re.DOTALL).search(data, start))
