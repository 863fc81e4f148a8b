"""Write a model's input, every op's output, its folded weights and its result as .npy files."""

import argparse
from pathlib import Path

from npyolo.cli.common import add_model_arguments, arguments, open_model
from npyolo.parity.trace import INDEX, write_trace
from npyolo.text import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser, "device", "imgsz", "rect", "bits", "int8")
    parser.add_argument("source", metavar="PICTURE", help="the picture to run")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder, or an earlier trace")


def run(args: argparse.Namespace) -> int:
    model = open_model(args)
    count = write_trace(model.loaded(), args.out, args.source, model.options(arguments(args, model)))
    print(printable(f"Wrote {count} arrays to {args.out}; {INDEX} lists the ops in order."))
    return 0
