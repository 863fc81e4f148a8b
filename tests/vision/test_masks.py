"""Masks from prototypes, where the answer is known by construction."""

import tracemalloc

import numpy as np

from npyolo.vision.contours import outlines
from npyolo.vision.masks import canvas_masks, picture_masks


def test_a_mask_is_the_positive_logits_inside_its_box():
    ramp = np.broadcast_to(np.arange(8, dtype=np.float32) - 3.5, (1, 8, 8))  # Zero halfway across.
    boxes = np.array([[2.5, 4, 40, 9.1], [2.5, 4, 40, 9.1], [50, 50, 60, 60]], np.float32)
    masks = canvas_masks(ramp, np.array([[1], [-1], [1]], np.float32), boxes, (32, 32)).dense()
    expected = np.zeros((3, 32, 32), np.uint8)
    expected[0, 4:10, 16:] = expected[1, 4:10, 3:16] = 1
    np.testing.assert_array_equal(masks, expected)
    assert outlines(masks)[1].tolist() == [[3, 4], [3, 9], [15, 9], [15, 4]]
    assert outlines(masks)[2].shape == (0, 2)


def test_300_objects_in_a_4k_picture_take_little_more_than_their_boxes():
    rng = np.random.default_rng(0)
    protos, coefficients = rng.normal(size=(32, 96, 160)), rng.normal(size=(300, 32))
    corners = rng.integers(0, [3640, 1960], (300, 2))
    boxes = np.hstack([corners, corners + 200])
    tracemalloc.start()
    masks = picture_masks(protos, coefficients, boxes, (2160, 3840))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert masks.shape == (2160, 3840) and len(masks) == 300
    assert peak < 1.5 * 300 * 200 * 200  # Dense masks would take 2.5 GB.
