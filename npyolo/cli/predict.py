"""Find objects in pictures, folders, videos or streams.

npyolo predict yolov8n.pt photo.jpg --save
npyolo predict best.pt photos/ --conf 0.4 --json
npyolo predict model=best.pt source=photos/ conf=0.4 save=True
"""

import argparse
import json
import sys
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Any

from npyolo.cli import report
from npyolo.cli.common import add_imgsz_argument, add_model_arguments, class_words, open_model
from npyolo.cli.progress import Progress

if TYPE_CHECKING:
    from npyolo.model import YOLO
    from npyolo.predict.options import Options
    from npyolo.vision.results.results import Results
    from npyolo.vision.tracking.track import Follower


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("source", nargs="+", metavar="SOURCE", help="a file, folder, pattern, URL or camera index")
    add_imgsz_argument(parser)
    on: dict[str, Any] = {"action": "store_true", "default": None}
    either: dict[str, Any] = {"action": argparse.BooleanOptionalAction}

    add = parser.add_argument_group("what to find").add_argument
    add("--conf", type=float, help="the score that a detection must exceed, from 0 to 1 (default: 0.25)")
    add("--iou", type=float, help="the overlap above which the weaker box goes (default: 0.7)")
    add("--max-det", type=int, metavar="N", help="the most detections in a picture (default: 300)")
    add("--classes", nargs="+", action="extend", metavar="CLASS", help="only these names or indices")
    add("--agnostic-nms", **on, help="let boxes of different classes suppress each other")
    add("--nms", **either, help="--no-nms uses the branches of YOLO26 that need no NMS")
    add("--retina-masks", **on, help="give masks at the picture's size")
    add("--tile", type=int, metavar="SIZE", help="also run on overlapping tiles of this size, for small objects")
    add("--overlap", type=float, help="the share by which tiles overlap (default: 0.2)")

    add = parser.add_argument_group("how to run").add_argument
    add("--rect", **either, help="--no-rect pads each picture to the whole of --imgsz")
    add("--batch", type=int, metavar="N", help="pictures to run at once, which pays on a GPU (default: 1)")
    add("--vid-stride", type=int, metavar="N", help="take every Nth frame of a video")
    add("--stream-buffer", **on, help="keep every frame of a live source, not only the newest")

    add = parser.add_argument_group("what to write").add_argument
    add("--json", action="store_true", help="print one JSON object a picture, and nothing else, on standard output")
    add("--save", **on, help="save the pictures or the video with the results drawn")
    add("--save-txt", **on, help="save labels in YOLO's text format")
    add("--save-conf", **on, help="add the scores to those labels")
    add("--save-crop", **on, help="save each object as a picture")
    add("--project", metavar="DIR", help="where the output's folder goes (default: runs/TASK)")
    add("--name", help="that folder's name (default: predict, predict-2, ...)")
    add("--exist-ok", **on, help="write into that folder even if it exists")
    add("--show", **on, help="show the results in a window")
    add("--show-labels", **either, help="draw the names")
    add("--show-conf", **either, help="draw the scores")
    add("--show-boxes", **either, help="draw the boxes")
    add("--line-width", type=int, metavar="PIXELS", help="(default: by the picture's size)")
    add("--font", metavar="FILE", help="a TrueType font, for names in other scripts")
    add("--verbose", **either, help="--no-verbose prints no line for each picture")

    add = partial(parser.add_argument, help=argparse.SUPPRESS)  # Only Ultralytics' users ask for these.
    for flag in ("--half", "--augment", "--visualize", "--save-frames", "--save-json", "--stream"):
        add(flag, **on)
    add("--hide-labels", dest="show_labels", action="store_false", default=None)
    add("--hide-conf", dest="show_conf", action="store_false", default=None)
    add("--line-thickness", dest="line_width", type=int)
    add("--save-dir")


def run(args: argparse.Namespace) -> int:
    return run_job(args, open_model(args))


def run_job(args: argparse.Namespace, model: "YOLO", follower: "Follower | None" = None) -> int:
    """Work through the sources. An unreadable input is reported and the rest are done, but the status is 1."""
    from npyolo.predict.job import Job
    from npyolo.vision.text import printable

    unread = []

    def on_error(path: str, error: Exception) -> None:
        unread.append(path)
        with progress.aside():
            report(error if path in str(error) else f"{path}: {error}")

    progress = Progress()
    job = Job(model, args.source, _options(args, model), on_error, follower)
    with closing(progress), closing(job.results()) as results:
        for count, result in enumerate(results, 1):
            with progress.aside():
                if args.json:
                    print(json.dumps(_record(result)), flush=True)
                elif args.verbose is not False:
                    print(job.line(result, count), flush=True)
            progress.show(*_position(result, count + len(unread), job.frames.total))
    if job.folder:
        print(f"Results saved to {printable(str(job.folder))}", file=sys.stderr if args.json else sys.stdout)
    return 1 if unread else 0


def _options(args: argparse.Namespace, model: "YOLO") -> "Options":
    from npyolo.predict.options import DEFAULTS, UNSUPPORTED

    given = {key: value for key, value in vars(args).items() if key in (*DEFAULTS, *UNSUPPORTED, "save_dir")}
    if args.classes:
        given["classes"] = class_words(args.classes, model.names)
    return model.options(given | {"verbose": False})


def _record(result: "Results") -> dict[str, Any]:
    when = {"frame": result.video.index, "time": result.video.time} if result.video else {}
    return {"path": result.path, **when, "detections": result.summary()}


def _position(result: "Results", count: int, total: int | None) -> tuple[int, int | None]:
    return (result.video.index + 1, result.video.total) if result.video else (count, total)
