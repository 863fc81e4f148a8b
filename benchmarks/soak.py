"""Memory over a long run: many frames of one size, and pictures of many sizes. It should stop growing early."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import psutil
from PIL import Image
from tqdm import tqdm

from benchmarks.harness import Row, options, publish
from benchmarks.models import Models
from npyolo import YOLO

Calls = Iterator[tuple[Any, int | tuple[int, int]]]  # Pictures, each with its imgsz.
PARTS = 5


def frames(models: Models, count: int, imgsz: int) -> Calls:
    """A camera that pans across the photo, so that the detections change."""
    photo = np.array(Image.fromarray(models.photo()).reduce(2))
    for index in range(count):
        yield np.roll(photo, index, axis=1), imgsz


def sizes(models: Models, count: int) -> Calls:
    """Pictures that each have a size of their own, and an input size of their own too, so each needs a new plan."""
    photo, rng = Image.fromarray(models.photo()), np.random.default_rng(0)
    sides = 32 * np.arange(1, np.ceil(np.sqrt(count)) + 1, dtype=int)
    for height, width in rng.permutation([(h, w) for h in sides for w in sides])[:count].tolist():
        yield np.array(photo.resize((width - int(rng.integers(16)), height))), (height, width)


def soak(model: YOLO, case: str, calls: Calls, count: int) -> Row:
    process, megabytes = psutil.Process(), []
    for picture, imgsz in tqdm(calls, case, count, leave=False, disable=None):
        model.predict(picture, imgsz=imgsz, rect=False, verbose=False)
        megabytes.append(process.memory_info().rss / 1e6)
    peaks = {f"fifth {n}": float(part.max()) for n, part in enumerate(np.array_split(megabytes, PARTS), 1)}
    return {"case": case, "pictures": len(megabytes), **peaks}


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--cases", nargs="+", choices=["frames", "sizes"], default=["frames", "sizes"], help="to run")
    parser.add_argument("--frames", type=int, default=10_000, help="how many frames")
    parser.add_argument("--sizes", type=int, default=500, help="how many sizes")
    parser.add_argument("--imgsz", type=int, default=256, help="for the frames")
    args = parser.parse_args()
    models = Models(args.shared, args.cache)
    model = YOLO(models.checkpoint("yolov8n"))
    calls = {"frames": frames(models, args.frames, args.imgsz), "sizes": sizes(models, args.sizes)}
    rows = [soak(model, case, calls[case], getattr(args, case)) for case in args.cases]
    publish(args.out, "soak", {"yolov8n's most resident memory in each fifth of a run, MB": rows})


if __name__ == "__main__":
    main()
