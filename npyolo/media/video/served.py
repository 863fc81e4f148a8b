"""Video from a web server: a file with or without ranges, a playlist, Motion JPEG, or a stream with no end."""

import io
import re
import tempfile
from contextlib import ExitStack
from string import punctuation
from typing import IO, Any
from urllib.parse import quote, urljoin

import av

from npyolo.media.pictures import read_stream
from npyolo.media.video.endings import Ends
from npyolo.media.video.opening import Opened, open_container
from npyolo.web.client import Download, Site

MAX_SPOOLED = 16 << 30  # Bytes of an MP4 that has to be stored before it can be read.
KEY_BYTES = 16
ENDLESS = 2**31 - 1, 2**32 - 1, 2**63 - 1  # The lengths that cameras state for want of one.
HEAD_START = 4  # Segments: FFmpeg starts three before a live playlist's end, and one more may come at any time.
OFFLINE = {"protocol_whitelist": "none"}  # Whatever the bytes say, FFmpeg itself connects to nothing.


def open_served(site: Site, timeout: float, download: Download | None = None) -> Opened:
    """`download` is the site's answer, if it has been asked already."""
    name = str(site.address)
    try:
        download = download or Download(site, site.address.url)
    except OSError as error:
        raise OSError(f"cannot open {name}: {error}") from None
    with ExitStack() as closing:
        closing.enter_context(download)
        is_playlist = download.head.lstrip(b"\xef\xbb\xbf").startswith(b"#EXTM3U")
        is_camera = download.kind.startswith("multipart/")
        has_size = download.size not in (None, *ENDLESS) and not is_camera
        # A link may die without a word: give it up in time to try another.
        download.set_timeout(timeout if has_size or is_playlist else timeout / 2)
        try:
            opened = _Playlist(site).open(download, timeout) if is_playlist else _open_body(download, name, closing)
        except ValueError:
            if download.failure:
                raise OSError(f"cannot read {name}: {download.failure} after {download.tell():,} bytes") from None
            raise
        opened.is_camera = is_camera
        opened.is_recording |= has_size and not is_playlist
        opened.closing = closing.pop_all()
    return opened


def _open_body(download: Download, name: str, closing: ExitStack) -> Opened:
    source: Any = download
    start = download.peek(4096) if download.head[4:8] in (b"ftyp", b"mdat", b"wide", b"free") else None
    if start and b"moov" not in start and not download.seekable():  # An MP4 whose index comes last.
        source = closing.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        _spool(download, source, name)
    opened = open_container(source, name, "mpjpeg" if download.kind.startswith("multipart/") else None, OFFLINE)
    in_fragments = b"mvex" in (start or b"")  # Its duration is then only that of the first.
    opened.is_recording = source is not download or ((opened.container.duration or 0) > 0 and not in_fragments)
    opened.may_be_recording, opened.failure = True, lambda: download.failure
    opened.ends = lambda: Ends(download.head, download.tail, download.size or download.tell())
    return opened


def _spool(download: Download, file: IO[bytes], name: str) -> None:
    while data := download.read(1 << 20):
        file.write(data)
        if max(file.tell(), download.size or 0) > MAX_SPOOLED:
            raise OSError(f"cannot read {name}: its server has no ranges, and the limit is {MAX_SPOOLED >> 30} GB then")
    file.seek(0)


class _Playlist:
    """Fetches the lists, keys and segments that FFmpeg's HLS reader asks for, and keeps the first failure."""

    def __init__(self, site: Site) -> None:
        self._site, self._failure = site, ""
        self._text = ""  # Of the latest list of segments.

    def open(self, download: Download, timeout: float) -> Opened:
        name, options = str(self._site.address), {"http_persistent": "0", "http_multiple": "0", **OFFLINE}
        try:
            opened = open_container(self._whole(download), name, "hls", options, io_open=self._fetch, timeout=timeout)
        except ValueError:
            if self._failure:
                raise OSError(f"cannot read {name}: {self._failure}") from None
            raise
        opened.is_recording, opened.failure = (opened.container.duration or 0) > 0, lambda: self._failure
        opened.has_ended = lambda: "#EXT-X-ENDLIST" in self._text
        opened.head_start = HEAD_START * max(
            map(float, re.findall(r"#EXTINF: *([0-9]+\.?[0-9]*)", self._text)), default=0
        )
        return opened

    def _fetch(self, url: str, flags: int, options: dict[str, str]) -> IO[bytes]:
        """FFmpeg calls this, so it never raises."""
        stop = int(options["end_offset"]) if "end_offset" in options else None
        try:
            with Download(self._site, url.removeprefix("crypto+"), int(options.get("offset", 0)), stop) as download:
                file = self._whole(download)
            if url.startswith("crypto+"):
                return _decrypted(file, options)
            if download.tell() != KEY_BYTES and re.match(rb"\s*(<|{|$)", download.head):
                raise ValueError("the server sent a page or nothing in its place")
            return file
        except (OSError, ValueError, av.FFmpegError) as error:
            cause = "it cannot be decrypted" if isinstance(error, av.FFmpegError) else error
            self._failure = self._failure or f"a part of the playlist is missing ({cause})"
            return io.BytesIO()

    def _whole(self, download: Download) -> IO[bytes]:
        """A list's addresses are made absolute, as FFmpeg does not know where it was redirected to."""
        file: Any = read_stream(download)
        if download.failure:
            raise OSError(download.failure)
        if b"#EXTM3U" in download.head[:10]:
            text, base = file.getvalue().decode("utf-8-sig", "replace"), download.name
            self._text = text if "#EXTINF" in text else self._text
            file = io.BytesIO(
                re.sub(
                    r'(?m)^[^#\s].*\S|(?<=URI=")[^"]+', lambda uri: quote(urljoin(base, uri[0]), punctuation), text
                ).encode()
            )
        file.name = download.name
        file.seek(0)
        return file  # type: ignore[no-any-return]


def _decrypted(segment: IO[bytes], options: dict[str, str]) -> IO[bytes]:
    """AES-128, which FFmpeg undoes only for what it opens itself."""
    with tempfile.TemporaryDirectory() as folder:
        with open(path := f"{folder}/segment", "wb") as file:
            file.write(segment.read())
        secrets = {key: options[key] for key in ("key", "iv")}
        with av.open(f"crypto:file:{path}", "r", "data", container_options=secrets) as plain:
            return io.BytesIO(b"".join(map(bytes, plain.demux())))
