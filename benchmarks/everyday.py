"""The calls around `predict` that people make every day, against Ultralytics and torch."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from importlib import import_module
from itertools import chain, cycle, islice, repeat
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.engines import LIBRARIES, open_library
from benchmarks.harness import Row, options, publish
from benchmarks.models import Models
from benchmarks.workers import Job, take_turns, workers
from npyolo.arrays import Array

FRAMES = 20  # Drawn in turn, with other scores, so that no label comes back while it is still cached.


def photo(models: Models, size: tuple[int, int]) -> Array:
    """bus.jpg as BGR, stretched to that width and height."""
    return np.array(Image.fromarray(models.photo()).resize(size))


def crowd(library: str, picture: Array, count: int, seed: int) -> Any:
    """Results with so many seeded boxes, the same for both libraries."""
    rng, size = np.random.default_rng(seed), np.array(picture.shape[1::-1])
    sides = rng.uniform(0.03, 0.25, (count, 2)) * size
    corners = rng.uniform(0, 1, (count, 2)) * (size - sides)
    scores = np.sort(rng.uniform(0.25, 1, count))[::-1]
    boxes: Any = np.column_stack([corners, corners + sides, scores, rng.integers(0, 80, count)]).astype(np.float32)
    if library == "ultralytics":
        boxes = import_module("torch").from_numpy(boxes)
    home = import_module("npyolo" if library == "npyolo" else "ultralytics.engine.results")
    return home.Results(picture, "photo.jpg", {number: f"class {number}" for number in range(80)}, boxes=boxes)


def plot(size: tuple[int, int], count: int, library: str, models: Models, threads: int, folder: Path) -> Job:
    picture = photo(models, size)
    frames = cycle([crowd(library, picture, count, seed) for seed in range(FRAMES)])
    return lambda: next(frames).plot().size


def found(name: str, library: str, models: Models, threads: int) -> Any:
    return open_library(library, models.checkpoint(name), threads)(models.photo(), device="cpu", verbose=False)[0]


def plot_found(name: str, library: str, models: Models, threads: int, folder: Path) -> Job:
    result = found(name, library, models, threads)
    return lambda: result.plot().size


def save_png(library: str, models: Models, threads: int, folder: Path) -> Job:
    result = found("yolov8n", library, models, threads)
    return lambda: Image.open(result.save(str(folder / f"{library}.png"))).width


def outlines(library: str, models: Models, threads: int, folder: Path) -> Job:
    """Both keep their polygons, so each run takes a new container of the same masks."""
    masks = found("yolo26n-seg", library, models, threads).masks
    return lambda: len(masks[:].xy)


def open_model(library: str, models: Models, threads: int, folder: Path) -> Job:
    return lambda: len(import_module(library).YOLO(models.checkpoint("yolov8n")).names)


def operator(name: str, settings: dict[str, int], library: str, models: Models, threads: int, folder: Path) -> Job:
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=(1, 64, 80, 80)).astype(np.float32)]
    arrays += [rng.normal(size=(64, 64, 3, 3)).astype(np.float32)] if name == "conv2d" else []
    if library == "npyolo":
        vars(import_module("npyolo_kernels.operators"))["_threads"] = lambda: threads  # They have no such argument.
    else:
        import_module("torch").set_num_threads(threads)
        arrays = [import_module("torch").from_numpy(array) for array in arrays]
    function = getattr(import_module("npyolo_kernels" if library == "npyolo" else "torch.nn.functional"), name)
    return lambda: function(*arrays, **settings).shape[1]


def crops(name: str, library: str, models: Models, threads: int, folder: Path) -> Job:
    model, picture, rng = (
        open_library(library, models.checkpoint(name), threads),
        models.photo(),
        np.random.default_rng(0),
    )
    places = rng.integers((0, 0, 48, 48), (900, 640, 160, 160), (64, 4))
    pictures = [picture[y : y + height, x : x + width].copy() for y, x, height, width in places]
    return lambda: len(model(pictures, imgsz=64, device="cpu", verbose=False))


def track_and_save(library: str, models: Models, threads: int, folder: Path) -> Job:
    model, clip = open_library(library, models.checkpoint("yolov8n"), threads), models.shared / "images" / "people.mp4"
    settings = {"tracker": "bytetrack.yaml", "device": "cpu", "verbose": False, "project": str(folder), "name": library}
    frames = chain([10], repeat(None))  # The first run only warms up.

    def run() -> int:
        with closing(model.track(str(clip), stream=True, save=True, exist_ok=True, **settings)) as results:
            return sum(1 for _ in islice(results, next(frames)))

    return run


# A row's title, the peer, and what makes its job. A job returns a count, which must be the same for both.
ROWS: dict[str, tuple[str, str, Callable[[str, Models, int, Path], Job]]] = {
    "plot": ("`plot()`: 1080p, 21 boxes", "Ultralytics", partial(plot, (1920, 1080), 21)),
    "plot-12mp": ("`plot()`: 12 MP, 21 boxes", "Ultralytics", partial(plot, (4000, 3000), 21)),
    "plot-300": ("`plot()`: 1080p, 300 boxes", "Ultralytics", partial(plot, (1920, 1080), 300)),
    "plot-pose": ("`plot()`: pose", "Ultralytics", partial(plot_found, "yolov8n-pose")),
    "plot-masks": ("`plot()`: masks", "Ultralytics", partial(plot_found, "yolo26n-seg")),
    "png": ('`save("x.png")`', "Ultralytics", save_png),
    "xy": ("`masks.xy`", "Ultralytics", outlines),
    "open": ("Opening yolov8n.pt", "Ultralytics", open_model),
    "silu": ("`silu` on 1×64×80×80", "torch", partial(operator, "silu", {})),
    "softmax": ("`softmax` over its channels", "torch", partial(operator, "softmax", {"dim": 1})),
    "softmax-last": ("`softmax` over its last axis", "torch", partial(operator, "softmax", {"dim": -1})),
    "conv2d": ("`conv2d` of it, 3×3 to 64 channels", "torch", partial(operator, "conv2d", {"padding": 1})),
    "crops-detect": ("64 crops at `imgsz=64`: detect", "Ultralytics", partial(crops, "yolov8n")),
    "crops-classify": ("64 crops at `imgsz=64`: classify", "Ultralytics", partial(crops, "yolov8n-cls")),
    "track-save": ("`track(save=True)` on people.mp4", "Ultralytics", track_and_save),
}


def race(models: Models, names: list[str], threads: int, rounds: int, folder: Path) -> list[Row]:
    rows: list[Row] = []
    with workers(dict.fromkeys(LIBRARIES, threads)) as team:
        for name in names:
            title, peer, make = ROWS[name]
            counts = [worker.load(make, library, models, threads, folder) for library, worker in team.items()]
            if counts[0] != counts[1]:
                raise SystemExit(f"{name}: npyolo and {peer} count {counts}: not the same work")
            times = take_turns(team, 1, 0, warm=False) if name == "track-save" else take_turns(team, rounds, 0.2)
            ours, theirs = (1000 * median(times[library]) for library in LIBRARIES)
            rows.append(
                {"work": title, "threads": threads, "peer": peer, "peer, ms": theirs, "npyolo, ms": ours}
                | {"lead": theirs / ours}
            )
    return rows


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS), help="to run")
    parser.add_argument("--threads", nargs="+", type=int, default=[1], help="thread counts")
    parser.add_argument("--rounds", type=int, default=5, help="turns that each library takes")
    args = parser.parse_args()
    models = Models(args.shared, args.cache)
    with TemporaryDirectory() as folder:
        rows = [row for n in args.threads for row in race(models, args.rows, n, args.rounds, Path(folder))]
    publish(args.out, "everyday", {"Everyday calls, medians": rows}, ["pillow", "torch", "ultralytics"])


if __name__ == "__main__":
    main()
