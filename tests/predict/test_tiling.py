"""The detector here is exact: each object is painted in a grey of its own, and it reports what it sees of each."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.tiling import measure
from npyolo.media.frame import Frame
from npyolo.predict.tiling import plan_views, predict_tiled
from npyolo.results.containers import OBB
from npyolo.results.results import Results

SHAPE, TILE = (300, 420), 100
SPEED = {"preprocess": 1.0, "inference": 2.0, "postprocess": 3.0}


def scene(boxes):
    image = np.zeros((*SHAPE, 3), np.uint8)
    for grey, (left, top, right, bottom) in enumerate(boxes, 1):
        image[top:bottom, left:right] = grey
    return Frame(image, "scene.png")


def detector(task="detect", sees_whole=True, seed=0, classes=1):
    rng = np.random.default_rng(seed)

    def predict(frame):
        grey = frame.image[..., 0]
        blind = grey.shape == SHAPE and not sees_whole
        masks = [] if blind else [grey == value for value in np.unique(grey[grey > 0])]
        rows, points = [], []
        for mask in masks:
            y, x = np.nonzero(mask)
            place = slanted(x + 0.5, y + 0.5) if task == "obb" else [x.min(), y.min(), x.max() + 1, y.max() + 1]
            rows.append([*place, rng.uniform(0.3, 1), rng.integers(classes)])
            ends = [(x.min(), y.min()), (x.max() + 1, y.max() + 1)]
            points.append([(a, b, 0 < a < grey.shape[1] and 0 < b < grey.shape[0]) for a, b in ends])
        rows = np.reshape(rows, (-1, 7 if task == "obb" else 6))
        parts = {"obb" if task == "obb" else "boxes": rows}
        if task == "segment" and masks:
            parts["masks"] = np.array(masks, np.uint8)
        if task.startswith("pose"):
            parts["keypoints"] = np.reshape(points, (-1, 2, 3))[..., : int(task[-1])]
        return Results(frame.image, frame.path, {0: "a", 1: "b"}, speed=SPEED, **parts)

    return predict


def slanted(x, y):
    along, across = (x + y) / np.sqrt(2), (y - x) / np.sqrt(2)
    u, v = (along.min() + along.max()) / 2, (across.min() + across.max()) / 2
    return [(u - v) / np.sqrt(2), (u + v) / np.sqrt(2), np.ptp(along), np.ptp(across), np.pi / 4]


def tiled(frame, predict, overlap=0.2, max_det=300, agnostic=False):
    return predict_tiled(lambda frames: list(map(predict, frames)), 3, frame, TILE, overlap, 0.7, max_det, agnostic)


def corners(results):
    return sorted(results.boxes.xyxy.int().tolist())


@st.composite
def spans(draw, side, parts=1):
    """The rising edges of `parts` neighbours, each at least 8 wide."""
    edges = sorted(draw(st.lists(st.integers(0, side - 8 * parts), min_size=parts + 1, max_size=parts + 1)))
    return [edge + 8 * index for index, edge in enumerate(edges)]


@given(st.integers(1, 900), st.integers(1, 900), st.integers(32, 400), st.floats(0, 0.6))
def test_tiles_cover_the_picture_and_overlap_as_asked(height, width, tile, overlap):
    whole, *tiles = plan_views((height, width), tile, overlap).tolist()
    assert whole == [0, 0, width, height]
    assert bool(tiles) == (max(height, width) > tile)
    for axis, side in enumerate([width, height] if tiles else []):
        starts, ends = np.unique(np.array(tiles)[:, axis::2], axis=0).T
        assert starts[0] == 0 and ends[-1] == side and (ends - starts == min(tile, side)).all()
        assert (ends[:-1] - starts[1:] >= round(tile * overlap)).all()


@given(spans(SHAPE[1]), spans(SHAPE[0]), st.sampled_from([0, 0.2, 0.5]), st.booleans(), st.integers(0, 99))
def test_an_object_across_any_seams_is_one_box(xs, ys, overlap, sees_whole, seed):
    box = [xs[0], ys[0], xs[1], ys[1]]
    assert corners(tiled(scene([box]), detector(sees_whole=sees_whole, seed=seed), overlap)) == [box]


@given(spans(SHAPE[1], 3), spans(SHAPE[0], 2), st.booleans(), st.integers(0, 99))
def test_objects_that_touch_stay_apart(xs, ys, sees_whole, seed):
    boxes = [[xs[i], ys[j], xs[i + 1], ys[j + 1]] for i in range(3) for j in range(2)]
    assert corners(tiled(scene(boxes), detector(sees_whole=sees_whole, seed=seed))) == boxes


def test_only_agnostic_merges_what_views_name_differently():
    frame = scene([[85, 85, 95, 95]])
    assert sorted(tiled(frame, detector(classes=2)).boxes.cls.tolist()) == [0, 1]
    assert len(tiled(frame, detector(classes=2), agnostic=True)) == 1


def test_the_result_is_the_frames_with_the_best_objects_first_and_all_the_time():
    frame = scene([[x, 30, x + 10, 40] for x in range(5, 400, 20)])
    everything, best = tiled(frame, detector()), tiled(frame, detector(), max_det=5)
    assert len(everything) == 20 and (np.diff(everything.boxes.conf) <= 0).all()
    np.testing.assert_array_equal(best.boxes.data, everything.boxes.data[:5])
    assert best.orig_img is frame.image and best.boxes.orig_shape == SHAPE
    assert best.speed["inference"] == 2 * (1 + 4 * 5)


@pytest.mark.parametrize("sees_whole", [False, True])
def test_masks_are_joined_in_the_pictures_pixels(sees_whole):
    frame = scene([[300, 20, 320, 40]])
    y, x = np.indices(SHAPE)
    frame.image[np.hypot(x - 140, y - 150) < 100] = 2
    results = tiled(frame, detector("segment", sees_whole))
    disc_first = np.argsort(results.boxes.xyxy[:, 0])
    np.testing.assert_array_equal(results.masks.data[disc_first], [frame.image[..., 0] == grey for grey in (2, 1)])


@pytest.mark.parametrize("task", ["pose2", "pose3"])
def test_each_keypoint_comes_from_a_tile_that_sees_it(task):
    results = tiled(scene([[30, 40, 290, 60]]), detector(task, sees_whole=False))
    assert results.keypoints.xy.tolist() == [[[30, 40], [290, 60]]]


@given(st.integers(0, 60), st.sampled_from([0.2, 0.5]), st.booleans(), st.integers(0, 99))
def test_slanted_neighbours_are_each_joined_along_their_length(shift, overlap, sees_whole, seed):
    frame = scene([])
    y, x = np.indices(SHAPE)
    for grey, lane in enumerate([shift, shift + 30], 1):
        frame.image[(abs(x - y - lane) < 8) & (x + y > 120) & (x + y < 520)] = grey
    expected = OBB(detector("obb")(frame).obb.data, SHAPE).xywhr
    found = tiled(frame, detector("obb", sees_whole, seed), overlap).obb.xywhr
    np.testing.assert_allclose(found[np.argsort(found[:, 0])], expected, atol=0.01)


@pytest.mark.parametrize("task", ["detect", "segment", "pose3", "obb"])
def test_an_empty_picture_gives_an_empty_result(task):
    results = tiled(scene([]), detector(task))
    assert len(results) == 0 and results.masks is None and results.summary() == []
    assert (results.keypoints is not None, results.obb is not None) == (task == "pose3", task == "obb")


def test_memory_does_not_grow_with_the_number_of_tiles():
    rng = np.random.default_rng(0)

    def crowded(frame):
        low = rng.uniform(10, 80, (300, 2))
        rows = np.column_stack([low, low + 5, rng.random(300), np.zeros(300)])
        return Results(frame.image, frame.path, {0: "a"}, boxes=rows, speed=SPEED)

    def peak(tiles):
        frame = Frame(np.broadcast_to(np.uint8(0), (TILE, TILE * tiles, 3)), "strip.png")
        tracemalloc.start()
        try:
            assert len(tiled(frame, crowded, overlap=0, max_det=20)) == 20
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(26 + 7 * 30) < 1.5 * peak(26)


@pytest.mark.parametrize(
    "tile, overlap, message", [(8, 0.2, "32 or more"), (640, 1, "from 0 to 0.9"), (32, 0.9, "limit is 20,000")]
)
def test_senseless_tiles_are_refused(tile, overlap, message):
    with pytest.raises(ValueError, match=message):
        plan_views((4000, 4000), tile, overlap)


def test_tiled_mosaics_reach_nine_tenths_of_the_accuracy_of_their_photos(shared):
    map50 = {name: metric.map50 for name, metric in measure(shared).items()}
    assert map50["mosaics, tiled"] >= 0.9 * map50["one by one"] > 2 * map50["mosaics"]
