"""Follow objects through a video, a camera or a stream, each with an id of its own.

npyolo track yolov8n.pt clip.mp4 --save
npyolo track yolov8n.pt clip.mp4 --classes person --save-mot
npyolo track yolov8n.pt 0 --show
"""

import argparse

from npyolo.cli import predict
from npyolo.cli.common import open_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    predict.add_arguments(parser)
    add = parser.add_argument_group("tracking", "Here --conf is 0.1 by default, and --name is track.").add_argument
    add("--tracker", metavar="YAML", help="ByteTrack's settings, in the form of Ultralytics' bytetrack.yaml")
    add("--save-mot", action="store_true", default=None, help="save each video's tracks as MOTChallenge text")
    add("--show-trails", action=argparse.BooleanOptionalAction, help="draw the way that each object came")


def run(args: argparse.Namespace) -> int:
    from npyolo.vision.tracking.track import Follower

    model = open_model(args)
    follower = Follower(model, args.tracker, persist=False)
    return predict.run_job(argparse.Namespace(**follower.with_defaults(vars(args))), model, follower)
