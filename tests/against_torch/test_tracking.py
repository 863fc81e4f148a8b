"""Video frames and track ids against Ultralytics'."""

from importlib.util import find_spec
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ultralytics.data.loaders import LoadImagesAndVideos
from ultralytics.engine.results import Boxes
from ultralytics.utils import ROOT, YAML

from benchmarks.tracking import idf1, shaken
from npyolo import YOLO, Line, Results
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


def follow_both(model, results, kind):
    """Both trackers get our detections, which other tests hold to Ultralytics'. benchmarks/tracking.py runs both."""
    need(find_spec("lap"), "lap")
    from ultralytics.trackers import BOTSORT, BYTETracker

    path = ROOT / f"cfg/trackers/{kind}.yaml"
    follower = Follower("detect", model.tracks, model.options({"tracker": path}, "track"))
    follower.begin(is_video=True)
    peer = {"bytetrack": BYTETracker, "botsort": BOTSORT}[kind](SimpleNamespace(**YAML.load(path)))
    ours, theirs = [], []
    for result in results:
        ours.append(follower(result).boxes.data.numpy())
        theirs.append(peer.update(Boxes(result.boxes.data.numpy(), result.orig_shape), result.orig_img).reshape(-1, 8))
    return ours, theirs


@pytest.fixture(scope="module")
def bytetracks(shared):
    model = YOLO(shared / "models" / "yolov8n.pt", verbose=False)
    return follow_both(model, model(shared / "images" / "people.mp4", conf=0.1, stream=True), "bytetrack")


def test_ids_agree_with_ultralytics_bytetrack(bytetracks):
    assert idf1(*bytetracks) >= 0.95


def test_ids_agree_with_ultralytics_botsort_under_a_shaking_camera(shared):
    """Two seconds at half the size, where the same shake is twice as hard. The benchmark has the whole clip."""
    model = YOLO(shared / "models" / "yolov8n.pt", verbose=False)
    frames = (frame.image[::2, ::2] for frame in islice(read_video(shared / "images" / "people.mp4"), 60))
    assert idf1(*follow_both(model, model(shaken(frames), conf=0.1, stream=True), "botsort")) >= 0.95


def count_both(frames, start, end):
    """The crossings (frame, id, direction) of our line and of supervision's, for frames of tracked boxes."""
    need(find_spec("supervision"), "supervision")
    import supervision as sv

    line, peer = Line(start, end), sv.LineZone(sv.Point(*start), sv.Point(*end))
    picture, ours, theirs = np.broadcast_to(np.uint8(0), (1080, 1920, 3)), set(), set()
    for t, rows in enumerate(frames):
        ours |= {(t, e["track_id"], e["direction"]) for e in line.update(Results(picture, "a", {}, boxes=rows))}
        ids = rows[:, 4].astype(int)
        crossed = peer.trigger(sv.Detections(np.array(rows[:, :4]), class_id=rows[:, 6].astype(int), tracker_id=ids))
        theirs |= {(t, i, way) for way, which in zip(("in", "out"), crossed, strict=True) for i in ids[which].tolist()}
    assert line.counts["in"] == {str(cls): count for cls, count in peer.in_count_per_class.items()}
    return ours, theirs


@pytest.mark.parametrize("start, end", [((0, 500), (1920, 500)), ((1200, 1080), (1100, 0)), ((600, 250), (1500, 600))])
def test_a_line_counts_as_supervisions_on_the_clip(bytetracks, start, end):
    ours, theirs = count_both(bytetracks[0], start, end)
    assert ours == theirs and ours


@settings(max_examples=10)
@given(st.integers(0, 2**32 - 1))
def test_a_line_counts_as_supervisions_on_random_walks(seed):
    rng = np.random.default_rng(seed)
    centres = (500 + rng.normal(0, 60, (60, 12, 2)).cumsum(axis=0)) % 500 + 250
    boxes = np.concatenate(
        [centres - 15, centres + 15, np.tile([[n + 1, 0.9, n % 2] for n in range(12)], (60, 1, 1))], 2
    )
    frames = [rows[rng.random(12) < 0.9].astype(np.float32) for rows in boxes]
    ours, theirs = count_both(frames, rng.uniform(300, 450, 2).tolist(), rng.uniform(550, 700, 2).tolist())
    assert ours == theirs and ours
