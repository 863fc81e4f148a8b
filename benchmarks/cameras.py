"""Live cameras to tracks, against Ultralytics. Each plays people.mp4 on loopback, as H.264 over TCP."""

import io
import math
import socketserver
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from statistics import median

import av
import psutil

from benchmarks.engines import LIBRARIES, open_library
from benchmarks.harness import CORES, Row, options, publish
from benchmarks.models import Models
from benchmarks.workers import Job, workers

FPS = 30
LEAD_IN = 3.0  # Seconds after every camera's first result that do not count.


def transport_stream(clip: Path, height: int, seconds: float) -> list[bytes]:
    """The clip, over and over, as a camera would encode it: the bytes of MPEG-TS for each frame."""
    with av.open(clip) as source:
        frames = [frame.reformat(height * 16 // 9, height) for frame in source.decode(video=0)]
    file, pieces = io.BytesIO(), []
    with av.open(file, "w", "mpegts", container_options={"flush_packets": "1"}) as container:
        stream = container.add_stream("libx264", FPS, {"preset": "veryfast", "tune": "zerolatency", "g": str(FPS)})
        stream.width, stream.height = frames[0].width, frames[0].height
        for number in range(round(seconds * FPS)):
            frame = frames[number % len(frames)]
            frame.pts, frame.time_base = number, Fraction(1, FPS)
            frame.pict_type = av.video.frame.PictureType.NONE
            container.mux(stream.encode(frame))
            pieces.append(file.getvalue())
            file.truncate(file.seek(0))
    return pieces


@contextmanager
def camera(pieces: list[bytes]) -> Iterator[str]:
    """The address of a server that plays the pieces to whoever connects."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            began = time.monotonic()
            with suppress(OSError):
                for number, piece in enumerate(pieces):
                    time.sleep(max(began + number / FPS - time.monotonic(), 0))
                    self.request.sendall(piece)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"tcp://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def watch(library: str, path: Path, sources: Path, cameras: int, threads: int, seconds: float) -> Job:
    """A job that returns the frames a second of each camera, and the process's megabytes."""
    model = open_library(library, path, threads)

    def run() -> tuple[list[float], float]:
        results = model.track(str(sources), tracker="bytetrack.yaml", stream=True, device="cpu", verbose=False)
        seen, counts, began = set(), Counter[str](), math.inf
        for result in results:
            seen.add(result.path)
            now = time.perf_counter()
            began = min(began, now + LEAD_IN) if len(seen) == cameras else began
            counts[result.path] += now > began
            if now > began + seconds:
                return [count / (now - began) for count in counts.values()], psutil.Process().memory_info().rss / 1e6
        raise RuntimeError("the cameras ended too soon")

    return run


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--cameras", type=int, default=4, help="how many")
    parser.add_argument("--height", type=int, default=720, help="of their frames")
    parser.add_argument("--seconds", type=float, default=15, help="of each round")
    parser.add_argument("--rounds", type=int, default=3, help="each in a new process")
    args = parser.parse_args()
    weights = Models(args.shared, args.cache).checkpoint("yolov8n")
    opening = 8 * args.cameras  # Ultralytics opens one after another, and studies each for some seconds.
    pieces = transport_stream(args.shared / "images" / "people.mp4", args.height, opening + LEAD_IN + args.seconds + 10)
    runs: dict[str, list[tuple[list[float], float]]] = {name: [] for name in LIBRARIES}
    with ExitStack() as stack:
        sources = Path(stack.enter_context(tempfile.TemporaryDirectory()), "cameras.streams")
        sources.write_text("\n".join(stack.enter_context(camera(pieces)) for _ in range(args.cameras)))
        for name in list(LIBRARIES) * args.rounds:
            with workers({name: CORES}) as team:
                runs[name].append(team[name].load(watch, name, weights, sources, args.cameras, CORES, args.seconds))
    rates = {name: median(sum(each) for each, _ in rounds) for name, rounds in runs.items()}
    rows: list[Row] = [
        {
            "engine": LIBRARIES[name],
            "frames a second": rates[name],
            **({"lead": rates[name] / rates["ultralytics"]} if name == "npyolo" else {}),
            "slowest camera": median(min(each) for each, _ in rounds),
            "MB": median(megabytes for _, megabytes in rounds),
        }
        for name, rounds in runs.items()
    ]
    title = f"yolov8n and ByteTrack on {args.cameras} cameras of {args.height}p at {FPS} frames a second, medians"
    publish(args.out, "cameras", {title: rows}, ["av", "torch", "ultralytics"])


if __name__ == "__main__":
    main()
