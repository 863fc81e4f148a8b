"""Write a model's input, every op's output, its folded weights and its result as .npy files."""

import argparse
from pathlib import Path

from npyolo.cli.common import add_imgsz_argument, add_model_arguments, add_rect_argument, open_model
from npyolo.vision.text import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("source", metavar="PICTURE", help="the picture to run")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder, or an earlier trace")
    add_imgsz_argument(parser)
    add_rect_argument(parser)


def run(args: argparse.Namespace) -> int:
    from npyolo.measure.dump import INDEX, write_dump

    count = write_dump(open_model(args), args.out, args.source, args.imgsz, args.rect)
    print(printable(f"Wrote {count} arrays to {args.out}; {INDEX} lists the ops in order."))
    return 0
