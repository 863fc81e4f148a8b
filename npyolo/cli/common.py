"""The arguments that several commands share."""

import argparse
import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from npyolo.model import YOLO


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a .pt or .npz file, a bundle, or a name such as yolov8n.pt")
    parser.add_argument("--device", help="cpu (the default), numpy, cuda or cuda:N")
    parser.add_argument("--threads", type=int, metavar="N", help="CPU threads (default: all cores)")
    add_bits_argument(parser)


def add_bits_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--bits", type=int, metavar="N", help="the bits in use in a 16-bit picture, such as 12")


def add_imgsz_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--imgsz", type=parse_imgsz, metavar="SIZE", help="the input's side, or HEIGHT,WIDTH (default: the model's)"
    )


def add_rect_argument(parser: argparse.ArgumentParser) -> None:
    rect = "--no-rect pads the picture to the full size, as a port with a fixed input does"
    parser.add_argument("--rect", action=argparse.BooleanOptionalAction, default=True, help=rect)


def parse_imgsz(text: str) -> int | tuple[int, int]:
    """`640`, or a height and width as `384,640`, `384x640` or `[384, 640]`."""
    sides = re.fullmatch(r"([0-9]+)(?:[ ,x×]+([0-9]+))?", text.strip("[]() "))
    if not sides:
        raise argparse.ArgumentTypeError(f"expected a size such as 640 or 384,640, not {text!r}")
    return (int(sides[1]), int(sides[2])) if sides[2] else int(sides[1])


def class_words(words: list[str], names: dict[int, str]) -> list[str]:
    """The items of words such as `0,2` or `['person', 'car']`. A word that is a class's name stays whole."""
    return [
        item
        for word in words
        for item in ([word] if word in names.values() else [s.strip(" '\"") for s in word.strip("[](), ").split(",")])
    ]


def open_model(args: argparse.Namespace) -> "YOLO":
    from npyolo.model import YOLO

    model = YOLO(args.model, device=args.device, threads=args.threads)
    model.overrides["bits"] = args.bits
    return model
