"""Check a model layer by layer against torch or NumPy, or judge an ONNX export or the dump of a port."""

import argparse

from npyolo.cli.common import add_model_arguments, add_ops_argument, arguments, float_model
from npyolo.parity.compare import ARGUMENTS, compare


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser, *ARGUMENTS)
    parser.add_argument("source", nargs="?", metavar="PICTURE", help="default: a seeded pattern, or a dump's input.npy")
    parser.add_argument(
        "--against", default="torch", help="torch (the default), numpy, an .onnx file, or a folder of .npy files"
    )
    parser.add_argument("--tolerance", type=float, help="one limit on every relative error, such as 1e-2 for float16")
    parser.add_argument("--json", action="store_true", help="print the report as one JSON object")
    add_ops_argument(parser)


def run(args: argparse.Namespace) -> int:
    model = float_model(args)  # Not quantised: int8 is held to this one.
    options = model.options(arguments(args, model))
    report = compare(model.loaded(int8=options.int8), model.network, args.source, options, args.against, args.tolerance)
    print(report.to_json() if args.json else report)
    return 0 if report.passed else 1
