"""Random steps between guards, and running one."""

from unittest.mock import patch

import numpy as np
from hypothesis import assume
from hypothesis import strategies as st

from npyolo_kernels import steps
from npyolo_kernels.activations import KINDS, Activation
from npyolo_kernels.cpu.backend import CpuBackend
from npyolo_kernels.cpu.calls import Group
from npyolo_kernels.cpu.running.memory import aligned
from npyolo_kernels.cpu.running.program import Batch
from npyolo_kernels.cpu.schemes import SCHEMES
from npyolo_kernels.steps import Filter, Picture, Planes, View, output_size
from tests.kernels.meaning import window

GUARD = np.float32(1e30)  # It wins every maximum and swamps every sum, so a stray read shows.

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
        return Activation(kind, 0.125 if KINDS[kind].setting else 0.0)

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


def run(target, step, arena, items=(), threads=1, late=False):
    """The arena and the outside arrays after the step. Scratch starts as NaN, and has guards after it."""
    with patch("npyolo_kernels.cpu.choice.is_late", return_value=late):
        table = CpuBackend(threads, target).prepare([step], arena.nbytes).table
    space = aligned((table.arena + threads * table.scratch) // 4 + 256, "float32")
    space[:], space[: len(arena)], space[-256:] = np.nan, arena, GUARD
    items = [item.copy() for item in items]
    Batch(table, threads, space, [item[None] for item in items]).share()
    assert (space[-256:] == GUARD).all(), "the kernel writes past its scratch"
    return space[: len(arena)], items


def run_group(target, step, arenas, threads, late):
    """Each picture's arena after the step, when they take it as one group. Guards lie between them."""
    backend = CpuBackend(threads, target)
    stride = backend.prepare([step], arenas[0].nbytes).table.arena
    with patch("npyolo_kernels.cpu.choice.is_late", return_value=late):
        table = backend._table([step], arenas[0].nbytes, Group(len(arenas), stride))
    space = aligned((table.arena + threads * table.scratch) // 4 + 256, "float32")
    space[:], each = GUARD, space[: table.arena // 4].reshape(len(arenas), -1)
    each[:, : len(arenas[0])] = arenas
    Batch(table, threads, space, []).share()
    assert (space[-256:] == GUARD).all() and (each[:, len(arenas[0]) :] == GUARD).all(), "it writes past an arena"
    return each[:, : len(arenas[0])]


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


def outside(case, size, channels, as_bytes):
    if as_bytes:
        return Picture(0, *size, channels), case.rng.integers(0, 256, (*size, channels), np.uint8)
    planes = Planes(0, *size, channels, plane=size[0] * size[1] + case.number(0, 9), offset=case.number(0, 9))
    item = np.full(planes.offset + channels * planes.plane + 20, GUARD)
    window(planes, None, [item])[...] = case.rng.random((*size, channels))
    return planes, item
