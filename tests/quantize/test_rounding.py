import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from npyolo.graph import ops
from npyolo.graph.levels import with_float_map
from npyolo.quantize.ranges import Range, guess_ranges
from npyolo.quantize.rounding import grid_for, int8_filter
from npyolo_kernels import reference
from npyolo_kernels.activations import KINDS, Activation

seeds = st.integers(0, 2**32 - 1)


def some_range(rng, channels):
    low, high = np.sort(rng.standard_normal((2, channels)) * 10.0 ** rng.uniform(-3, 3, channels), axis=0)
    return Range(*np.float32([low, high, (low + high) / 2, (high - low) / 8]))


@given(seeds, st.booleans())
def test_a_grid_covers_its_range_and_holds_zero_exactly(seed, is_silu):
    found = some_range(np.random.default_rng(seed), 20)
    grid = grid_for(found, is_silu)
    ends = np.stack([found.low, found.high, 0 * found.low])
    errors = np.abs(grid.values(grid.levels(ends)[0]) - ends)
    assert (errors <= 1.001 * grid.step).all() and not errors[2].any()


@given(seeds, st.sampled_from([1, 2]), st.sampled_from([1, 3]))
def test_a_rounded_filter_keeps_each_windows_sum_and_the_mean_output(seed, groups, k):
    rng = np.random.default_rng(seed)
    found = some_range(rng, 8)
    x = ops.Input("x", (), 8, grid=grid_for(found, False))
    weight, bias = rng.standard_normal((6, 8 // groups, k, k), np.float32), rng.standard_normal(6, np.float32)
    whole = int8_filter(ops.Conv("conv", (x,), 6, weight, bias, groups=groups), x.grid, found.mean)
    back = with_float_map(whole, {x: x})
    units = whole.scale[:, None] / np.repeat(x.grid.step.reshape(groups, -1), 6 // groups, axis=0)
    errors = (back.weight - weight) / units[:, :, None, None]
    is_at_the_end = (np.abs(whole.weight) == 127).any(axis=(2, 3))
    assert np.abs(errors).max() < 1.001 and (np.abs(errors.sum((2, 3)))[~is_at_the_end] < 0.501).all()
    flat = np.broadcast_to(found.mean[None, :, None, None], (1, 8, k, k)).astype(np.float64)
    ours, exact = (
        reference.conv2d(flat, w.astype(float), b, groups=groups) for w, b in ((back.weight, back.bias), (weight, bias))
    )
    np.testing.assert_allclose(ours, exact, atol=1e-5 * np.abs(flat).max() * k * k + 1e-5)


@given(seeds, st.sampled_from(list(KINDS)))
def test_the_guess_after_batchnorm_and_an_activation_fits_samples(seed, kind):
    rng = np.random.default_rng(seed)
    x = ops.Input("x", (), 4)
    weight, bias = rng.standard_normal((2, 4), np.float32)
    norm = ops.BatchNorm("bn", (x,), 4, weight, bias, 0 * bias, 1 + 0 * bias, 0)
    act = ops.Activate("act", (norm,), 4, Activation(kind, 0.1))
    found = guess_ranges([x, norm, act], some_range(rng, 4), 10)[act]
    samples = reference.activate((bias + weight * rng.standard_normal((40_000, 4)))[:, :, None, None], act.function)[
        ..., 0, 0
    ]
    assert (found.low - 2e-3 <= samples.min(0)).all() and (samples.max(0) <= found.high + 2e-3).all()
    np.testing.assert_allclose([found.mean, found.deviation], [samples.mean(0), samples.std(0)], atol=0.06)
