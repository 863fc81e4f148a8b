"""A fixed camera's kernels, and the skipping of unmarked pixels, between guards."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from npyolo_kernels import steps
from npyolo_kernels.steps import Near, View
from tests.kernels.cases import GUARD, Case, outside, run, seeds, three_by_three
from tests.kernels.meaning import perform, window
from tests.kernels.targets import WIDTHS
from tests.kernels.test_int8_steps import Bytes

pytestmark = pytest.mark.parametrize("target", WIDTHS.values(), ids=WIDTHS)


def plain(case, height, width, channels=1):
    """Marks and the like have no gaps."""
    view = View.dense(4 * (case.size + 20), height, width, channels)
    case.size = view.end // 4 + 20
    return view


def mark(case, view, arena):
    marked = case.rng.random((view.height, view.width, 1)) < case.rng.choice([0, 0.02, 0.3, 0.9])
    window(view, arena, ())[...] = marked
    return marked[..., 0]


@given(seeds)
def test_spread(target, seed):
    case = Case(seed)
    src, dst = plain(case, *case.pair(1, 30)), plain(case, *case.pair(1, 30))
    also = [None, dst, plain(case, dst.height, dst.width)][case.number(0, 2)]
    step = steps.Spread(src, dst, case.pair(1, 5), case.pair(1, 3), case.pair(0, 4), case.pair(1, 4), also)
    arena = case.arena()
    for view in filter(None, (src, also)):
        mark(case, view, arena)
    got = run(target, step, arena, threads=2)[0]
    perform(step, arena, ())
    np.testing.assert_array_equal(got, arena)


@given(seeds, st.sampled_from([Case, Bytes]))
def test_replace(target, seed, kind):
    case = kind(seed)
    size, channels = case.pair(1, 20), case.channels()
    src, dst, weights = case.source(*size, channels), case.source(*size, channels), plain(case, 1, 1, channels)
    marks, limits, replaced = (plain(case, *size) for _ in range(3))
    arena = case.arena()
    fresh, held = window(src, arena, ()), window(dst, arena, ())
    if kind is Case:
        fresh[0, 0, -1] = np.nan
    window(weights, arena, ())[...] = case.rng.random(channels)
    moved = np.sqrt(np.mean(((fresh - held.astype(float)) * window(weights, arena, ())) ** 2, axis=2))
    factors = case.rng.choice([0, 0.99, 1.01], size)
    window(limits, arena, ())[..., 0] = np.nan_to_num(moved * factors, nan=1)
    wanted = mark(case, marks, arena) & ((factors < 1) | ~(moved > 0))
    got = run(target, steps.Replace(src, dst, marks, limits, weights, replaced), arena, threads=2)[0]
    held[wanted], window(replaced, arena, ())[..., 0] = fresh[wanted], wanted
    assert got.tobytes() == arena.tobytes()


def any_step(case, kind):
    if kind in ("direct", "f4", "f6", "f4s2"):
        return three_by_three(case, kind), []
    (size, kernel, geometry, out), c = case.window(30), case.number(1, 4 if kind == "stem" else 30)
    if kind == "stem":
        src, item = outside(case, size, c, case.number(0, 1))
        return steps.Convolve(src, case.view(*out, 19), case.filter(19, c, *kernel), *geometry), [item]
    src, dst = case.source(*size, c), case.view(*out, c)
    return (
        steps.Copy(src, dst) if kind == "copy" else steps.Depthwise(src, dst, case.filter(c, 1, *kernel), *geometry)
    ), []


@given(seeds, st.sampled_from(["direct", "f4", "f6", "f4s2", "stem", "depthwise", "copy"]), st.integers(1, 3))
def test_marked_pixels_get_their_bits_and_grown_marks_cover_their_patches(target, seed, kind, threads):
    case = Case(seed)
    step, items = any_step(case, kind)
    marks = plain(case, step.dst.height, step.dst.width)
    arena = case.arena()
    marked = mark(case, marks, arena)
    dense = run(target, step, arena, items)[0]
    after = run(target, replace(step, only=Near(marks, grow=True)), arena, items, threads, case.number(0, 1))[0]
    grown, side = window(marks, after, ())[..., 0] != 0, {"f4": 4, "f6": 6, "f4s2": 4}.get(kind, 1)
    patches = {(y // side, x // side) for y, x in np.argwhere(marked)}
    assert all(grown[y, x] == ((y // side, x // side) in patches) for y, x in np.ndindex(grown.shape))
    np.testing.assert_array_equal(window(step.dst, after, ())[grown], window(step.dst, dense, ())[grown])
    assert marked.any() or kind == "depthwise" or (window(step.dst, after, ()) == GUARD).all()
    window(step.dst, after, ())[...], window(marks, after, ())[..., 0] = GUARD, marked
    np.testing.assert_array_equal(after, arena, "the kernel writes outside dst")
