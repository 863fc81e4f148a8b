"""From steps to calls: each step's kernel, its row of arguments, its chunks and its scratch."""

from collections.abc import Iterator
from itertools import product
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npyolo_kernels import steps
from npyolo_kernels.cpu import arguments, tuning
from npyolo_kernels.cpu.packing import Packer
from npyolo_kernels.cpu.schemes import SCHEMES, Scheme
from npyolo_kernels.cpu.table import Call
from npyolo_kernels.steps import LINE, Activation, Picture, Planes, View, pieces, round_up

TURN_BLOCK = 256  # Pixels in a chunk of a transposition.
WIDEST_PATCH = max(scheme.side for scheme in SCHEMES)


class Scratch:
    """Hands out parts of a thread's scratch, each on its own cache line."""

    def __init__(self) -> None:
        self.size = 0

    def take(self, floats: int) -> int:
        start, self.size = self.size, self.size + round_up(floats, LINE)
        return arguments.address(arguments.SCRATCH, 4 * start)


def map_of(view: View | None) -> arguments.Map:
    if view is None:
        return arguments.Map()
    start = arguments.address(arguments.ARENA, 4 * view.offset)
    return arguments.Map(start, view.height, view.width, view.channels, view.pixel, view.row)


def outside(array: Planes | Picture) -> int:
    return arguments.address(arguments.SLOTS + array.slot, 4 * array.offset if isinstance(array, Planes) else 0)


def function(activation: Activation) -> arguments.Function:
    return arguments.Function(arguments.ACTIVATIONS.index(activation.kind), float(activation.slope))


def ending(step: steps.Convolve | steps.Depthwise | steps.Copy) -> arguments.Ending:
    return arguments.Ending(map_of(step.dst), function(step.activation), map_of(step.after))


def axes(step: steps.Convolve | steps.Depthwise | steps.Pool) -> tuple[arguments.Axis, arguments.Axis]:
    size = step.size if isinstance(step, steps.Pool) else step.filter.shape[2:]
    down, across = map(arguments.Axis, size, step.stride, step.padding, step.dilation)
    return down, across


def direct_flops(step: steps.Convolve | steps.Depthwise) -> int:
    return 2 * prod(step.filter.shape) * step.dst.height * step.dst.width


class Lowering:
    """Lowers the steps of one plan. The arena grows by a list of chosen patches, if a step is sparse."""

    def __init__(self, packer: Packer, threads: int, arena: int) -> None:
        self.packer, self.target, self.threads = packer, packer.library.target, threads
        self.arena = self.chosen = round_up(arena, LINE)
        self.owned: list[NDArray[Any]] = []

    def constant(self, array: NDArray[Any]) -> int:
        self.owned.append(array)
        return arguments.address(arguments.ABSOLUTE, array.ctypes.data)

    def weights(self, weights: steps.Filter, width: int, scheme: Scheme | None = None) -> tuple[int, int]:
        packed = self.packer.reserve(weights, width, scheme)
        return self.constant(packed.weights), self.constant(packed.bias)

    def calls(self, step: steps.Step) -> Iterator[Call]:
        if isinstance(step, steps.Convolve) and isinstance(step.src, View):
            scheme = tuning.scheme_for(step)
            if step.only:
                yield self.choose(step.only, scheme.side if scheme else 1)
            yield self.winograd(step, step.src, scheme) if scheme else self.direct(step, step.src)
        else:
            yield self.call(step)

    def call(self, step: steps.Step) -> Call:
        lanes, scratch = self.target.lanes, Scratch()
        match step:
            case steps.Convolve(src=Planes() | Picture() as src):
                return self.stem(step, src)
            case steps.Depthwise(src, dst):
                weights, taps = self.weights(step.filter, lanes), scratch.take(4 * prod(step.filter.shape[2:]))
                row = arguments.Depthwise(map_of(src), ending(step), *axes(step), *weights, taps)
                return Call("depthwise", row, dst.height, scratch.size, direct_flops(step))
            case steps.Pool(src, dst):
                (down, across), extra = axes(step), self.target.pool_tile.rows
                reach = (dst.width + extra) * across.stride + across.size * across.dilation
                staged = scratch.take(max(reach, across.padding + src.width + extra) * lanes)
                return Call(
                    "max_pool", arguments.Pool(map_of(src), map_of(dst), down, across, staged), dst.height, scratch.size
                )
            case steps.Mean(src, dst):
                return Call("mean", arguments.Mean(map_of(src), map_of(dst)), pieces(src.channels, lanes))
            case steps.Copy(src, dst):
                return Call("copy", arguments.Copy(map_of(src), ending(step)), dst.height)
            case steps.Softmax(src, dst):
                softmax = arguments.Softmax(map_of(src), map_of(dst), scratch.take(src.width * lanes))
                return Call("softmax", softmax, src.height * pieces(src.channels, lanes), scratch.size)
            case steps.Attend():
                return self.attend(step)
            case steps.Mark(src, dst, slot):
                return Call(
                    "mark",
                    arguments.Mark(map_of(src), map_of(dst), arguments.address(arguments.SLOTS + slot, 0)),
                    src.height,
                )
            case steps.Load(Picture() as picture, dst):
                return Call("load_picture", arguments.LoadPicture(outside(picture), map_of(dst)), dst.height)
            case steps.Load(Planes() as planes, dst):
                return self.turn("load_planes", steps.Store(dst, planes))
            case steps.Store():
                return self.turn("store_planes", step)
        raise TypeError(f"the CPU has no kernel for {step}")

    def turn(self, kernel: str, step: steps.Store) -> Call:
        scratch, view, marks = Scratch(), step.src, map_of(step.only.marks if step.only else None)
        staged = scratch.take(round_up(view.channels, self.target.lanes) * self.target.lanes)
        planes = outside(step.dst), step.dst.plane
        row = arguments.Turn(map_of(view), *planes, TURN_BLOCK, function(step.activation), step.bins, marks, staged)
        return Call(kernel, row, pieces(view.height * view.width, TURN_BLOCK), scratch.size)

    def attend(self, step: steps.Attend) -> Call:
        scratch, tile = Scratch(), self.target.attention_tile
        count, value_dim = step.src.height * step.src.width, step.dst.channels // step.heads
        staged = scratch.take(max(step.key_dim, round_up(value_dim, tile.rows)) * tile.width)
        weights = scratch.take(round_up(count, tile.rows) * tile.width)
        row = arguments.Attend(
            map_of(step.src), map_of(step.dst), step.heads, step.key_dim, float(step.scale), staged, weights
        )
        flops = 2 * step.heads * count**2 * (step.key_dim + value_dim)
        return Call("attend", row, step.heads * pieces(count, tile.width), scratch.size, flops)

    def choose(self, near: steps.Near, side: int) -> Call:
        """Each later 3x3 convolution may compute whole patches, and so reach a patch further than its window."""
        self.arena = max(self.arena, self.chosen + 2 * (1 + tuning.patches(near.marks, side)))
        chosen = arguments.address(arguments.ARENA, 4 * self.chosen)
        return Call("choose", arguments.Choose(map_of(near.marks), side, near.depth * WIDEST_PATCH, chosen), 1)

    def work(self, step: steps.Convolve, cut: tuning.Cut) -> arguments.Work:
        return arguments.Work(
            cut.block, cut.shares, cut.panels, bool(step.only), arguments.address(arguments.ARENA, 4 * self.chosen)
        )

    def direct(self, step: steps.Convolve, src: View) -> Call:
        scratch, tile = Scratch(), tuning.tile_for(step.dst.channels, self.target.tiles())
        cut, taps = tuning.direct_cut(step, tile, self.threads), prod(step.filter.shape[2:])
        one_pass = tuning.passes(taps, src.channels, tile)
        row = arguments.Convolve(
            map_of(src),
            map_of(step.before),
            ending(step),
            *axes(step),
            *self.weights(step.filter, tile.width),
            self.constant(np.zeros(src.channels, np.float32)),
            self.work(step, cut),
            *one_pass,
            table=scratch.take(2 * (3 + taps) * cut.block),
            sums=scratch.take(cut.block * tile.width),
            sums_step=0 if one_pass == (taps, src.channels) else tile.width,
        )
        return Call(f"convolve_{tile}", row, cut.blocks * cut.shares, scratch.size, direct_flops(step))

    def winograd(self, step: steps.Convolve, src: View, scheme: Scheme) -> Call:
        scratch, tile = Scratch(), tuning.tile_for(step.dst.channels, self.target.tiles(winograd=True))
        cut, points = tuning.winograd_cut(step, scheme, tile, self.threads), scheme.patch**2
        depth = round_up(src.channels, tile.lanes)
        # An odd number of cache lines from one point to the next keeps them off the same cache sets.
        point = round_up(cut.block * max(depth, tile.width), 2 * LINE) + LINE
        scratch.take(point)
        row = arguments.Winograd(
            map_of(src),
            ending(step),
            *self.weights(step.filter, tile.width, scheme),
            self.work(step, cut),
            depth,
            point,
            spread=scratch.take(points * point),
            sums=scratch.take(points * point if cut.panels > 1 else 0),
            staged=scratch.take(2 * points * tile.lanes),
        )
        flops = 2 * points * tuning.patches(step.dst, scheme.side) * src.channels * step.dst.channels
        return Call(f"winograd_{scheme.name}_{tile}", row, cut.blocks * cut.shares, scratch.size, flops)

    def stem(self, step: steps.Convolve, src: Planes | Picture) -> Call:
        scratch, tile = Scratch(), tuning.tile_for(step.dst.channels, self.target.stem_tiles)
        (down, across), block, channels = axes(step), tuning.STEM_BLOCK, src.channels
        reach = round_up(step.dst.width, tile.rows) * across.stride + across.size * across.dilation
        line = round_up(max(reach, across.padding + src.width), LINE)
        planar = isinstance(src, Planes)
        offsets = [
            i * down.dilation * line * channels + (c * line + x if planar else x * channels + channels - 1 - c)
            for i, x, c in product(range(down.size), across.dilation * np.arange(across.size), range(channels))
        ]
        height = (block - 1) * down.stride + (down.size - 1) * down.dilation + 1
        row = arguments.Stem(
            outside(src),
            outside(src),
            src.plane if isinstance(src, Planes) else 0,
            src.height,
            src.width,
            channels,
            ending(step),
            down,
            across,
            *self.weights(step.filter, tile.width),
            self.constant(np.array(offsets, np.int64)),
            block,
            staged=scratch.take(height * line * channels + LINE),
            line=line,
            sums=scratch.take(tile.rows * tile.width),
        )
        return Call(f"stem_{tile}", row, pieces(step.dst.height, block), scratch.size, direct_flops(step))
