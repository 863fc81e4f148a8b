"""Run a small bundled detector on a generated scene, and save the picture. It needs no network."""

import argparse
import statistics
import time
from pathlib import Path

from npyolo.demo import MODEL, make_scene
from npyolo.model import YOLO
from npyolo.predict.folders import make_folder
from npyolo.text import printable

TIMED_RUNS = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, default=52, help="another number gives another scene")
    parser.add_argument("--out", type=Path, metavar="FILE", help="the picture to write (default: runs/demo/shapes.png)")
    parser.add_argument("--device", help="cpu (the default), numpy or cuda")


def run(args: argparse.Namespace) -> int:
    if args.seed < 0:
        raise ValueError(f"--seed must be 0 or more, not {args.seed}")
    scene = make_scene(args.seed)
    model = YOLO(MODEL, device=args.device, verbose=False)
    (result,) = model(scene.image)
    print(f"Drew {len(scene.classes)} shapes and found {len(result)}: {result.verbose().rstrip(', ')}")

    seconds = []
    for _ in range(TIMED_RUNS):
        start = time.perf_counter()
        model(scene.image)
        seconds.append(time.perf_counter() - start)
    median = statistics.median(seconds)
    print(
        f"Speed: {1000 * median:.1f} ms a picture, {1 / median:.0f} a second"
        f" (a tiny YOLOv8 at imgsz {max(model.checkpoint.imgsz)}, on {model.device})"
    )

    picture = args.out or make_folder(Path("runs", "demo")) / "shapes.png"
    result.save(picture)
    print(f"Saved {printable(str(picture))}")
    print("\nNext, try a photo of your own. The first run downloads yolov8n.pt (6.5 MB, AGPL-3.0):")
    print("\n    npyolo predict yolov8n.pt photo.jpg --save")
    return 0
