"""`npyolo serve`, as its clients see it."""

import io
import json
import os
import re
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec

import pytest
import requests
from PIL import Image

from npyolo import Line
from npyolo.cli import main
from npyolo.demo import make_scene
from npyolo.drawing.style import Style
from npyolo.track.monitor import Monitor
from tests.browser import chromium
from tests.media.servers import PASSWORD
from tests.media.test_together import cameras, surroundings  # noqa: F401
from tests.model.scenes import SIZE, scene
from tests.needs import need
from tests.track.running import DOOR, FAR, WIDTH, Walk, hall, running, until
from tests.track.test_counting import frame

need(find_spec("aiohttp") and find_spec("deepstack"), "the serve extra and deepstack-python")
from deepstack.core import DeepstackException, DeepstackObject  # noqa: E402

from npyolo.serve import detection, server  # noqa: E402
from npyolo.serve.access import Access  # noqa: E402

DETECT, KEY = "/v1/vision/detection", "open sesame"
FORM = "Content-Type: multipart/form-data; boundary=b"
FIELD = b'--b\r\nContent-Disposition: form-data; name="image"\r\n\r\n'


def encoded(image, format="PNG"):
    Image.fromarray(image[..., ::-1]).save(file := io.BytesIO(), format)
    return file.getvalue()


PICTURE = encoded(scene().image)


class Site:
    def __init__(self, port):
        self.port, self.url = port, f"http://127.0.0.1:{port}"

    def get(self, path, **settings):
        return requests.get(self.url + path, timeout=60, **settings)

    def post(self, image=PICTURE, headers=None, **fields):
        return requests.post(self.url + DETECT, fields, files={"image": image}, headers=headers, timeout=60)

    def begin(self, *lines, body=b""):
        """A connection on which a request has been started."""
        link = socket.create_connection(("127.0.0.1", self.port), timeout=60)
        link.sendall("\r\n".join([f"{lines[0]} HTTP/1.1", "Host: localhost", *lines[1:], "\r\n"]).encode() + body)
        return link


@contextmanager
def site_of(model, key="", counters=(), **arguments):
    access, monitor = Access("127.0.0.1", key), Monitor(counters)
    detector = detection.Detection(model, {"imgsz": SIZE, **arguments}, access)
    with server.Server(access, detector, monitor, Style()).listening(0) as port:
        site = Site(port)
        site.monitor, site.detector = monitor, detector
        yield site


@contextmanager
def command(*words, **environment):
    with running("serve", *words, "--port", 0, **environment) as process:
        until(lambda: process.err)
        site = Site(int(re.match(r"Serving on http://127.0.0.1:(\d+)/", process.err[0])[1]))
        site.process = process
        yield site


@pytest.fixture
def site(model):
    with site_of(model) as site:
        yield site


def test_deepstacks_client_finds_the_shapes_where_they_were_drawn(model):
    with site_of(model, KEY) as site:
        found = DeepstackObject("127.0.0.1", site.port, KEY).detect(PICTURE)
        assert DeepstackObject("127.0.0.1", site.port, KEY, min_confidence=1).detect(PICTURE) == []
        with pytest.raises(DeepstackException, match="401"):
            DeepstackObject("127.0.0.1", site.port, "guess").detect(PICTURE)
    boxes = {(one["x_min"], one["y_min"], one["x_max"], one["y_max"]): one["label"] for one in found}
    assert len(found) == 3 and all(type(side) is int for box in boxes for side in box)
    for box, label in zip(scene().boxes, scene().classes, strict=True):
        assert [name for near, name in boxes.items() if abs(box - near).max() < 4] == [model.names[label]]


def test_frigate_gets_the_best_twenty_first(model):
    crowd = make_scene(0, (480, 640), count=40, scale=1, gap=6).image
    scores = sorted(model(crowd, imgsz=640)[0].boxes.conf.tolist(), reverse=True)
    for arguments, count in (({}, 20), ({"max_det": 25}, 25)):
        with site_of(model, imgsz=640, **arguments) as site:
            found = site.post(encoded(crowd), api_key="").json()["predictions"]
        assert [one["confidence"] for one in found] == scores[:count] and len(scores) > count


def test_a_bad_request_is_told_why_and_names_nothing_to_open(site, tmp_path, monkeypatch):
    (tmp_path / "a.png").write_bytes(PICTURE)
    Image.new("1", (9000, 9000)).save(huge := io.BytesIO(), "PNG")
    replies = {
        "bytes of a JPEG": [site.post(b""), site.post(str(tmp_path / "a.png")), site.post(site.url + "/health")],
        "cannot read": [site.post(PICTURE[:200]), site.post(PICTURE[:12])],
        "9000x9000": [site.post(huge.getvalue())],
        "from 0 to 1": [site.post(min_confidence=value) for value in ("nan", "45", "-1", "high")],
        "field `image`": [requests.post(site.url + DETECT, {"image": "a.png"}), requests.post(site.url + DETECT)],
        "form is damaged": [
            site.post(**{f"field{n}": "1" for n in range(16)}),
            *(
                requests.post(site.url + DETECT, body, headers=dict([FORM.split(": ")]))
                for body in (b"?", FIELD + b"?")
            ),
        ],
    }
    for cause, some in replies.items():
        for reply in some:
            assert reply.status_code == 400 and not reply.json()["success"] and cause in reply.json()["error"]
    assert site.detector._held == 0 and site.post().json()["success"]


def test_a_long_body_is_refused_before_its_end(site, monkeypatch):
    monkeypatch.setattr(detection, "MAX_BODY", 100_000)
    chunk = FIELD + bytes(400_000)
    with site.begin(f"POST {DETECT}", FORM, "Content-Length: 100001") as stated:
        assert b" 413 " in stated.recv(99)
    with site.begin(f"POST {DETECT}", FORM, "Transfer-Encoding: chunked", body=b"%x\r\n" % 10**6 + chunk) as endless:
        assert b" 413 " in endless.recv(99)


def test_slow_clients_hold_up_no_other_and_are_let_go(site, monkeypatch):
    with ExitStack() as stack:
        for _ in range(detection.MAX_WAITING + 8):
            stack.enter_context(site.begin(f"POST {DETECT}", FORM, "Content-Length: 9999", body=FIELD))
        assert site.post().json()["success"]
    monkeypatch.setattr(detection, "UPLOAD_SECONDS", 0.05)
    with site.begin(f"POST {DETECT}", FORM, "Content-Length: 9999", body=FIELD) as slow:
        assert b" 408 " in slow.recv(99)


def test_a_full_queue_refuses_at_once_and_loses_none_that_it_took(site, monkeypatch):
    monkeypatch.setattr(detection, "MAX_WAITING", 4)
    site.detector._thread.submit((gate := threading.Event()).wait, 60)
    with ThreadPoolExecutor(4) as clients:
        taken = [clients.submit(site.post) for _ in range(4)]
        until(lambda: site.detector._waiting == 4)
        refused = site.post()
        assert site.get("/health").ok
        gate.set()
    assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
    assert [len(one.result().json()["predictions"]) for one in taken] == [3] * 4


def test_without_a_key_no_web_page_gets_in(site):
    for headers in (
        {"Host": "shop.example"},
        {"Host": "localhost.example:80"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
    ):
        replies = [site.get(path, headers=headers) for path in ("/", "/health", "/counts", "/events", "/cameras/0.jpg")]
        assert {reply.status_code for reply in (*replies, site.post(headers=headers))} == {403}
    for headers in ({"Origin": site.url}, {"Host": f"localhost:{site.port}"}, {"Host": "[::1]:5000"}):
        assert site.get("/", headers=headers).headers["Cross-Origin-Resource-Policy"] == "same-origin"


def test_with_a_key_all_but_a_bare_health_needs_it(model, capfd):
    with site_of(model, KEY) as site:
        site.monitor.see(frame(0, {}))
        for path in ("/", "/page.js", "/counts", "/events", "/cameras/0.jpg"):
            for wrong in ({}, {"auth": (KEY, "")}, {"headers": {"Authorization": "Basic é"}}):
                assert site.get(path, **wrong).status_code == 401
            for right in ({"auth": ("", KEY)}, {"headers": {"Authorization": f"Bearer {KEY}", "Host": "pi.local"}}):
                with site.get(path, stream=True, **right) as reply:
                    assert reply.status_code == 200
        assert site.post().status_code == 401
        assert site.get("/health").json() == {"status": "ok"}
        assert site.get("/health", auth=("", KEY)).json()["cameras"][0]["status"] == "up"
        with site.begin("GET /", f"Authorization Bearer {KEY}") as mistyped:
            assert b" 400 " in mistyped.recv(99)
    assert KEY not in "".join(capfd.readouterr())


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "pi.local"])
def test_another_address_needs_a_key_before_the_model_is_opened(host, monkeypatch, capsys):
    monkeypatch.setenv("NPYOLO_KEY", " ")
    monkeypatch.setattr(server.Server, "listening", lambda *_: pytest.fail("it would listen"))
    assert main(["serve", "missing.npz", "--host", host]) == 1
    assert "set a secret key in NPYOLO_KEY" in capsys.readouterr().err


def test_a_client_that_reads_no_events_is_cut_off(model, monkeypatch):
    monkeypatch.setattr(server, "MAX_BEHIND", 8)
    with site_of(model) as site, site.begin("GET /events") as deaf, site.get("/events", stream=True) as keen:
        assert b" 200 " in deaf.recv(99)
        lines = (line for line in keen.iter_lines(None) if line.startswith(b"data: "))
        for source in range(150):
            site.monitor.see_outage(source, "rtsp://door", "x" * 100_000)
            assert json.loads(next(lines)[6:])["source"] == source
        assert sum(map(len, iter(lambda: deaf.recv(1 << 20), b""))) < 150 * 100_000


def test_a_frame_is_drawn_only_when_it_is_asked_for_and_only_once(model, monkeypatch):
    drawn, draw = [], server.draw
    monkeypatch.setattr(server, "draw", lambda result, *rest: drawn.append(result.frame) or draw(result, *rest))
    with site_of(model, counters=[line := Line((0, 350), (400, 350))]) as site:
        assert site.get("/cameras/0.jpg").status_code == 404
        for index in range(5):
            line.update(result := frame(index, {}))
            site.monitor.see(result)
        images = [Image.open(io.BytesIO(site.get("/cameras/0.jpg").content)) for _ in range(2)]
    assert drawn == [4] and images[0].getpixel((390, 350))[0] > 200


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_no_count_is_lost_or_doubled_when_the_camera_and_the_server_are_killed():
    def totals():
        return [[one[key] for key in ("in", "out")] for one in site.get("/counts").json().values()]

    def status():
        return [one["status"] for one in site.get("/health").json()["cameras"]]

    with cameras(walk := Walk()) as [camera]:
        zone = "--zone", f"room=174,0,{WIDTH},0,{WIDTH},128,174,128"
        words = camera.url, *DOOR, *zone, "--stream-buffer", "--state", "totals.json"
        with command(*words) as site, site.get("/events", stream=True) as stream:
            heard = (json.loads(line[6:]) for line in stream.iter_lines(None) if line.startswith(b"data: "))
            until(lambda: status() == ["up"])
            walk.goal = FAR
            assert sorted(next(heard)["counter"] for _ in range(6)) == ["door"] * 3 + ["room"] * 3
            camera.is_up = False
            down = next(heard)
            assert down["status"] == "down" and site.get("/health").json()["status"] == "degraded"
            assert PASSWORD not in json.dumps(down) + site.get("/health").text + "".join(site.process.err)
            camera.is_up = True
            assert next(heard)["status"] == "up" and totals() == [[3, 0]] * 2
        with command(*words) as site:
            assert totals() == [[3, 0]] * 2
            until(lambda: site.get("/counts").json()["room"]["occupancy"] == 3)
            walk.goal = 0
            until(lambda: [out for _, out in totals()] == [3, 3])
            assert totals() == [[3, 3]] * 2 and len(site.post(encoded(hall(0))).json()["predictions"]) == 3
            site.process.send_signal(signal.SIGTERM)
            assert site.process.wait() == 0


def test_the_page_shows_each_camera_and_gives_the_option_for_what_is_drawn():
    name = "<img src=x onerror=alert(1)>"
    with cameras(Walk(), Walk()) as (door, yard), chromium() as browser:
        yard.is_up = False
        with command(door.url, yard.url, "--imgsz", WIDTH, "--line", f"{name}=174,0,174,128", NPYOLO_KEY=KEY) as site:
            tab, complaints = browser.new_page(http_credentials={"username": "", "password": KEY}), []
            tab.on("console", lambda message: complaints.append(message.text))
            tab.on("pageerror", complaints.append)
            tab.goto(site.url)
            assert tab.inner_text("#totals li") == f"{name}\n0 in, 0 out"
            assert "503" in tab.inner_text(".down .reason") and "fps" in tab.inner_text(".up .rate")
            view, first = tab.locator(".up .view"), tab.wait_for_selector(".up img").get_attribute("src")
            until(lambda: tab.get_attribute(".up img", "src") != first)
            for width in (1200, 360):
                tab.set_viewport_size({"width": width, "height": 800})
                box = view.bounding_box()
                for x, y, option in (
                    (88, 1, "…"),
                    (88, 96, "--line 0:88,0,88,96"),
                    (351, 96, "--zone 0:88,0,88,96,352,96"),
                ):
                    view.click(position={"x": x / WIDTH * box["width"], "y": y / 128 * box["height"]})
                    shown = tab.inner_text(".up code")
                    numbers = [[int(n) for n in re.findall(r"\d+", text)] for text in (shown, option)]
                    assert shown[:7] == option[:7] and numbers[0] == pytest.approx(numbers[1], abs=1)
                assert tab.evaluate("document.documentElement.scrollWidth") <= width
                tab.click(".up button")
            assert not complaints and PASSWORD not in tab.content()
        tab.wait_for_selector(".lost")
