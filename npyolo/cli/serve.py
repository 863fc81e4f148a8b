"""Track as with --forever, show the cameras on a page, and answer other programs over HTTP.

npyolo serve yolov8n.pt --imgsz 320
npyolo serve yolov8n.pt rtsp://door/live --classes person --line door=0,540,1920,540 --state counts.json
"""

import argparse
import os
import sys
import time

from npyolo.cli import predict, track
from npyolo.cli.common import arguments, open_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--host", default="127.0.0.1", help="to listen on (default: %(default)s); others need NPYOLO_KEY"
    )
    parser.add_argument("--port", type=int, default=5000, help="0 takes any free one (default: %(default)s)")
    track.add_arguments(parser, sources="*")
    parser.set_defaults(forever=True, verbose=False)


def run(args: argparse.Namespace) -> int:
    from npyolo.serve.access import Access
    from npyolo.serve.detection import Detection
    from npyolo.serve.server import Server

    access = Access(args.host, os.environ.get("NPYOLO_KEY", "").strip())
    if not 0 <= args.port < 1 << 16:
        raise ValueError(f"--port must be from 0 to 65535, not {args.port}")
    if not args.source and (args.line or args.zone):
        raise ValueError("--line and --zone count what a camera shows: add a SOURCE")
    with track.monitoring(args) as monitor:
        model = open_model(args)
        given = arguments(args, model)
        server = Server(access, Detection(model, given, access), monitor, model.options(given, "track").style)
        with server.listening(args.port) as port:
            host = f"[{args.host}]" if ":" in args.host else args.host
            print(f"Serving on http://{host}:{port}/", file=sys.stderr)
            if args.source and (status := predict.run(args, model, monitor)):
                return status
            while True:  # The sources have ended, and their totals can still be asked for.
                time.sleep(60)
    return 0
