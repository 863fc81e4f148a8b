"""From steps to kernel launches, for one batch size."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from npyolo_kernels import steps
from npyolo_kernels.activations import coded
from npyolo_kernels.cuda import attend, convolve, layers
from npyolo_kernels.cuda.arguments import NO_MAP, Map, Window
from npyolo_kernels.cuda.device import Launch, Memory
from npyolo_kernels.steps import Filter, Floats, Pair, Picture, Planes, Step, View, round_up

THREADS = 128  # In a block of the kernels in layers.py.


def pack(step: steps.Convolve | steps.Depthwise) -> Floats:
    weight, bias = step.filter.load()
    if isinstance(step, steps.Convolve):
        return convolve.pack(weight, bias)
    return np.ascontiguousarray(np.vstack([bias, weight.reshape(len(weight), -1).T]), np.float32)


def scratch_floats(listed: Sequence[Step]) -> int:
    """The room for the largest source that a convolution cannot read in place."""
    sources = [step.src for step in listed if isinstance(step, steps.Convolve) and not _aligned(step.src)]
    return max((src.height * src.width * round_up(src.channels, 4) for src in sources), default=0)


def _aligned(where: View | Planes | Picture) -> bool:
    """Whether the map can be read and written four channels at a time."""
    return isinstance(where, View) and not any(
        n % 4 for n in (where.offset // 4, where.channels, where.pixel, where.row)
    )


def _stretched(of: Map) -> Map:
    return of._replace(row=of.row * (of.height > 1), pixel=of.pixel * (of.width > 1), plane=int(of.channels > 1))


def _window(size: Pair, step: steps.Convolve | steps.Depthwise | steps.Pool) -> Window:
    return Window(*size, *step.stride, *step.padding, *step.dilation)


@dataclass(frozen=True)
class Batch:
    """Where things are on the device for a number of pictures."""

    pictures: int
    arena: Memory
    floats: int  # of the arena, for each picture; a multiple of 4
    scratch: int  # where in those floats the scratch starts; a multiple of 4
    slots: Sequence[Memory]
    items: Sequence[int]  # elements of each slot, for each picture
    weights: Mapping[Filter, Memory]
    processors: int

    def launches(self, step: Step) -> Iterator[Launch]:
        src, dst, arena = self._map(step.src), self._map(step.dst), self.arena
        values = dst.height * dst.width * dst.channels
        match step:
            case steps.Convolve():
                yield from self._convolve(step, src, dst)
            case steps.Load():
                yield self._load(step.src, dst)
            case steps.Store():
                array = self.slots[step.dst.slot]
                yield self.spread(layers.store, values, arena, array, src, dst, coded(step.activation), step.bins)
            case steps.Copy():
                yield self.spread(
                    layers.copy, values, arena, src, dst, self._map(step.residual), coded(step.activation)
                )
            case steps.Depthwise():
                rest = self._map(step.residual), _window(step.filter.shape[2:], step), coded(step.activation)
                yield self.spread(layers.depthwise, values, arena, self.weights[step.filter], src, dst, *rest)
            case steps.Pool():
                yield self.spread(layers.pool, values, arena, src, dst, _window(step.size, step))
            case steps.Mean():
                yield self.spread(layers.mean, values, arena, src, dst)
            case steps.Multiply():
                yield self.spread(
                    layers.multiply, values, arena, _stretched(src), dst, _stretched(self._map(step.factor))
                )
            case steps.Largest():
                yield self.spread(layers.largest_channel, values, arena, src, dst)
            case steps.Shuffle():
                yield self.spread(layers.shuffle, values, arena, src, dst, step.groups)
            case steps.Softmax():
                yield self.spread(layers.softmax, dst.height * dst.channels, arena, src, dst)
            case steps.Mark():
                yield self.spread(layers.mark, values, arena, self.slots[step.slot], src, dst)
            case steps.Attend():
                pieces = -(-dst.channels // step.heads // attend.THREADS)
                grid = -(-dst.height * dst.width // attend.QUERIES), self.pictures, step.heads * pieces
                arguments = arena, src, dst, step.heads, step.key_dim, float(step.scale)
                yield Launch(attend.attend, grid, (attend.THREADS, 1, 1), arguments)
            case _:
                raise TypeError(f"the CUDA backend has no kernel for a {type(step).__name__} step")

    def spread(self, kernel: Callable[..., None], threads: int, *arguments: Any) -> Launch:
        """A launch of at least so many threads for each picture."""
        return Launch(kernel, (-(-threads // THREADS), self.pictures, 1), (THREADS, 1, 1), arguments)

    def _map(self, where: View | Planes | Picture | None) -> Map:
        if where is None:
            return NO_MAP
        _, width, channels = shape = where.height, where.width, where.channels
        if isinstance(where, View):
            return Map(where.offset // 4, *shape, self.floats, where.row, where.pixel, 1)
        if isinstance(where, Planes):
            return Map(where.offset, *shape, self.items[where.slot], width, 1, where.plane)
        return Map(channels - 1, *shape, self.items[where.slot], width * channels, channels, -1)

    def _load(self, src: View | Planes | Picture, dst: Map) -> Launch:
        kernel = layers.load_bytes if isinstance(src, Picture) else layers.load_floats
        array = self.arena if isinstance(src, View) else self.slots[src.slot]
        return self.spread(kernel, dst.height * dst.width * dst.channels, array, self.arena, self._map(src), dst)

    def _convolve(self, step: steps.Convolve, src: Map, dst: Map) -> Iterator[Launch]:
        if not _aligned(step.src):  # A padded copy is cheap, and lets the one kernel always read 16 bytes at a time.
            src = self._map(View.dense(4 * self.scratch, src.height, src.width, round_up(src.channels, 4)))
            yield self._load(step.src, src)
        aligned = all(_aligned(view) for view in (step.dst, step.addend, step.residual) if view)
        product = convolve.product_of(step.filter.shape, self.pictures * dst.height * dst.width, aligned)
        tile = convolve.choose_tile(product, dst.channels, self.processors)
        maps = src, dst, self._map(step.addend), self._map(step.residual)
        rest = _window(step.filter.shape[2:], step), coded(step.activation), product
        grid, block = (*tile.grid(product.pixels, dst.channels), 1), (tile.threads, tile.groups, 1)
        yield Launch(convolve.convolve_with(tile), grid, block, (self.arena, self.weights[step.filter], *maps, *rest))
