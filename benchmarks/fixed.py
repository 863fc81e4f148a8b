"""A fixed camera: the network with the option against itself without, and the whole way from a file to its tracks.

The whole way is CPU time for each frame, on all threads. The peers get npyolo's own decoder, letterbox, NMS and
tracker, so that only the network differs.
"""

import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks.engines import ENGINES
from benchmarks.harness import CORES, Row, options, publish
from benchmarks.models import Models
from benchmarks.workers import Job, workers
from npyolo import YOLO, Line, nms
from npyolo.media.sources import Frames
from npyolo.parity.fixed_camera import try_fixed_camera
from npyolo.track.bytetrack import ByteTrack, Settings
from npyolo.vision.letterbox import Letterbox, network_input

VIDEOS = {"room": "videos/room.mp4", "people": "images/people.mp4", "cars": "videos/cars.mp4"}
MADE = ("repeat", "pan", "noise", "dark")  # From people.mp4.
SIZE = 384, 640
PEERS = ("onnxruntime", "openvino", "ncnn")


def clip(shared: Path, name: str, count: int = 100) -> Any:
    if name in VIDEOS:
        return shared / VIDEOS[name]
    return _made((frame.image[::3, ::3] for frame in Frames(shared / VIDEOS["people"])), name, count)


def _made(frames: Iterator[Any], name: str, count: int) -> Iterator[Any]:
    first, rng = next(frames), np.random.default_rng(0)
    for index, frame in enumerate(islice(frames, count)):
        if name == "noise":
            yield (frame + rng.normal(0, 8, frame.shape)).clip(0, 255).astype(np.uint8)
        else:
            yield {"repeat": first, "pan": np.roll(frame, 4 * index, axis=1), "dark": frame // 7}[name].copy()


def network(models: Models, name: str, video: str, threads: int, int8: bool) -> Row:
    model = YOLO(models.checkpoint(name), threads=threads)
    trial = try_fixed_camera(model.loaded(int8=int8), clip(models.shared, video), model.options({}))
    return {
        "model": name,
        "video": video,
        "threads": threads,
        "usual ms": trial.usual_ms,
        "fixed ms": trial.fixed_ms,
        "times as fast": trial.usual_ms / trial.fixed_ms,
        "work": trial.work,
        "drift": trial.drift,
        "lost or added": f"{trial.lost + trial.added} of {trial.objects}",
    }


def ours(path: Path, video: Path, fixed: bool) -> Job:
    """A job that gives the CPU's milliseconds for each frame, the memory, and what a line across the middle counts."""
    model = YOLO(path, threads=1, verbose=False)

    def run() -> tuple[float, float, int]:
        height, width = next(Frames(video)).image.shape[:2]
        line = Line((0, height // 2), (width, height // 2))
        results = model.track(video, stream=True, fixed_camera=fixed, counters=line)
        next(results)
        start, process = time.process_time(), psutil.Process()
        memory = [process.memory_info().rss for _ in results]  # On the way, since held maps go when the video ends.
        took = time.process_time() - start
        return 1000 * took / len(memory), max(memory) / 1e6, line.in_count + line.out_count

    return run


def peer(engine: str, export: Path, video: Path, frames: int) -> Job:
    x, canvas = np.zeros((1, 3, *SIZE), np.float32), np.empty((1, *SIZE, 3), np.uint8)
    forward, tools = ENGINES[engine].forward(export, x, 1), YOLO("yolov8n.yaml", threads=1).runner.backend

    def run() -> tuple[float]:
        tracker, start, count = ByteTrack(Settings()), time.process_time(), 0
        for frame in islice(Frames(video), frames):
            Letterbox.fit(frame.image.shape, SIZE).paint(frame.image, canvas[0], tools.resize)
            x[...] = network_input(canvas)
            (rows,) = nms(forward()[0], 0.1, 0.7)
            tracker.update(np.asarray(rows[:, :4]), np.asarray(rows[:, 4]), None, frame.image)
            count += 1
        return (1000 * (time.process_time() - start) / count,)

    return run


def whole_way(models: Models, name: str, video: str, frames: int, peers: list[str]) -> Row:
    path, source, found = models.checkpoint(name), models.shared / VIDEOS[video], {}
    cases: dict[str, tuple[Any, ...]] = {"usual": (ours, path, source, False), "fixed": (ours, path, source, True)}
    cases |= {one: (peer, one, models.export(name, SIZE, ENGINES[one].export), source, frames) for one in peers}
    for title, case in cases.items():
        with workers({title: 1}) as team:
            found[title] = team[title].load(*case)
    best = min(peers, key=lambda one: found[one][0])
    return {
        "model": name,
        "video": video,
        "fixed camera, ms": found["fixed"][0],
        "usual, ms": found["usual"][0],
        "fastest peer": ENGINES[best].title,
        "its ms": found[best][0],
        "lead": found[best][0] / found["fixed"][0],
        "MB more": found["fixed"][1] - found["usual"][1],
        "crossings, fixed and usual": f"{found['fixed'][2]}, {found['usual'][2]}",
    }


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--models", nargs="+", default=["yolov8n", "yolo26n"], help="of benchmarks/models.py")
    parser.add_argument("--videos", nargs="+", choices=[*VIDEOS, *MADE], default=[*VIDEOS, *MADE], help="to run")
    parser.add_argument("--threads", nargs="*", type=int, default=sorted({1, CORES}), help="for the network alone")
    parser.add_argument("--int8", action="store_true", help="for the network alone")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS), help="for the whole way")
    parser.add_argument("--frames", type=int, default=40, help="that a peer is timed on: its time varies little")
    args = parser.parse_args()
    models, cases = Models(args.shared, args.cache), [(name, video) for name in args.models for video in args.videos]
    alone = [network(models, *case, threads, args.int8) for case in cases for threads in args.threads]
    way = [whole_way(models, *case, args.frames, args.peers) for case in cases if case[1] in VIDEOS and args.peers]
    publish(args.out, "fixed", {"The network": alone, "From a file to its tracks": way}, ["av", *args.peers])


if __name__ == "__main__":
    main()
