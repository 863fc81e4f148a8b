"""Write a folder that runs the model with NumPy alone: no Numba, LLVM, compiler or writable folder."""

import argparse
import shlex

from npyolo.bundle import export
from npyolo.model import YOLO
from npyolo.text import printable
from npyolo_kernels.cpu.target import TARGETS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a .pt or .npz file, or a name such as yolov8n.pt")
    parser.add_argument("--out", required=True, metavar="DIR", help="a new or empty folder, or an earlier bundle")
    parser.add_argument("--target", choices=TARGETS, help="the device's instruction set (default: this machine's)")
    parser.add_argument("--cc", metavar="COMMAND", help="the C compiler that links for the target")


def run(args: argparse.Namespace) -> int:
    model = YOLO(args.model)
    model.loaded().check_trained()
    target = export(model.checkpoint, args.out, args.target, args.cc)
    code = f"from npyolo import YOLO; print(YOLO({args.out!r})('photo.jpg')[0].to_json())"
    quoted = shlex.quote(code) if set(code) & set('"$`\\!') else f'"{code}"'
    print(printable(f"Wrote a bundle for {target} to {args.out}. On a device with NumPy and Pillow, try:"))
    print(printable(f"    PYTHONPATH={shlex.quote(args.out)} python -c {quoted}"))
    return 0
