"""Time each step of the network on the CPU: its kernel, its GFLOP/s, and its share of the measured peak."""

import argparse
import json
from dataclasses import asdict

from npyolo.cli.common import add_imgsz_argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a .pt, .npz or .yaml file, or a name such as yolov8n.pt")
    add_imgsz_argument(parser)
    parser.add_argument("--threads", type=int, default=1, metavar="N", help="CPU threads (default: 1)")
    parser.add_argument("--json", action="store_true", help="print one JSON object in place of the table")


def run(args: argparse.Namespace) -> int:
    from npyolo.measure.profile import profile
    from npyolo.model import YOLO
    from npyolo.vision.letterbox import image_size

    model = YOLO(args.model, threads=args.threads)
    timings = profile(model, image_size(args.imgsz or model.checkpoint.imgsz, model.network.stride))
    print(json.dumps(asdict(timings)) if args.json else timings)
    return 0
