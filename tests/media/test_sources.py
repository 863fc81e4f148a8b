import base64
import io
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from npyolo.media.listing import is_video_file
from npyolo.media.sources import Frames


def png(shade):
    file = io.BytesIO()
    Image.new("L", (6, 5), shade).save(file, "PNG")
    return file.getvalue()


def put(path, shade):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(png(shade))
    return path


def shades(source, **options):
    return [int(frame.image[0, 0, 0]) for frame in Frames(source, **options)]


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_folder_is_sorted_and_skips_what_is_no_picture():
    for shade, name in enumerate(["a.JPG", "b.png", "no suffix", "照片.webp"]):
        put(f"p/{name}", shade)
    for name in (".hidden.jpg", "._a.JPG", "deeper/c.jpg", "folder.jpg/d.jpg", "a.JPG.bak"):
        put(f"p/{name}", 99)
    for name in ("labels.txt", "Thumbs.db", "LICENSE"):
        Path("p", name).write_text("BMW 3 0.5")
    source = Frames("p")
    assert source.total == len(source.files) == 4
    assert shades("p") == [0, 1, 2, 3]


def test_a_path_that_exists_is_no_pattern():
    put("a1.png", 1), put("a[1].png", 2), put("set [1]/b.png", 3), put("set 1/b.png", 4), put("0", 5)
    assert shades(["a[1].png", "a[12].png", "set [1]", "set [1]/*.png", "0"]) == [2, 1, 3, 3, 5]


def test_patterns_and_the_home_folder(tmp_path, monkeypatch):
    put("p/a.png", 1), put("p/q/b.png", 2), put("p/.c.png", 3), Path("p/notes.txt").touch()
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    assert shades("p/*") == shades("~/p") == shades(tmp_path / "p" / "?.png") == [1]
    assert shades("**/*.png") == [1, 2]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_a_list_file_as_windows_saves_it(tmp_path, encoding):
    put("set/p/b.png", 1), put("set/a.png", 2), put("a.png", 99), put("here.png", 3), put("set/all/c.png", 4)
    lines = ["p\\b.png", "", " ./a.png ", f'"{tmp_path / "here.png"}"', "here.png", "all"]
    Path("set/list.txt").write_bytes("\r\n".join(lines).encode(encoding))
    assert shades("set/list.txt") == [1, 2, 3, 3, 4]


def test_contents_beat_the_suffix():
    assert shades([put("a.txt", 1), put("a.mp4", 2), put("a.gif", 3)]) == [1, 2, 3]
    Image.new("L", (4, 4), 0).save("moving.gif", save_all=True, append_images=[Image.new("L", (4, 4), 255)])
    Image.new("L", (4, 4), 0).save("still.gif")
    assert is_video_file("moving.gif") and not is_video_file("still.gif")


def test_a_mixed_list_keeps_its_order_and_names():
    array = np.full((5, 6, 3), 3, np.uint8)
    with put("b.png", 2).open("rb") as file, Image.open(put("c.png", 6)) as image:
        found = list(Frames([put("a.png", 1), file, array, png(4), Image.new("L", (2, 2), 5), image]))
    assert [frame.image[0, 0, 0] for frame in found] == [1, 2, 3, 4, 5, 6]
    assert [frame.path for frame in found] == ["a.png", "b.png", "image2.jpg", "image3.jpg", "image4.jpg", "c.png"]


def test_a_file_url_is_a_path():
    path = put("照片 1.png", 7).resolve()
    assert [(frame.path, frame.video) for frame in Frames(path.as_uri())] == [(str(path), None)]


def test_a_stack_of_arrays_is_a_batch():
    assert shades(np.arange(3, dtype=np.uint8).reshape(3, 1, 1, 1) * np.ones((5, 6, 3), np.uint8)) == [0, 1, 2]


class Camera:
    """It refills one buffer, for ever."""

    def __init__(self):
        self.buffer = np.empty((5, 6, 3), np.uint8)

    def __iter__(self):
        return map(self.__getitem__, range(10**9))

    def __getitem__(self, shade):
        assert shade < 3, "it is read ahead"
        self.buffer[:] = shade
        return self.buffer


class Indexed:
    """Like a torch Dataset, it has no __iter__."""

    __init__, __getitem__ = Camera.__init__, Camera.__getitem__

    def __len__(self):
        return 10**9


@pytest.mark.parametrize(
    "make", [Camera, Indexed, lambda: iter(Camera()), lambda: [Camera()], lambda: ([x] for x in Camera())]
)
def test_any_iterable_is_read_lazily_and_may_refill_its_buffer(make):
    source = Frames(make())
    assert source.total is None
    assert [frame.image[0, 0, 0] for frame in [next(source), next(source)]] == [0, 1]


@pytest.mark.parametrize(
    "source, error, cause",
    [
        ("missing.jpg", FileNotFoundError, "no such file or folder: missing.jpg"),
        ("", FileNotFoundError, "''"),
        ("*.jpg", FileNotFoundError, "no pictures or videos match"),
        (".", FileNotFoundError, "in the folder"),
        ("empty.txt", ValueError, "empty"),
        ("latin.txt", ValueError, "UTF-8"),
        (set(), ValueError, "empty"),
        ([], ValueError, "empty"),
        ([[0, 1], [2, 3]], TypeError, "np.array"),
        (None, TypeError, "None"),
        (True, TypeError, "bool"),
        ({"a": 1}, TypeError, "dict"),
        (np.zeros((1, 3, 32, 32), np.uint8), ValueError, "channels first"),
        (np.zeros((0, 32, 32, 3), np.uint8), ValueError, "empty"),
    ],
)
def test_a_source_without_pictures_is_an_error(source, error, cause):
    Path("empty.txt").write_text("\n")
    Path("latin.txt").write_text("café.jpg", "latin-1")
    with pytest.raises(error, match=cause):
        shades(source)


def test_an_unknown_channel_order_is_an_error():
    with pytest.raises(ValueError, match="channels"):
        Frames(put("a.png", 1), channels="gbr")


def test_on_error_hears_of_each_unreadable_input_and_the_rest_are_read():
    put("p/a.png", 1), put("p/c.png", 2), Path("p/b.png").write_bytes(png(9)[:45])
    Path("list.txt").write_text("gone.png\np/a.png")
    heard = []
    assert shades(["p", "missing.png", "list.txt"], on_error=lambda path, error: heard.append(path)) == [1, 2, 1]
    assert sorted(heard) == ["gone.png", "missing.png", str(Path("p/b.png"))]
    with pytest.raises(ValueError, match=r"b\.png"):
        shades("p")


class Site(BaseHTTPRequestHandler):
    def do_GET(self):
        logged_in = self.headers["Authorization"] == "Basic " + base64.b64encode(b"me:p@ss").decode()
        status, content_type, body = {
            "/a%20%E7%8C%AB.png?size=1": (200, "image/png", png(1)),
            "/snapshot": (200, "application/octet-stream", png(2)),
            "/moved": (302, "text/html", b""),
            "/private.png": (200 if logged_in else 401, "image/png", png(3)),
            "/page": (200, "text/html", b"<html>"),
            "/cut.png": (200, "image/png", png(1)[:45]),
        }.get(self.path, (404, "text/html", b""))
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Location", "/snapshot")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture
def host(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Site) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_pictures_from_urls(host):
    assert shades([f"http://{host}/a 猫.png?size=1", f"http://{host}/snapshot", f"http://{host}/moved"]) == [1, 2, 2]
    for password in ("p@ss", "p%40ss"):
        [frame] = Frames(f"http://me:{password}@{host}/private.png")
        assert frame.image[0, 0, 0] == 3 and frame.path == f"http://{host}/private.png"
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    "page, cause", [("private.png", "401"), ("gone.png", "404"), ("page", "text/html"), ("cut.png", "truncated")]
)
def test_a_failed_download_names_the_cause_and_not_the_password(host, page, cause):
    with pytest.raises((OSError, ValueError), match=f"{host}{f'/{page}' * ('.' in page)}: .*{cause}") as error:
        shades(f"http://me:hunter2@{host}/{page}")
    assert "hunter2" not in str(error.value)


def test_an_array_of_paths_is_a_list_of_paths(tmp_path):
    paths = [str(tmp_path / name) for name in ("a.png", "b.png")]
    for path in paths:
        Image.new("RGB", (4, 4)).save(path)
    assert [frame.path for frame in Frames(np.array(paths))] == paths
