"""Measure precision, recall and mAP, or a classifier's accuracy, on a labelled data set.

npyolo val best.pt --data data.yaml --html report.html
npyolo val best.pt --data data.yaml --loss --save-json --json
npyolo val best-cls.pt --data folder/
npyolo val old.pt new.pt --data data.yaml
npyolo val best.pt --data data.yaml --predictions port/labels
"""

import argparse

from npyolo.cli.common import add_all_options, add_model_arguments, arguments, open_model
from npyolo.measure.val import SideBySide, checked_data, measure, measure_both
from npyolo.measure.val.report import Report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("other", nargs="?", metavar="OTHER", help="a second model, to set beside the first")
    parser.add_argument("--json", action="store_true", help="print only one JSON object on standard output")
    add_all_options(parser, "val")
    # Ultralytics' scripts pass these, and they change no figure.
    parser.add_argument("--cache", nargs="?", help=argparse.SUPPRESS)
    for flag in ("--save", "--dnn"):
        parser.add_argument(flag, action="store_true", default=None, help=argparse.SUPPRESS)


def run(args: argparse.Namespace) -> int:
    model = open_model(args)
    options = model.options(arguments(args, model), "val")
    report: Report | SideBySide
    if args.other is None:
        report = measure(model.loaded(), options)
    else:
        checked_data(model.loaded(), options)  # The second word may be a data set that lacks its --data.
        other = open_model(args, args.other)
        report = measure_both(model.loaded(), other.loaded(), options)
    print(report.to_json() if args.json else report)
    return 0
