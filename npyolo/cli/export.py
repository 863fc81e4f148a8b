"""Write a folder that runs the model with NumPy alone, or a C library that needs no Python."""

import argparse
import shlex

from npyolo.cli.common import add_options
from npyolo.model import YOLO
from npyolo.text import printable
from npyolo_kernels.cpu.target import TARGETS, host_target


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a .pt or .npz file, or a name such as yolov8n.pt")
    parser.add_argument("--out", required=True, metavar="DIR", help="for a bundle: new, empty or an earlier bundle")
    parser.add_argument("--format", choices=["bundle", "c"], default="bundle", help="what to write (default: bundle)")
    parser.add_argument("--name", help="of a C library's files, and its functions' prefix (default: npyolo)")
    parser.add_argument("--target", choices=TARGETS, help="a Linux device's instruction set (default: this machine)")
    add_options(parser, "predict", ["int8", "imgsz", "nms"])
    parser.add_argument("--data", metavar="PATH", help="quantise it, and measure its ranges on these pictures")
    parser.add_argument("--cc", metavar="COMMAND", help="a C compiler to link with, in place of the extra's linker")


def run(args: argparse.Namespace) -> int:
    settings = {"format": args.format, "name": args.name, "int8": args.int8, "nms": args.nms}
    YOLO(args.model).export(args.out, args.target, args.cc, args.data, args.imgsz, **settings)
    if args.format == "c":
        name, target = args.name or "npyolo", args.target or host_target().base
        print(printable(f"Wrote lib{name}.so and {name}.h for Linux on {target} to {args.out}. In that folder, try:"))
        print(f"    cc example.c -L. -l{name} -o example && LD_LIBRARY_PATH=. ./example photo.ppm")
        return 0
    target = f"Linux on {args.target}" if args.target else f"this machine ({host_target().base})"
    code = f"from npyolo import YOLO; print(YOLO({args.out!r})('photo.jpg')[0].to_json())"
    quoted = shlex.quote(code) if set(code) & set('"$`\\!') else f'"{code}"'
    print(printable(f"Wrote a bundle for {target} to {args.out}. On a device with NumPy and Pillow, try:"))
    print(printable(f"    PYTHONPATH={shlex.quote(args.out)} python -c {quoted}"))
    return 0
