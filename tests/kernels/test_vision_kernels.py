"""The resize and suppression kernels give exactly what their references give."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from npyolo_kernels.cpu.backend import CpuBackend
from npyolo_kernels.reference.boxes import suppress
from npyolo_kernels.reference.pictures import resize
from tests.kernels.targets import WIDTHS

pytestmark = pytest.mark.parametrize("target", WIDTHS.values(), ids=WIDTHS)
seeds = st.integers(0, 2**32 - 1)


@given(seeds, st.sampled_from([1, 3, 4]), st.sampled_from([np.s_[:], np.s_[::-1, 1:], np.s_[:, ::2, ::-1]]))
def test_resize_fills_a_window_from_any_view(target, seed, channels, view):
    rng = np.random.default_rng(seed)
    picture = rng.integers(0, 256, (*rng.integers(2, 150, 2), channels), np.uint8)[view]
    got, expected = np.full((2, *rng.integers(3, 150, 2), channels), 114, np.uint8)
    CpuBackend(2, target).resize(picture, got[1:-1, 1:-1])
    resize(picture, expected[1:-1, 1:-1])
    np.testing.assert_array_equal(got, expected)


@given(seeds, st.sampled_from([0, 0.25, 0.5, 0.7, 1]), st.integers(0, 200))
def test_suppress(target, seed, iou, limit):
    rng = np.random.default_rng(seed)
    corners = rng.integers(0, 12, (rng.integers(0, 200), 2))  # Whole numbers give ties, and empty boxes.
    boxes = np.hstack([corners, corners + rng.integers(0, 9, corners.shape)]).astype(np.float32)
    groups = rng.integers(0, 3, len(boxes))
    got = CpuBackend(1, target).suppress(boxes, groups, iou, limit)
    np.testing.assert_array_equal(got, suppress(boxes, groups, iou, limit))
