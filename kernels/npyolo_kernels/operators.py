"""The public operators: torch's arguments, checked, and then run on the device that is asked for.

Maps are NCHW. "cpu" and "cuda" compute in float32; "numpy" is the plain reference, and keeps float64.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from npyolo_kernels import devices, operator_steps, reference
from npyolo_kernels.activations import Activation
from npyolo_kernels.steps import Backend, Pair, output_size
from npyolo_kernels.system import default_threads

Array = NDArray[Any]
Sides = int | Sequence[int]  # One number for both axes, or (vertical, horizontal).
PADDING_MODES: dict[str, Any] = {"zeros": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
_threads = cache(default_threads)  # Reading the container's quota takes as long as a small operator.


def backend_for(device: object) -> Backend | None:
    """A new one for each call, so that no packed weights stay behind."""
    return devices.backend_for(device, _threads())


def autopad(k: Sides, p: Sides | None = None, d: Sides = 1) -> Sides:
    """The padding that keeps a map's size at stride 1 for kernel size k and dilation d, unless p is given."""
    if p is not None:
        return p
    padding = [(step * (size - 1) + 1) // 2 for size, step in zip(_pair("k", k), _pair("d", d), strict=True)]
    return padding[0] if np.ndim(k) == np.ndim(d) == 0 else padding


def conv2d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Sides = 1,
    padding: Sides | str = 0,
    dilation: Sides = 1,
    groups: int = 1,
    padding_mode: str = "zeros",
    *,
    device: object = "cpu",
) -> Array:
    """torch's conv2d, with nn.Conv2d's `padding_mode`. A NaN reaches only its own windows."""
    x, w = _floats(input), _floats(weight)
    shapes = f"input {x.shape} and weight {w.shape}"
    if x.ndim != 4 or w.ndim != 4 or 0 in (*x.shape[1:], *w.shape):
        raise ValueError(f"conv2d takes input (N, C, H, W) and weight (out, C / groups, kH, kW), not {shapes}")
    if not isinstance(groups, int | np.integer) or x.shape[1] != w.shape[1] * groups or len(w) % groups:
        raise ValueError(f"conv2d: the channels of {shapes} do not fit together with groups={groups}")
    b = np.zeros(len(w), x.dtype) if bias is None else _per_channel("bias", bias, len(w), f"weight {w.shape}")
    stride, dilation = _pair("stride", stride), _pair("dilation", dilation)
    x, zeros = _padded(x, _borders(padding, w.shape[2:], stride, dilation), padding_mode)
    size = _output("conv2d", x, w.shape[2:], stride, zeros, dilation)
    if backend := backend_for(device):
        return operator_steps.conv2d(backend, x, w, b, size, groups, (stride, zeros, dilation))
    return reference.conv2d(x, w, b, stride, zeros, dilation, groups)


def batch_norm(
    input: ArrayLike,
    running_mean: ArrayLike,
    running_var: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    device: object = "cpu",
) -> Array:
    """torch's batch_norm for inference, in which `momentum` has no part."""
    if training:
        raise ValueError("batch_norm runs inference only: training must be False")
    x = _map("batch_norm", input)
    channels = x.shape[1]
    given = {
        "running_mean": running_mean,
        "running_var": running_var,
        "weight": np.ones(channels) if weight is None else weight,
        "bias": np.zeros(channels) if bias is None else bias,
    }
    mean, var, gamma, beta = (_per_channel(name, value, channels, f"input {x.shape}") for name, value in given.items())
    if not (backend := backend_for(device)):
        return reference.batch_norm(x, mean, var, gamma, beta, eps)
    with np.errstate(all="ignore"):
        gain = gamma / np.sqrt(var.astype(np.float64) + eps)
        shift = beta - gain * mean
    return operator_steps.conv2d(
        backend, x, gain.reshape(-1, 1, 1, 1), shift, x.shape[2:], channels, ((1, 1), (0, 0), (1, 1))
    )


def max_pool2d(
    input: ArrayLike,
    kernel_size: Sides,
    stride: Sides | None = None,
    padding: Sides = 0,
    dilation: Sides = 1,
    ceil_mode: bool = False,
    *,
    device: object = "cpu",
) -> Array:
    """torch's max_pool2d. The padding is minus infinity, and a NaN in a window gives NaN."""
    x, kernel, dilation = _map("max_pool2d", input), _pair("kernel_size", kernel_size), _pair("dilation", dilation)
    stride, padding = kernel if stride is None else _pair("stride", stride), _pair("padding", padding, least=0)
    if any(2 * side > size for side, size in zip(padding, kernel, strict=True)):
        raise ValueError(f"max_pool2d: padding {padding} is more than half of kernel_size {kernel}")
    if ceil_mode:  # Room for one more window, as long as it starts before the right padding.
        room = [
            min(s - 1, max(d * (k - 1) - p, 0)) for k, s, p, d in zip(kernel, stride, padding, dilation, strict=True)
        ]
        x = np.pad(x, [(0, 0), (0, 0), (0, room[0]), (0, room[1])], constant_values=-np.inf)
    size = _output("max_pool2d", x, kernel, stride, padding, dilation)
    if backend := backend_for(device):
        return operator_steps.max_pool2d(backend, x, size, (kernel, stride, padding, dilation))
    return reference.max_pool2d(x, kernel, stride, padding, dilation)


def im2col(
    input: ArrayLike,
    kernel_size: Sides,
    dilation: Sides = 1,
    padding: Sides = 0,
    stride: Sides = 1,
    *,
    device: object = "cpu",
) -> Array:
    """torch's unfold: each window as a column of (N, C * kH * kW, windows)."""
    x, kernel, dilation = _map("im2col", input), _pair("kernel_size", kernel_size), _pair("dilation", dilation)
    stride, padding = _pair("stride", stride), _pair("padding", padding, least=0)
    _output("im2col", x, kernel, stride, padding, dilation)
    return reference.im2col(_as_on(device, x), kernel, dilation, padding, stride)


def upsample_nearest(
    input: ArrayLike,
    size: Sides | None = None,
    scale_factor: float | Sequence[float] | None = None,
    *,
    device: object = "cpu",
) -> Array:
    """torch's interpolate(mode="nearest"), to a size or by a factor."""
    x = _map("upsample_nearest", input)
    if size is not None and scale_factor is None:
        arguments: dict[str, Any] = {"size": _pair("size", size)}
    elif size is None and scale_factor is not None:
        factors = np.broadcast_to(np.asarray(scale_factor, np.float64), 2)
        if not (np.isfinite(factors) & (factors * x.shape[2:] >= 1)).all():
            raise ValueError(f"upsample_nearest: scale_factor {scale_factor} leaves nothing of input {x.shape}")
        arguments = {"scale_factor": tuple(factors.tolist())}
    else:
        raise ValueError("upsample_nearest takes either size or scale_factor")
    return reference.upsample_nearest(_as_on(device, x), **arguments)


def silu(input: ArrayLike, *, device: object = "cpu") -> Array:
    """x * sigmoid(x), for any shape."""
    return _activate(input, Activation("silu"), device)


def sigmoid(input: ArrayLike, *, device: object = "cpu") -> Array:
    """1 / (1 + exp(-x)), for any shape."""
    return _activate(input, Activation("sigmoid"), device)


def softmax(input: ArrayLike, dim: int = -1, *, device: object = "cpu") -> Array:
    """exp(x) / sum(exp(x)) along one axis of any shape, without overflow."""
    x, backend = _floats(input), backend_for(device)
    if not -x.ndim <= dim < x.ndim:
        raise ValueError(f"softmax: input {x.shape} has no axis {dim}")
    if not x.size:
        return x.copy()
    return operator_steps.softmax(backend, x, dim) if backend else reference.softmax(x, dim)


def _activate(input: ArrayLike, function: Activation, device: object) -> Array:
    x, backend = _floats(input), backend_for(device)
    return operator_steps.activate(backend, x, function) if backend else reference.activate(x, function)


def _as_on(device: object, x: Array) -> Array:
    """For the operators that only move values, which NumPy does for every device."""
    return x.astype(np.float32, copy=False) if backend_for(device) else x


def _floats(value: ArrayLike) -> Array:
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"expected an array of real numbers, not of {array.dtype}")
    return array if array.dtype == np.float64 else array.astype(np.float32, copy=False)


def _map(operator: str, input: ArrayLike) -> Array:
    x = _floats(input)
    if x.ndim != 4 or 0 in x.shape[1:]:
        raise ValueError(f"{operator} takes input of shape (N, C, H, W), not {x.shape}")
    return x


def _per_channel(name: str, value: ArrayLike, channels: int, owner: str) -> Array:
    array = _floats(value)
    if array.shape != (channels,):
        raise ValueError(f"{name} has shape {array.shape}, but {owner} needs ({channels},)")
    return array


def _pair(name: str, value: Sides, least: int = 1) -> Pair:
    array = np.asarray(value)
    if array.dtype.kind not in "iu" or array.shape not in ((), (1,), (2,)) or array.min() < least:
        raise ValueError(f"{name} must be a whole number from {least} up, or a pair of them, not {value!r}")
    return int(array.flat[0]), int(array.flat[-1])


def _output(operator: str, x: Array, kernel: Pair, stride: Pair, padding: Pair, dilation: Pair) -> Pair:
    height, width = map(output_size, x.shape[2:], kernel, stride, padding, dilation)
    if min(height, width) < 1:
        raise ValueError(f"{operator}: a window of {kernel} at dilation {dilation} does not fit input {x.shape}")
    return height, width


def _borders(padding: Sides | str, kernel: Pair, stride: Pair, dilation: Pair) -> list[Pair]:
    """The padding (before, after) of each axis. An uneven "same" puts the odd pixel after."""
    if not isinstance(padding, str):
        return [(side, side) for side in _pair("padding", padding, least=0)]
    if padding == "valid":
        return [(0, 0), (0, 0)]
    if padding != "same":
        raise ValueError(f'padding must be a number, a pair, "same" or "valid", not {padding!r}')
    if stride != (1, 1):
        raise ValueError(f'padding="same" needs stride 1, not {stride}')
    totals = (step * (size - 1) for size, step in zip(kernel, dilation, strict=True))
    return [(total // 2, total - total // 2) for total in totals]


def _padded(x: Array, borders: list[Pair], mode: str) -> tuple[Array, Pair]:
    """The input, padded where the mode needs that, and the zero padding that is left to the convolution."""
    if mode not in PADDING_MODES:
        raise ValueError(f"padding_mode must be one of {', '.join(PADDING_MODES)}, not {mode!r}")
    (top, bottom), (left, right) = borders
    if mode == "zeros" and (top, left) == (bottom, right):
        return x, (top, left)
    if mode in ("reflect", "circular") and min(x.shape[2] - bottom, x.shape[3] - right) < (mode == "reflect"):
        raise ValueError(f"{mode} padding of {(bottom, right)} is too large for input {x.shape}")
    return np.pad(x, [(0, 0), (0, 0), *borders], PADDING_MODES[mode]), (0, 0)
