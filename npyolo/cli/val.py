"""Measure precision, recall and mAP, or a classifier's accuracy, on a labelled data set.

npyolo val best.pt --data data.yaml
npyolo val best.pt --data data.yaml --loss --save-json --json
npyolo val best-cls.pt --data folder/
"""

import argparse

from npyolo.cli.common import add_all_options, add_model_arguments, arguments, open_model
from npyolo.measure.val import measure


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print only one JSON object on standard output")
    add_all_options(parser, "val")


def run(args: argparse.Namespace) -> int:
    model = open_model(args)
    report = measure(model.loaded(), model.options(arguments(args, model), "val"))
    print(report.to_json() if args.json else report)
    return 0
