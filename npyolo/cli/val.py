"""Measure precision, recall and mAP, or a classifier's accuracy, on a labelled data set.

npyolo val best.pt --data data.yaml
npyolo val best.pt --data data.yaml --loss --save-json --json
npyolo val best-cls.pt --data folder/
"""

import argparse
from typing import Any

from npyolo.cli.common import add_imgsz_argument, add_model_arguments, class_words, open_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add_imgsz_argument(parser)
    on: dict[str, Any] = {"action": "store_true", "default": None}
    either: dict[str, Any] = {"action": argparse.BooleanOptionalAction}

    add = parser.add_argument_group("what to measure").add_argument
    add("--data", required=True, metavar="PATH", help="a data.yaml, or a classifier's folder with val/CLASS/PICTURE")
    add("--split", help="the part of the data set: val (the default), test or train")
    add("--classes", nargs="+", action="extend", metavar="CLASS", help="only the labels of these names or indices")
    add("--single-cls", **either, help="treat all classes as one (default: as in training)")
    add("--loss", **on, help="also report the training loss")

    add = parser.add_argument_group("how to predict").add_argument
    add("--conf", type=float, help="the score that a detection must exceed (default: 0.001, for rotated boxes 0.01)")
    add("--iou", type=float, help="the overlap above which the weaker box goes (default: 0.7)")
    add("--max-det", type=int, metavar="N", help="the most detections in a picture (default: 300, or the most labels)")
    add("--agnostic-nms", **on, help="let boxes of different classes suppress each other")
    add("--nms", **either, help="--no-nms uses the branches of YOLO26 that need no NMS")
    add("--batch", type=int, metavar="N", help="pictures that share one padding, as in Ultralytics (default: 16)")
    add("--rect", **either, help="--no-rect pads each picture to a square")

    add = parser.add_argument_group("what to write").add_argument
    add(
        "--json", action="store_true", help="print the figures as one JSON object, and nothing else, on standard output"
    )
    add("--save-json", **on, help="save the predictions in COCO's format, as predictions.json")
    add("--project", metavar="DIR", help="where that file's folder goes (default: runs/TASK)")
    add("--name", help="that folder's name (default: val, val-2, ...)")
    add("--exist-ok", **on, help="write into that folder even if it exists")

    for flag in ("--half", "--augment", "--plots", "--verbose"):  # Only Ultralytics' users ask.
        parser.add_argument(flag, **on, help=argparse.SUPPRESS)
    parser.add_argument("--workers", help=argparse.SUPPRESS)


def run(args: argparse.Namespace) -> int:
    from npyolo.measure.val import measure

    model = open_model(args)
    given = {
        key: value for key, value in vars(args).items() if key not in ("model", "threads", "json") and value is not None
    }
    if args.classes:
        given["classes"] = class_words(args.classes, model.names)
    report = measure(model, **given)
    print(report.to_json() if args.json else report)
    return 0
