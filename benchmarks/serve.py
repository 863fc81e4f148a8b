"""`npyolo serve`: a request against `predict`, many clients for a long time, and cameras against `track`."""

import http.client
import io
import json
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

import psutil
from PIL import Image
from urllib3 import encode_multipart_formdata

from benchmarks.cameras import LEAD_IN, camera, transport_stream
from benchmarks.harness import Row, options, publish
from benchmarks.models import Models
from npyolo import YOLO, Line

SIDE, CLIENTS, CAMERAS = 320, 8, 4
CASES = ("request", "soak", "cameras", "rates")


@contextmanager
def command(*words: object) -> Iterator[subprocess.Popen[str]]:
    line = [sys.executable, "-m", "npyolo", *map(str, words)]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def server(weights: Path) -> Iterator[tuple[int, psutil.Process]]:
    with command("serve", weights, "--imgsz", SIDE, "--port", 0) as process:
        yield int(re.findall(r":(\d+)/", process.stderr.readline())[0]), psutil.Process(process.pid)


def ask(port: int, jpeg: bytes) -> bytes:
    """On a new connection, as Frigate does."""
    body, kind = encode_multipart_formdata({"api_key": "", "image": ("image", jpeg)}, "boundary")
    link = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    try:
        link.request("POST", "/v1/vision/detection", body, {"Content-Type": kind})
        return link.getresponse().read()
    finally:
        link.close()


def request(weights: Path, jpeg: bytes) -> list[Row]:
    model = YOLO(weights, verbose=False)
    with server(weights) as (port, _):
        calls = {"predict": lambda: model.predict(jpeg, imgsz=SIDE), "request": lambda: ask(port, jpeg)}
        assert len(json.loads(ask(port, jpeg))["predictions"]) == len(calls["predict"]()[0]) > 0
        times: dict[str, list[float]] = {name: [] for name in calls}
        for name in list(calls) * 10:
            for _ in range(20):
                began = time.perf_counter()
                calls[name]()
                times[name].append(1000 * (time.perf_counter() - began))
    ms = {name: median(some) for name, some in times.items()}
    return [ms | {"more": ms["request"] - ms["predict"]}]


def soak(weights: Path, jpeg: bytes, seconds: float) -> list[Row]:
    """A request counts as lost unless its reply is, byte for byte, that of the first."""
    with server(weights) as (port, process), ThreadPoolExecutor(CLIENTS) as pool:
        right, end = ask(port, jpeg), time.monotonic() + seconds
        assert json.loads(right)["predictions"]

        def client() -> list[bool]:
            answers = []
            while time.monotonic() < end:
                try:
                    answers.append(ask(port, jpeg) == right)
                except (OSError, http.client.HTTPException):
                    answers.append(False)
            return answers

        clients, megabytes = [pool.submit(client) for _ in range(CLIENTS)], []
        for _ in range(10):
            time.sleep(seconds / 10)
            megabytes.append(process.memory_info().rss / 1e6)
        answers = [answer for one in clients for answer in one.result()]
    memory = {f"MB at {tenths / 10 * seconds:g} s": f"{megabytes[tenths - 1]:.1f}" for tenths in (1, 5, 10)}
    return [{"requests": len(answers), "lost": answers.count(False), **memory}]


def cameras(weights: Path, clip: Path, rounds: int, seconds: float = 6) -> list[Row]:
    """There are more frames than the model can take, so the rate shows any work that `serve` adds."""
    pieces = transport_stream(clip, 360, 2 * LEAD_IN + seconds + 5)
    rates: dict[str, list[float]] = {"track": [], "serve": []}
    with ExitStack() as stack:
        urls = [stack.enter_context(camera(pieces)) for _ in range(CAMERAS)]
        for name in list(rates) * rounds:
            port = ["--port", 0] * (name == "serve")
            with command(name, weights, *urls, "--line", "0,180,640,180", "--json", *port) as process:
                clock: list[float] = []
                for line in process.stdout:
                    clock += [time.perf_counter()] * ('"detections"' in line)
                    if clock and clock[-1] > clock[0] + LEAD_IN + seconds:
                        break
                timed = [moment for moment in clock if moment > clock[0] + LEAD_IN]
                rates[name].append((len(timed) - 1) / (timed[-1] - timed[0]))
    fps = {name: median(some) for name, some in rates.items()}
    return [fps | {"serve / track": fps["serve"] / fps["track"]}]


def rates(weights: Path, clip: Path) -> list[Row]:
    model, rows = YOLO(weights, verbose=False), []
    for stride in (1, 2, 3, 6, 10, 15):
        lines = []
        for result in model.track(clip, stream=True, classes="person", vid_stride=stride):
            height, width = result.orig_shape
            lines = lines or [Line((width * n / 4, 0), (width * n / 4, height)) for n in (1, 2, 3)]
            for line in lines:
                line.update(result)
        crossings = sum(line.in_count + line.out_count for line in lines)
        rows.append({"frames a second": result.video.fps / stride, "crossings": crossings})
    return rows


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES, help="what to measure")
    parser.add_argument("--seconds", type=float, default=600, help="of the soak")
    parser.add_argument("--rounds", type=int, default=5, help="of the cameras, each in a new process")
    args = parser.parse_args()
    weights, clip = Models(args.shared, args.cache).checkpoint("yolov8n"), args.shared / "images" / "people.mp4"
    Image.open(args.shared / "images" / "bus.jpg").resize((SIDE, SIDE)).save(file := io.BytesIO(), "JPEG")
    jpeg = file.getvalue()
    cases = {
        "request": (f"Milliseconds for a {SIDE}×{SIDE} JPEG, medians", lambda: request(weights, jpeg)),
        "soak": (f"{CLIENTS} clients for {args.seconds:g} s", lambda: soak(weights, jpeg, args.seconds)),
        "cameras": (f"Frames a second of {CAMERAS} cameras, medians", lambda: cameras(weights, clip, args.rounds)),
        "rates": ("People who cross three upright lines of people.mp4", lambda: rates(weights, clip)),
    }
    publish(args.out, "serve", {cases[name][0]: cases[name][1]() for name in args.cases}, ["aiohttp", "av"])


if __name__ == "__main__":
    main()
