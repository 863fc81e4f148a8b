"""HLS: a list of segments on a web server, which may still be growing."""

import io
import re
import tempfile
from contextlib import suppress
from string import punctuation
from typing import IO, Any
from urllib.parse import quote, urljoin

import av

from npyolo.media.incoming import Incoming
from npyolo.media.pictures import read_stream
from npyolo.media.video.opening import OFFLINE, Opened, open_container
from npyolo.web.client import Download

KEY_BYTES = 16
HEAD_START = 4  # Segments: FFmpeg starts three before a live playlist's end, and one more may come at any time.
HLS = {"http_persistent": "0", "http_multiple": "0", "extension_picky": "0", **OFFLINE}  # A segment may have any name.
_URI = r'(?m)^[^#\s](?:.*\S)?|(?<=URI=")[^"]+'


class Playlist:
    """Fetches the lists, keys and segments that FFmpeg's HLS reader asks for, and keeps the first failure.

    FFmpeg is given one list of segments, never a master list: it would fetch every rendition of that.
    """

    def __init__(self, first: Download) -> None:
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

    def _choose(self, download: Download, body: io.RawIOBase) -> str:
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
        with Download(
            self._first.site, self._renewed.get(plain, plain), int(options.get("offset", 0)), stop
        ) as download:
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
        before, again = self._renewed.get(url, url), Playlist(self._first)
        with suppress(OSError, ValueError), Download(self._first.site, self._first.url) as download:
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
