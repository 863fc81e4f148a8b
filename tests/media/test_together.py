"""Several cameras in one call, on loopback."""

import io
import socket
import threading
import time
import warnings
from collections import Counter
from contextlib import ExitStack, closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count, islice, pairwise, takewhile

import numpy as np
import pytest
from PIL import Image

from npyolo.media import together
from npyolo.media.sources import Frames
from npyolo.media.video.reader import read_video
from tests.media.clips import counting_clip, number_of, numbered
from tests.media.servers import DROP, PASSWORD, Camera, FileHandler, Files, Rtsp, serving
from tests.model.scenes import SIZE, scene

Image.fromarray(numbered(255)).save(CARD := io.BytesIO(), "JPEG")  # "No signal"


@pytest.fixture(autouse=True)
def surroundings(monkeypatch, tmp_path):
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    monkeypatch.setattr(together, "LONGEST_PAUSE", 0.1)
    monkeypatch.chdir(tmp_path)


class Endless(BaseHTTPRequestHandler):
    """Motion JPEG of `server.picture(number)`, for as long as `server.is_up`."""

    def log_message(self, *_):
        pass

    def do_GET(self):
        if not self.server.is_up and self.server.card:
            self.server.cards_sent += 1
            self.send_response(200)
            if self.server.card == "with a length":
                self.send_header("Content-Length", len(CARD.getvalue()))
            self.end_headers()
            return self.wfile.write(CARD.getvalue())
        if not self.server.is_up:
            return self.send_error(503)
        self.send_response(200)
        self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=f")
        self.end_headers()
        try:
            for number in count():
                Image.fromarray(self.server.picture(number)[..., ::-1]).save(jpeg := io.BytesIO(), "JPEG", quality=95)
                head = b"--f\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % jpeg.tell()
                self.wfile.write(head + jpeg.getvalue() + b"\r\n")
                self.server.sent = number
                time.sleep(0.04)
                if not self.server.is_up:
                    return
        except OSError:
            pass


@contextmanager
def cameras(*pictures):
    with ExitStack() as stack:
        servers = [ThreadingHTTPServer(("127.0.0.1", 0), Endless) for _ in pictures]
        for server, picture in zip(servers, pictures, strict=True):
            server.picture, server.is_up, server.sent = picture, True, 0
            server.card, server.cards_sent = None, 0
            server.url = f"http://admin:{PASSWORD}@127.0.0.1:{server.server_port}/stream"
            stack.enter_context(serving(server))
            stack.callback(setattr, server, "is_up", False)
        yield servers


def until_each(frames, sources, least=1):
    """The frames up to where each of these sources has given so many."""
    taken, counts = [], Counter()
    for frame in islice(frames, 3000):
        taken.append(frame)
        counts[frame.source] += 1
        if all(counts[source] >= least for source in sources):
            return taken
    pytest.fail(f"only {counts}")


def test_eight_cameras_have_their_own_tracks_videos_and_mot_text(model, tmp_path):
    with cameras(*(lambda _, seed=seed: scene(seed).image for seed in range(8))) as servers:
        (tmp_path / "all.streams").write_text("\n".join(server.url for server in servers))
        with closing(model.track("all.streams", stream=True, imgsz=SIZE, save=True, save_mot=True, batch=2)) as results:
            taken = until_each(results, range(8), 4)
    for source in range(8):
        own = [result for result in taken if result.source == source]
        assert {result.path for result in own} == {f"http://127.0.0.1:{servers[source].server_port}"}
        assert [result.boxes.id.tolist() for result in own] == [[1, 2, 3]] * len(own)
        stem = tmp_path / "runs/detect/track" / ("127.0.0.1" + f".{source + 1}" * (source > 0))
        saved = list(read_video(f"{stem}.mp4"))
        assert len(saved) == len(own) == len(np.loadtxt(f"{stem}.txt", delimiter=",")) / 3
        unlike = [np.abs(saved[0].image - scene(seed).image.astype(int)).mean() for seed in range(8)]
        assert np.argmin(unlike) == source


def test_a_slow_reader_gets_each_cameras_newest_frame_in_turn():
    with cameras(*[numbered] * 3) as servers, closing(Frames({s.url: s.url for s in servers}.values())) as frames:
        until_each(frames, range(3))
        order = []
        for _ in range(6):
            before = [server.sent for server in servers]
            while any(server.sent < sent + 6 for server, sent in zip(servers, before, strict=True)):
                time.sleep(0.02)
            frame = next(frames)
            assert frame.video.index == number_of(frame.image) > before[frame.source]
            order.append(frame.source)
    assert sorted(order[:3]) == [0, 1, 2] and order[3:] == order[:3]


@pytest.mark.parametrize("card", [None, "with a length"])
def test_a_camera_that_dies_is_reported_and_comes_back(monkeypatch, card):
    monkeypatch.setenv("NPYOLO_STREAM_TIMEOUT", "1")
    with (
        cameras(numbered, numbered) as servers,
        closing(Frames([s.url for s in servers], stream_buffer=True)) as frames,
    ):
        taken = until_each(frames, [0, 1])
        with pytest.warns(UserWarning, match="source 0 is down.*gave no frame for 1 s") as said:
            servers[0].card, servers[0].is_up = card, False
            while not said:
                taken += until_each(frames, [1])
            taken += until_each(frames, [1], 20)
        assert len(said) == 1 and PASSWORD not in str(said[0].message)
        servers[0].is_up = True
        taken += until_each(frames, [0], 3)
        for source in (0, 1):
            videos = [frame.video for frame in taken if frame.source == source]
            assert [video.index for video in videos] == list(range(len(videos)))
            assert all(a.time <= b.time for a, b in pairwise(videos))
        servers[0].is_up = servers[1].is_up = False
        with pytest.warns(UserWarning), pytest.raises(OSError, match="http:"):
            list(frames)


@pytest.mark.parametrize("card", ["with a length", "without"])
def test_a_no_signal_card_does_not_end_a_camera(monkeypatch, card):
    monkeypatch.setenv("NPYOLO_STREAM_TIMEOUT", "2")
    with cameras(numbered) as [server], closing(Frames(server.url, stream_buffer=True)) as frames:
        next(frames)
        server.card, server.is_up = card, False
        while server.cards_sent < 3:
            time.sleep(0.02)
        server.is_up = True
        assert 0 in takewhile(lambda number: number != 255, (number_of(frame.image) for frame in frames))
        server.is_up = False
        with pytest.raises(TimeoutError, match="in place of the stream"):
            list(frames)


def test_cameras_that_are_down_at_the_start_hold_up_no_other():
    with cameras(numbered, numbered, numbered) as servers:
        servers[0].is_up = servers[1].is_up = False
        with closing(Frames([server.url for server in servers])) as frames:
            with pytest.warns(UserWarning, match="source [01] is down.*503") as said:
                until_each(frames, [2], 3)
            assert len(said) == 2
            servers[0].is_up = True
            until_each(frames, [0])


def test_a_list_with_an_rtsp_camera_waits_for_no_silent_one():
    with socket.create_server(("127.0.0.1", 0)) as silent, serving(Camera(Rtsp)) as camera:
        camera.play(*range(100), DROP)
        with closing(Frames([f"http://127.0.0.1:{silent.getsockname()[1]}/a", camera.url])) as frames:
            with warnings.catch_warnings():
                warnings.filterwarnings("error", "source")  # The silent one has not even timed out.
                assert next(frames).source == 1
            camera.play(DROP, DROP)


def test_silent_web_addresses_hold_up_no_camera(monkeypatch):
    monkeypatch.setattr(together, "SILENCE", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent, cameras(numbered) as [camera]:
        urls = [f"http://127.0.0.1:{silent.getsockname()[1]}/a"] * 2 + [camera.url]
        with closing(Frames(urls)) as frames, warnings.catch_warnings():
            warnings.filterwarnings("error", "source")  # The silent ones have not even timed out.
            assert [next(frames).source for _ in range(3)] == [2] * 3


def test_a_slow_picture_keeps_its_place(monkeypatch, tmp_path):
    monkeypatch.setattr(together, "SILENCE", 0.01)
    for number in range(3):
        Image.fromarray(numbered(number)).save(tmp_path / f"photo{number}", "PNG")

    class Slow(FileHandler):
        def send_header(self, name, value):
            while self.path == "/photo0" and len(self.server.asked) < 3:
                time.sleep(0.01)
            super().send_header(name, "image/png" if name == "Content-Type" else value)

    with serving(Files(tmp_path, "length")) as server:
        server.RequestHandlerClass = Slow
        assert [number_of(frame.image) for frame in Frames([f"{server.url}/photo{n}" for n in range(3)])] == [0, 1, 2]


def test_cameras_that_are_shown_alike_are_told_apart(model, tmp_path, capsys):
    with cameras(numbered) as [server]:
        urls = [f"{server.url}/{token}" for token in ("SECRET1", "SECRET2")]
        with closing(model(urls, stream=True, imgsz=64, save=True, verbose=True)) as results:
            until_each(results, [0, 1])
    said = "".join(capsys.readouterr())
    assert "source 0 frame" in said and "source 1 frame" in said and "SECRET" not in said
    assert {path.name for path in tmp_path.rglob("*.mp4")} == {"127.0.0.1.mp4", "127.0.0.1.2.mp4"}


def test_files_and_rtsp_take_turns_with_a_camera_and_all_is_closed(tmp_path):
    clip, before = counting_clip(tmp_path / "a.mp4", 5), set(threading.enumerate())
    with cameras(numbered) as [first], serving(Camera(Rtsp)) as second:
        second.period = 1 / 25
        second.play(*range(250), DROP)
        with closing(Frames([numbered(7), first.url, clip, second.url, numbered(9)])) as frames:
            taken = until_each(frames, range(5))
        for thread in set(threading.enumerate()) - before:
            if thread.name.startswith("npyolo"):
                thread.join(10)
                assert not thread.is_alive()
    local = [(frame.source, number_of(frame.image)) for frame in taken if frame.source in (0, 2, 4)]
    assert local == [(0, 7), *((2, n) for n in range(5)), (4, 9)]


def test_addresses_that_are_not_live_keep_their_order_and_their_errors(tmp_path):
    counting_clip(tmp_path / "clip.mp4", 3).rename(tmp_path / "clip")
    with serving(Files(tmp_path, "ranges")) as server:
        urls, heard = [f"{server.url}/{name}" for name in ("gone", "clip", "lost", "clip")], []
        frames = Frames(urls, on_error=lambda _, error: heard.append(str(error)))
        assert [(frame.source, frame.video.index) for frame in frames] == [(s, n) for s in (1, 3) for n in range(3)]
        assert heard == [f"source {n}: cannot open {server.url}: the server answers 404 Not Found" for n in (0, 2)]
        with pytest.raises(OSError, match="source 0"):
            next(Frames(urls))


def test_the_files_of_a_streams_list_take_turns_and_each_is_finished_at_its_end(model, tmp_path):
    counting_clip(tmp_path / "short.mp4", 3), counting_clip(tmp_path / "long.mp4", 40)
    (tmp_path / "two.streams").write_text("# Both on a line\nlong.mp4 short.mp4\n")
    seen = []
    for result in model.track("two.streams", stream=True, imgsz=64, save=True, batch=1):
        seen.append((result.source, result.frame))
        time.sleep(
            0.02
        )  # No lane waits for another, so a reader that is never held up could finish the long one first.
        if seen[-1] == (0, 39):
            assert len(list(read_video("runs/detect/track/short.mp4"))) == 3
    assert sorted(seen, key=lambda pair: pair[0]) == [(0, n) for n in range(40)] + [(1, n) for n in range(3)]
    assert seen[-1] == (0, 39)


@pytest.mark.parametrize(
    "text",
    [
        'source\r\n1.png\r\n"2,b.png"\r\n',
        '1.png, "2,b.png"\n\n',
        '\ufeffName,Source\ndoor,1.png\nyard,"2,b.png"\n,\n',
        "name;source\ndoor;1.png\nyard;2,b.png\n",
        "name\tsource\ndoor\t1.png\nyard\t2,b.png\n",
        'Cameras\n\n"name, place",source\ndoor,1.png\n# hall,0\nyard,"2,b.png"\n',
        "sep=;\n1.png;2,b.png\n",
        'sep=,\nsource,name\n1.png,door\n"2,b.png",yard\n',
    ],
)
def test_a_csv_lists_sources_as_spreadsheets_write_it(tmp_path, text):
    for number, name in ((1, "1.png"), (2, "2,b.png")):
        Image.fromarray(numbered(number)).save(tmp_path / name)
    (tmp_path / "list.csv").write_bytes(text.encode())
    assert [(frame.source, number_of(frame.image)) for frame in Frames("list.csv")] == [(0, 1), (1, 2)]


@pytest.mark.parametrize("name", ["list.txt", "list.csv", "list.streams"])
def test_a_list_has_comments_and_a_bad_line_is_told_by_its_number(tmp_path, name):
    Image.fromarray(numbered(1)).save(tmp_path / "#1.png")
    (tmp_path / name).write_text("# The door, from outside\n\n#1.png\ndoor\ngone.png\n")
    heard = []
    assert [frame.path for frame in Frames(name, on_error=lambda _, error: heard.append(str(error)))] == ["#1.png"]
    assert heard[0].startswith(f"line 4 of {name} names no file") and heard[1:] == ["no such file or folder: gone.png"]
