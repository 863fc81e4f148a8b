"""Finding and downloading models. The publisher is played by a server on the loopback address."""

import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from npyolo import hub
from npyolo.hub import find_model
from npyolo.web import client
from tests.convert.checkpoints import network, write_pt

PUBLISHER = hub.RELEASE_URL


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if self.path.startswith("/release/"):  # As GitHub does.
            self.reply(b"", status=302, Location="/storage")
        else:
            self.server.answer(self, self.server.model)

    def reply(self, body, status=200, **headers):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        """Keep standard error for the progress bar."""


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    """Every test has it, so that none can reach the real publisher."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.answer, server.finished = [], Handler.reply, threading.Event()
        server.model = write_pt(tmp_path, network()).read_bytes()
        server.folder = tmp_path / "cache" / "models"
        monkeypatch.setattr(hub, "RELEASE_URL", f"http://127.0.0.1:{server.server_port}/release")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("NPYOLO_MODELS", str(server.folder))
        monkeypatch.chdir(tmp_path)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.finished.set()
        server.shutdown()


def test_the_publishers_address():
    assert PUBLISHER == "https://github.com/ultralytics/assets/releases/download/v8.4.0"


@pytest.mark.parametrize("name", ["yolov8n.pt", "yolo11x-obb.pt", "yolo26n-seg.pt", "yolov5nu.pt"])
def test_an_official_name_is_downloaded_once(server, capsys, name):
    assert find_model(name) == find_model(name.removesuffix(".pt")) == server.folder / name
    assert server.requests == [f"/release/{name}", "/storage"]
    assert [path.read_bytes() for path in server.folder.iterdir()] == [server.model]
    out, err = capsys.readouterr()
    assert out == "" and "100%" in err and "AGPL-3.0" in err


def test_a_local_file_and_a_bundle_come_first(server):
    Path("yolov8n.pt").touch()
    Path("bundle").mkdir()
    with pytest.raises(FileNotFoundError, match=r"no model\.npz"):
        find_model("bundle")
    Path("bundle/model.npz").touch()
    assert (find_model("yolov8n.pt"), find_model(Path("bundle"))) == (Path("yolov8n.pt"), Path("bundle/model.npz"))
    assert not server.requests


def test_the_models_folder_serves_any_bare_name(server):
    server.folder.mkdir(parents=True)
    (server.folder / "mine.pt").touch()
    assert find_model("mine.pt") == server.folder / "mine.pt"


@pytest.mark.parametrize("name", ["", "mine.pt", "yolov8q.pt", "./yolov8n.pt", "runs/yolov8n.pt", "yolov8n.pt\n"])
def test_nothing_else_is_downloaded(server, name):
    with pytest.raises(FileNotFoundError, match="no model file"):
        find_model(name)
    assert not server.requests and not server.folder.exists()


def stall(handler, model):
    handler.reply(model[:100], **{"Content-Length": len(model)})
    handler.server.finished.wait(30)


@pytest.mark.parametrize(
    "answer, cause",
    [
        (lambda handler, model: handler.reply(b"", status=404), "Not Found"),
        (lambda handler, model: handler.reply(model[:100], **{"Content-Length": len(model)}), "broke off"),
        (lambda handler, model: handler.reply(model[:100], **{"Content-Length": None}), "truncated"),
        (lambda handler, model: handler.reply(b"ff\r\nab", **{"Transfer-Encoding": "chunked"}), "broke off"),
        (lambda handler, model: handler.reply(b"<html>Please log in</html>"), "HTML page"),
        (lambda handler, model: handler.reply(model * 10), "more than"),
        (stall, "no answer in time"),
    ],
)
def test_a_broken_download_leaves_nothing(server, monkeypatch, answer, cause):
    server.answer = answer
    monkeypatch.setattr(hub, "MAX_DOWNLOAD", 2 * len(server.model))
    if answer is stall:
        monkeypatch.setattr(client, "TIMEOUT", 0.3)
    with pytest.raises(OSError, match=cause):
        find_model("yolov8n.pt")
    assert not list(server.folder.iterdir())


def test_with_no_network_the_error_gives_the_address_and_the_folder(server, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setattr(hub, "RELEASE_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(OSError, match="cannot download") as error:
            find_model("yolov8n.pt")
    assert f"{hub.RELEASE_URL}/yolov8n.pt" in str(error.value) and str(server.folder) in str(error.value)


@pytest.mark.parametrize(
    "platform, variable, cache",
    [("linux", "XDG_CACHE_HOME", ""), ("win32", "LOCALAPPDATA", ""), ("linux", "HOME", ".cache")],
)
def test_the_default_folder_is_in_the_users_cache(tmp_path, monkeypatch, platform, variable, cache):
    monkeypatch.delenv("NPYOLO_MODELS")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    monkeypatch.setenv(variable, str(tmp_path))
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", platform)
        folder = hub.models_folder()
    assert folder == tmp_path / cache / "npyolo" / "models"
