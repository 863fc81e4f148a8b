"""The resize kernels give exactly what their references give."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from npyolo_kernels.cpu.backend import CpuBackend
from npyolo_kernels.reference.pictures import resample, resize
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


@given(seeds, st.sampled_from([1, 3, 5]), st.sampled_from([3, 40, 300]))
def test_resample_gives_the_centre_in_either_order_of_passes(target, seed, channels, longest):
    rng = np.random.default_rng(seed)
    picture = rng.integers(0, 256, (*rng.integers(1, longest, 2), channels), np.uint8)[::-1]
    resized = tuple(rng.integers(1, 200, 2).tolist())
    size = tuple(int(rng.integers(1, side + 1)) for side in resized)
    got = CpuBackend(2, target).resample(picture, resized, size)
    np.testing.assert_array_equal(got, resample(picture, resized, size))
