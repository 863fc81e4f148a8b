"""`track` through outages, overload and restarts."""

import io
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from npyolo import Line, Zone
from npyolo.cli import main
from npyolo.demo import MODEL
from npyolo.media.sources import Frames
from npyolo.track import monitor
from npyolo.track.monitor import Monitor
from tests.media.clips import counting_clip, numbered, write_clip
from tests.media.servers import PASSWORD
from tests.media.test_together import cameras, surroundings, until_each  # noqa: F401
from tests.needs import need
from tests.track.running import DOOR, ENVIRONMENT, FAR, Walk, hall, records, running, until
from tests.track.test_counting import SQUARE, frame

DOCS = Path(__file__).resolve().parents[2] / "docs"
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


def events(process):
    return [event for record in records(process, "events") for event in record["events"]]


def arriving(index, moment):
    result = frame(index, {})
    result.video = replace(result.video, arrived=moment)
    return result


def statuses(process):
    return [record["status"] for record in records(process, "status")]


@posix
def test_a_camera_is_waited_for_and_its_totals_outlive_the_process():
    with cameras(walk := Walk()) as [camera]:
        words = camera.url, *DOOR, "--forever", "--json", "--stream-buffer", "--state", "totals.json"
        camera.is_up, began = False, datetime.now(timezone.utc)
        with running("track", *words) as first:
            until(lambda: statuses(first) == ["down"])
            camera.is_up = True
            until(lambda: records(first, "detections"))
            walk.goal = FAR
            until(lambda: len(events(first)) == 3)
            camera.is_up = False
            until(lambda: statuses(first) == ["down", "up", "down"])
            camera.is_up = True
            until(lambda: statuses(first) == ["down", "up", "down", "up"])
        assert [(event["counter"], event["direction"]) for event in events(first)] == [("door", "in")] * 3
        for record in events(first) + records(first, "status"):
            assert began < datetime.fromisoformat(record["at"]) < datetime.now(timezone.utc)
        with running("track", *words) as second:
            until(lambda: records(second, "detections"))
            walk.goal = 0
            until(lambda: len(events(second)) == 3)
            second.send_signal(signal.SIGTERM)
            assert second.wait() == 0
    assert re.match(r"door: 3 in .*, 3 out", second.err[-1])
    assert PASSWORD not in "".join(first.out + first.err)


@pytest.mark.parametrize("card", [None, "with a length"])
def test_forever_outlasts_an_outage_of_every_camera(monkeypatch, card):
    monkeypatch.setenv("NPYOLO_STREAM_TIMEOUT", "1")
    with cameras(numbered, numbered) as servers, closing(Frames([s.url for s in servers], forever=True)) as frames:
        down = set()

        class Electrician:
            def see_outage(self, source, path, reason):
                down.add(source)
                for server in servers if len(down) == 2 else ():
                    server.is_up = True

            def see_end(self, source, path):
                pass

        for server in servers:
            server.is_up, server.card = False, card
        frames.watcher = Electrician()
        assert all(one.feed for one in until_each(frames, [0, 1])) and down == {0, 1}


@posix
@pytest.mark.parametrize("words, status", [([], 130), (["--forever"], 0)])
def test_a_dash_is_standard_input_and_can_be_stopped_while_it_is_silent(words, status):
    with running("track", "-", *DOOR, "--json", *words, stdin=subprocess.PIPE) as process:
        for step in [*range(0, FAR, 4), *[FAR] * 20]:
            Image.fromarray(hall(step)[..., ::-1]).save(jpeg := io.BytesIO(), "JPEG", quality=95)
            process.stdin.buffer.write(jpeg.getvalue())
        process.stdin.flush()
        until(lambda: len(process.out) >= FAR // 4 + 19)  # Only the next frame shows FFmpeg where one ends.
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == status
    assert [(event["direction"], "at" in event) for event in events(process)] == [("in", True)] * 3


@pytest.mark.parametrize("name, times", [("a.h264", [0, 7, 14]), ("a.mkv", [0, 0.04, 0.08])])
def test_a_piped_cameras_frames_without_a_clock_are_timed_by_their_arrival(tmp_path, monkeypatch, name, times):
    monkeypatch.setattr("npyolo.media.video.reader.monotonic", iter(range(7, 99, 7)).__next__)
    reading, writing = os.pipe()
    with open(writing, "wb") as pipe:
        pipe.write(counting_clip(tmp_path / name, 3).read_bytes())
    with open(reading, "rb") as pipe:
        assert [one.video.time for one in Frames(pipe, forever=True)] == pytest.approx(times)


@posix
def test_a_named_pipe_waits_for_its_next_writer(tmp_path):
    os.mkfifo("camera")
    clip = counting_clip(tmp_path / "a.h264", 5).read_bytes()
    with running("track", "camera", "--imgsz", 64, "--json", "--forever") as process:
        for times in (1, 2):
            Path("camera").write_bytes(clip)
            until(lambda times=times: statuses(process).count("down") == times)
        until(lambda: len(records(process, "frame")) == 10)
    assert [record["frame"] for record in records(process, "frame")] == list(range(10))


def test_skipped_frames_are_told_and_too_few_are_a_warning(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(monitor, "monotonic", lambda: clock[0])
    watcher, told = Monitor([Line((0, 200), (400, 200))]), []
    watcher.listeners.append(told.append)
    with pytest.warns(UserWarning, match="only 2.0 frames a second of source 0") as said:
        for index in range(0, 150, 5):
            clock[0] = index / 10
            watcher.see(arriving(index, 1 + clock[0]))
        watcher.close()
    assert len(said) == 1 and len(told) == 3 and {(one["status"], one["fps"]) for one in told} == {("skipped", 2)}
    assert sum(one["frames"] for one in told) == watcher.cameras()[0]["skipped"] == 29 * 4


def test_a_frame_from_before_an_outage_is_no_return(monkeypatch):
    monkeypatch.setattr(monitor, "monotonic", lambda: 5.0)
    watcher = Monitor([])
    watcher.see_outage(0, "rtsp://door", "it sends nothing")
    for arrived, status in ((4, "down"), (6, "up")):
        watcher.see(arriving(arrived, arrived))
        assert watcher.cameras()[0]["status"] == status


def test_a_stride_is_no_overload(capsys):
    assert (
        main(
            [
                "track",
                str(MODEL),
                str(counting_clip(Path("a.mp4").resolve())),
                "--vid-stride",
                "3",
                "--json",
                "--imgsz",
                "64",
            ]
        )
        == 0
    )
    assert [json.loads(line)["frame"] for line in capsys.readouterr().out.splitlines()] == list(range(0, 20, 3))


@given(st.integers(1, 39), st.booleans())
def test_a_restart_at_any_frame_leaves_a_zones_totals_as_they_would_be(tmp_path_factory, restart, is_gone):
    """One walks through, and one stays inside, or with `is_gone` has left unseen by the restart."""
    path = str(tmp_path_factory.mktemp("state") / "totals.json")
    for times in (range(restart), range(restart, 80)):
        zone = Zone(SQUARE, "hall")
        with closing(Monitor([zone], path)) as watcher:
            for t in times:
                feet = {1: (min(10 * t, 390), 200)} | ({} if is_gone and t >= restart else {2: (200, 250)})
                zone.update(result := frame(t, feet))
                watcher.see(result)
    assert zone.counts == {"in": {"person": 1, "car": 1}, "out": {"person": 1} | ({"car": 1} if is_gone else {})}


VERSION_1 = """{"format": "npyolo counts", "version": 1, "counters": {
"door": {"kind": "line", "sources": {"0": {"in": {"person": 4}, "out": {}}, "1": {"in": {"person": 1}, "out": {"car": 2}}}},
"hall": {"kind": "zone", "sources": {"0": {"in": {"car": 1}, "out": {}}}}}}"""  # noqa: E501


def test_version_1_opens_and_other_counters_stay_in_it():
    Path("totals.json").write_text(VERSION_1)
    with closing(Monitor([door := Line((0, 200), (400, 200), "door")], "totals.json")):
        assert door.counts == {"in": {"person": 5}, "out": {"car": 2}}
        with pytest.raises(OSError, match="another npyolo"):
            Monitor([door], "totals.json")
    assert json.loads(Path("totals.json").read_text()) == json.loads(VERSION_1)


@pytest.mark.parametrize(
    "text, words, cause",
    [
        (VERSION_1[:-9], DOOR, "damaged"),
        (VERSION_1.replace("4", '"4"'), DOOR, "damaged"),
        ('{"name": "a file of something else"}', DOOR, "not a file of npyolo's totals"),
        (VERSION_1.replace('"version": 1', '"version": 2'), DOOR, "version 2"),
        (VERSION_1, ["--line", "hall=0,5,9,5"], "hall is a zone"),
        (VERSION_1, [*DOOR, "--zone", "door=0,0,9,0,9,9"], "two counters are named door"),
        (VERSION_1, [], "add a --line"),
    ],
    ids=range(7),
)
def test_totals_that_cannot_be_used_are_left_alone(capsys, text, words, cause):
    Path("totals.json").write_text(text)
    assert main(["track", str(MODEL), "a.mp4", *words, "--state", "totals.json"]) == 1
    assert cause in capsys.readouterr().err and Path("totals.json").read_text() == text


@posix
def test_the_documented_pipe_gives_mosquitto_only_the_events(tmp_path):
    broker = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
    need(broker and shutil.which("mosquitto_pub") and shutil.which("jq"), "Mosquitto, its clients and jq")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    Path("broker.conf").write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\n")
    write_clip(tmp_path / "a.mp4", [hall(step) for step in range(0, FAR + 1, 4)], options={"crf": "10"})
    [pipe] = re.findall(r"\| jq .*mosquitto_pub .*", (DOCS / "tracking.md").read_text(encoding="utf-8"))
    server = f"-h 127.0.0.1 -p {port}"
    listen = f"mosquitto_sub {server} -t npyolo/# -q 1 -c -i test".split()  # The broker keeps its messages.
    with subprocess.Popen([broker, "-c", "broker.conf"], stderr=subprocess.DEVNULL) as process:
        try:
            until(lambda: subprocess.run([*listen, "-E"], capture_output=True).returncode == 0)
            track = f"{sys.executable} -m npyolo track {MODEL} a.mp4 {' '.join(DOOR)} --json "
            subprocess.run(
                track + re.sub(r"-h \S+", server, pipe), shell=True, env=os.environ | ENVIRONMENT, check=True
            )
            subprocess.run(f"mosquitto_pub {server} -t npyolo/end -q 1 -m 0".split(), check=True)
            heard = subprocess.run([*listen, "-C", "4", "-W", "60"], capture_output=True, check=True).stdout
        finally:
            process.kill()
    *crossings, end = map(json.loads, heard.splitlines())
    assert [(one["counter"], one["direction"]) for one in crossings] == [("door", "in")] * 3 and end == 0
