"""Each public operator as a few steps on a backend: load, compute, store. Arguments are already checked."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npyolo_kernels import reference, steps
from npyolo_kernels.activations import IDENTITY, Activation
from npyolo_kernels.cpu.backend import CpuBackend
from npyolo_kernels.cpu.calls import slot
from npyolo_kernels.cpu.choice import for_operator
from npyolo_kernels.cpu.families.activations import lower_elementwise
from npyolo_kernels.cpu.families.maps import map_of
from npyolo_kernels.cpu.families.softmax import between
from npyolo_kernels.steps import LINE, Backend, Filter, Floats, Pair, Planes, Step, View, round_up

Array = NDArray[Any]
Window = tuple[Pair, Pair, Pair]


class _Maps:
    """An arena that begins with the NCHW input x, as `src`."""

    def __init__(self, backend: Backend, x: Array) -> None:
        self.backend, self.x, self.size = backend, np.require(x, np.float32, ["C", "A", "E"]), 0
        self.src = self.new(x.shape[2:], x.shape[1])

    def new(self, size: Sequence[int], channels: int) -> View:
        view = View.dense(self.size, size[0], size[1], channels)
        self.size = round_up(view.end, LINE)
        return view

    def result(self, listed: Sequence[Step], dst: View, activation: Activation = IDENTITY) -> Floats:
        out = np.empty((len(self.x), dst.channels, dst.height, dst.width), np.float32)
        if out.size:
            load, store = steps.Load(_planes(0, self.src), self.src), steps.Store(dst, _planes(1, dst), activation)
            self.backend.prepare([load, *listed, store], self.size).run([self.x], [out])
        return out


def _planes(slot: int, view: View) -> Planes:
    return Planes(slot, view.height, view.width, view.channels, view.height * view.width)


def _filter(weight: Array, bias: Array) -> Filter:
    return Filter(weight.shape, lambda: (weight.astype(np.float32), bias.astype(np.float32)))


def conv2d(backend: Backend, x: Array, weight: Array, bias: Array, size: Pair, groups: int, window: Window) -> Floats:
    """`size` is the output's, and `window` is the stride, the padding and the dilation.

    Winograd's algorithm subtracts, which can turn an infinity into NaN. Such a picture is done again, directly.
    """
    fits = (weight.shape[2:], *window) == ((3, 3), (1, 1), (1, 1), (1, 1)) and isinstance(backend, CpuBackend)
    algorithm = for_operator(len(weight) // groups, weight.shape[1], prod(size)) if fits else "direct"
    out = _convolve(backend, x, weight, bias, size, groups, window, algorithm)
    if algorithm != "direct" and (again := ~np.isfinite(out).all(axis=(1, 2, 3))).any():
        out[again] = _convolve(backend, x[again], weight, bias, size, groups, window, "direct")
    return out


def _convolve(
    backend: Backend, x: Array, weight: Array, bias: Array, size: Pair, groups: int, window: Window, algorithm: str
) -> Floats:
    maps = _Maps(backend, x)
    src, dst = maps.src, maps.new(size, len(weight))
    if 1 < groups == src.channels == dst.channels:
        return maps.result([steps.Depthwise(src, dst, _filter(weight, bias), *window)], dst)
    c_in, c_out = src.channels // groups, dst.channels // groups
    filters = map(_filter, np.split(weight, groups), np.split(bias, groups))
    listed = [
        steps.Convolve(src.part(i * c_in, c_in), dst.part(i * c_out, c_out), f, *window, algorithm=algorithm)
        for i, f in enumerate(filters)
    ]
    return maps.result(listed, dst)


def max_pool2d(backend: Backend, x: Array, size: Pair, window: tuple[Pair, Pair, Pair, Pair]) -> Floats:
    maps = _Maps(backend, x)
    dst = maps.new(size, x.shape[1])
    return maps.result([steps.Pool(maps.src, dst, *window)], dst)


def activate(backend: Backend, x: Array, function: Activation) -> Floats:
    """For any shape. The CPU reads the array in place. For a GPU it is reshaped into a map of 16 channels."""
    if isinstance(backend, CpuBackend):
        x, out = np.require(x, np.float32, ["C", "A", "E"]), np.empty(x.shape, np.float32)
        if x.size:
            backend.call(lower_elementwise(x.size, function, backend.library.target), x.ravel(), out.ravel())
        return out
    flat = np.zeros(round_up(x.size, 16), np.float32)
    flat[: x.size] = x.reshape(-1)
    maps = _Maps(backend, flat.reshape(1, 16, 1, len(flat) // 16))
    return maps.result([], maps.src, function).reshape(-1)[: x.size].reshape(x.shape)


def softmax(backend: Backend, x: Array, dim: int) -> Floats:
    """The axis becomes a map's width. The CPU reads x in place. For a GPU, all other axes become the channels."""
    if isinstance(backend, CpuBackend):
        x, out = np.require(x, np.float32, ["C", "A", "E"]), np.empty(x.shape, np.float32)
        view = View.dense(0, prod(x.shape[:dim]), x.shape[dim], prod(x.shape[dim:][1:]))
        # The kernel takes a row for each lane and copies them all into scratch, which is wasteful for very long rows.
        if view.channels == 1 and view.width > 4096:
            return reference.softmax(x, dim)
        given, wanted = (map_of(view)._replace(data=slot(number)) for number in range(2))
        backend.call(between(given, wanted, backend.library.target), x, out)
        return out
    last = np.moveaxis(x, dim, -1)
    maps = _Maps(backend, last.reshape(1, -1, 1, last.shape[-1]))
    dst = maps.new((1, maps.src.width), maps.src.channels)
    return np.moveaxis(maps.result([steps.Softmax(maps.src, dst)], dst).reshape(last.shape), -1, dim)
