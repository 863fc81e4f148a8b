"""Follow objects through videos, cameras or streams, each with an id of its own, and count them.

npyolo track yolov8n.pt clip.mp4 --save
npyolo track yolov8n.pt clip.mp4 --classes person --line 0,540,1920,540 --json
npyolo track yolov8n.pt 0 1 --tracker botsort.yaml --show
"""

import argparse
import re
import sys
from typing import NamedTuple

from npyolo.cli import predict
from npyolo.text import printable
from npyolo.track.counting import Counter, Line, Zone


class _Shape(NamedTuple):
    points: list[tuple[float, float]]
    source: int | None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    predict.add_arguments(parser, "track")
    for flag, kind, shown_as, help in (
        ("--line", _line, "X1,Y1,X2,Y2", "count what crosses this line, in pixels"),
        ("--zone", _shape, "X,Y,X,Y,...", "count what is in this polygon, and time its stay"),
    ):
        help += "; may be repeated, and N: in front limits it to source N"
        parser.add_argument(flag, type=kind, action="append", default=[], metavar=shown_as, help=help)
    parser.add_argument(
        "--anchor",
        choices=("center", "bottom"),
        help="the point of a box that counts (default: for a line the whole box, for a zone its bottom)",
    )


def run(args: argparse.Namespace) -> int:
    counters: list[Counter] = [
        Line(points[0], points[1], f"line {number}", anchor=args.anchor or "box", source=source)
        for number, (points, source) in enumerate(args.line, 1)
    ]
    counters += [
        Zone(points, f"zone {number}", anchor=args.anchor or "bottom", source=source)
        for number, (points, source) in enumerate(args.zone, 1)
    ]
    args.counters = args.counters or counters
    try:
        return predict.run(args, "track")
    finally:  # Ctrl-C is how a camera's run ends.
        for counter in counters if any(one.has_begun for one in counters) else ():
            print(_totals(counter), file=sys.stderr if args.json else sys.stdout)


def _totals(counter: Counter) -> str:
    """Such as `line 1: 5 in (4 person, 1 bicycle), 0 out`."""
    parts = []
    for direction, counts in counter.counts.items():
        by_class = ", ".join(f"{count} {name}" for name, count in counts.items())
        parts.append(f"{sum(counts.values())} {direction}" + (f" ({by_class})" if by_class else ""))
    return printable(f"{counter.name}: {', '.join(parts)}")


def _shape(word: str) -> _Shape:
    source, _, rest = word.rpartition(":")
    try:
        numbers = [float(part) for part in re.findall(r"[^\s,;()\[\]]+", rest)]
        return _Shape(list(zip(numbers[::2], numbers[1::2], strict=True)), int(source) if source else None)
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected pairs of numbers, such as 0,240,640,240, not {word!r}") from None


def _line(word: str) -> _Shape:
    shape = _shape(word)
    if len(shape.points) != 2:
        raise argparse.ArgumentTypeError(f"expected four numbers, X1,Y1,X2,Y2, not {word!r}")
    return shape
