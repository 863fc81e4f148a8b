import os
import shutil
import ssl
import subprocess
import sys
import threading
import traceback
from contextlib import closing
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice, pairwise
from types import SimpleNamespace

import numpy as np
import pytest

from npyolo.vision.inputs import sources
from npyolo.vision.video import live
from npyolo.vision.video.reader import read_video
from tests.needs import need
from tests.vision.clips import av, counting_clip, number_of, write_clip
from tests.vision.servers import DROP, FREEZE, PASSWORD, Camera, MotionJpeg, Rtsp, serving

# FFmpeg studies a second of a stream before it gives a frame, and may hold the last few back until more come.
LEAD_IN, HELD = 60, 3


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture(params=[MotionJpeg, Rtsp])
def camera(request):
    with serving(Camera(request.param)) as server:
        yield server
        server.play(DROP, DROP)


def test_a_slow_reader_gets_the_newest_frame(camera, monkeypatch):
    caught_up, info = threading.Event(), live.VideoInfo

    def noting(index, *args, **kwargs):
        if index >= 200:
            caught_up.set()
        return info(index, *args, **kwargs)

    monkeypatch.setattr(live, "VideoInfo", noting)
    camera.play(*range(LEAD_IN))
    with closing(read_video(camera.url)) as frames:
        assert next(frames).video.live
        camera.play(*range(LEAD_IN, 201 + HELD))
        assert caught_up.wait(30)
        newest = next(frames)
        camera.play(DROP)
    assert number_of(newest.image) == newest.video.index >= 199


def test_a_buffer_keeps_every_frame_also_across_a_drop(camera):
    camera.play(*range(100), DROP, *range(100, 200 + HELD))
    with closing(read_video(camera.url, stream_buffer=True)) as reader:
        frames = list(islice(reader, 200))
        camera.play(DROP)
    assert [number_of(frame.image) for frame in frames] == [frame.video.index for frame in frames] == list(range(200))
    assert all(a.video.time <= b.video.time for a, b in pairwise(frames))
    assert {frame.path for frame in frames} == {camera.url.replace(PASSWORD, "***")}


def test_time_never_runs_back_across_connections():
    receiver = live._Receiver(None, "door", 1, keep_all=True)
    codec = SimpleNamespace(sample_aspect_ratio=None, decode=lambda stamp: [SimpleNamespace(time=stamp, pts=0)])
    times = []
    for clock in 10 ** np.random.default_rng(0).uniform(-2, 9, 100):  # Where each connection's stamps begin.
        decode = receiver._decoder(codec, 25.0, stamped=True)
        times += [info.time for stamp in (clock, clock + 0.04) for _, info in decode(stamp, 1.0)]
    assert times == sorted(times) and times[-1] == pytest.approx(100 * 0.04, abs=1e-4)


def test_a_link_that_dies_silently_is_replaced(camera, monkeypatch):
    monkeypatch.setenv("NPYOLO_STREAM_TIMEOUT", "5")
    camera.play(*range(LEAD_IN), FREEZE, *range(100, 100 + LEAD_IN), DROP)
    with closing(read_video(camera.url, stream_buffer=True)) as frames:
        assert 100 in (number_of(frame.image) for frame in frames)


def test_a_stride_skips_live_frames(camera):
    camera.play(*range(LEAD_IN))
    with closing(read_video(camera.url, vid_stride=7, stream_buffer=True)) as frames:
        assert [number_of(frame.image) for frame in islice(frames, 4)] == [0, 7, 14, 21]
        camera.play(DROP)


def told(caught):
    """All that a traceback or a debugger would show of an error."""
    assert caught.value.__context__ is None
    return "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("ending", [[], [DROP]], ids=["stalls", "goes away"])
@pytest.mark.parametrize("stream_buffer", [False, True])
def test_a_silent_stream_times_out(camera, monkeypatch, ending, stream_buffer):
    monkeypatch.setenv("NPYOLO_STREAM_TIMEOUT", "1")
    camera.play(*range(LEAD_IN), *ending)
    with pytest.raises(TimeoutError, match=r"admin:\*\*\*@127.0.0.1:\d+/door gave no frame for 1 s") as caught:
        list(read_video(camera.url, stream_buffer=stream_buffer))
    assert PASSWORD not in told(caught)


def test_a_wrong_password_is_told_but_not_shown(camera, capfd):
    url = camera.url.replace(PASSWORD, PASSWORD * 2)
    with pytest.raises(OSError, match=r"cannot open .*401") as caught:
        next(read_video(url))
    assert PASSWORD not in told(caught) + "".join(capfd.readouterr())


@pytest.mark.parametrize("value", ["soon", "0", "-1", "nan", "inf"])
def test_a_bad_timeout_is_refused(monkeypatch, value):
    monkeypatch.setenv("NPYOLO_STREAM_TIMEOUT", value)
    with pytest.raises(ValueError, match="NPYOLO_STREAM_TIMEOUT"):
        next(read_video("a.mp4"))


def file_server(folder):
    return ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder))


@pytest.mark.parametrize("name", ["a.mp4", "a.ts", "a.mkv", "a.m3u8"])
def test_a_recording_on_a_server_is_read_whole_and_once(tmp_path, name):
    counting_clip(tmp_path / name, 50)
    with serving(file_server(tmp_path)) as server:
        frames = list(sources.Frames(f"http://127.0.0.1:{server.server_port}/{name}"))
    assert [(number_of(frame.image), frame.video.live) for frame in frames] == [(n, False) for n in range(50)]


class Sizeless(SimpleHTTPRequestHandler):
    extensions_map = {"": "video/x-motion-jpeg"}  # noqa: RUF012

    def send_header(self, keyword, value):
        if keyword != "Content-Length":
            super().send_header(keyword, value)


@pytest.mark.parametrize("name", ["a.mp4", "a.ts"])
def test_a_recording_that_is_sent_without_its_size_ends_too(tmp_path, name):
    fragments = {"container_options": {"movflags": "frag_keyframe+empty_moov"}} if name == "a.mp4" else {}
    counting_clip(tmp_path / name, 50, options={"bf": "0"}, **fragments)
    with serving(ThreadingHTTPServer(("127.0.0.1", 0), partial(Sizeless, directory=tmp_path))) as server:
        frames = read_video(f"http://127.0.0.1:{server.server_port}/{name}", stream_buffer=True)
        assert [number_of(frame.image) for frame in islice(frames, 60)] == list(range(50))


def test_bare_motion_jpeg_is_a_stream_though_it_starts_as_a_picture(tmp_path):
    clip = counting_clip(tmp_path / "a.mjpeg", 20, codec="mjpeg").read_bytes()
    (tmp_path / "video").write_bytes(clip * (2_000_000 // len(clip)))  # More than FFmpeg studies.
    with serving(ThreadingHTTPServer(("127.0.0.1", 0), partial(Sizeless, directory=tmp_path))) as server:
        url = f"http://127.0.0.1:{server.server_port}/video"
        with closing(sources.Frames(url, stream_buffer=True)) as frames:
            assert [number_of(frame.image) for frame in islice(frames, 20)] == list(range(20))


def test_a_server_that_cannot_seek_to_an_index_is_named_as_the_cause(tmp_path):
    write_clip(tmp_path / "a.mp4", list(np.random.default_rng(0).integers(0, 256, (50, 240, 320, 3), np.uint8)))
    with serving(file_server(tmp_path)) as server, pytest.raises(OSError, match="index is at its end"):
        list(read_video(f"http://127.0.0.1:{server.server_port}/a.mp4"))


def test_https_checks_the_certificate(tmp_path, monkeypatch):
    need(shutil.which("openssl"), "openssl")
    counting_clip(tmp_path / "a.mkv", 5)
    make = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=localhost -addext"
    subprocess.run([*make.split(), "subjectAltName=DNS:localhost"], cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    server = file_server(tmp_path)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    url = f"https://localhost:{server.server_port}/a.mkv"
    monkeypatch.setenv("no_proxy", "localhost")
    with serving(server):
        with pytest.raises(OSError, match="cannot open"):
            next(read_video(url))
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
        assert len(list(read_video(url))) == 5


@pytest.mark.parametrize(
    "platform, expected",
    [("linux", ("/dev/video1", "v4l2")), ("darwin", ("1:none", "avfoundation")), ("win32", ("video=b", "dshow"))],
)
def test_a_camera_is_opened_with_the_systems_driver(monkeypatch, platform, expected):
    devices = [
        av.device.DeviceInfo(name, name, False, [kind])
        for name, kind in zip("amb", ["video", "audio", "video"], strict=True)
    ]
    opened, real_open = [], av.open

    def fake_open(address, mode, driver, **settings):
        opened.append((address, driver))
        return real_open("color=red:size=64x48,realtime", format="lavfi")

    monkeypatch.setattr(av, "open", fake_open)
    monkeypatch.setattr(av.device, "enumerate_input_devices", lambda driver: devices)
    monkeypatch.setattr(sys, "platform", platform)
    with closing(read_video(1)) as frames:
        frame = next(frames)
    assert opened == [expected]
    assert frame.video.live and frame.image[0, 0].argmax() == 2


@pytest.mark.skipif(sys.platform != "linux" or os.path.exists("/dev/video99"), reason="needs Linux with no camera 99")
def test_a_missing_camera_is_named():
    with pytest.raises(OSError, match=r"camera 99 \(/dev/video99\): No such file"):
        next(read_video(99))


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_a_cameras_lasting_name_is_opened_as_a_camera():
    with pytest.raises(OSError, match="cannot open camera /dev/v4l/by-id/none: No such file"):
        next(read_video("/dev/v4l/by-id/none"))
