"""The layers of a convolutional network, in plain NumPy.

Maps are (pictures, channels, height, width) of any float type, which the result keeps. Arguments have
torch's names, pairs are (vertical, horizontal), and nothing is checked here. As in torch, infinities
and NaN flow through without a warning.
"""

from functools import reduce
from typing import Any, cast

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from npyolo_kernels.activations import KINDS, Activation
from npyolo_kernels.steps import Pair

Array = NDArray[Any]

BAND_VALUES = 2**23  # Large matrices are made in bands of about this many values.


def pad(input: Array, padding: Pair, value: float = 0.0) -> Array:
    """The map inside a border of `value`."""
    if not any(padding):
        return input
    return np.pad(input, [(0, 0), (0, 0), (padding[0],) * 2, (padding[1],) * 2], constant_values=value)


def windows(input: Array, kernel_size: Pair, stride: Pair, dilation: Pair) -> Array:
    """A view of every window: result[n, c, i, j, y, x] is tap (i, j) of the window for output (y, x)."""
    span = tuple(step * (taps - 1) + 1 for taps, step in zip(kernel_size, dilation, strict=True))
    every = sliding_window_view(input, span, axis=(2, 3))
    return every[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]].transpose(0, 1, 4, 5, 2, 3)


def im2col(
    input: Array, kernel_size: Pair, dilation: Pair = (1, 1), padding: Pair = (0, 0), stride: Pair = (1, 1)
) -> Array:
    """Copy each window into a column: (pictures, channels * taps, output pixels). This is torch's unfold."""
    taps = windows(pad(input, padding), kernel_size, stride, dilation)
    pictures, channels, kernel_height, kernel_width, height, width = taps.shape
    return taps.copy().reshape(pictures, channels * kernel_height * kernel_width, height * width)


def conv2d(
    input: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Pair = (1, 1),
    padding: Pair = (0, 0),
    dilation: Pair = (1, 1),
    groups: int = 1,
) -> Array:
    """A convolution is one matrix product: a row for each filter, times a column for each window.

    The columns repeat each pixel once for every tap, so they are made for one band of rows at a time.
    """
    kernel_size = weight.shape[2], weight.shape[3]
    padded = pad(input, padding)
    height, width = windows(padded, kernel_size, stride, dilation).shape[-2:]
    filters = weight.astype(input.dtype, copy=False).reshape(groups, len(weight) // groups, -1)
    band = max(BAND_VALUES // (groups * filters.shape[2] * width), 1)
    span = (band - 1) * stride[0] + (kernel_size[0] - 1) * dilation[0] + 1  # The input rows under a band.

    output = np.empty((len(input), len(weight), height, width), input.dtype)
    with np.errstate(all="ignore"):
        for picture, result in zip(padded, output, strict=True):
            for top in range(0, height, band):
                rows = picture[None, :, top * stride[0] : top * stride[0] + span]
                columns = im2col(rows, kernel_size, dilation, stride=stride).reshape(groups, filters.shape[2], -1)
                result[:, top : top + band] = (filters @ columns).reshape(len(weight), -1, width)
        if bias is not None:
            output += _per_channel(bias, input)
    return output


def conv_transpose2d(input: Array, weight: Array, bias: Array | None = None) -> Array:
    """Each pixel becomes a patch of the kernel's size. `weight` is (in, out, height, width).

    The stride equals the kernel's size, so this is a 1x1 convolution to all the patch's values, rearranged.
    """
    pictures, _, height, width = input.shape
    inputs, channels, down, across = weight.shape
    patches = conv2d(input, weight.reshape(inputs, -1, 1, 1).swapaxes(0, 1))
    patches = patches.reshape(pictures, channels, down, across, height, width)
    output = patches.transpose(0, 1, 4, 2, 5, 3).reshape(pictures, channels, height * down, width * across)
    with np.errstate(all="ignore"):
        return output if bias is None else output + _per_channel(bias, input)


def batch_norm(
    input: Array,
    running_mean: Array,
    running_var: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
) -> Array:
    """Standardise each channel by the statistics seen in training, then scale and shift it."""
    with np.errstate(all="ignore"):
        output: Array = input - _per_channel(running_mean, input)
        output /= np.sqrt(_per_channel(running_var, input) + eps)
        if weight is not None:
            output *= _per_channel(weight, input)
        if bias is not None:
            output += _per_channel(bias, input)
    return output


def max_pool2d(
    input: Array, kernel_size: Pair, stride: Pair | None = None, padding: Pair = (0, 0), dilation: Pair = (1, 1)
) -> Array:
    """The largest value of each window. The padding is minus infinity: zeros would beat negative values."""
    taps = windows(pad(input, padding, -np.inf), kernel_size, stride or kernel_size, dilation)
    return np.array(reduce(np.maximum, (taps[:, :, i, j] for i, j in np.ndindex(*kernel_size))))


def avg_pool(input: Array) -> Array:
    """The mean of each whole channel, as a 1x1 map."""
    with np.errstate(all="ignore"):
        return cast(Array, input.mean(axis=(2, 3), keepdims=True))


def upsample_nearest(input: Array, size: Pair | None = None, scale_factor: tuple[float, float] | None = None) -> Array:
    """Resize to `size`, or by `scale_factor`, by repeating or skipping pixels."""
    if scale_factor is not None:
        size = int(input.shape[2] * scale_factor[0]), int(input.shape[3] * scale_factor[1])
    if size is None:
        raise TypeError("upsample_nearest needs a size or a scale_factor")
    for axis, new in enumerate(size):
        old = input.shape[2 + axis]
        # On small maps only, torch takes a factor such as 2.1 for 2 if the side comes out the same.
        whole = sum(size) <= 128 and new in (old, 2 * old)
        step = old / new if scale_factor is None or whole else 1 / scale_factor[axis]
        sources = np.arange(new, dtype=np.float32) * np.float32(step)  # torch rounds these in float32.
        input = input.take(np.minimum(sources.astype(np.intp), old - 1), axis=2 + axis)
    return input


def sigmoid(input: Array) -> Array:
    """1 / (1 + e^-x). Far below zero the exponential overflows to infinity, which rightly gives 0."""
    return activate(input, Activation("sigmoid"))


def silu(input: Array) -> Array:
    """x * sigmoid(x): a smooth ReLU that dips to -0.28."""
    return activate(input, Activation("silu"))


def activate(input: Array, function: Activation) -> Array:
    """Any of the activations that a network may have been trained with."""
    with np.errstate(all="ignore"):
        return cast(Array, KINDS[function.kind].formula(input, function.slope))


def softmax(input: Array, dim: int = -1) -> Array:
    """e^x / sum(e^x) along an axis. Subtracting the maximum leaves that as it is, and stops overflow."""
    with np.errstate(all="ignore"):
        powers = np.exp(input - input.max(axis=dim, keepdims=True))
        return cast(Array, powers / powers.sum(axis=dim, keepdims=True))


def attention(input: Array, heads: int, key_dim: int, scale: float) -> Array:
    """Each pixel becomes a mean of all pixels' values, weighted by how well their keys match its query.

    For each head in turn, the input has `key_dim` channels of queries, as many of keys, and then the values.
    """
    pictures, channels, height, width = input.shape
    by_head = input.reshape(pictures, heads, channels // heads, height * width)
    queries, keys, values = np.split(by_head, [key_dim, 2 * key_dim], axis=2)
    output = np.empty_like(values)
    band = max(BAND_VALUES // (height * width), 1)  # All the weights would be (pixels, pixels).
    with np.errstate(all="ignore"):
        for head in np.ndindex(pictures, heads):
            for first in range(0, height * width, band):
                weights = softmax(scale * (queries[head][:, first : first + band].T @ keys[head]))
                output[head][:, first : first + band] = values[head] @ weights.T
    return output.reshape(pictures, channels - 2 * heads * key_dim, height, width)


def _per_channel(values: Array, like: Array) -> Array:
    """One value a channel, in the type of the map `like` and shaped to spread over its pixels."""
    return values.astype(like.dtype).reshape(-1, *[1] * (like.ndim - 2))
