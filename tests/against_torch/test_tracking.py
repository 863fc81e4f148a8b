"""Video frames and track ids against Ultralytics'."""

from importlib.util import find_spec
from itertools import islice
from types import SimpleNamespace

import numpy as np
from ultralytics.data.loaders import LoadImagesAndVideos
from ultralytics.engine.results import Boxes
from ultralytics.utils import ROOT, YAML

from benchmarks.tracking import idf1
from npyolo import YOLO
from npyolo.media.video.reader import read_video
from npyolo.track.follower import Follower
from tests.needs import need


def test_idf1_counts_a_swap_and_a_miss():
    a, b = [0, 0, 10, 10], [20, 0, 30, 10]
    truth = [np.array([[*a, 1], [*b, 2]])] * 4
    swapped = [np.array([[*a, 7], [*b, 5]])] * 2 + [np.array([[*a, 5], [*b, 7]]), np.array([[*a, 7]])]
    assert idf1(truth, truth) == 1
    assert idf1(truth, swapped) == 2 * 5 / (8 + 7)


def test_frames_are_the_pixels_that_ultralytics_reads(shared):
    clip = shared / "images" / "people.mp4"
    theirs = LoadImagesAndVideos(str(clip))
    for frame, (_, [image], _) in islice(zip(read_video(clip), theirs, strict=True), 5):
        np.testing.assert_array_equal(frame.image, image)


def test_ids_agree_with_ultralytics_bytetrack(shared):
    """Both trackers get our detections, which other tests hold to Ultralytics'. benchmarks/tracking.py runs both."""
    need(find_spec("lap"), "lap")
    from ultralytics.trackers import BYTETracker

    model = YOLO(shared / "models" / "yolov8n.pt", verbose=False)
    follower = Follower(
        "detect", model.tracks, model.options({"tracker": ROOT / "cfg/trackers/bytetrack.yaml"}, "track")
    )
    follower.begin(is_video=True)
    peer = BYTETracker(SimpleNamespace(**YAML.load(ROOT / "cfg/trackers/bytetrack.yaml")))
    ours, theirs = [], []
    for result in model(shared / "images" / "people.mp4", conf=0.1, stream=True):
        ours.append(follower(result).boxes.data.numpy())
        theirs.append(peer.update(Boxes(result.boxes.data.numpy(), result.orig_shape)).reshape(-1, 8))
    assert idf1(ours, theirs) >= 0.95
