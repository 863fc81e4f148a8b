"""From files to results, against Ultralytics: a video to tracks, and a folder of 128 photos to boxes."""

from pathlib import Path
from statistics import median
from typing import Any

import psutil

from benchmarks.engines import LIBRARIES, open_library
from benchmarks.harness import CORES, Row, options, publish
from benchmarks.models import Models
from benchmarks.workers import Job, take_turns, workers

SOURCES = {"video": "images/people.mp4", "botsort": "images/people.mp4", "folder": "coco128/images/val"}


def pipeline(library: str, path: Path, source: Path, tracker: str, threads: int) -> Job:
    """A job that streams through the source, and returns how many boxes it found and the memory after each picture."""
    model, process = open_library(library, path, threads), psutil.Process()
    settings: dict[str, Any] = {"source": str(source), "stream": True, "device": "cpu", "verbose": False}

    def run() -> tuple[int, list[float]]:
        boxes, megabytes = 0, []
        for result in model.predict(**settings) if source.is_dir() else model.track(tracker=tracker, **settings):
            boxes += len(result.boxes)
            megabytes.append(process.memory_info().rss / 1e6)
        return boxes, megabytes

    return run


def race(models: Models, case: str, libraries: list[str], threads: int, rounds: int) -> list[Row]:
    with workers(dict.fromkeys(libraries, threads)) as team:
        tracker = "botsort.yaml" if case == "botsort" else "bytetrack.yaml"
        arguments = models.checkpoint("yolov8n"), models.shared / SOURCES[case], tracker, threads
        first = {name: worker.load(pipeline, name, *arguments) for name, worker in team.items()}
        counts = [boxes for boxes, _ in first.values()]
        if not min(counts) > 0.98 * max(counts):
            raise SystemExit(f"{' and '.join(libraries)} find {counts} boxes in the {case}: not the same work")
        seconds = {name: median(times) for name, times in take_turns(team, rounds, 0, warm=False).items()}
    return [
        {
            "case": case,
            "threads": threads,
            "engine": LIBRARIES[name],
            "pictures": len(megabytes),
            "boxes": boxes,
            "seconds": seconds[name],
            "pictures a second": len(megabytes) / seconds[name],
            **({"lead": seconds["ultralytics"] / seconds[name]} if name == "npyolo" and len(team) > 1 else {}),
            "most MB, first half": max(megabytes[: len(megabytes) // 2]),
            "second half": max(megabytes[len(megabytes) // 2 :]),
        }
        for name, (boxes, megabytes) in first.items()
    ]


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--cases", nargs="+", choices=SOURCES, default=list(SOURCES), help="to run")
    parser.add_argument("--engines", nargs="+", choices=LIBRARIES, default=list(LIBRARIES), help="to run")
    parser.add_argument("--threads", nargs="+", type=int, default=[CORES], help="thread counts for the network")
    parser.add_argument("--rounds", type=int, default=1, help="timed passes, after one that checks and measures memory")
    args = parser.parse_args()
    models = Models(args.shared, args.cache)
    rows = [
        row for case in args.cases for n in args.threads for row in race(models, case, args.engines, n, args.rounds)
    ]
    publish(args.out, "pipelines", {"yolov8n from files to results, medians": rows}, ["av", "torch", "ultralytics"])


if __name__ == "__main__":
    main()
