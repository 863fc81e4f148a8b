"""Each kernel against the plain meaning of its step, on ragged shapes, with guards around every map."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from npyolo_kernels import steps
from npyolo_kernels.activations import KINDS, Activation
from npyolo_kernels.cpu.backend import CpuBackend
from npyolo_kernels.cpu.schemes import SCHEMES
from npyolo_kernels.cpu.table import aligned
from npyolo_kernels.steps import Filter, Near, Picture, Planes, View, output_size
from tests.kernels.meaning import perform, window
from tests.kernels.targets import WIDTHS

GUARD = np.float32(1e30)  # It wins every maximum and swamps every sum, so a stray read shows.

pytestmark = pytest.mark.parametrize("target", WIDTHS.values(), ids=WIDTHS)
seeds = st.integers(0, 2**32 - 1)


class Case:
    """Random maps, each a window of a larger buffer of guards. One seed draws all, so sizes spread evenly."""

    def __init__(self, seed):
        self.rng, self.size, self.sources = np.random.default_rng(seed), 0, []

    def number(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def pair(self, low, high):
        return self.number(low, high), self.number(low, high)

    def channels(self):
        return self.number(1, int(self.rng.choice([5, 20, 50, 170])))

    def activation(self):
        kind = str(self.rng.choice(list(KINDS)))
        return Activation(kind, 0.125 if kind == "leaky_relu" else 0.0)

    def view(self, height, width, channels, gaps=True):
        pixel = channels + self.number(0, 19)
        row = width * pixel + (self.number(0, 40) if gaps else 0)
        view = View(4 * (self.size + 2 * row + 37), height, width, channels, pixel, row)
        self.size = view.offset // 4 + (height + 2) * row + 37
        return view

    def source(self, *shape, **options):
        self.sources.append(self.view(*shape, **options))
        return self.sources[-1]

    def maybe(self, *shape):
        return self.source(*shape) if self.number(0, 1) else None

    def filter(self, *shape):
        weight = (self.rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32)
        bias = self.rng.standard_normal(shape[0]).astype(np.float32)
        return Filter(shape, lambda: (weight, bias))

    def window(self, largest=14):
        """The input's size, the kernel, (stride, padding, dilation) and the output's size."""
        size, kernel, geometry = (
            self.pair(1, largest),
            self.pair(1, 5),
            (self.pair(1, 3), self.pair(0, 3), self.pair(1, 2)),
        )
        out = tuple(map(output_size, size, kernel, *geometry))
        assume(min(out) > 0)
        return size, kernel, geometry, out

    def arena(self):
        arena = np.full(self.size, GUARD)
        for view in self.sources:
            window(view, arena, ())[...] = self.rng.standard_normal((view.height, view.width, view.channels)) * 2 - 1
        return arena


def run(target, step, arena, items=(), threads=1):
    """The arena and the outside arrays after the step. Scratch starts as NaN, and has guards after it."""
    table = CpuBackend(threads, target).prepare([step], arena.nbytes)
    space = aligned((table.arena + threads * table.scratch) // 4 + 256, "float32")
    space[:], space[: len(arena)], space[-256:] = np.nan, arena, GUARD
    items = [item.copy() for item in items]
    table.run_on(space, items, range(len(table.calls)))
    assert (space[-256:] == GUARD).all(), "the kernel writes past its scratch"
    return space[: len(arena)], items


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


def three_by_three(case, algorithm):
    stride = SCHEMES[algorithm].stride if algorithm in SCHEMES else 1
    size, c_in, c_out = case.pair(1, 32), case.channels(), case.channels()
    out = tuple(output_size(side, 3, stride, 1) for side in size)
    src, dst, weights = case.source(*size, c_in), case.view(*out, c_out), case.filter(c_out, c_in, 3, 3)
    residual = case.maybe(*out, c_out)
    geometry = (stride, stride), (1, 1)
    return steps.Convolve(
        src, dst, weights, *geometry, activation=case.activation(), residual=residual, algorithm=algorithm
    )


@pytest.mark.parametrize("scheme", SCHEMES)
@given(seed=seeds)
def test_winograd_convolution(target, scheme, seed):
    case = Case(seed)
    check(target, three_by_three(case, scheme), case.arena(), tolerance=2e-5)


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


def outside(case, size, channels, as_bytes):
    if as_bytes:
        return Picture(0, *size, channels), case.rng.integers(0, 256, (*size, channels), np.uint8)
    planes = Planes(0, *size, channels, plane=size[0] * size[1] + case.number(0, 9), offset=case.number(0, 9))
    item = np.full(planes.offset + channels * planes.plane + 20, GUARD)
    window(planes, None, [item])[...] = case.rng.random((*size, channels))
    return planes, item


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
