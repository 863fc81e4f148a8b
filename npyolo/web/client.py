"""Reading from http and https servers with requests: pictures, video and models alike.

FFmpeg's own client will not do: it cannot tell a download that broke off from one that ended, passes over a
playlist's failed segments, and checks no certificate for them.
"""

import io
import logging
import os
import re
import ssl
from contextlib import suppress
from contextvars import ContextVar
from functools import lru_cache
from http.client import HTTPException, responses
from typing import Any
from urllib.parse import unquote, unquote_to_bytes, urljoin

try:
    import requests
    import urllib3
    from requests.adapters import HTTPAdapter
    from requests.auth import HTTPBasicAuth, HTTPDigestAuth

    urllib3.HTTPResponse.read1  # noqa: B018  Before this method, a camera's frame could wait for the next.
except (ImportError, AttributeError):
    raise ModuleNotFoundError("a web address needs requests: pip install --upgrade requests urllib3") from None

TIMEOUT = 30.0  # Seconds that a server may stay silent before it is known to send video.
NEAR = 1 << 18  # Bytes that are read and dropped sooner than a new request is answered.
_DIGEST = r'(?i)\bdigest\s+(?:[\w*-]+\s*=\s*(?:"(?:\\.|[^"\\])*"|[^,"\s]+)[,\s]*)+'  # One challenge among several.
_UNKNOWN_ALGORITHM = r'(?i)\balgorithm\s*=(?!\s*"?(md5|md5-sess|sha-256)"?(,|\s|$))'

# urllib3 logs whole addresses. Its records of our requests are dropped, and those of the program's own stay.
_is_ours = ContextVar("is_ours", default=False)
for _name in ("connection", "connectionpool"):
    logging.getLogger(f"urllib3.{_name}").addFilter(lambda record: not _is_ours.get())


class _Login(HTTPDigestAuth):
    """requests' Digest takes all of a server's challenges for one, so it is shown only the first that it can answer."""

    def __init__(self, login: str, sends_basic: bool) -> None:
        user, _, password = login.partition(":")
        super().__init__(unquote(user), unquote(password))
        self._basic = HTTPBasicAuth(unquote_to_bytes(user), unquote_to_bytes(password))
        self.sends_basic, self.wants_digest = sends_basic, False

    def __call__(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        super().__call__(self._basic(request) if self.sends_basic else request)  # type: ignore[no-untyped-call]
        return request

    def handle_401(self, response: Any, **options: Any) -> Any:  # type: ignore[override]
        offered = response.headers.pop("WWW-Authenticate", "")
        digests = re.findall(_DIGEST, offered) if response.status_code >= 400 else []
        for digest in digests:
            if "realm=" in digest and "nonce=" in digest and not re.search(_UNKNOWN_ALGORITHM, digest):
                response.headers["WWW-Authenticate"] = digest.replace("auth-int, ", "").rstrip(", ")
                self.sends_basic, self.wants_digest = False, True
                return super().handle_401(_without_page(response), **options)  # type: ignore[no-untyped-call]
        self.wants_digest |= bool(digests) and "basic" not in offered.lower()
        return response


class _Adapter(HTTPAdapter):
    def cert_verify(self, conn: Any, url: str, verify: Any, cert: Any) -> None:
        """By itself, requests would trust neither the system's authorities nor SSL_CERT_FILE."""
        if url.lower().startswith("https"):
            conn.conn_kw["ssl_context"] = _trusting(os.environ.get("SSL_CERT_FILE"))


@lru_cache(1)
def _trusting(own_file: str | None) -> ssl.SSLContext:
    context = ssl.create_default_context()  # It reads `own_file` from the environment.
    context.load_verify_locations(requests.utils.DEFAULT_CA_BUNDLE_PATH)  # Python for macOS brings no authorities.
    return context


class Site(requests.Session):
    """Makes the requests for one address and whatever that leads to. A login goes to its own server and to no other."""

    def __init__(self, timeout: float = TIMEOUT) -> None:
        super().__init__()
        self.timeout = timeout
        self._logins: dict[str, _Login] = {}  # By their server's root.
        self.auth = self._log_in
        self.headers.update({"User-Agent": "npyolo", "Accept-Encoding": "identity", "Connection": "close"})
        self.mount("https://", _Adapter())

    def fetch(self, url: str, start: int = 0, stop: int | None = None) -> requests.Response:
        """Ask for those bytes. An OSError says why not, and quotes no part of the address."""
        span = {"Range": f"bytes={start}-{'' if stop is None else stop - 1}"}
        self.close()  # A server may hang up on an idle connection at any moment, so none is used twice.
        token = _is_ours.set(True)
        try:
            response = self.get(self._take_login(url), headers=span, stream=True, timeout=self.timeout)
            login = self._login_for(response.url)
            if response.status_code in (401, 403, 404) and login and not (login.sends_basic or login.wants_digest):
                login.sends_basic = True  # Over http only now, as it shows the password to all who listen.
                response = self.get(response.url, headers=span, stream=True, timeout=self.timeout)
            if response.status_code < 300:
                return response
            reason = f"the server answers {response.status_code} {responses.get(response.status_code, '')}".strip()
        except (OSError, ValueError, urllib3.exceptions.HTTPError) as error:
            reason = _explain(error)
        finally:
            _is_ours.reset(token)
        raise OSError(reason)  # Out here it has no context, which would hold the address.

    def rebuild_auth(self, prepared_request: requests.PreparedRequest, response: requests.Response) -> None:
        """requests calls this at each redirection."""
        prepared_request.url = self._take_login(str(prepared_request.url))
        self._log_in(prepared_request)

    def _take_login(self, url: str) -> str:
        """Keep the address's login for its server, and return the address without it."""
        if found := re.match(r"(\w+://)([^/?#]*)@", url):
            url = found[1] + url[found.end() :]
            self._logins.setdefault(urljoin(url, "/"), _Login(found[2], sends_basic=found[1].lower() == "https://"))
        return url

    def _login_for(self, url: str) -> _Login | None:
        for root, login in self._logins.items():
            if not self.should_strip_auth(root, url):  # type: ignore[no-untyped-call]
                return login
        return None

    def _log_in(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers.pop("Authorization", None)
        request.hooks = {"response": []}  # Those of the server before must not answer this one's challenge.
        if login := self._login_for(str(request.url)):
            login(request)
        request.hooks["response"].append(_without_page)
        return request


def _without_page(response: requests.Response, **_: Any) -> requests.Response:
    """Close a redirection or a refusal. requests would read its body to the end, which may never come."""
    if response.status_code >= 300:
        response.close()
    return response


def _explain(error: BaseException) -> str:
    """The cause. The words of requests and urllib3 hold the address, and those of the system under them do not."""
    if isinstance(error, requests.TooManyRedirects):
        return "the server redirects in a circle"
    if isinstance(error, requests.exceptions.InvalidSchema):
        return "it leads to an address that is not http or https"
    if isinstance(error, ValueError) and not isinstance(error, ssl.SSLError):
        return "the address is malformed"
    if isinstance(error, TimeoutError):
        return "no answer in time"
    if isinstance(error, OSError) and not isinstance(error, requests.RequestException):
        return error.strerror or str(error)
    if isinstance(error, HTTPException):
        return "the server does not speak HTTP"
    cause = error.__cause__ or error.__context__
    return _explain(cause) if cause else "the connection failed"


class Download(io.RawIOBase):
    """What a server sends, as a file. It can seek if the server has ranges, as most MP4s need before any frame."""

    def __init__(self, site: Site, url: str, start: int = 0, stop: int | None = None) -> None:
        self.site, self.url, self._stop = site, url, stop
        self._response = site.fetch(url, start, stop)
        headers = self._response.headers
        self.led_to = self._response.url  # After any redirection.
        self.kind = headers.get("Content-Type", "").partition(";")[0].strip().lower()
        is_packed = headers.get("Content-Encoding", "identity") != "identity"
        self._whole = None if is_packed else _whole_size(self._response)
        self._place, self._arrived = start, start if self._response.status_code == 206 else 0
        length = None if is_packed else self._response.raw.length_remaining
        self.size: int | None = self._whole or (None if length is None else self._arrived + length)

    def read(self, size: int = -1) -> bytes:
        """What has arrived, up to `size`, waiting only if that is nothing."""
        if size < 0:
            return self.readall()
        size = min([size, *(end - self._place for end in (self.size, self._stop) if end is not None)])
        if size <= 0:
            return b""
        if not self.seekable():
            return self._next(size)
        if 0 <= self._place - self._arrived <= NEAR:
            with suppress(OSError):  # A server may hang up on a slow reader.
                return self._next(size)
        self._ask_again()
        return self._next(size)

    def _ask_again(self) -> None:
        """From our place on. Where the redirection has expired, a new one must lead to a file of the same size."""
        self._response.close()
        self._arrived = self._place
        with suppress(OSError):
            self._response = self.site.fetch(self.led_to, self._place, self._stop)
            if _whole_size(self._response):
                return
            self._response.close()
        self._response = self.site.fetch(self.url, self._place, self._stop)
        if _whole_size(self._response) != self._whole:
            self._response.close()
            raise OSError("the server no longer sends the same file")
        self.led_to = self._response.url

    def _next(self, size: int) -> bytes:
        """From the open response, after dropping what lies before our place."""
        reason = "the connection broke off"
        try:
            while data := self._response.raw.read1(min(self._place - self._arrived, NEAR) or size, decode_content=True):
                self._arrived += len(data)
                if self._arrived > self._place:
                    self._place = self._arrived
                    return bytes(data)
            if self.size is None:
                return b""
        except urllib3.exceptions.HTTPError as error:
            reason = "no answer in time" if isinstance(error, urllib3.exceptions.TimeoutError) else reason
        raise OSError(reason)

    def set_timeout(self, seconds: float) -> None:
        self.site.timeout = seconds
        raw: Any = self._response.raw
        if raw._fp.fp:  # urllib3 has no way to change the timeout of an open response.
            raw._fp.fp.raw._sock.settimeout(seconds)

    def seekable(self) -> bool:
        return self._whole is not None

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._place = offset + (0, self._place, self.size or 0)[whence]
        return self._place

    def close(self) -> None:
        if hasattr(self, "_response"):
            self._response.close()
        super().close()


def _whole_size(response: requests.Response) -> int | None:
    """Of the file that the response is a range of."""
    found = re.fullmatch(r"bytes [0-9]+-[0-9]+/([0-9]+)", response.headers.get("Content-Range", ""))
    return int(found[1]) if found and response.status_code == 206 else None
