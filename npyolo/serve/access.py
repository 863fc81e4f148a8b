"""Who may ask: whoever has the key, or without one this computer's programs, but no web page in its browser."""

import hmac
from base64 import b64decode
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_address

from aiohttp import web


@dataclass(frozen=True)
class Access:
    host: str
    key: str = field(repr=False)

    def __post_init__(self) -> None:
        if not self.key and not _is_loopback(self.host):
            raise ValueError(f"--host {self.host!r} lets other computers in: set a secret key in NPYOLO_KEY first")

    def check_origin(self, request: web.Request) -> None:
        """A page can have its own name resolve to 127.0.0.1, but cannot choose the Host and Origin that are sent."""
        if self.key:
            return
        host = request.headers.get("Host", "")
        name, _, port = host.rpartition(":")
        is_own = _is_loopback((name if port.isdecimal() else host).strip("[]"))
        if not is_own or request.headers.get("Origin", f"http://{host}") != f"http://{host}":
            raise web.HTTPForbidden(text="this Host or Origin is not the server's own: to allow it, set NPYOLO_KEY")

    def admits(self, request: web.Request, api_key: bytes = b"") -> bool:
        """The key may be a form's `api_key`, a bearer token, or the password that a browser asks for."""
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        offered = _as_bytes(token.strip())
        if scheme.lower() == "basic":
            with suppress(ValueError):
                offered = b64decode(offered).partition(b":")[2]
        return not self.key or any(hmac.compare_digest(one, _as_bytes(self.key)) for one in (offered, api_key))

    def check_key(self, request: web.Request, api_key: bytes = b"") -> None:
        if not self.admits(request, api_key):
            challenge = {"WWW-Authenticate": 'Basic realm="npyolo", charset="UTF-8"'}
            raise web.HTTPUnauthorized(text="the key is missing or wrong", headers=challenge)


def _as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
