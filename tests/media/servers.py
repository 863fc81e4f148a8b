"""Cameras on loopback: Motion JPEG over HTTP, and H.264 over RTSP. Each frame shows its number."""

import base64
import io
import re
import shutil
import socketserver
import ssl
import struct
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from queue import SimpleQueue

from PIL import Image

from tests.media.clips import av, numbered
from tests.needs import need

USER, PASSWORD = "admin", "hunter2"
DROP, FREEZE = "drop", "freeze"


class Camera(socketserver.ThreadingTCPServer):
    """Sends the frame numbers that `play` is given, `period` seconds apart. DROP hangs up; FREEZE falls silent."""

    def __init__(self, handler):
        self.closed = threading.Event()
        super().__init__(("127.0.0.1", 0), handler)
        self.script, self.period = SimpleQueue(), 0
        self.url = f"{handler.scheme}://{USER}:{PASSWORD}@127.0.0.1:{self.server_address[1]}/door"

    def play(self, *steps):
        for step in steps:
            self.script.put(step)

    def numbers(self):
        began = time.monotonic()
        for count, step in enumerate(iter(self.script.get, DROP)):
            time.sleep(max(began + count * self.period - time.monotonic(), 0))
            if step == FREEZE:
                self.closed.wait()
                return
            yield step

    def server_close(self):
        self.closed.set()
        super().server_close()


class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        with suppress(OSError):
            self.converse()

    def next_request(self):
        return b"".join(iter(lambda: self.rfile.readline().rstrip(b"\r\n") + b"\n", b"\n")).decode()

    @staticmethod
    def is_allowed(request):
        return base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode() in request

    def reply(self, *lines, body=b""):
        self.wfile.write("".join(f"{line}\r\n" for line in (*lines, "")).encode() + body)


class MotionJpeg(Handler):
    scheme = "http"

    def converse(self):
        if not self.is_allowed(self.next_request()):
            return self.reply("HTTP/1.0 401 Unauthorized", 'WWW-Authenticate: Basic realm="camera"')
        self.reply("HTTP/1.0 200 OK", "Content-Type: multipart/x-mixed-replace; boundary=frame")
        for number in self.server.numbers():
            Image.fromarray(numbered(number)).save(jpeg := io.BytesIO(), "JPEG")
            self.reply("--frame", "Content-Type: image/jpeg", f"Content-Length: {jpeg.tell()}", body=jpeg.getvalue())
            self.wfile.write(b"\r\n")


class Rtsp(Handler):
    scheme = "rtsp"
    description = b"v=0\r\ns=door\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:video\r\n"

    def converse(self):
        while request := self.next_request():
            sequence = re.search(r"CSeq: \d+", request)[0]
            ok = ("RTSP/1.0 200 OK", sequence, "Session: 1")
            if not self.is_allowed(request):
                self.reply("RTSP/1.0 401 Unauthorized", sequence, 'WWW-Authenticate: Basic realm="camera"')
            elif request.startswith("DESCRIBE"):
                self.reply(*ok, f"Content-Length: {len(self.description)}", body=self.description)
            else:
                self.reply(*ok, "Transport: RTP/AVP/TCP;unicast;interleaved=0-1")
                if request.startswith("PLAY"):
                    return self.send_frames()

    def send_frames(self):
        codec = av.CodecContext.create("libx264", "w")
        codec.width, codec.height, codec.pix_fmt, codec.time_base = 64, 48, "yuv420p", Fraction(1, 25)
        codec.options, codec.thread_count = {"tune": "zerolatency"}, 1
        sent = 0
        for index, number in enumerate(self.server.numbers()):
            frame = av.VideoFrame.from_ndarray(numbered(number), "bgr24")
            frame.pts = index
            units = re.split(b"\0?\0\0\1", bytes(codec.encode(frame)[0]))[1:]
            for unit in units:
                sent += 1
                packet = struct.pack("!BBHII", 0x80, 96 | (unit is units[-1]) << 7, sent, index * 3600, 1) + unit
                self.wfile.write(struct.pack("!cBH", b"$", 0, len(packet)) + packet)


class Files(ThreadingHTTPServer):
    """Serves a folder. `framing` is "ranges", "length", "chunks" or "close". Files in `cut` break off half way."""

    def __init__(self, folder, framing, cut=()):
        super().__init__(("127.0.0.1", 0), FileHandler)
        self.folder, self.framing, self.cut, self.asked = Path(folder), framing, cut, []
        self.url = f"http://127.0.0.1:{self.server_port}"


class FileHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def do_GET(self):
        name, framing, self.close_connection = self.path[1:].partition("?")[0], self.server.framing, True
        self.server.asked.append(name)
        if not (self.server.folder / name).exists():
            return self.send_error(404)
        data = (self.server.folder / name).read_bytes()
        size, start, stop = len(data), 0, len(data)
        self.send_response(206 if framing == "ranges" else 200)
        self.send_header("Content-Type", "video/any")
        if framing == "ranges":
            first, last = self.headers["Range"].removeprefix("bytes=").split("-")
            start, stop = int(first), int(last or size - 1) + 1
            self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{size}")
        if framing in ("ranges", "length"):
            self.send_header("Content-Length", stop - start)
        data = data[start : size // 376 * 188 if name in self.server.cut else stop]
        if framing == "chunks":
            self.send_header("Transfer-Encoding", "chunked")
            data = b"%x\r\n%s\r\n" % (len(data), data) + b"0\r\n\r\n" * (name not in self.server.cut)
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(data)


def secure(server, folder):
    """Put the server behind a new certificate for localhost, and return that file."""
    need(shutil.which("openssl"), "openssl")
    folder.mkdir(exist_ok=True)
    make = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=localhost -addext"
    subprocess.run([*make.split(), "subjectAltName=DNS:localhost"], cwd=folder, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "cert", folder / "key")
    server.socket = context.wrap_socket(server.socket, server_side=True)
    server.url = server.url.replace("://", "s://").replace("127.0.0.1", "localhost")
    return str(folder / "cert")


@contextmanager
def serving(server):
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    with server:
        try:
            yield server
        finally:
            server.shutdown()
