"""Follow objects through videos, cameras or streams, each with an id of its own, and count them.

npyolo track yolov8n.pt clip.mp4 --save
npyolo track yolov8n.pt clip.mp4 --classes person --line 0,540,1920,540 --json
npyolo track yolov8n.pt rtsp://door/live --forever --line door=0,540,1920,540 --state counts.json
npyolo track yolov8n.pt 0 1 --tracker botsort.yaml --show
"""

import argparse
import json
import re
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import NamedTuple

from npyolo.cli import predict, report
from npyolo.text import printable
from npyolo.track.counting import Counter, Line, Zone
from npyolo.track.monitor import Monitor, Record


class _Shape(NamedTuple):
    name: str
    points: list[tuple[float, float]]
    source: int | None


def add_arguments(parser: argparse.ArgumentParser, sources: str = "+") -> None:
    predict.add_arguments(parser, "track", sources)
    for flag, kind, shown_as, help in (
        ("--line", _line, "X1,Y1,X2,Y2", "count what crosses this line, in pixels"),
        ("--zone", _shape, "X,Y,X,Y,...", "count what is in this polygon, and time its stay"),
    ):
        help += "; may be repeated. NAME= names it, and N: limits it to source N"
        parser.add_argument(flag, type=kind, action="append", default=[], metavar=f"[NAME=][N:]{shown_as}", help=help)
    parser.add_argument(
        "--anchor",
        choices=("center", "bottom"),
        help="the point of a box that counts (default: for a line the whole box, for a zone its bottom)",
    )
    parser.add_argument("--state", metavar="FILE", help="keep the totals in this file, and go on from them")


def run(args: argparse.Namespace) -> int:
    with monitoring(args) as monitor:
        return predict.run(args, monitor=monitor)
    return 0


@contextmanager
def monitoring(args: argparse.Namespace) -> Iterator[Monitor]:
    """The counters, with their totals from before. Ctrl-C or SIGTERM is the ordinary end of --forever."""
    counters: list[Counter] = [
        Line(points[0], points[1], name or f"line {number}", anchor=args.anchor or "box", source=source)
        for number, (name, points, source) in enumerate(args.line, 1)
    ]
    counters += [
        Zone(points, name or f"zone {number}", anchor=args.anchor or "bottom", source=source)
        for number, (name, points, source) in enumerate(args.zone, 1)
    ]
    args.counters = args.counters or counters
    try:
        with closing(Monitor(counters, args.state)) as monitor:
            monitor.listeners.append(partial(_print_status, as_json=args.json))
            yield monitor
    except KeyboardInterrupt:
        if not args.forever:
            raise
    finally:
        for counter in counters if any(one.has_begun for one in counters) else ():
            print(_totals(counter), file=sys.stderr if args.json else sys.stdout)


def _print_status(record: Record, as_json: bool) -> None:
    if as_json and "status" in record:
        with suppress(OSError):  # This may be a camera's thread. The next frame's line meets the same error.
            predict.print_line(json.dumps(record))
    match record:
        case {"status": "down", "source": source, "reason": reason}:
            report(f"source {source} is down, and is tried again: {reason}", "warning")
        case {"status": "up", "source": source, "seconds": seconds}:
            report(f"source {source} is back after {seconds:.0f} s", "note")


def _totals(counter: Counter) -> str:
    """Such as `line 1: 5 in (4 person, 1 bicycle), 0 out`."""
    parts = []
    for direction, counts in counter.counts.items():
        by_class = ", ".join(f"{count} {name}" for name, count in counts.items())
        parts.append(f"{sum(counts.values())} {direction}" + (f" ({by_class})" if by_class else ""))
    return printable(f"{counter.name}: {', '.join(parts)}")


def _shape(word: str) -> _Shape:
    name, _, place = word.rpartition("=")
    source, _, rest = place.rpartition(":")
    try:
        numbers = [float(part) for part in re.findall(r"[^\s,;()\[\]]+", rest)]
        return _Shape(name, list(zip(numbers[::2], numbers[1::2], strict=True)), int(source) if source else None)
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected pairs of numbers, such as 0,240,640,240, not {word!r}") from None


def _line(word: str) -> _Shape:
    shape = _shape(word)
    if len(shape.points) != 2:
        raise argparse.ArgumentTypeError(f"expected four numbers, X1,Y1,X2,Y2, not {word!r}")
    return shape
