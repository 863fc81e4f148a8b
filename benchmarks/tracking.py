"""How far our ids agree with those of Ultralytics' trackers on people.mp4, each with its own detections."""

import os
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from benchmarks.harness import QUIET_PEERS, Row, options, publish
from npyolo import YOLO
from npyolo.arrays import Array
from npyolo.media.video.reader import read_video
from npyolo.track.assignment import match
from npyolo.track.bytetrack import ByteTrack, Settings
from npyolo.track.follower import Follower
from npyolo.vision.overlap import box_iou

SHAKE = 25  # Pixels, either way along each axis.


def idf1(first: Sequence[Array], second: Sequence[Array]) -> float:
    """Of two runs' boxes, the share that meet (IoU 0.5) under the best one-to-one mapping of their ids.

    Each frame is rows that start with x1, y1, x2, y2, id.
    """
    meetings: Counter[tuple[int, int]] = Counter()
    for a, b in zip(first, second, strict=True):
        meetings.update((int(a[i, 4]), int(b[j, 4])) for i, j in np.argwhere(box_iou(a[:, None], b) >= 0.5))
    rows, columns = np.array(list(meetings), int).reshape(-1, 2).T
    best = zip(*match(rows, columns, -np.array(list(meetings.values())), 0), strict=True)
    return 2 * sum(meetings[pair] for pair in best) / sum(map(len, [*first, *second]))


def shaken(images: Iterable[Array], seed: int = 0) -> Iterator[Array]:
    """Each picture less a border, and cut from a new random place."""
    rng = np.random.default_rng(seed)
    for image in images:
        (y, x), (height, width) = rng.integers(0, 2 * SHAKE + 1, 2), np.subtract(image.shape[:2], 2 * SHAKE)
        yield np.ascontiguousarray(image[y : y + height, x : x + width])


def agreement(weights: Path, clip: Path, tracker: str, shakes: bool) -> Row:
    import ultralytics

    model, peer = YOLO(weights, verbose=False), ultralytics.YOLO(weights)
    follower = Follower(model.task, model.tracks, model.options({"tracker": tracker}, "track"))
    follower.begin(is_video=True)
    images = (frame.image for frame in read_video(clip))
    ours, theirs, seconds = [], [], []
    for image in shaken(images) if shakes else images:
        [result] = model(image, conf=0.1)
        began = time.thread_time()
        tracked = follower(result)
        seconds.append(time.thread_time() - began)
        assert tracked.boxes is not None
        ours.append(tracked.boxes.data.numpy())
        boxes = peer.track(image, persist=True, tracker=tracker, device="cpu", verbose=False)[0].boxes
        theirs.append(boxes.data.numpy() if boxes.is_track else np.zeros((0, 7)))
    return {
        "tracker": tracker,
        "camera": f"shaken by ±{SHAKE} px" if shakes else "steady",
        "IDF1": f"{idf1(ours, theirs):.3f}",
        "ids": str(len(set(np.concatenate(ours)[:, 4]))),
        "Ultralytics' ids": str(len(set(np.concatenate(theirs)[:, 4]))),
        "tracker, median ms": f"{np.median(seconds) * 1000:.2f}",
    }


def crowd(count: int) -> Row:
    """ByteTrack's time on a square of boxes that each overlap eight others."""
    rng, tracker, seconds = np.random.default_rng(0), ByteTrack(Settings()), []
    centres = np.column_stack(np.divmod(np.arange(count), round(count**0.5))) * [30, 60]
    for _ in range(20):
        places = centres + rng.normal(0, 3, (count, 2))
        began = time.thread_time()
        tracker.update(np.tile(places, 2) + np.array([0, 0, 40, 80]), np.full(count, 0.9))
        seconds.append(time.thread_time() - began)
    return {"tracks": str(count), "tracker, median ms": f"{np.median(seconds) * 1000:.2f}"}


def main() -> None:
    args = options(__doc__).parse_args()
    os.environ.update(QUIET_PEERS)
    weights, clip = args.shared / "models" / "yolov8n.pt", args.shared / "images" / "people.mp4"
    cases = ("bytetrack.yaml", False), ("botsort.yaml", False), ("botsort.yaml", True)
    tables = {
        "yolov8n on people.mp4": [agreement(weights, clip, *case) for case in cases],
        "A crowd": [crowd(count) for count in (300, 3000, 30_000)],
    }
    publish(args.out, "tracking", tables, ["ultralytics"])


if __name__ == "__main__":
    main()
