"""Video from a pipe or a web server: a file, a playlist, Motion JPEG, or a stream with no end."""

import io
import re
import tempfile
from contextlib import ExitStack, suppress
from string import punctuation
from typing import IO, TYPE_CHECKING, Any
from urllib.parse import quote, urljoin

import av

from npyolo.media.incoming import Incoming, connect
from npyolo.media.pictures import read_stream
from npyolo.media.video.endings import Ends
from npyolo.media.video.opening import Opened, open_container
from npyolo.web.address import Address

if TYPE_CHECKING:
    from npyolo.web.client import Download

MAX_SPOOLED = 16 << 30  # Bytes of an MP4 that has to be stored before it can be read.
KEY_BYTES = 16
HEAD_START = 4  # Segments: FFmpeg starts three before a live playlist's end, and one more may come at any time.
OFFLINE = {"protocol_whitelist": "none"}  # Whatever the bytes say, FFmpeg itself connects to nothing.
HLS = {"http_persistent": "0", "http_multiple": "0", "extension_picky": "0", **OFFLINE}  # A segment may have any name.
_URI = r'(?m)^[^#\s](?:.*\S)?|(?<=URI=")[^"]+'


def open_served(address: Address, site: Any, timeout: float) -> Opened:
    return open_incoming(connect(address, str(address), site), timeout)


def open_incoming(incoming: Incoming, timeout: float) -> Opened:
    with ExitStack() as closing:
        closing.enter_context(incoming)
        is_camera = incoming.kind.startswith("multipart/")
        # Whoever writes to a pipe waits for us, so all of it is read, as of a file.
        is_whole = not incoming.is_served or (incoming.size is not None and not is_camera)
        if incoming.is_served:  # A link may die without a word: give it up in time to try another.
            incoming.file.set_timeout(timeout if is_whole or incoming.is_playlist else timeout / 2)
        if incoming.is_served and incoming.is_playlist:
            opened = _Playlist(incoming.file).open(incoming, timeout)
        else:
            opened = _open_body(incoming)
            opened.is_camera, opened.may_be_recording = is_camera, True
            opened.is_recording |= is_whole
        opened.closing.push(closing.pop_all())
    return opened


def _open_body(incoming: Incoming) -> Opened:
    source: Any = incoming
    start = incoming.peek(4096) if incoming.head[4:8] in (b"ftyp", b"mdat", b"wide", b"free") else b""
    with ExitStack() as closing:
        if start and b"moov" not in start and not incoming.seekable():  # An MP4 whose index comes last.
            source = closing.enter_context(tempfile.TemporaryFile())
            _spool(incoming, source)
        try:
            format = "mpjpeg" if incoming.kind.startswith("multipart/") else None
            opened = open_container(source, incoming.shown, format, OFFLINE)
        except ValueError:
            incoming.check()
            raise
        opened.closing = closing.pop_all()
    in_fragments = b"mvex" in start  # Its duration is then only that of the first.
    opened.is_recording = source is not incoming or ((opened.container.duration or 0) > 0 and not in_fragments)
    opened.failure = lambda: incoming.failure
    opened.ends = lambda: Ends(incoming.head, incoming.tail, incoming.size or incoming.tell())
    return opened


def _spool(incoming: Incoming, file: IO[bytes]) -> None:
    while data := incoming.read(1 << 20):
        file.write(data)
        if max(file.tell(), incoming.size or 0) > MAX_SPOOLED:
            raise OSError(f"cannot read {incoming.shown}: without seeking, the limit is {MAX_SPOOLED >> 30} GB")
    file.seek(0)


class _Playlist:
    """Fetches the lists, keys and segments that FFmpeg's HLS reader asks for, and keeps the first failure.

    FFmpeg is given one list of segments, never a master list: it would fetch every rendition of that.
    """

    def __init__(self, first: "Download") -> None:
        self._first, self._failure = first, ""
        self._url = self._text = ""  # Of the latest list of segments.
        self._renewed: dict[str, str] = {}  # What has replaced the addresses that FFmpeg knows.

    def open(self, incoming: Incoming, timeout: float) -> Opened:
        try:
            file: Any = io.BytesIO(self._choose(self._first, incoming).encode())
            incoming.check()
            file.name = self._url  # Where FFmpeg looks for a live list's new segments.
            opened = open_container(file, incoming.shown, "hls", HLS, io_open=self._fetch, timeout=timeout)
        except ValueError:
            if self._failure:
                raise OSError(f"cannot read {incoming.shown}: {self._failure}") from None
            raise
        opened.is_recording, opened.failure = (opened.container.duration or 0) > 0, lambda: self._failure
        opened.has_ended = lambda: "#EXT-X-ENDLIST" in self._text
        lengths = re.findall(r"#EXTINF: *([0-9]+\.?[0-9]*)", self._text)
        opened.head_start = HEAD_START * max(map(float, lengths), default=0)
        return opened

    def _download(self, url: str, start: int = 0, stop: int | None = None) -> "Download":
        from npyolo.web.client import Download

        return Download(self._first.site, url, start, stop)

    def _choose(self, download: "Download", body: io.RawIOBase) -> str:
        """The list of segments that this list is, or that of its best rendition."""
        self._url, self._text = download.led_to, _absolute(read_stream(body).getvalue(), download.led_to)
        if renditions := re.findall(r"(?m)^#EXT-X-STREAM-INF:(.*)\s+(?:#.*\s+)*(\S+)", self._text):
            self._url, self._text = max(renditions, key=lambda one: _quality(one[0]))[1], ""
            self._text = self._fetch(self._url, 0, {}).read().decode(errors="replace")
        return self._text

    def _fetch(self, url: str, flags: int, options: dict[str, str]) -> IO[bytes]:
        """FFmpeg calls this, so it never raises."""
        try:
            try:
                return self._read(url, options)
            except OSError:
                if not self._renew(url.removeprefix("crypto+")):
                    raise
                return self._read(url, options)
        except (OSError, ValueError, av.FFmpegError) as error:
            cause = "it cannot be decrypted" if isinstance(error, av.FFmpegError) else error
            self._failure = self._failure or f"a part of the playlist is missing ({cause})"
            return io.BytesIO()

    def _read(self, url: str, options: dict[str, str]) -> IO[bytes]:
        plain, stop = url.removeprefix("crypto+"), int(options["end_offset"]) if "end_offset" in options else None
        with self._download(self._renewed.get(plain, plain), int(options.get("offset", 0)), stop) as download:
            data = read_stream(download).getvalue()
        if plain != url:
            return _decrypted(data, options)
        if b"#EXTM3U" in data[:10]:
            self._text = _absolute(data, download.led_to)
            return io.BytesIO(self._text.encode())
        if len(data) != KEY_BYTES and re.match(rb"\s*(<|{|$)", data):
            raise ValueError("the server sent a page or nothing in its place")
        return io.BytesIO(data)

    def _renew(self, url: str) -> bool:
        """Signed addresses expire. Ask for the list again from the start, and return whether that changes `url`."""
        if not self._text:
            return False
        before, again = self._renewed.get(url, url), _Playlist(self._first)
        with suppress(OSError, ValueError), self._download(self._first.url) as download:
            old, new = re.findall(_URI, self._text), re.findall(_URI, again._choose(download, download))
            if url == self._url:
                self._renewed[url] = again._url
            elif re.sub(_URI, "", again._text) == re.sub(_URI, "", self._text):  # The same segments, in their order.
                self._renewed |= zip(old, new, strict=True)
        return self._renewed.get(url, url) != before


def _absolute(playlist: bytes, base: str) -> str:
    """With whole addresses in it, as FFmpeg does not know where it was redirected to."""
    text = playlist.decode("utf-8-sig", "replace")
    try:
        return re.sub(_URI, lambda uri: quote(urljoin(base, uri[0]), punctuation), text)
    except ValueError:  # Its words quote a part of the address.
        pass
    raise ValueError("a playlist holds a malformed address")


def _quality(attributes: str) -> tuple[int, int]:
    """A rendition's pixels, then its bits a second."""
    size = re.search(r"RESOLUTION=([0-9]+)x([0-9]+)", attributes)
    rate = re.search(r"(?<![\w-])BANDWIDTH=([0-9]+)", attributes)
    return int(size[1]) * int(size[2]) if size else 0, int(rate[1]) if rate else 0


def _decrypted(segment: bytes, options: dict[str, str]) -> IO[bytes]:
    """AES-128, which FFmpeg undoes only for what it opens itself."""
    with tempfile.TemporaryDirectory() as folder:
        with open(path := f"{folder}/segment", "wb") as file:
            file.write(segment)
        secrets = {key: options[key] for key in ("key", "iv")}
        with av.open(f"crypto:file:{path}", "r", "data", container_options=secrets) as plain:
            return io.BytesIO(b"".join(map(bytes, plain.demux())))
