"""How yolov8n's time scales: with the picture's size, the batch, an empty kernel cache, and too few cores."""

import contextlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import mean, median

from benchmarks import engines
from benchmarks.harness import CORES, Row, environment, options, publish
from benchmarks.models import Models
from benchmarks.workers import Turns, take_turns, workers


def by_shape(models: Models, shapes: list[tuple[int, int]], threads: int, turns: Turns) -> list[Row]:
    """`forward` for each (batch, side), with its time per pixel as a multiple of the first one's."""
    with workers(dict.fromkeys(shapes, threads)) as team:
        for (batch, side), worker in team.items():
            x = models.input((side, side)).repeat(batch, axis=0)
            worker.load(engines.npyolo_forward, models.checkpoint("yolov8n"), x, threads)
        seconds = {shape: median(times) for shape, times in take_turns(team, *turns).items()}
    per_pixel = {(batch, side): value / (batch * side**2) for (batch, side), value in seconds.items()}
    return [
        {
            "threads": threads,
            "batch": batch,
            "size": side,
            "ms a picture": 1000 * seconds[batch, side] / batch,
            "time per pixel, relative": per_pixel[batch, side] / per_pixel[shapes[0]],
        }
        for batch, side in shapes
    ]


def compile_time(models: Models) -> list[Row]:
    """Two models that between them use every kind of layer, in a new process: with an empty cache, and then again."""
    script = "import sys, npyolo; [npyolo.YOLO(path)(sys.argv[1], verbose=False) for path in sys.argv[2:]]"
    paths = [models.shared / "images" / "bus.jpg", models.checkpoint("yolov8n"), models.checkpoint("yolo26n-seg")]
    with tempfile.TemporaryDirectory() as cache:
        seconds = []
        for _ in range(2):
            start = time.perf_counter()
            variables = {**environment(1), "NPYOLO_CACHE": cache}
            subprocess.run([sys.executable, "-c", script, *paths], env=variables, check=True)
            seconds.append(time.perf_counter() - start)
        megabytes = sum(path.stat().st_size for path in Path(cache).rglob("*") if path.is_file()) / 1e6
    return [
        {"empty cache": seconds[0], "warm": seconds[1], "compiling": seconds[0] - seconds[1], "cache MB": megabytes}
    ]


@contextlib.contextmanager
def busy_processes(count: int) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            process = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(process.kill)
        yield


def contention(models: Models, turns: Turns) -> list[Row]:
    """Throughput, from the mean, since a median would hide stalls. A fair share is the cores over those who ask."""
    rows: list[Row] = []
    with workers({threads: threads for threads in (CORES, 2 * CORES, 8 * CORES)}) as team:
        for threads, worker in team.items():
            worker.load(engines.npyolo_forward, models.checkpoint("yolov8n"), models.input((640, 640)), threads)
        rates: dict[tuple[int, int], float] = {}
        for busy in dict.fromkeys((0, 1, CORES)):
            with busy_processes(busy):
                rates |= {(busy, threads): 1 / mean(times) for threads, times in take_turns(team, *turns).items()}
    for (busy, threads), rate in rates.items():
        row = {"busy processes": busy, "threads": threads, "pictures a second": rate}
        rows.append({**row, "relative": rate / rates[0, CORES], "a fair share": CORES / (CORES + busy)})
    return rows


def main() -> None:
    cases = ["size", "batch", "compile", "contention"]
    parser = options(__doc__)
    parser.add_argument("--cases", nargs="+", choices=cases, default=cases, help="to run")
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2], help="thread counts, for size and batch")
    parser.add_argument("--rounds", type=int, default=3, help="turns for each setting")
    parser.add_argument("--seconds", type=float, default=0.4, help="the length of a turn")
    args = parser.parse_args()
    models, turns = Models(args.shared, args.cache), (args.rounds, args.seconds)
    tables = {}
    for case, shapes in {"size": [(1, 640), (1, 2016)], "batch": [(1, 640), (4, 640), (16, 640)]}.items():
        if case in args.cases:
            tables[f"`forward` by {case}"] = [row for n in args.threads for row in by_shape(models, shapes, n, turns)]
    if "compile" in args.cases:
        tables["Seconds to a first prediction"] = compile_time(models)
    if "contention" in args.cases:
        tables[f"`forward` with more to do than {CORES} cores can"] = contention(models, turns)
    publish(args.out, "scaling", tables)


if __name__ == "__main__":
    main()
