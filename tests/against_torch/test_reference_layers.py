"""The reference operators against torch, in what the tests of the public operators do not reach."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from npyolo_kernels import reference
from npyolo_kernels.activations import Activation
from npyolo_kernels.reference import layers

sizes = st.integers(1, 4)
pairs = st.tuples(sizes, sizes)


def noise(*shape):
    return torch.from_numpy(np.random.default_rng(sum(shape)).standard_normal(shape))


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs.numpy(), rtol=1e-12, atol=1e-12, strict=True)


@given(pairs, pairs, pairs, pairs, st.integers(1, 3), st.integers(1, 3000))
def test_conv2d_is_the_same_in_bands_of_any_height(kernel, stride, padding, dilation, groups, band):
    x, weight, bias = noise(2, 2 * groups, 17, 14), noise(3 * groups, 2, *kernel), noise(3 * groups)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(layers, "BAND_VALUES", band)
        ours = reference.conv2d(x.numpy(), weight.numpy(), bias.numpy(), stride, padding, dilation, groups)
    assert_close(ours, F.conv2d(x, weight, bias, stride, padding, dilation, groups))


def test_an_empty_batch_gives_an_empty_batch():
    x, weight = noise(0, 2, 5, 4), noise(3, 2, 3, 3)
    assert_close(reference.conv2d(x.numpy(), weight.numpy()), F.conv2d(x, weight))
    assert_close(reference.max_pool2d(x.numpy(), (2, 2)), F.max_pool2d(x, 2))


@given(pairs, pairs, pairs)
def test_conv_transpose2d(channels, kernel, size):
    x, weight, bias = noise(2, channels[0], *size), noise(*channels, *kernel), noise(channels[1])
    ours = reference.conv_transpose2d(x.numpy(), weight.numpy(), bias.numpy())
    assert_close(ours, F.conv_transpose2d(x, weight, bias, stride=kernel))


@given(sizes, sizes, sizes, pairs, st.integers(1, 300))
def test_attention(heads, key_dim, value_dim, size, band):
    x = noise(2, heads * (2 * key_dim + value_dim), *size) * 5
    q, k, v = x.reshape(2, heads, -1, size[0] * size[1]).transpose(2, 3).split([key_dim, key_dim, value_dim], dim=3)
    theirs = F.scaled_dot_product_attention(q, k, v, scale=0.7).transpose(2, 3).reshape(2, -1, *size)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(layers, "BAND_VALUES", band)
        assert_close(reference.attention(x.numpy(), heads, key_dim, 0.7), theirs)


@pytest.mark.parametrize("factors", [(1.2, 2.3), (2.01, 1.01), (0.6, 3.7)])
@pytest.mark.parametrize("size", [(3, 2), (5, 70), (70, 3)])
def test_upsampling_by_a_factor_that_is_nearly_whole(size, factors):
    x = noise(1, 2, *size).float()  # For float64 maps, torch picks some pixels differently.
    assert_close(reference.upsample_nearest(x.numpy(), scale_factor=factors), F.interpolate(x, scale_factor=factors))


@given(pairs)
def test_avg_pool(size):
    x = noise(2, 3, *size)
    assert_close(reference.avg_pool(x.numpy()), F.adaptive_avg_pool2d(x, 1))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["silu", "sigmoid", "relu", "leaky_relu", "hardswish"])
def test_an_activation_matches_torch_at_the_extremes_too(kind):
    extremes = torch.tensor([0, -3, 3, -800, 800, -1e300, 1e300, -np.inf, np.inf, np.nan], dtype=torch.float64)
    x = torch.cat([noise(100) * 4, extremes])
    assert_close(reference.activate(x.numpy(), Activation(kind, slope=0.01)), getattr(F, kind)(x))
