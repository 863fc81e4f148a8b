"""Make a model int8, and save it as a .npz. It needs no pictures: the ranges of its maps come from BatchNorm.

With --data they are also measured on your pictures, and some that were held out show how far the results drift.
"""

import argparse

from npyolo.cli.common import add_model_arguments, open_model
from npyolo.cli.convert import target_for
from npyolo.quantize.calibration import CONFIDENT, drift, inputs_from
from npyolo.text import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("--data", metavar="PATH", help="a folder of pictures, a video or a data.yaml")
    parser.add_argument("-o", "--out", metavar="PATH", help="a file or a folder (default: MODEL's name with -int8.npz)")


def run(args: argparse.Namespace) -> int:
    model = open_model(args)
    if model.is_int8:
        raise ValueError(f"{args.model} is int8 already: give the float32 model")
    target = target_for(args.model, model.path, args.out, "-int8.npz")
    if target.exists() and target.samefile(model.path):
        raise FileExistsError(f"{target} is the input itself: choose another name")
    used, held_out = ([], []) if args.data is None else inputs_from(model.loaded(), args.data)
    fast = model.quantize_on(used)
    fast.save(target)
    print(printable(f"Wrote {target}: {fast.task}, {len(fast.names)} classes, {target.stat().st_size / 1e6:.1f} MB"))
    if used:
        print(f"Ranges were measured on {len(used)} picture{'s' * (len(used) > 1)}.", end=" ")
        found = drift(fast.loaded(), model.loaded(), held_out) if held_out else None
        if found is None:
            print("Give five or more, and some are held out to measure the drift from float32.")
        elif not found.anchors:
            print(
                f"In the {len(held_out)} held out, nothing scores above {CONFIDENT}, so there is no drift to measure."
            )
        else:
            boxes = f" and boxes by {found.box:.1f} px" if fast.task != "classify" else ""
            print(f"On {len(held_out)} held out, scores drift from float32 by {found.score:.3f}{boxes}, on average.")
    return 0
