"""Video from a pipe or a web server: a file, a playlist, Motion JPEG, or a stream with no end."""

import tempfile
from contextlib import ExitStack
from typing import IO, Any

from npyolo.media.incoming import Incoming, connect
from npyolo.media.video.endings import Ends
from npyolo.media.video.opening import OFFLINE, Opened, open_container
from npyolo.web.address import Address

MAX_SPOOLED = 16 << 30  # Bytes of an MP4 that has to be stored before it can be read.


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
            from npyolo.media.video.playlist import Playlist  # A pipe needs no requests.

            opened = Playlist(incoming.file).open(incoming, timeout)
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
