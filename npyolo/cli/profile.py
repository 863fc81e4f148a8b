"""Time each step of the network on the CPU: its kernel, its GFLOP/s, and its share of the measured peak.

--html also writes a page with the network's diagram, the times and a roofline. Given a picture, the page
shows each layer's feature maps and the DFL distributions of one detection.
"""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path

from npyolo.cli.common import add_options, open_model
from npyolo.media.frame import Frame
from npyolo.media.sources import Frames
from npyolo.page import check_destination, write_page
from npyolo.profile.page import page
from npyolo.profile.timing import profile
from npyolo.text import printable
from npyolo.vision.letterbox import image_size


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a .pt, .npz or .yaml file, or a name such as yolov8n.pt")
    parser.add_argument("source", metavar="PICTURE", nargs="?", help="time the input that predict makes of it")
    add_options(parser, "predict", ["imgsz", "bits", "int8"])
    parser.add_argument("--threads", type=int, default=1, metavar="N", help="CPU threads (default: 1)")
    parser.add_argument("--json", action="store_true", help="print one JSON object in place of the table")
    parser.add_argument("--html", type=Path, metavar="FILE", help="also write a self-contained page")


def run(args: argparse.Namespace) -> int:
    model = open_model(args)
    frame = None if args.source is None else _one_picture(args.source, model.network.input.channels, args.bits)
    if args.html:
        check_destination(args.html, [model.path, *([Path(frame.path)] if frame else [])])
    x = model.preprocess(frame.image, args.imgsz) if frame else None
    imgsz = model.checkpoint.imgsz if args.imgsz is None else args.imgsz
    timings = profile(model.loaded(), image_size(imgsz, model.network.stride) if x is None else x.shape[2:])
    if args.html:
        write_page(args.html, page(model.loaded(), timings, x))
    print(json.dumps(asdict(timings)) if args.json else timings, flush=True)
    if args.html:
        print(printable(f"Wrote {args.html}"), file=sys.stderr)
    return 0


def _one_picture(source: str, bands: int, bits: int | None) -> Frame:
    frames = Frames(source, bands=bands, bits=bits)
    if frames.total != 1:
        raise ValueError("profile looks at one picture, not at a video or several pictures")
    return next(frames)
