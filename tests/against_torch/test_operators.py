"""The public operators against torch in float64: on the reference, and on the kernels at each vector width."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import npyolo_kernels as ours
from npyolo_kernels.cpu.backend import CpuBackend
from tests.kernels.targets import WIDTHS

seeds = st.integers(0, 2**32 - 1)
SPECIALS = [np.nan, np.inf, -np.inf]


@pytest.fixture(params=["numpy", *WIDTHS])
def device(request, monkeypatch):
    if request.param == "numpy":
        return "numpy"
    monkeypatch.setattr("npyolo_kernels.operators.backend_for", lambda _: CpuBackend(2, WIDTHS[request.param]))
    return "cpu"


def values(rng, *shape, specials=SPECIALS):
    """Values of any size, sometimes with a few that are not finite, in a view with guards all around."""
    buffer = np.full(np.add(shape, 2), 1e30, np.float32)
    x = buffer[(slice(1, -1),) * len(shape)]
    x[...] = rng.standard_normal(shape) * rng.choice([1, 1, 30, 1e-20, 1e25])
    for _ in range(rng.choice([0, 0, 1, 3]) if specials else 0):
        x[tuple(rng.integers(0, shape))] = rng.choice(specials)
    return x


def sides(rng, low, high):
    pair = tuple(rng.integers(low, high + 1, 2).tolist())
    return pair if rng.random() < 0.7 else pair[0]


def double(x):
    return None if x is None else torch.from_numpy(x.astype(np.float64))


def agree(run_ours, run_torch, tolerance=0.0):
    """The same values, NaN and infinities, or else both refuse."""
    try:
        expected = run_torch().detach().numpy()
    except (RuntimeError, ValueError, AssertionError):
        with pytest.raises(ValueError):
            run_ours()
        return
    got = run_ours()
    assert got.dtype == np.float32 and got.shape == expected.shape
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(got, expected, rtol=0, atol=tolerance * scale)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@given(seed=seeds, mode=st.sampled_from(["zeros", "reflect", "replicate", "circular"]))
def test_conv2d(device, seed, mode):
    rng = np.random.default_rng(seed)
    groups, c_in, c_out = [(1, *rng.integers(1, 40, 2)), (rng.integers(1, 40), 1, 1), rng.integers(1, 6, 3)][seed % 3]
    padding = [sides(rng, 0, 3), sides(rng, 0, 3), "same", "valid"][rng.integers(4)]
    stride = 1 if padding == "same" else sides(rng, 1, 3)
    dilation, kernel = sides(rng, 1, 2), np.broadcast_to(sides(rng, 1, 4), 2).tolist()
    x = values(rng, rng.integers(1, 3), groups * c_in, *rng.integers(2, 16, 2))
    weight = rng.standard_normal((groups * c_out, c_in, *kernel)).astype(np.float32)
    bias = rng.standard_normal(len(weight)).astype(np.float32) if rng.random() < 0.5 else None
    layer = torch.nn.Conv2d(x.shape[1], len(weight), kernel, stride, padding, dilation, int(groups), padding_mode=mode)
    agree(
        lambda: ours.conv2d(x, weight, bias, stride, padding, dilation, groups, mode, device=device),
        lambda: layer._conv_forward(double(x), double(weight), double(bias)),
        2e-6,
    )


@given(seed=seeds)
def test_batch_norm(device, seed):
    rng = np.random.default_rng(seed)
    x = values(rng, 2, *rng.integers(1, 35, 1), *rng.integers(1, 9, 2))
    mean, weight, bias = rng.standard_normal((3, x.shape[1])).astype(np.float32)
    arguments = [mean, rng.uniform(1e-4, 5, x.shape[1]).astype(np.float32), weight, bias][: rng.choice([2, 4])]
    agree(
        lambda: ours.batch_norm(x, *arguments, eps=1e-3, device=device),
        lambda: F.batch_norm(double(x), *map(double, arguments), eps=1e-3),
        1e-6,
    )


@given(seed=seeds, ceil_mode=st.booleans())
def test_max_pool2d(device, seed, ceil_mode):
    rng = np.random.default_rng(seed)
    x = values(rng, 2, *rng.integers(1, 35, 1), *rng.integers(1, 15, 2))
    stride = sides(rng, 1, 3) if rng.random() < 0.8 else None
    window = sides(rng, 2, 5), stride, sides(rng, 0, rng.integers(3)), sides(rng, 1, 2), ceil_mode
    agree(lambda: ours.max_pool2d(x, *window, device=device), lambda: F.max_pool2d(double(x), *window))


@given(seed=seeds)
def test_im2col(device, seed):
    rng = np.random.default_rng(seed)
    x = values(rng, 2, *rng.integers(1, 20, 1), *rng.integers(1, 12, 2))
    window = sides(rng, 1, 4), sides(rng, 1, 2), sides(rng, 0, 2), sides(rng, 1, 3)
    agree(lambda: ours.im2col(x, *window, device=device), lambda: F.unfold(double(x), *window))


@given(seed=seeds)
def test_upsample_nearest(device, seed):
    rng = np.random.default_rng(seed)
    x = values(rng, 2, *rng.integers(1, 20, 1), *rng.integers(2, 15, 2))
    factor = [2, 3.0, (1.5, 2.0), (0.7, 2.3)][rng.integers(4)]
    how = {"size": sides(rng, 1, 50)} if rng.random() < 0.5 else {"scale_factor": factor}
    agree(lambda: ours.upsample_nearest(x, **how, device=device), lambda: F.interpolate(double(x).float(), **how))


@pytest.mark.parametrize("name", ["silu", "sigmoid"])
def test_activations_are_right_in_every_element(device, name):
    powers = np.logspace(-37, 38.5, 600)
    x = np.concatenate([np.linspace(-110, 110, 20_001), powers, -powers, SPECIALS]).astype(np.float32)
    expected = {"silu": F.silu, "sigmoid": torch.sigmoid}[name](double(x)).numpy()
    np.testing.assert_allclose(getattr(ours, name)(x, device=device), expected, rtol=1e-5, atol=1e-36)


@given(seed=seeds)
def test_softmax(device, seed):
    rng = np.random.default_rng(seed)
    x = values(rng, *rng.integers(1, 20, rng.integers(1, 5)))
    dim = int(rng.integers(-x.ndim, x.ndim))
    agree(lambda: ours.softmax(x, dim, device=device), lambda: torch.softmax(double(x), dim), 1e-6)


def test_softmax_stays_accurate_on_a_long_axis(device):
    x = np.random.default_rng(0).standard_normal(200_000).astype(np.float32)
    np.testing.assert_allclose(ours.softmax(x, device=device), torch.softmax(double(x), 0).numpy(), rtol=2e-6)


@pytest.mark.parametrize("k, d", [(1, 1), (3, 1), (3, 2), (5, 3), ((3, 7), 2)])
def test_autopad_keeps_the_size(k, d):
    weight = torch.zeros(1, 1, *np.broadcast_to(k, 2))
    assert F.conv2d(torch.zeros(1, 1, 9, 11), weight, padding=ours.autopad(k, d=d), dilation=d).shape[2:] == (9, 11)


def test_a_large_3x3_convolution_keeps_each_odd_value_to_its_own_windows(device):
    rng = np.random.default_rng(0)
    x, weight = (rng.standard_normal(shape).astype(np.float32) for shape in ((3, 40, 51, 53), (41, 40, 3, 3)))
    x[0, 3, 20, 21], x[1, 5, 7, 8], x[1, 0, 30, 31] = 1e25, np.inf, np.nan
    got, expected = ours.conv2d(x, weight, padding=1, device=device), F.conv2d(double(x), double(weight), padding=1)
    np.testing.assert_array_equal(got[2], ours.conv2d(x[2:], weight, padding=1, device=device)[0])
    got[0, :, 19:22, 20:23] = expected[0, :, 19:22, 20:23] = 0
    agree(lambda: got, lambda: expected, 2e-6)


@pytest.mark.parametrize("shape, dim", [((3, 5000), 1), ((90, 701), 0), ((999, 83), -1), ((7, 33, 301), -2)])
def test_softmax_and_silu_over_several_chunks(device, shape, dim):
    x = np.random.default_rng(0).standard_normal(shape).astype(np.float32)
    agree(lambda: ours.softmax(x, dim, device=device), lambda: F.softmax(double(x), dim), 1e-6)
    agree(lambda: ours.silu(x, device=device), lambda: F.silu(double(x)), 1e-6)
