import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from npyolo.results.containers import OBB
from npyolo.track import kalman
from npyolo.track.bytetrack import TRAIL_LENGTH, ByteTrack, Settings, _reach
from npyolo.vision.overlap import probiou, shared_area


def box(x, y, width=40, height=80):
    return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]


def follow(frames, **settings):
    """For frames of {name: (box, score)}, the {name: id} of each."""
    tracker, seen = ByteTrack(Settings(**settings)), []
    for frame in frames:
        boxes = np.array([b for b, _ in frame.values()], np.float32).reshape(-1, 4)
        sightings = tracker.update(boxes, np.array([score for _, score in frame.values()], np.float32))
        seen.append({list(frame)[row]: int(i) for row, i in zip(sightings.detections, sightings.ids, strict=True)})
    return seen


@pytest.mark.parametrize("by_aspect", [True, False])
def test_the_filter_is_the_textbook_one_with_full_matrices(by_aspect):
    def measured(corners):
        width, height = corners[2:] - corners[:2]
        return np.array([*(corners[:2] + corners[2:]) / 2, width / height if by_aspect else width, height])

    def noise(mean, weight, aspect):
        width, height = mean[2:4] * weight
        return np.square([height, height, aspect, height] if by_aspect else [width, height, width, height])

    filter = kalman.Filter(by_aspect)

    rng = np.random.default_rng(0)
    boxes = np.array([box(100 + 3 * t, 50 - t, 40 + t, 80 + t) for t in range(20)]) + rng.normal(0, 2, (20, 4))
    move, observe = np.eye(8) + np.eye(8, k=4), np.eye(4, 8)
    mean = np.r_[measured(boxes[0]), np.zeros(4)]
    covariance = np.diag(np.r_[noise(mean, 2 / 20, 1e-2), noise(mean, 10 / 160, 1e-5)])
    state = filter.start(boxes[:1])
    for corners in boxes[1:]:
        process = np.diag(np.r_[noise(mean, 1 / 20, 1e-2), noise(mean, 1 / 160, 1e-5)])
        mean, covariance = move @ mean, move @ covariance @ move.T + process
        spread = observe @ covariance @ observe.T + np.diag(noise(mean, 1 / 20, 1e-1))
        gain = covariance @ observe.T @ np.linalg.inv(spread)
        mean, covariance = mean + gain @ (measured(corners) - mean[:4]), covariance - gain @ spread @ gain.T
        filter.advance(state)
        state = filter.correct(state, corners[None])
        np.testing.assert_allclose(state[0, :2].ravel(), mean, rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose(measured(filter.corners(state)[0]), mean[:4])


@given(st.integers(0, 2**32 - 1), st.floats(60, 180), st.floats(4.5, 8), st.booleans())
def test_crossing_paths_keep_their_ids(seed, degrees, speed, hides):
    """They meet in one point at frame 30. With `hides`, the second is not detected while it is behind the first."""
    rng, frames = np.random.default_rng(seed), []
    headings = {"a": np.array([1, 0]), "b": np.array([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])}
    for t in range(-30, 30):
        places = {name: 300 + heading * speed * t for name, heading in headings.items()}
        hidden = hides and (abs(places["a"] - places["b"]) < [30, 60]).all()
        names = ["a"] if hidden else rng.permutation(["a", "b"])
        frames.append({n: (box(*places[n]) + rng.normal(0, 0.7, 4), 0.9 if n == "a" else 0.8) for n in names})
    seen = follow(frames)
    assert sorted(seen[0].values()) == [1, 2]
    assert all(ids == seen[0] for ids in seen[-10:])


@pytest.mark.parametrize("gap, last_id", [(1, 1), (30, 1), (31, 2)])
def test_a_hidden_object_is_remembered_for_the_buffer(gap, last_id):
    frames = [{} if 20 <= t < 20 + gap else {"a": (box(5 * t, 100), 0.9)} for t in range(60)]
    seen = follow(frames)
    assert seen[20 : 20 + gap] == [{}] * gap
    assert seen[-1] == {"a": last_id}


def test_a_doubtful_detection_continues_a_track_but_starts_none():
    frames = [{"a": (box(3 * t, 100), 0.9 if t < 5 else 0.15), "clutter": (box(400, 100), 0.15)} for t in range(50)]
    assert follow(frames) == [{"a": 1}] * 50
    assert follow(frames, track_low_thresh=0.2)[5:] == [{}] * 45


def test_a_false_alarm_gets_no_id_and_uses_none_up():
    a, flash, b = ({name: (box(x, 100), 0.9)} for name, x in [("a", 100), ("flash", 300), ("b", 500)])
    assert follow([a, a | flash, a | b, a | b]) == [{"a": 1}] * 3 + [{"a": 1, "b": 2}]


def test_the_best_pair_gives_way_where_that_is_better_for_all():
    before = {"a": (box(100, 0), 1), "b": (box(122, 0), 1)}
    after = {"a": (box(86, 0), 1), "b": (box(110, 0), 1)}  # The new b is the best fit of the old a.
    assert follow([before, after])[1] == {"a": 1, "b": 2}


def test_a_box_with_no_area_is_passed_over():
    assert follow([{"flat": (box(9, 9, 5, 0), 0.9), "a": (box(99, 99), 0.9)}] * 3) == [{"a": 1}] * 3


def test_slanted_neighbours_keep_their_ids_whichever_side_is_called_the_width():
    tracker = ByteTrack(Settings())
    for t in range(30):
        shape = (200, 12, np.pi / 4) if t % 2 else (12, 200, -np.pi / 4)
        lanes = [t % 3, (t + 1) % 3, (t + 2) % 3]
        ships = OBB([(300 + 2 * t + 12 * lane, 300 + 2 * t - 12 * lane, *shape, 0.9, 0) for lane in lanes], (640, 640))
        seen = tracker.update(ships.xyxy.numpy(), ships.conf.numpy(), ships.xywhr.numpy())
        assert [lanes[row] for row in seen.detections] == [0, 1, 2] and seen.ids.tolist() == [1, 2, 3]


def test_a_trail_holds_the_latest_centres_and_later_frames_leave_it_alone():
    tracker = ByteTrack(Settings())
    seen = [tracker.update(np.array([box(100 + t, 50)]), np.array([0.9])) for t in range(50)]
    centres = [(one.boxes[0, :2] + one.boxes[0, 2:]) / 2 for one in seen]
    for t, one in enumerate(seen):
        np.testing.assert_allclose(one.trails[1], centres[max(t + 1 - TRAIL_LENGTH, 0) : t + 1], rtol=1e-6)


def test_memory_is_that_of_the_objects_in_sight():
    tracker, sizes = ByteTrack(Settings(track_buffer=4)), []
    for t in range(250):  # From 256 on, the count of frames pickles to one more byte.
        tracker.update(np.array([box(100 * (t // 2), 50)]), np.array([0.9]))
        sizes.append(len(pickle.dumps(tracker)))
    assert max(sizes[125:]) <= max(sizes[:125])


@given(st.integers(0, 2**32 - 1), st.floats(0.3, 1))
def test_rotated_boxes_that_are_out_of_reach_could_not_have_matched(seed, limit):
    boxes = np.random.default_rng(seed).uniform([0, 0, 2, 2, -3], [150, 150, 90, 30, 3], (40, 5))
    reach = _reach(boxes, limit)
    apart = shared_area(reach[:, None], reach) == 0
    assert (1 - probiou(boxes[:, None], boxes)[apart] >= limit).all()


@pytest.mark.parametrize("rotated", [False, True])
def test_a_crowd_keeps_its_ids_in_memory_that_grows_with_its_size(rotated):
    rng, tracker = np.random.default_rng(0), ByteTrack(Settings())
    centres = np.array([(30 * x, 60 * y) for x in range(80) for y in range(50)], float)  # Each overlaps eight.
    tracemalloc.start()
    for t in range(3):
        order = rng.permutation(4000) if t else np.arange(4000)
        places = centres[order] + 2 * t + rng.normal(0, 1, (4000, 2))
        shapes = np.column_stack([places, np.tile([40, 80, 0], (4000, 1))]) if rotated else None
        seen = tracker.update(np.array(box(*places.T)).T, np.full(4000, 0.9), shapes)
        assert (order[seen.detections] + 1).tolist() == seen.ids.tolist() == list(range(1, 4001))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4000 * 4000 * 8 / 4  # A quarter of one table of all pairs.
