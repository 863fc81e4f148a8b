import os
import sys
import time
import traceback
from contextlib import closing
from itertools import islice, pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from npyolo.media.video.live import Pace
from npyolo.media.video.reader import read_video
from tests.media.clips import av, number_of
from tests.media.servers import DROP, FREEZE, PASSWORD, USER, Camera, MotionJpeg, Rtsp, secure, serving

# FFmpeg studies a second of a stream before it gives a frame, and may hold the last few back until more come.
LEAD_IN, HELD = 60, 3


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")


@pytest.fixture(params=[MotionJpeg, Rtsp])
def camera(request):
    with serving(Camera(request.param)) as server:
        yield server
        server.play(DROP, DROP)


def test_a_slow_reader_gets_the_newest_frame(camera):
    camera.period = 1 / 25
    camera.play(*range(250))
    with closing(read_video(camera.url)) as frames:
        numbers = []
        for frame in frames:
            assert frame.video.index == number_of(frame.image)
            numbers.append(frame.video.index)
            if len(numbers) > 1 and numbers[-1] - numbers[-2] >= 5:
                break
            assert numbers[-1] < 200, "no frame is ever skipped"
            time.sleep(0.4)
        camera.period = 0
        camera.play(DROP)
    assert frame.video.live


def test_frames_that_come_ahead_of_their_clock_all_wait_for_a_slow_reader():
    with serving(Camera(Rtsp)) as camera:
        camera.play(*range(200 + HELD))
        with closing(read_video(camera.url)) as frames:
            first = next(frames)
            time.sleep(1.5)
            assert [number_of(frame.image) for frame in (first, *islice(frames, 199))] == list(range(200))
            camera.play(DROP, DROP)


def verdicts(arrivals, excused=0):
    """What becomes of each frame of a source of 25 a second: True is kept, False may be dropped, None is undecided."""
    pace, found = Pace(excused), []
    for index, arrival in enumerate(arrivals):
        verdict = pace.is_early(index / 25, arrival)
        found = [verdict if earlier is None else earlier for earlier in (*found, None)]
    return found


@given(st.floats(1.3, 100), st.integers(1, 50), st.integers(25, 400), st.floats(0, 30))
def test_a_recording_is_never_live_whatever_its_speed_its_chunks_and_a_stall(speed, chunk, stall_at, stall):
    frames = np.arange(500)
    arrivals = frames // chunk * chunk / 25 / speed
    lead = stall_at / 25 - arrivals[stall_at]
    assert False not in verdicts(arrivals + (frames >= stall_at) * min(stall, lead))


@given(st.floats(0, 5), st.floats(0, 0.08), st.integers(0, 99))
def test_a_camera_is_live_after_the_burst_that_it_starts_with(burst, jitter, seed):
    arrivals = np.maximum(np.arange(500) / 25 - burst, 0) + np.random.default_rng(seed).uniform(0, jitter, 500)
    found = verdicts(np.maximum.accumulate(arrivals))
    assert found[-100:] == [False] * 100 and found.count(True) <= 25 * burst + 100


def test_what_ffmpeg_has_studied_of_a_camera_is_no_burst():
    assert set(verdicts(np.maximum(np.arange(100) / 25 - 1, 0), excused=1.05)) == {False}


def test_a_buffer_keeps_every_frame_also_across_a_drop(camera):
    camera.play(*range(100), DROP, *range(100, 200 + HELD))
    with closing(read_video(camera.url, stream_buffer=True)) as reader:
        frames = list(islice(reader, 200))
        camera.play(DROP)
    assert [number_of(frame.image) for frame in frames] == [frame.video.index for frame in frames] == list(range(200))
    assert all(a.video.time <= b.video.time for a, b in pairwise(frames))
    assert {frame.path for frame in frames} == {camera.url.replace(f"{USER}:{PASSWORD}@", "").removesuffix("/door")}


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
    return "".join(traceback.format_exception(caught.value)) + repr(caught.value.__context__)


@pytest.mark.parametrize("ending", [[], [DROP]], ids=["stalls", "goes away"])
@pytest.mark.parametrize("stream_buffer", [False, True])
def test_a_silent_stream_times_out(camera, monkeypatch, ending, stream_buffer):
    monkeypatch.setenv("NPYOLO_STREAM_TIMEOUT", "1")
    camera.play(*range(LEAD_IN), *ending)
    with pytest.raises(TimeoutError, match=r"://127.0.0.1:\d+ gave no frame for 1 s") as caught:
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


def test_rtsps_checks_the_certificate_before_it_sends_the_password(tmp_path, monkeypatch):
    camera = Camera(Rtsp)
    certificate = secure(camera, tmp_path)
    with serving(camera):
        camera.play(*range(LEAD_IN))
        with pytest.raises(OSError, match=r"cannot open rtsps://localhost.*SSL_CERT_FILE"):
            next(read_video(camera.url))
        monkeypatch.setenv("SSL_CERT_FILE", certificate)
        with closing(read_video(camera.url, stream_buffer=True)) as frames:
            assert number_of(next(frames).image) == 0
            camera.play(DROP, DROP)


@pytest.mark.parametrize(
    "platform, expected",
    [("linux", ("/dev/video1", "v4l2")), ("darwin", ("1:none", "avfoundation")), ("win32", ("video=b", "dshow"))],
)
def test_a_camera_is_opened_with_the_systems_driver(monkeypatch, platform, expected):
    pytest.importorskip("av.device")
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
