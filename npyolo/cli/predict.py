"""Find objects in pictures, folders, videos or streams.

npyolo predict yolov8n.pt photo.jpg --save
npyolo predict best.pt photos/ --conf 0.4 --json
npyolo predict model=best.pt source=photos/ conf=0.4 save=True
"""

import argparse
import json
import sys
from contextlib import closing
from typing import TYPE_CHECKING, Any

from npyolo.cli import report
from npyolo.cli.common import add_all_options, add_model_arguments, arguments, open_model
from npyolo.cli.progress import Progress
from npyolo.results.results import Results
from npyolo.text import printable

if TYPE_CHECKING:
    from npyolo.model import YOLO
    from npyolo.track.monitor import Monitor


def add_arguments(parser: argparse.ArgumentParser, command: str = "predict", sources: str = "+") -> None:
    add_model_arguments(parser)
    parser.add_argument(
        "source", nargs=sources, metavar="SOURCE", help="a file, folder, pattern, URL, camera index, or - for a pipe"
    )
    parser.add_argument("--json", action="store_true", help="print only one JSON object a picture on standard output")
    add_all_options(parser, command)


def run(args: argparse.Namespace, model: "YOLO | None" = None, monitor: "Monitor | None" = None) -> int:
    """Work through the sources. An unreadable input is reported and the rest are done, but the status is 1.

    With a monitor, the objects are tracked.
    """
    unread = []

    def on_error(path: str, error: Exception) -> None:
        unread.append(path)
        with progress.aside():
            report(error if path in str(error) else f"{path}: {error}")

    model, progress, command = model or open_model(args), Progress(), "track" if monitor else "predict"
    job = model.job(command, args.source, arguments(args, model) | {"verbose": False}, on_error)
    if monitor:
        monitor.watch(job)
    in_turns, source = False, 0  # Sources that are read at once share no position.
    with closing(progress), closing(job.results()) as results:
        for count, result in enumerate(results, 1):
            with progress.aside():
                if monitor:
                    monitor.see(result)
                if args.json:
                    print_line(json.dumps(_record(result)))
                elif args.verbose is not False:
                    print(job.line(result, count), *map(_event_line, result.events), sep="\n", flush=True)
            in_turns, source = in_turns or result.source < source, result.source
            progress.show(*((count, None) if in_turns else _position(result, count + len(unread), job.frames.total)))
    if job.folder:
        print(f"Results saved to {printable(str(job.folder))}", file=sys.stderr if args.json else sys.stdout)
    return 1 if unread else 0


def print_line(text: str) -> None:
    """In one piece, for a camera's thread may print too."""
    print(f"{text}\n", end="", flush=True)


def _record(result: Results) -> dict[str, Any]:
    when = {"source": result.source, "frame": result.video.index, "time": result.video.time} if result.video else {}
    counted = {"events": result.events, "counts": [one.summary() for one in result.tallies]} if result.tallies else {}
    work = {"work": result.speed["work"]} if "work" in result.speed else {}
    return {"path": result.path, **when, **work, "detections": result.summary(), **counted}


def _event_line(event: dict[str, Any]) -> str:
    stay = f" after {event['seconds']:.1f} s" if event.get("seconds") is not None else ""
    track = "" if event["track_id"] is None else f" #{event['track_id']}"
    return printable(f"  {event['counter']}: {event['name']}{track} {event['direction']}{stay}")


def _position(result: Results, count: int, total: int | None) -> tuple[int, int | None]:
    return (result.video.index + 1, result.video.total) if result.video else (count, total)
