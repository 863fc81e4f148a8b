"""Reading from http and https servers, for pictures and video alike.

FFmpeg's own client will not do: it cannot tell a download that broke off from one that ended, passes over a
playlist's failed segments, and checks no certificate for them.
"""

import base64
import gzip
import io
import os
import re
import zlib
from http.client import HTTPException, HTTPResponse, IncompleteRead, InvalidURL, responses
from urllib import parse, request
from urllib.error import HTTPError

from npyolo.web import tls
from npyolo.web.address import Address

TIMEOUT = 30.0  # Seconds that a server may stay silent before it is known to send video.
HEAD_BYTES = 64
TAIL_BYTES = 1 << 16
NEAR = 1 << 18  # Bytes that are read and dropped sooner than a new request is answered.


class Site:
    """Makes the requests for one address, and for whatever its playlist names. Only its own host gets the login."""

    def __init__(self, address: Address, timeout: float = TIMEOUT) -> None:
        self.address, self.timeout = address, timeout
        self._login = self._origin = ""
        self._sends_basic = address.scheme == "https"  # In the clear, only once the server has asked for no digest.
        self._passwords = request.HTTPPasswordMgrWithDefaultRealm()
        self._opener = request.build_opener(
            request.HTTPSHandler(context=tls.context()),
            request.HTTPCookieProcessor(),
            request.HTTPDigestAuthHandler(self._passwords),
        )

    def open(self, url: str, start: int = 0, stop: int | None = None) -> HTTPResponse:
        """Ask for those bytes. An OSError says why not, and quotes no part of the address."""
        try:
            return self._open(self._without_login(url), f"bytes={start}-{'' if stop is None else stop - 1}")
        except HTTPError as error:
            error.close()
            reason = f"the server answers {error.code} {responses.get(error.code, '')}".strip()
        except (InvalidURL, ValueError):
            reason = "the address is malformed: in a password, write @ / ? and # as %40 %2F %3F and %23"
        except OSError as error:
            reason = explain(error)
        except HTTPException:
            reason = "the server does not speak HTTP"
        raise OSError(reason)  # Out here it has no context, which could hold the address.

    def _without_login(self, url: str) -> str:
        """As a browser would send it, with spaces and other scripts escaped."""
        parts = parse.urlsplit(url)
        if parts.scheme not in ("http", "https"):
            raise ValueError
        login, _, host = parts.netloc.rpartition("@")
        if login:
            self._login, self._origin = login, f"{parts.scheme}://{host}/"
            user, _, password = login.partition(":")
            self._passwords.add_password(None, self._origin, parse.unquote(user), parse.unquote(password))
        path, query = (parse.quote(part, safe="%/:=&?~+!$,;'@()*[]") for part in (parts.path, parts.query))
        return parse.urlunsplit((parts.scheme, host, path or "/", query, ""))

    def _open(self, url: str, span: str) -> HTTPResponse:
        asking = request.Request(url, headers={"User-Agent": "npyolo", "Range": span})
        has_login = bool(self._login) and url.startswith(self._origin)
        if has_login and self._sends_basic:
            secret = base64.b64encode(parse.unquote_to_bytes(self._login)).decode()
            asking.add_unredirected_header("Authorization", f"Basic {secret}")
        try:
            response: HTTPResponse = self._opener.open(asking, timeout=self.timeout)
        except HTTPError as error:
            wants_digest = "digest" in str(error.headers.get_all("WWW-Authenticate")).lower()
            if not has_login or self._sends_basic or wants_digest or error.code not in (401, 403, 404):
                raise
            error.close()
            self._sends_basic = True
            return self._open(url, span)
        return response


def explain(error: Exception) -> str:
    cause = getattr(error, "reason", error)
    if isinstance(cause, TimeoutError):
        return "no answer in time"
    return "the connection broke off" if isinstance(error, IncompleteRead) else str(cause)


class Download(io.RawIOBase):
    """What a server sends, as a file that can seek if the server has ranges.

    FFmpeg calls `read`, which therefore never raises: it ends early, and `failure` then says why.
    """

    def __init__(self, site: Site, url: str, start: int = 0, stop: int | None = None) -> None:
        self._site, self._stop = site, stop
        self._response = site.open(url, start, stop)
        self.name = self._response.url  # After any redirection. It may hold secrets.
        self.kind = self._response.headers.get_content_type()
        total = re.fullmatch(r"bytes [0-9]+-[0-9]+/([0-9]+)", self._response.headers.get("Content-Range", ""))
        self._has_ranges = self._response.status == 206 and total is not None
        self.size = int(total[1]) if total and self._has_ranges else self._response.length
        self._unpacked = None
        if self._response.headers.get("Content-Encoding") == "gzip":
            self._unpacked, self._has_ranges, self.size = gzip.GzipFile(fileobj=self._response), False, None
        self.failure, self._failed_at = "", -1
        self.tail = b""  # The last bytes that arrived.
        self._place, self._arrived = start, start if self._response.status == 206 else 0
        self._unread = b""
        self.head = self.peek(HEAD_BYTES)

    def peek(self, count: int) -> bytes:
        """The next bytes, which stay unread."""
        data = b""
        while len(data) < count and (more := self.read(count - len(data))):
            data += more
        self._unread, self._place = data + self._unread, self._place - len(data)
        return data

    def read(self, size: int = -1) -> bytes:
        """What has arrived, up to `size`, waiting only if that is nothing."""
        if size < 0:
            return self.readall()
        if self._stop is not None:
            size = min(size, self._stop - self._place)
        if self._unread:
            data, self._unread = self._unread[:size], self._unread[size:]
        else:
            data = self._receive(size) if size > 0 and self._place != self._failed_at else b""
        self._place += len(data)
        return data

    def _receive(self, size: int) -> bytes:
        if self.size is not None and self._place >= self.size:
            return b""
        try:
            near = 0 <= self._place - self._arrived <= NEAR or not self._has_ranges
            data = self._next(size) if near else b""
            if not data and self._has_ranges:  # Also after a server has hung up on a slow reader.
                self._response.close()
                self._response, self._arrived = self._site.open(self.name, self._place, self._stop), self._place
                data = self._next(size) if self._response.status == 206 else b""
            if not data and self.size is not None:
                raise IncompleteRead(b"")
        except (OSError, HTTPException, EOFError, zlib.error) as error:
            self.failure, self._failed_at = explain(error), self._place
            return b""
        if self._place < self._failed_at < self._place + len(data):
            self.failure, self._failed_at = "", -1
        return data

    def _next(self, size: int) -> bytes:
        """From the open response, after dropping what lies before our place."""
        while data := (self._unpacked or self._response).read1(
            size if self._arrived == self._place else self._place - self._arrived
        ):
            self._arrived += len(data)
            self.tail = (self.tail + data)[-TAIL_BYTES:]
            if self._arrived > self._place:
                break
        return data

    def set_timeout(self, seconds: float) -> None:
        self._site.timeout = seconds
        if self._response.fp:
            self._response.fp.raw._sock.settimeout(seconds)  # type: ignore[attr-defined]

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._has_ranges

    def tell(self) -> int:
        return self._place

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._place, self._unread = offset + (0, self._place, self.size or 0)[whence], b""
        return self._place

    def close(self) -> None:
        if hasattr(self, "_response"):
            self._response.close()
        super().close()
