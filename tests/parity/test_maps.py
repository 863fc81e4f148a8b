import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from npyolo.parity.report import Report, Scale, check_map, noise

MAP = np.array([3, 4, 0], np.float32)


def report(found):
    checks = tuple(check_map(name, "", found[name], MAP, Scale(noise, 0.95, 0)) for name in "abc" if name in found)
    return Report("mine", "yours", MAP.shape, checks, paired=(len(checks), 3))


@given(st.floats(1e-3, 100))
def test_noise_at_right_angles_has_its_cosine_and_ratio(size):
    [check] = report({"b": np.array([3, 4, size])}).checks
    assert (check.snr, check.cosine) == pytest.approx((20 * math.log10(5 / size), 5 / math.hypot(5, size)))
    assert check.passed == (size / 5 <= 0.95)


@pytest.mark.parametrize("wrong", [MAP * 0, MAP * np.nan, MAP + np.inf, MAP[:2]])
def test_the_first_wrong_map_is_named(wrong):
    result = report({"c": wrong, "b": wrong, "a": MAP})
    assert (result.passed, [check.passed for check in result.checks]) == (False, [True, False, False])
    assert json.loads(result.to_json())["first_failure"] == "b" and str(result).endswith("FAILED: first at b")


def test_to_pair_nothing_fails():
    assert report({"a": MAP}) and not report({"z": MAP})
    assert "Paired 0 of 3" in str(report({}))
