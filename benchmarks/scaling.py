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

SHAPES = {"2016×2016": (1, 2016), "a batch of 4": (4, 640), "a batch of 16": (16, 640)}


def by_shape(models: Models, threads: int, turns: Turns) -> Row:
    """The time of `forward` for each pixel, as a multiple of that for one 640x640 picture."""
    with workers(dict.fromkeys([(1, 640), *SHAPES.values()], threads)) as team:
        for (batch, side), worker in team.items():
            x = models.input((side, side)).repeat(batch, axis=0)
            worker.load(engines.npyolo_forward, models.checkpoint("yolov8n"), x, threads)
        each = {(n, side): median(times) / (n * side**2) for (n, side), times in take_turns(team, *turns).items()}
    return {"threads": threads, **{name: each[shape] / each[1, 640] for name, shape in SHAPES.items()}}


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
    """Pictures a second, from the mean, since a median would hide stalls."""
    cases, rows = {"one thread": (1, 1), "all threads": (CORES, 1), "all, on a batch of 8": (CORES, 8)}, []
    with workers({name: threads for name, (threads, _) in cases.items()}) as team:
        for name, (threads, batch) in cases.items():
            x = models.input((640, 640)).repeat(batch, axis=0)
            team[name].load(engines.npyolo_forward, models.checkpoint("yolov8n"), x, threads)
        for busy in dict.fromkeys((0, 1, CORES)):
            with busy_processes(busy):
                rates = {name: cases[name][1] / mean(times) for name, times in take_turns(team, *turns).items()}
            rows.append({"busy processes": busy, **rates, "all over one": rates["all threads"] / rates["one thread"]})
    return rows


def main() -> None:
    cases = ["shape", "compile", "contention"]
    parser = options(__doc__)
    parser.add_argument("--cases", nargs="+", choices=cases, default=cases, help="to run")
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2], help="thread counts, for shape")
    parser.add_argument("--rounds", type=int, default=3, help="turns for each setting")
    parser.add_argument("--seconds", type=float, default=0.4, help="the length of a turn")
    args = parser.parse_args()
    models, turns = Models(args.shared, args.cache), (args.rounds, args.seconds)
    tables = {}
    if "shape" in args.cases:
        tables["Time for each pixel"] = [by_shape(models, threads, turns) for threads in args.threads]
    if "compile" in args.cases:
        tables["Seconds to a first prediction"] = compile_time(models)
    if "contention" in args.cases:
        tables[f"`forward` with more to do than {CORES} cores can"] = contention(models, turns)
    publish(args.out, "scaling", tables)


if __name__ == "__main__":
    main()
