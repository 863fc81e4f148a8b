"""List a model's layers with their inputs, output shapes, parameters and GFLOPs."""

import argparse
import json
from dataclasses import asdict

from npyolo.cli.common import add_options
from npyolo.model import YOLO


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a .pt, .npz or .yaml file, or a name such as yolov8s.yaml")
    add_options(parser, "predict", ["imgsz"])
    parser.add_argument("--nc", type=int, metavar="N", help="the class count of a network that is built from a YAML")
    parser.add_argument("--json", action="store_true", help="print one JSON object in place of the table")


def run(args: argparse.Namespace) -> int:
    description = YOLO(args.model, nc=args.nc).info(verbose=False, imgsz=args.imgsz)
    print(json.dumps(asdict(description)) if args.json else description)
    return 0
