"""Label masks and rotated boxes beside those that Ultralytics makes with OpenCV."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ultralytics.data.utils import polygons2masks_overlap
from ultralytics.utils.ops import resample_segments

from npyolo.measure.val.labels import LabelFormat, read_labels
from npyolo.measure.val.outlines import fill, owner_map, resample, smallest_rectangle
from npyolo.vision.overlap import probiou

seeds = st.integers(0, 2**32 - 1).map(np.random.default_rng)


@given(seeds, st.integers(1, 12))
def test_a_polygon_is_filled_as_opencv_fills_it(rng, corners):
    points = rng.integers(0, (50, 40), (corners, 2))
    expected = cv2.fillPoly(np.zeros((40, 50), np.uint8), [points.astype(np.int32)], 1)
    np.testing.assert_array_equal(fill(points, (40, 50)), expected)


@pytest.mark.parametrize("corners", [3, 998, 999, 1000, 1001, 1500])
def test_outlines_get_the_same_added_points(corners):
    rng = np.random.default_rng(corners)
    outlines = [rng.random((count, 2), np.float32) for count in (corners, 5)]
    expected = resample_segments(list(outlines), n=corners + 1 if corners > 1000 else 1000)
    for ours, theirs in zip(resample(outlines, 1000), expected, strict=True):
        assert set(map(tuple, ours.tolist())) == set(map(tuple, theirs.tolist()))


def test_the_masks_of_real_labels_are_the_same_in_every_pixel(shared):
    for file in sorted((shared / "coco128" / "polygons").iterdir())[:40]:
        points = read_labels(file, LabelFormat("segment", 80)).points
        outlines = [outline * np.float32([640, 427]) + np.float32([16, 10]) for outline in resample(points, 1000)]
        numbered, order = polygons2masks_overlap((448, 672), outlines, downsample_ratio=4)
        np.testing.assert_array_equal(owner_map(outlines, (448, 672), (112, 168)), np.append(-1, order)[numbered])


@given(seeds, st.integers(3, 30))
def test_the_smallest_rectangle_is_as_small_as_opencvs_and_holds_every_point(rng, count):
    points = rng.uniform(0, 100, (count, 2)).astype(np.float32)
    cx, cy, w, h, angle = smallest_rectangle(points)
    assert w * h == pytest.approx(np.prod(cv2.minAreaRect(points)[1]), rel=1e-4, abs=1e-2)
    turned = (points[:, 0] - cx + 1j * (points[:, 1] - cy)) * np.exp(-1j * angle)
    assert (np.abs(turned.real) <= w / 2 + 1e-3).all() and (np.abs(turned.imag) <= h / 2 + 1e-3).all()


def test_a_skewed_quadrilateral_gets_the_rectangle_that_opencv_chooses():
    """About one in thirty has two rectangles of the same area."""
    rng = np.random.default_rng(0)
    for _ in range(300):
        corners = cv2.boxPoints((rng.uniform(200, 400, 2), rng.uniform(60, 200, 2), rng.uniform(0, 180)))
        [outline] = resample([corners + rng.normal(0, 4, (4, 2)).astype(np.float32)], 100)
        centre, size, degrees = cv2.minAreaRect(outline)
        assert (
            probiou(smallest_rectangle(outline).astype(float), np.array([*centre, *size, np.radians(degrees)])) > 0.999
        )


def test_a_label_without_area_gets_a_flat_rectangle():
    np.testing.assert_allclose(smallest_rectangle(np.float32([[2, 3]] * 4)), [2, 3, 0, 0, 0])
    np.testing.assert_allclose(smallest_rectangle(np.float32([[0, 1], [2, 1], [4, 1], [2, 1]])), [2, 1, 4, 0, 0])
