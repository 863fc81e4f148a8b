"""How far our ids agree with those of Ultralytics' ByteTrack on people.mp4, each with its own detections."""

import os
import time
from collections import Counter
from collections.abc import Sequence

import numpy as np

from benchmarks.harness import QUIET_PEERS, options, publish
from npyolo import YOLO
from npyolo.arrays import Array
from npyolo.track.assignment import match
from npyolo.track.follower import Follower
from npyolo.vision.overlap import box_iou


def idf1(first: Sequence[Array], second: Sequence[Array]) -> float:
    """Of two runs' boxes, the share that meet (IoU 0.5) under the best one-to-one mapping of their ids.

    Each frame is rows that start with x1, y1, x2, y2, id.
    """
    meetings: Counter[tuple[int, int]] = Counter()
    for a, b in zip(first, second, strict=True):
        meetings.update((int(a[i, 4]), int(b[j, 4])) for i, j in np.argwhere(box_iou(a[:, None], b) >= 0.5))
    table = np.zeros(np.max([(0, 0), *meetings], axis=0) + 1)
    for pair, count in meetings.items():
        table[pair] = count
    return float(2 * table[match(-table, 0)].sum() / sum(map(len, [*first, *second])))


def main() -> None:
    args = options(__doc__).parse_args()
    os.environ.update(QUIET_PEERS)
    import ultralytics

    weights, clip = args.shared / "models" / "yolov8n.pt", args.shared / "images" / "people.mp4"
    model = YOLO(weights, verbose=False)
    follower, ours, seconds = Follower(model.task, model.tracks, model.options({}, "track")), [], []
    follower.begin(is_video=True)
    for result in model(clip, conf=0.1, stream=True):
        began = time.thread_time()
        tracked = follower(result)
        seconds.append(time.thread_time() - began)
        ours.append(tracked.boxes.data.numpy())
    peer = ultralytics.YOLO(weights).track(clip, tracker="bytetrack.yaml", device="cpu", stream=True, verbose=False)
    theirs = [result.boxes.data.numpy() if result.boxes.is_track else np.zeros((0, 7)) for result in peer]
    row = {
        "frames": str(len(ours)),
        "tracks a frame": f"{np.mean([len(rows) for rows in ours]):.1f}",
        "IDF1": f"{idf1(ours, theirs):.3f}",
        "tracker, median ms": f"{np.median(seconds) * 1000:.2f}",
    }
    publish(args.out, "tracking", {"yolov8n on people.mp4": [row]}, ["ultralytics"])


if __name__ == "__main__":
    main()
