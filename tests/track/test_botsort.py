import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from npyolo.track import kalman
from npyolo.track.botsort import BotSort
from npyolo.track.bytetrack import ByteTrack, Settings
from npyolo.track.follower import read_settings
from npyolo.track.motion import CameraMotion
from tests.test_imports import loaded_by

NOTHING = np.zeros((0, 4))


def ground(seed, side=1000):
    """Blotches of several sizes."""
    rng = np.random.default_rng(seed)
    layers = [Image.fromarray(rng.integers(0, 86, (side // n, side // n), np.uint8)) for n in (4, 12, 40)]
    return Image.fromarray(sum(np.asarray(layer.resize((side, side), Image.BICUBIC)) // 2 * 2 for layer in layers))


GROUND = ground(0)


def view(matrix, shift, size=(640, 480)):
    """The frame in which what was at p, in the first view, is at matrix @ p + shift."""
    back = np.linalg.inv(matrix)
    inverse = np.column_stack([back, 200 - back @ shift])
    grey = np.asarray(GROUND.transform(size, Image.AFFINE, inverse.ravel().tolist(), Image.BILINEAR))
    return np.repeat(grey[..., None], 3, axis=2)


def turning(degrees, zoom=1):
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return zoom * np.array([[cos, -sin], [sin, cos]])


def motion_between(before, after, boxes=NOTHING):
    motion = CameraMotion()
    assert motion(before, NOTHING) is None
    return motion(after, boxes)


@settings(max_examples=20)
@given(st.floats(-90, 90), st.floats(-70, 70), st.floats(-3, 3), st.floats(0.96, 1.04), st.floats(0.5, 1))
def test_a_shift_a_turn_and_a_zoom_are_found_to_a_pixel_in_changing_light(dx, dy, degrees, zoom, light):
    matrix, middle = turning(degrees, zoom), np.array([320, 240])
    shift = middle - matrix @ middle + [dx, dy]
    found = motion_between(view(np.eye(2), np.zeros(2)), (view(matrix, shift) * light).astype(np.uint8))
    points = np.array([[0, 0], [640, 0], [0, 480], [640, 480]])
    assert np.abs(points @ (found.matrix - matrix).T + found.shift - shift).max() < 1.5


def test_a_detected_object_that_fills_most_of_the_view_is_not_taken_for_the_ground():
    lorry = np.asarray(ground(1, 480))[:, :420, None]
    before, after = view(np.eye(2), np.zeros(2)), view(np.eye(2), np.array([4, 2]))
    before[:, 60:480], after[:, 120:540] = lorry, lorry
    found = motion_between(before, after, np.array([[120, 0, 540, 480]]))
    np.testing.assert_allclose(found.matrix @ [320, 240] + found.shift, [324, 242], atol=1)


@pytest.mark.parametrize("shape", [(1, 1), (31, 500), (32, 32), (33, 700), (480, 640)])
def test_blank_or_unrelated_frames_of_any_size_give_no_motion(shape):
    noise = np.random.default_rng(0).integers(0, 256, (2, *shape, 3), np.uint8)
    assert motion_between(*noise) is None
    assert motion_between(*np.full_like(noise, 90)) is None
    assert motion_between(noise[0], view(np.eye(2), np.zeros(2), (320, 240))) is None


def test_the_state_is_carried_as_the_paper_says():
    filter, matrix, shift = kalman.Filter(by_aspect=False), turning(20, 1.1), np.array([5, -7])
    state = filter.start(np.array([[10.0, 20, 50, 100]]))
    filter.advance(state)
    state = filter.correct(state, np.array([[14.0, 21, 56, 104]]))
    place, speed, *spreads = state[0].copy()
    filter.carry(state, matrix, shift)
    whole = np.block([[matrix, np.zeros((2, 2))], [np.zeros((2, 2)), 1.1 * np.eye(2)]])
    expected = [whole @ place + [5, -7, 0, 0], whole @ speed, *(np.diag(whole @ np.diag(s) @ whole.T) for s in spreads)]
    np.testing.assert_allclose(state[0], expected)


def test_small_objects_keep_their_ids_under_a_shaking_camera_only_with_compensation():
    rng, starts = np.random.default_rng(0), np.array([[100 + 70 * n, 100 + 50 * n] for n in range(6)])
    still = read_settings({"tracker_type": "botsort", "gmc_method": "none"}, pytest.fail)
    trackers = [BotSort(Settings()), BotSort(still), ByteTrack(Settings())]
    for t in range(12):
        shake = rng.uniform(-25, 25, 2)
        centres, image = starts + shake + np.array([2 * t, 0]), view(np.eye(2), shake)
        boxes = np.column_stack([centres - [8, 16], centres + np.array([8, 16])])
        trackers[0] = pickle.loads(pickle.dumps(trackers[0]))
        steady, *others = (tracker.update(boxes, np.full(6, 0.9), None, image) for tracker in trackers)
        assert steady.ids.tolist() == (steady.detections + 1).tolist() == [1, 2, 3, 4, 5, 6]
    np.testing.assert_allclose(steady.trails[1][0], starts[0] + shake, atol=2)
    assert all(other.ids.tolist() != steady.ids.tolist() for other in others)


def test_appearance_is_said_to_be_missing():
    said = []
    assert read_settings({"tracker_type": "botsort", "with_reid": True}, said.append).tracker_type == "botsort"
    assert len(said) == 1 and "with_reid has no effect" in said[0]


def test_a_second_detection_of_one_object_leaves_no_track_to_take_its_id():
    tracker, box = BotSort(Settings()), np.array([100.0, 100, 140, 180])
    frames = [[box]] * 5 + [[box, box + 1]] * 2 + [[box]] + [[box + 1]] * 3
    views = (view(turning(t / 50), np.zeros(2)) for t in range(len(frames)))
    ids = [
        tracker.update(np.array(boxes), np.full(len(boxes), 0.9), None, next(views)).ids.tolist() for boxes in frames
    ]
    assert ids[6:] == [[1, 2], [1], [1], [1], [1]]


def test_botsort_and_counting_need_only_numpy(tmp_path):
    code = (
        "from npyolo import YOLO, Zone, demo\n"
        "frames = [demo.make_scene(0, (96, 96), count=2, scale=1).image] * 2\n"
        "zone = Zone([(0, 0), (200, 0), (0, 200)])\n"
        "YOLO(demo.MODEL, device='numpy').track(frames, imgsz=96, tracker='botsort.yaml', counters=zone)\n"
        "assert zone.occupancy"
    )
    assert not loaded_by(code, tmp_path) & {"numba", "yaml", "av", "PIL", "cv2", "scipy"}
