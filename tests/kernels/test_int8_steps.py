"""The kernels for bytes against the plain meaning of their steps, on ragged shapes, with guards around every map."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from npyolo_kernels import steps
from npyolo_kernels.grid import Grid
from npyolo_kernels.steps import Filter, Near, View
from tests.kernels.cases import GUARD, Case, outside, run, seeds, three_by_three
from tests.kernels.meaning import perform, window
from tests.kernels.targets import INSTRUCTIONS, WIDTHS

every_instruction = pytest.mark.parametrize("target", INSTRUCTIONS.values(), ids=INSTRUCTIONS)
every_width = pytest.mark.parametrize("target", WIDTHS.values(), ids=WIDTHS)


class Bytes(Case):
    """Its maps are bytes and its filters int8, unless asked otherwise."""

    def grid(self, channels):
        step = self.rng.uniform(0.005, 0.05, channels).astype(np.float32)
        return Grid(step, self.rng.integers(0, 256, channels, np.uint8))

    def view(self, *shape, floats=False):
        view = super().view(*shape)
        return view if floats else replace(view, offset=view.offset + self.number(0, 3), grid=self.grid(view.channels))

    def filter(self, *shape):
        weight, bias = self.rng.integers(-127, 128, shape, np.int8), self.rng.standard_normal(shape[0], np.float32)
        scale = self.rng.uniform(1, 3, shape[0]) / 7000 / np.sqrt(np.prod(shape[1:]))
        return Filter(shape, lambda: (weight, bias), scale.astype(np.float32))

    def ends(self, size, channels, floats):
        """A dst, and maybe a residual of its type."""
        residual = self.source(*size, channels, floats=floats) if self.number(0, 1) else None
        return {"dst": self.view(*size, channels, floats=floats), "residual": residual, "activation": self.activation()}

    def arena(self):
        arena = np.full(self.size, GUARD)
        for view in self.sources:
            shape = view.height, view.width, view.channels
            window(view, arena, ())[...] = (
                self.rng.integers(0, 256, shape) if view.grid else self.rng.normal(size=shape)
            )
        return arena


def check(target, step, arena, items=()):
    """Bytes are the nearest level, but for the error of the quick SiLU, and clipping is counted."""
    step, items = replace(step, clips=steps.Clips(len(items), 1, 2**40, 2**20)), [*items, np.zeros(3, np.int64)]
    got, (*_, counts) = run(target, step, arena, items)
    threaded, (*_, threaded_counts) = run(target, step, arena, items, threads=3)
    assert threaded.tobytes() == got.tobytes() and (threaded_counts == counts).all(), "threads change the result"
    expected = arena.copy()
    exact = perform(step, expected, items)
    ours, theirs = window(step.dst, got, ()), window(step.dst, expected, ())
    if grid := step.dst.grid:
        level, slack = exact / grid.step + grid.zero, 0.01 + 0.0033 / grid.step * (step.activation.kind == "silu")
        assert np.abs(ours.astype(int) - theirs).max() <= 1 and (np.abs(ours - level.clip(0, 255)) <= 0.5 + slack).all()
        beyond = np.abs(level - 127.5) - 128
        assert (beyond > slack).sum() <= counts[1] <= (beyond > -slack).sum()
    else:
        assert np.abs(ours - exact).max() <= 3e-6 * np.abs(exact).max(initial=4) and not counts[1]
    ours[...] = theirs
    assert got.tobytes() == expected.tobytes() and not counts[::2].any(), "the kernel writes outside dst"


@every_instruction
@given(seeds)
def test_direct_convolution(target, seed):
    case = Bytes(seed)
    (size, kernel, geometry, out), c_in, c_out = case.window(), case.channels(), case.channels()
    geometry = dict(zip(("stride", "padding", "dilation"), geometry, strict=True))
    src, weights, ends = case.source(*size, c_in), case.filter(c_out, c_in, *kernel), case.ends(out, c_out, False)
    check(target, steps.Convolve(src, filter=weights, **geometry, **ends), case.arena())


@pytest.mark.parametrize("target", [target for target in WIDTHS.values() if not target.by_lane], ids=lambda t: t.name)
@given(seeds)
def test_widening_first_gives_the_same_bits(target, seed):
    case = Bytes(seed)
    (size, kernel, geometry, out), c_in, c_out = case.window(), case.channels(), case.channels()
    step = steps.Convolve(
        case.source(*size, c_in), case.view(*out, c_out), case.filter(c_out, c_in, *kernel), *geometry
    )
    arena = case.arena()
    assert run(target, step, arena)[0].tobytes() == run(target, replace(step, algorithm="widened"), arena)[0].tobytes()


@every_width
@given(seeds, st.booleans())
def test_deep_pointwise_convolution_to_either_type_with_an_addend(target, seed, floats):
    case = Bytes(seed)
    (height, width), c_in, c_out = case.pair(1, 7), case.number(1, 2500), case.channels()
    src, addend = case.source(2 * height, 2 * width, c_in), case.source(height, width, c_out, floats=True)
    ends = case.ends((2 * height, 2 * width), c_out, floats)
    check(target, steps.Convolve(src, filter=case.filter(c_out, c_in, 1, 1), addend=addend, **ends), case.arena())


@every_instruction
@given(seeds, st.sampled_from(["i4", "i4s2"]))
def test_winograd_gives_the_bits_of_direct_convolution(target, seed, scheme):
    case = Bytes(seed)
    step, arena = three_by_three(case, scheme), case.arena()
    check(target, step, arena)
    assert run(target, step, arena)[0].tobytes() == run(target, replace(step, algorithm="direct"), arena)[0].tobytes()
    assert run(target, step, arena)[0].tobytes() == run(target, step, arena, late=True)[0].tobytes()


@every_instruction
@pytest.mark.parametrize("algorithm", ["direct", "fastest"])
@pytest.mark.parametrize("channels", [112, 640])
def test_nothing_saturates_or_overflows_at_the_extremes(target, algorithm, channels):
    weight = np.full((2, channels, 3, 3), 127, np.int8) * np.int8([1, -1])[:, None, None, None]
    scale = np.full(2, 100 / (9 * channels * 127 * 255), np.float32)
    src = View.dense(0, 24, 24, channels, Grid(np.ones(channels, np.float32), np.zeros(channels, np.uint8)))
    dst = View.dense(src.end, 24, 24, 2, Grid(np.ones(2, np.float32), np.full(2, 128, np.uint8)))
    filter = Filter(weight.shape, lambda: (weight, np.zeros(2, np.float32)), scale)
    step = steps.Convolve(src, dst, filter, padding=(1, 1), algorithm=algorithm)
    after = run(target, step, np.full(dst.end + 64, 255, np.uint8).view(np.float32))[0]
    assert (window(dst, after, ())[1:-1, 1:-1] == [228, 28]).all()


@every_width
@given(seeds, st.sampled_from(["direct", "i4"]))
def test_a_sparse_convolution_gives_the_same_bits_where_it_is_needed(target, seed, scheme):
    case = Bytes(seed)
    step = three_by_three(case, scheme)
    marks = View.dense(4 * case.size, step.dst.height, step.dst.width, 1)
    marked = case.rng.random((marks.height, marks.width)) < 0.02
    arena = np.append(case.arena(), marked.astype(np.float32))
    dense, sparse = (
        window(step.dst, run(target, replace(step, only=only), arena)[0], ()) for only in (None, Near(marks))
    )
    np.testing.assert_array_equal(sparse[marked], dense[marked])


@every_instruction
@given(seeds, st.booleans())
def test_stem(target, seed, as_bytes):
    case = Bytes(seed)
    (size, kernel, geometry, out), c_in, c_out = case.window(40), case.number(1, 4), case.number(1, 90)
    src, item = outside(case, size, c_in, as_bytes)
    if not as_bytes:  # Values near the levels, since a tie may go either way and a whole window would feel it.
        src = replace(src, grid=case.grid(c_in))
        levels = case.rng.integers(0, 256, (*size, c_in)) + case.rng.uniform(-0.4, 0.4, (*size, c_in))
        window(src, None, [item])[...] = (levels - src.grid.zero) * src.grid.step
    step = steps.Convolve(src, case.view(*out, c_out), case.filter(c_out, c_in, *kernel), *geometry, case.activation())
    check(target, step, case.arena(), [item])


@every_width
@given(seeds, st.booleans(), st.booleans())
def test_depthwise_between_any_types(target, seed, from_floats, to_floats):
    case = Bytes(seed)
    (size, kernel, geometry, out), c = case.window(30), case.channels()
    geometry = dict(zip(("stride", "padding", "dilation"), geometry, strict=True))
    src, weights = case.source(*size, c, floats=from_floats), Case.filter(case, c, 1, *kernel)
    check(target, steps.Depthwise(src, filter=weights, **geometry, **case.ends(out, c, to_floats)), case.arena())


@every_width
@given(seeds, st.booleans(), st.booleans())
def test_copy_between_any_types(target, seed, from_floats, to_floats):
    case = Bytes(seed)
    size, out, c = case.pair(1, 9), case.pair(1, 19), case.channels()
    check(target, steps.Copy(case.source(*size, c, floats=from_floats), **case.ends(out, c, to_floats)), case.arena())


@every_width
def test_what_is_not_a_number_counts_as_clipped(target):
    values = np.float32([np.nan, np.inf, -np.inf, 1e30, -1e30, -0.6, 255.6, -0.4, 255.4, 7.3, -np.nan, -1.3e7])
    src, dst = View.dense(0, 1, 12, 1), View.dense(64, 1, 12, 1, Grid(np.ones(1, np.float32), np.zeros(1, np.uint8)))
    arena, step = np.append(values, np.zeros(52, np.float32)), steps.Copy(src, dst, clips=steps.Clips(0, 1, 99, 99))
    after, (counts,) = run(target, step, arena, [np.zeros(2, np.int64)])
    assert window(dst, after, ()).ravel()[1:10].tolist() == [255, 0, 255, 0, 0, 255, 0, 255, 7]
    assert counts.tolist() == [1, 9]


@every_width
@pytest.mark.parametrize(
    "strays, alarm",
    [([355] * 3, 0), ([-100] * 3, 0), ([256] * 4, 1), ([356], 1), ([-101], 1), ([np.nan], 1), ([-1e30], 1)],
)
def test_the_alarm_is_for_many_clipped_values_or_for_one_far_out(target, strays, alarm):
    values = np.full(9 * 21, 7, np.float32)
    values[50::40][: len(strays)] = strays
    grid = Grid(np.ones(21, np.float32), np.zeros(21, np.uint8))
    step = steps.Copy(View.dense(0, 3, 3, 21), View.dense(1024, 3, 3, 21, grid), clips=steps.Clips(0, 1, 3, 100))
    _, (counts,) = run(target, step, np.append(values, np.zeros(200, np.float32)), [np.zeros(2, np.int64)], threads=2)
    assert counts.tolist() == [alarm, len(strays)]


@every_width
def test_an_alarm_that_stops_leaves_the_rest_undone(target):
    src, dst = View.dense(0, 8, 1, 1), View.dense(64, 8, 1, 1, Grid(np.ones(1, np.float32), np.zeros(1, np.uint8)))
    arena = np.float32([1, 2, 1000, 4, 5, 6, 7, 8] + [0] * 40)
    after, _ = run(target, steps.Copy(src, dst, clips=steps.Clips(0, 1, 9, 9, stops=True)), arena, [np.zeros(2, "i8")])
    assert window(dst, after, ()).ravel().tolist() == [1, 2, 255, 0, 0, 0, 0, 0]


@every_width
@given(seeds)
@example(seed=3193)  # A short tile leaves stale sums in its spare rows, which must raise no alarm.
@example(seed=4655)
def test_a_pointwise_filter_of_floats_gives_bytes(target, seed):
    case = Bytes(seed)
    size, c_in, c_out = case.pair(1, 14), case.channels(), case.channels()
    src, weights = case.source(*size, c_in, floats=True), Case.filter(case, c_out, c_in, 1, 1)
    check(target, steps.Convolve(src, filter=weights, **case.ends(size, c_out, False)), case.arena())
