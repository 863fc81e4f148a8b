"""Time each step of the network on the CPU: its kernel, its GFLOP/s, and its share of the measured peak.

--html also writes a page with the network's diagram, the times and a roofline. Given a picture, the page
shows each layer's feature maps and the DFL distributions of one detection.
With --fixed-camera it takes a video, and also shows which parts of each level were computed again.
--asm and --llvm time nothing, and print what one step's kernel compiles to.
"""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path

from npyolo.cli.common import add_ops_argument, add_options, open_model
from npyolo.media.frame import Frame
from npyolo.media.sources import Frames
from npyolo.page import check_destination, write_page
from npyolo.profile.changes import follow
from npyolo.profile.page import page
from npyolo.profile.timing import profile
from npyolo.text import printable
from npyolo.vision.letterbox import image_size


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a .pt, .npz or .yaml file, or a name such as yolov8n.pt")
    parser.add_argument("source", metavar="PICTURE", nargs="?", help="time the input that predict makes of it")
    add_options(parser, "predict", ["imgsz", "bits", "int8", "fixed_camera"])
    parser.add_argument("--threads", type=int, default=1, metavar="N", help="CPU threads (default: 1)")
    parser.add_argument("--json", action="store_true", help="print one JSON object in place of the table")
    parser.add_argument("--html", type=Path, metavar="FILE", help="also write a self-contained page")
    add_ops_argument(parser)
    parser.add_argument("--asm", metavar="STEP", help="print that step's assembly, with its inner loop marked")
    parser.add_argument("--llvm", metavar="STEP", nargs="?", const="", help="print its LLVM IR instead")
    parser.add_argument("--target", help="for those two, another CPU, such as aarch64 or x86-64-v4+vnni")


def run(args: argparse.Namespace) -> int:
    step, is_llvm = args.llvm or args.asm, args.llvm is not None
    if step is None and (is_llvm or args.target):
        raise ValueError("--llvm and --target are for one step's code: name it, as in --asm model.2.cv1.conv")
    if step is not None and (args.html or args.json):
        raise ValueError("--asm and --llvm time nothing, so they take neither --html nor --json")
    model = open_model(args)
    changes, x, read = None, None, args.source
    if args.fixed_camera:
        changes = follow(model.loaded(), args.source, model.options({"imgsz": args.imgsz, "bits": args.bits}))
        x = changes.x
    elif args.source is not None:
        frame = _one_picture(args.source, model.network.input.channels, args.bits)
        x, read = model.preprocess(frame.image, args.imgsz), frame.path
    if args.html:
        check_destination(args.html, [model.path, *([Path(read)] if read else [])])
    imgsz = model.checkpoint.imgsz if args.imgsz is None else args.imgsz
    size = image_size(imgsz, model.network.stride) if x is None else x.shape[2:]
    if step is not None:
        from npyolo.profile.code import code_of  # It imports Numba.

        print(code_of(model.loaded(), size, step, args.target, is_llvm))
        return 0
    timings = profile(model.loaded(), size)
    if args.html:
        write_page(args.html, page(model.loaded(), timings, x, changes))
    if args.json:
        print(json.dumps(asdict(timings) | ({"fixed_camera": changes.facts()} if changes else {})), flush=True)
    else:
        print(timings, *([changes] if changes else []), sep="\n", flush=True)
    if args.html:
        print(printable(f"Wrote {args.html}"), file=sys.stderr)
    return 0


def _one_picture(source: str, bands: int, bits: int | None) -> Frame:
    frames = Frames(source, bands=bands, bits=bits)
    if frames.total != 1:
        raise ValueError("profile looks at one picture, and at a video only with --fixed-camera")
    return next(frames)
