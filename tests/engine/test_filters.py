"""A filter's float16 form means the same as its float32 one, whatever the passes make of it."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from npyolo.engine.filters import Filters
from npyolo.graph.folding import Folded
from npyolo.graph.ops import BatchNorm, Conv, Input


def folded(rng, name, dtype, has_bias, norms):
    def numbers(*shape):
        return rng.normal(size=shape).astype(dtype)

    conv = Conv(name, (Input("x", (), 5),), 6, numbers(6, 5, 3, 3), numbers(6) if has_bias else None)
    chain = [BatchNorm(f"{name}{i}", (conv,), 6, *numbers(3, 6), numbers(6) ** 2, 1e-3) for i in range(norms)]
    return Folded(conv, ((conv, tuple(chain)),))


@given(st.integers(0, 2**32 - 1), st.booleans(), st.integers(0, 1))
def test_float16_weights_times_their_factors_are_the_folded_weights(seed, has_bias, norms):
    rng, filters = np.random.default_rng(seed), Filters()
    one, other = (filters.folded(folded(rng, name, np.float16, has_bias, norms)) for name in "ab")
    both = filters.stacked(one, other)
    for filter in (one, both, filters.outputs(both, 2, 9), filters.inputs(one, 0, 2), filters.inputs(both, 2, 5)):
        (halves, bias, factors), (weight, expected_bias) = filter.load_float16(), filter.load()
        assert halves.dtype == np.float16 and halves.shape == filter.shape
        np.testing.assert_array_equal(halves.astype(np.float32) * factors[:, None, None, None], weight)
        np.testing.assert_array_equal(bias, expected_bias)


def test_what_one_product_cannot_give_has_no_float16():
    rng, filters = np.random.default_rng(0), Filters()
    kinds = ("a", np.float16, True, 1), ("b", np.float32, True, 1), ("c", np.float16, True, 2)
    half, single, twice = (filters.folded(folded(rng, *kind)) for kind in kinds)
    assert half.load_float16 and not (
        single.load_float16 or twice.load_float16 or filters.stacked(half, single).load_float16
    )
