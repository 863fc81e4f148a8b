"""Logins and redirections, against servers on loopback that check them by RFC 7616's formulas."""

import base64
import gzip
import hashlib
import logging
import socket
import subprocess
import sys
import traceback
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import parse_http_list, parse_keqv_list

import pytest

from npyolo.media.sources import Frames
from npyolo.web.client import Download, Site
from tests.media.servers import serving

BASIC = 'Basic realm="cam"'


def digest(algorithm, qop="auth"):
    return f'Digest realm="a, b", nonce="n=", qop="{qop}", algorithm={algorithm}'


class Guard(BaseHTTPRequestHandler):
    """Wants one of `server.challenges` met. /STATUS/TARGET then redirects, and any other path is echoed."""

    def log_message(self, *_):
        pass

    def do_GET(self):
        self.server.logins.append(login := self.headers.get("Authorization", ""))
        status, _, target = self.path[1:].partition("/")
        if login.startswith("Digest") and f'uri="{self.path}"' not in login:
            self.reply(400)
        elif self.server.challenges and not self.is_right(login):
            self.reply(401, *(("WWW-Authenticate", challenge) for challenge in self.server.challenges))
        elif status.isdecimal():
            self.reply(int(status), ("Location", target or self.path))
        elif status == "garbage":
            self.wfile.write(self.path.encode() + b"\r\n")
        elif status == "packed":
            self.reply(200, ("Content-Encoding", "gzip"), body=gzip.compress(b"plain" * 9999))
        else:
            self.reply(200, body=self.path.encode())

    def is_right(self, login):
        kind, _, fields = login.partition(" ")
        if kind != "Digest":
            return BASIC in self.server.challenges and fields == base64.b64encode("me:p@ß\\".encode()).decode()
        given = parse_keqv_list(parse_http_list(fields))

        def hashed(*parts):
            name = given["algorithm"].removesuffix("-sess").replace("-", "")
            return hashlib.new(name, ":".join(parts).encode()).hexdigest()

        secret = hashed("me", "a, b", "p@ß\\")
        secret = hashed(secret, "n=", given["cnonce"]) if given["algorithm"].endswith("-sess") else secret
        return given["response"] == hashed(secret, "n=", given["nc"], given["cnonce"], "auth", hashed("GET", self.path))

    def reply(self, status, *headers, body=b""):
        self.send_response(status)
        for header in (*headers, ("Content-Length", len(body))):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def guarded(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def start(*challenges):
        server = stack.enter_context(serving(ThreadingHTTPServer(("127.0.0.1", 0), Guard)))
        server.challenges, server.logins, server.host = challenges, [], f"127.0.0.1:{server.server_port}"
        server.url = f"http://me:p%40ß\\@{server.host}"
        return server

    with ExitStack() as stack:
        yield start


def get(url):
    with Download(Site(), url) as download:
        return download.read()


@pytest.mark.parametrize(
    "challenges",
    [
        [digest("MD5")],
        [digest("MD5-sess")],
        [digest("SHA-256", "auth-int, auth")],
        [digest("SHA-256"), digest("MD5")],
        [digest("SHA-512-256"), digest("MD5")],
        [BASIC, digest("MD5")],
        [f"{digest('MD5')}, {BASIC}, Negotiate"],
    ],
)
def test_a_server_that_offers_a_digest_never_sees_the_password(guarded, challenges):
    server = guarded(*challenges)
    assert get(f"{server.url}/a?b=1") == b"/a?b=1"
    with pytest.raises(OSError, match="401"):
        get(f"http://me:wrong@{server.host}/a")
    assert [login[:6] for login in server.logins] == ["", "Digest"] * 2  # Cameras lock after a few wrong tries.


@pytest.mark.parametrize("challenges", [[BASIC], ["Negotiate", BASIC], [digest("SHA-512-256"), BASIC]])
def test_basic_is_the_last_resort(guarded, challenges):
    assert get(f"{guarded(*challenges).url}/a") == b"/a"


@pytest.mark.parametrize("challenge", ["Bearer", "Digest", 'Digest realm="a"', digest("SHA-512-256")])
def test_a_challenge_that_cannot_be_met_is_a_refusal(guarded, challenge):
    with pytest.raises(OSError, match="401"):
        get(f"{guarded(challenge).url}/a")


@pytest.mark.parametrize("challenge", [BASIC, digest("SHA-256")])
@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_a_login_follows_within_its_server_and_to_no_other(guarded, challenge, status):
    home, other = guarded(challenge), guarded()
    for target in ("/a", f"//{home.host}/a", f"http://{home.host}/a", f"http://{other.host}/302/http://{home.host}/a"):
        assert get(f"{home.url}/{status}/{target}") == b"/a"
    other.challenges = [challenge]
    with pytest.raises(OSError, match="401"):
        get(f"{home.url}/{status}/http://{other.host}/a")
    assert set(other.logins) == {""}


def test_a_packed_answer_is_unpacked(guarded):
    assert get(f"{guarded().url}/packed") == b"plain" * 9999


@pytest.mark.parametrize(
    "url, cause",
    [
        ("http://me:SECRET@{host}/404/SECRET?k=SECRET", "404"),
        ("http://{host}/302/?SECRET", "in a circle"),
        ("http://{host}/302/file:///SECRET", "not http"),
        ("http://{host}/302/http://127.0.0.1:SECRET", "malformed"),
        ("http://{host}/302/http://{deaf}/SECRET", "refused"),
        ("http://{host}/garbage/SECRET", "does not speak HTTP"),
        ("https://me:SECRET@{host}/SECRET", "SSL"),
        ("http://127.0.0.1:SECRET/x@{host}/", "malformed. In a login, write"),
        ("http://{deaf}/SECRET@{host}/", "refused.* In a login, write"),
        ("rtsp://{deaf}/SECRET@{host}/", "In a login, write"),
        ("rtmp://{deaf}/live/SECRET", "cannot open rtmp://127.0.0.1"),
    ],
)
def test_a_failure_names_its_cause_and_no_secret(guarded, caplog, capfd, url, cause):
    caplog.set_level(logging.DEBUG)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = url.format(host=guarded().host, deaf=f"127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(OSError, match=cause) as caught:
            next(Frames(url))
    error, told = caught.value, caplog.text + "".join(capfd.readouterr())
    while error:
        error, told = error.__context__, told + repr(error) + "".join(traceback.format_exception(error))
    assert "SECRET" not in told


def test_requests_is_needed_only_for_an_address():
    code = (
        "import sys; sys.modules['requests'] = None\n"
        "import npyolo.model, npyolo.media.video.reader\n"
        "next(npyolo.media.sources.Frames('http://127.0.0.1:1/a.jpg'))"
    )
    said = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "a web address needs requests: pip install" in said
