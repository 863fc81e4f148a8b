"""Check a model layer by layer against torch or NumPy, or judge an ONNX export or the dump of a port.

With --fixed-camera it takes a video, and tells what that option gains and costs on it.
"""

import argparse

from npyolo.cli.common import add_model_arguments, add_ops_argument, arguments, float_model
from npyolo.parity.compare import ARGUMENTS, compare
from npyolo.parity.fixed_camera import try_fixed_camera


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser, *ARGUMENTS, "fixed_camera")
    parser.add_argument("source", nargs="?", metavar="PICTURE", help="default: a seeded pattern, or a dump's input.npy")
    parser.add_argument(
        "--against", default="torch", help="torch (the default), numpy, or a port's .onnx, maps or detections"
    )
    parser.add_argument("--tolerance", type=float, help="one limit on every error, as a share of the largest value")
    parser.add_argument("--json", action="store_true", help="print the report as one JSON object")
    add_ops_argument(parser)


def run(args: argparse.Namespace) -> int:
    model = float_model(args)  # Not quantised: int8 is held to this one.
    options = model.options(arguments(args, model))
    if options.fixed_camera:
        if args.against != "torch" or args.tolerance is not None:
            raise ValueError("--fixed-camera is compared with the model itself: leave out --against and --tolerance")
        trial = try_fixed_camera(model.loaded(int8=options.int8), args.source, options)
        print(trial.to_json() if args.json else trial)
        return 0
    report = compare(model.loaded(int8=options.int8), model.network, args.source, options, args.against, args.tolerance)
    print(report.to_json() if args.json else report)
    return 0 if report.passed else 1
