"""The arguments that several commands share. Those of `predict`, `track` and `val` are declared in `Options`."""

import argparse
from collections.abc import Callable, Iterable
from typing import Any

from npyolo.checks import FLAG, WORDS
from npyolo.model import YOLO
from npyolo.predict.options import DECLARED, NEGATED, UNSUPPORTED, Options, is_argument


def add_model_arguments(parser: argparse.ArgumentParser, *options: str) -> None:
    """The model, its threads, and some of predict's options."""
    parser.add_argument("model", metavar="MODEL", help="a .pt or .npz file, a bundle, or a name such as yolov8n.pt")
    parser.add_argument("--threads", type=int, metavar="N", help="CPU threads (default: all cores)")
    add_options(parser, "predict", options)


def add_ops_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--ops", metavar="FILE", help="a Python file with your own conv2d, silu, ..., or a dict `ops`")


def add_options(parser: argparse.ArgumentParser, command: str, names: Iterable[str]) -> None:
    for name in names:
        default, kind, help, *_ = DECLARED[command][name]
        if kind is FLAG or isinstance(default, bool):
            form: dict[str, Any] = {"action": "store_true" if default is False else argparse.BooleanOptionalAction}
        else:
            form = {"type": _explaining(kind.parse), "metavar": kind.shown_as}
            form |= {"nargs": "+", "action": "extend"} if kind is WORDS else {}
            help += f" (default: {default})" if help and default is not None else ""
        parser.add_argument(f"--{name.replace('_', '-')}", default=None, help=help or argparse.SUPPRESS, **form)


def add_all_options(parser: argparse.ArgumentParser, command: str) -> None:
    """With those, unlisted, that only Ultralytics' users ask for."""
    add_options(parser, command, DECLARED[command])
    hidden = [*(name for name in UNSUPPORTED if name not in DECLARED[command]), "stream"]
    for name in (*hidden, *(old for old, new in NEGATED.items() if new in DECLARED[command])):
        parser.add_argument(f"--{name.replace('_', '-')}", action="store_true", default=None, help=argparse.SUPPRESS)
    for name in ("workers", *(["line_thickness"] if "line_width" in DECLARED[command] else [])):
        parser.add_argument(f"--{name.replace('_', '-')}", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--quantize", help=argparse.SUPPRESS)


def _explaining(parse: Callable[[str], Any]) -> Callable[[str], Any]:
    """Argparse shows only its own kind of error. For a type such as int it has words of its own."""

    def parsed(word: str) -> Any:
        try:
            return parse(word)
        except ValueError as error:
            raise argparse.ArgumentTypeError(error) from None

    return parse if isinstance(parse, type) else parsed


def arguments(args: argparse.Namespace, model: YOLO) -> dict[str, Any]:
    """The options that were typed, as Python takes them."""
    given = {
        key: value
        for key, value in vars(args).items()
        if value is not None and (is_argument(key) or key in UNSUPPORTED)
    }
    if "classes" in given:
        given["classes"] = [item for word in args.classes for item in _classes(word, model.names)]
    return given


def _classes(word: str, names: dict[int, str]) -> list[str]:
    """The items of a word such as `0,2` or `['person', 'car']`. A word that is a class's name stays whole."""
    return [word] if word in names.values() else [item.strip(" '\"") for item in word.strip("[](), ").split(",")]


def float_model(args: argparse.Namespace, other: str | None = None) -> YOLO:
    """As `open_model`, whatever --int8 says."""
    ops = None
    if file := getattr(args, "ops", None):
        from npyolo.net.own import load_ops

        ops = load_ops(file)
    path = args.model if other is None else other
    return YOLO(path, device=getattr(args, "device", None), threads=args.threads, ops=ops)


def open_model(args: argparse.Namespace, other: str | None = None) -> YOLO:
    """The command's model, or another with the same settings."""
    model = float_model(args, other)
    precision = {name: getattr(args, name, None) for name in ("quantize", "int8")}
    return model.quantize() if Options.parse(precision).int8 else model
