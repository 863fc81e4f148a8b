"""Each kernel against the plain meaning of its step, on ragged shapes, with guards around every map."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from npyolo_kernels import steps
from npyolo_kernels.steps import Near, View
from tests.kernels.cases import GUARD, Case, outside, run, run_group, seeds, three_by_three
from tests.kernels.meaning import perform, window
from tests.kernels.targets import WIDTHS

pytestmark = pytest.mark.parametrize("target", WIDTHS.values(), ids=WIDTHS)


def check(target, step, arena, items=(), tolerance=3e-6):
    got, got_items = run(target, step, arena, items)
    np.testing.assert_array_equal(run(target, step, arena, items, threads=3)[0], got, "threads change the bits")
    expected, expected_items = arena.copy(), [item.copy() for item in items]
    perform(step, expected, expected_items)
    ours, theirs = window(step.dst, got, got_items), window(step.dst, expected, expected_items)
    scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=4)
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * scale)
    ours[...] = theirs
    for after, wanted in zip([got, *got_items], [expected, *expected_items], strict=True):
        np.testing.assert_array_equal(after, wanted, "the kernel writes outside dst")


@given(seeds)
def test_direct_convolution(target, seed):
    case = Case(seed)
    (size, kernel, geometry, out), c_in, c_out = case.window(), case.channels(), case.channels()
    src, dst, weights = case.source(*size, c_in), case.view(*out, c_out), case.filter(c_out, c_in, *kernel)
    residual = case.maybe(*out, c_out)
    check(target, steps.Convolve(src, dst, weights, *geometry, case.activation(), residual=residual), case.arena())


@given(seeds)
def test_deep_pointwise_convolution_with_a_coarser_addend(target, seed):
    case = Case(seed)
    (height, width), factor, c_in, c_out = case.pair(1, 7), case.number(1, 3), case.number(1, 900), case.channels()
    size = height * factor, width * factor
    src, dst, addend = case.source(*size, c_in), case.view(*size, c_out), case.source(height, width, c_out)
    step = steps.Convolve(src, dst, case.filter(c_out, c_in, 1, 1), activation=case.activation(), addend=addend)
    check(target, step, case.arena())


@pytest.mark.parametrize("scheme", ["f4", "f6", "f4s2"])
@given(seed=seeds)
def test_winograd_convolution(target, scheme, seed):
    case = Case(seed)
    check(target, three_by_three(case, scheme), case.arena(), tolerance=2e-5)


@given(seeds, st.sampled_from(["direct", "f4", "f6", "f4s2"]), st.booleans(), st.booleans())
def test_late_weights_give_the_same_bits(target, seed, scheme, is_late, as_float16):
    case = Case(seed)
    step, arena = three_by_three(case, scheme), case.arena()
    (weight, bias), factors = step.filter.load(), case.rng.normal(size=step.dst.channels).astype(np.float32)
    halves = (weight * case.rng.choice([1, 1e-4, 0, 3000], weight.shape)).astype(np.float16)  # Some are subnormal.
    folded = replace(step.filter, load=lambda: (halves.astype(np.float32) * factors[:, None, None, None], bias))
    late = replace(folded, load_float16=lambda: (halves, bias, factors)) if as_float16 else folded
    got = run(target, replace(step, filter=late), arena, threads=2, late=is_late)[0]
    np.testing.assert_array_equal(got, run(target, replace(step, filter=folded), arena)[0])


@given(seeds, st.sampled_from(["direct", "f4", "f6"]))
def test_a_sparse_convolution_gives_the_same_bits_where_it_is_needed(target, seed, scheme):
    case = Case(seed)
    step = three_by_three(case, scheme)
    marks, depth = View.dense(4 * case.size, step.dst.height, step.dst.width, 1), case.number(0, 1)
    marked = case.rng.random((marks.height, marks.width)) < case.rng.choice([0, 0.003, 0.05])
    arena = np.append(case.arena(), marked).astype(np.float32)
    dense = window(step.dst, run(target, step, arena)[0], ())
    sparse = window(step.dst, run(target, replace(step, only=Near(marks, depth)), arena, threads=2)[0], ())
    for y, x in np.argwhere(marked):
        near = np.s_[max(y - depth, 0) : y + depth + 1, max(x - depth, 0) : x + depth + 1]
        np.testing.assert_array_equal(sparse[near], dense[near])
    assert marked.any() or (sparse == GUARD).all(), "nothing is marked, yet something is computed"


@given(seeds, st.sampled_from(["direct", "direct", "f4"]), st.sampled_from([2, 3, 16]), st.booleans())
def test_a_group_of_pictures_gives_each_the_bits_that_it_gets_alone(target, seed, scheme, pictures, late):
    case = Case(seed)
    (size, kernel, geometry, out), c_in, c_out = case.window(6), case.channels(), case.channels()
    src, dst, weights = case.source(*size, c_in), case.view(*out, c_out), case.filter(c_out, c_in, *kernel)
    step = steps.Convolve(
        src, dst, weights, *geometry, addend=case.maybe(*out, c_out), residual=case.maybe(*out, c_out)
    )
    step = step if scheme == "direct" else three_by_three(case, scheme)
    arenas = [case.arena() for _ in range(pictures)]
    for together, arena in zip(run_group(target, step, arenas, case.number(1, 3), late), arenas, strict=True):
        np.testing.assert_array_equal(together, run(target, step, arena)[0])


@given(seeds, st.booleans())
def test_stem(target, seed, as_bytes):
    case = Case(seed)
    (size, kernel, geometry, out), c_in, c_out = case.window(40), case.number(1, 4), case.number(1, 90)
    src, item = outside(case, size, c_in, as_bytes)
    step = steps.Convolve(src, case.view(*out, c_out), case.filter(c_out, c_in, *kernel), *geometry, case.activation())
    check(target, step, case.arena(), [item])


@given(seeds)
def test_depthwise(target, seed):
    case = Case(seed)
    (size, kernel, geometry, out), c = case.window(30), case.channels()
    src, dst, weights = case.source(*size, c), case.view(*out, c), case.filter(c, 1, *kernel)
    step = steps.Depthwise(src, dst, weights, *geometry, case.activation(), case.maybe(*out, c))
    check(target, step, case.arena())


@given(seeds)
def test_depthwise_with_a_wide_window(target, seed):
    case = Case(seed)
    out, kernel, padding, c = case.pair(5, 25), case.pair(5, 8), case.pair(0, 4), case.number(1, 40)
    size = (side + k - 1 - 2 * p for side, k, p in zip(out, kernel, padding, strict=True))
    src, dst, weights = case.source(*size, c), case.view(*out, c), case.filter(c, 1, *kernel)
    step = steps.Depthwise(
        src, dst, weights, padding=padding, activation=case.activation(), residual=case.maybe(*out, c)
    )
    check(target, step, case.arena())


@given(seeds)
def test_max_pool_pads_with_minus_infinity_and_keeps_nan(target, seed):
    case = Case(seed)
    (size, kernel, geometry, out), c = case.window(), case.channels()
    step = steps.Pool(case.source(*size, c), case.view(*out, c), kernel, *geometry)
    arena = case.arena()
    window(step.src, arena, ())[case.rng.random((*size, c)) < 0.02] = np.nan
    check(target, step, arena, tolerance=0)


@given(seeds)
def test_copy_upsample_and_add(target, seed):
    case = Case(seed)
    size, out, c = case.pair(1, 9), case.pair(1, 19), case.channels()
    step = steps.Copy(case.source(*size, c), case.view(*out, c), case.activation(), case.maybe(*out, c))
    check(target, step, case.arena())


@given(seeds)
def test_mean(target, seed):
    case = Case(seed)
    c = case.channels()
    check(target, steps.Mean(case.source(*case.pair(1, 20), c), case.view(1, 1, c)), case.arena())


@given(seeds)
def test_a_product_stretches_either_factor(target, seed):
    case = Case(seed)
    shape = *case.pair(1, 9), case.channels()
    src, factor = ([side if case.number(0, 1) else 1 for side in shape] for _ in range(2))
    step = steps.Multiply(case.source(*src[:2], shape[2]), case.view(*shape), case.source(*factor))
    check(target, step, case.arena(), tolerance=0)


@given(seeds)
def test_the_largest_channel_may_be_negative_or_nan(target, seed):
    case = Case(seed)
    size, c = case.pair(1, 9), case.channels()
    step = steps.Largest(case.source(*size, c), case.view(*size, 1))
    arena = case.arena()
    window(step.src, arena, ())[...] -= 5
    window(step.src, arena, ())[0, 0, case.number(0, c - 1)] = np.nan
    check(target, step, arena, tolerance=0)


@given(seeds)
def test_shuffle(target, seed):
    case = Case(seed)
    groups = case.number(1, 5)
    shape = *case.pair(1, 9), groups * case.number(1, 20)
    check(target, steps.Shuffle(case.source(*shape), case.view(*shape), groups), case.arena(), tolerance=0)


@given(seeds)
def test_softmax(target, seed):
    case = Case(seed)
    shape = case.number(1, 3), case.channels(), case.channels()
    check(target, steps.Softmax(case.source(*shape), case.view(*shape)), case.arena(), tolerance=1e-7)


@given(seeds)
def test_attention(target, seed):
    case = Case(seed)
    size, heads, (key_dim, value_dim) = case.pair(1, 9), case.number(1, 3), case.pair(1, 40)
    src = case.source(*size, heads * (2 * key_dim + value_dim), gaps=False)
    step = steps.Attend(src, case.view(*size, heads * value_dim, gaps=False), heads, key_dim, key_dim**-0.5)
    check(target, step, case.arena())


@given(seeds)
def test_mark(target, seed):
    case = Case(seed)
    size = case.pair(1, 12)
    step = steps.Mark(case.source(*size, case.channels()), case.view(*size, 1), slot=0)
    arena = case.arena()
    window(step.src, arena, ())[0, 0, case.number(0, step.src.channels - 1)] = np.nan
    check(target, step, arena, [np.float32([case.rng.uniform(0, 5)])], tolerance=0)


@given(seeds, st.booleans())
def test_load(target, seed, as_bytes):
    case = Case(seed)
    size, c = case.pair(1, 25), case.channels()
    src, item = outside(case, size, c, as_bytes)
    check(target, steps.Load(src, case.view(*size, c, gaps=False)), case.arena(), [item], tolerance=0)


@given(seeds, st.sampled_from([1, 1, 3, 16, 17]))
def test_store_and_dfl(target, seed, bins):
    case = Case(seed)
    size, c = case.pair(1, 25), case.channels() if bins == 1 else 4
    dst, item = outside(case, size, c, as_bytes=False)
    step = steps.Store(case.source(*size, c * bins, gaps=False), dst, case.activation(), bins)
    check(target, step, case.arena(), [item])
