"""Records the ops of blocks as they are called, and gives each op its name."""

import math
import reprlib
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial, reduce
from operator import itemgetter
from typing import Any, TypeVar

import numpy as np

from npyolo.arrays import Array, Pair
from npyolo.graph import ops
from npyolo.graph.calling import called
from npyolo.graph.ops import Add, Concat, Op, Slice, in_order, map_sizes
from npyolo.graph.validate import problems
from npyolo.net.scope import Scope
from npyolo_convert import ModelError
from npyolo_convert.limits import MAX_DEPTH, MAX_MAP_VALUES, MAX_OPS, MAX_PARAMETERS, PROBE
from npyolo_kernels.activations import KINDS, Activation

Recorder = Callable[["GraphBuilder", Scope, Any], Op]  # It gets a map, or the list of them if it takes several.
ANYWHERE = "*."  # Before a class's name, it stands for whichever module defines the class.
X = TypeVar("X")
Y = TypeVar("Y")


class GraphBuilder:
    """The `g` of every block. Nothing is computed: each call returns an op that stands for a map."""

    def __init__(self, recorders: Mapping[str, Recorder]) -> None:
        self._recorders = recorders
        self._open: list[Scope] = []  # The blocks being recorded, outermost first.
        self._names: dict[str, int] = {}
        self._modules = self._parameters = 0
        self._sizes: dict[Pair, dict[Op, Pair]] = {}  # By the picture's size.
        self.sound: set[Op] = set()  # The ops that have been checked.
        self.splits: dict[Op, list[int]] = {}  # For a map that torch hands on in pieces, the channels of each.

    def run(self, w: Scope, x: Op | Sequence[Op]) -> Op:
        """Pass x through the module w, whichever kind it is."""
        kind, xs = w.kind, [x] if isinstance(x, Op) else list(x)
        recorder = self._recorders.get(kind) or self._recorders.get(ANYWHERE + kind.rpartition(".")[2])
        if recorder is None:
            raise self.unknown(w)
        several = getattr(recorder, "several", False)
        if len(xs) != 1 and not several:
            raise w.error(f"it takes one input, not {len(xs)}")
        y = self.record(recorder, w, xs if several else xs[0])
        if not isinstance(y, Op):
            raise w.error(f"its function must return a map, not {reprlib.repr(y)}")
        return y

    def unknown(self, w: Scope) -> ModelError:
        """The error for a module that no function describes."""
        kind, name = w.module.kind, w.module.kind.rpartition(".")[2]
        if not (parts := w.parts()):
            known = ", ".join(kind.module for kind in KINDS.values())
            parts = f"no parts. The activations that npyolo runs are {known}"
        return w.error(
            f"this block is not supported. It has {parts}. Describe it in a few lines with "
            f"@block({kind if name in self._recorders else name!r}), and pass that file as --blocks FILE or to "
            "npyolo.net.load_blocks: see docs/blocks.md"
        )

    def record(self, recorder: Callable[["GraphBuilder", Scope, X], Y], w: Scope, x: X) -> Y:
        """Record the module w with a given function, which must use all of its parts."""
        self._open.append(w)
        if len(self._open) > MAX_DEPTH:
            raise w.error(f"modules are nested more than {MAX_DEPTH} deep, or in a cycle")
        self.spend(modules=1)
        result = recorder(self, w, x)
        w.check_all_read()
        self._open.pop()
        return result

    def op(self, kind: type[Op], inputs: Sequence[Op], channels: int, *settings: Any, suffix: str = "") -> Op:
        """A new op, checked at once, so that the error can name its block."""
        op = kind(self.name(suffix), tuple(inputs), channels, *settings)
        for problem in problems(op):
            raise self._open[-1].error(problem)
        self.sound.add(op)
        return op

    def size(self, x: Op, picture: Pair = (PROBE, PROBE)) -> Pair:
        """The height and width of a map, for a picture of that size."""
        known = self._sizes.setdefault(picture, {})
        known |= {op: picture for op in in_order([x], known) if not op.inputs}
        try:
            known |= map_sizes([x], known)
        except ValueError as error:
            raise self._open[-1].error(str(error)) from None
        return known[x]

    def call(self, function: Callable[..., Array], *maps: Op, like: Op | None = None) -> Op:
        """Whatever a NumPy function makes of one picture's maps. It is tried now, unless its result is `like` a map."""
        w = self._open[-1]
        if not (callable(function) and maps and all(isinstance(x, Op) for x in maps) and like in (None, *maps)):
            raise w.error(
                "g.call takes a function and its maps, and `like` is one of those. Bind weights with a lambda"
            )
        if like:
            return self.op(ops.Python, maps, like.channels, function, itemgetter(maps.index(like)), suffix=".call")
        shape_for = cache(partial(_tried, f"{w.path}.call", function, [x.channels for x in maps]))
        sizes = [self.size(x, (PROBE, 2 * PROBE)) for x in maps]  # Not square, so that the two axes cannot be confused.
        try:
            channels, size = shape_for(*sizes)
        except ValueError as error:
            raise w.error(str(error)) from error
        # A result that has an input's size is taken to follow that input. Any other is tried again for each new size.
        rule = itemgetter(sizes.index(size)) if size in sizes else lambda sizes: shape_for(*sizes)[1]
        return self.op(ops.Python, maps, channels, function, rule, suffix=".call")

    # Channels

    def concat(self, parts: Sequence[Op], suffix: str = ".cat") -> Op:
        self.spend(modules=len(parts))
        return self.op(Concat, parts, sum(part.channels for part in parts), suffix=suffix)

    def slice(self, x: Op, start: int, stop: int, suffix: str = ".slice") -> Op:
        return self.op(Slice, [x], stop - start, start, suffix=suffix)

    def halves(self, x: Op) -> list[Op]:
        """As torch's chunk: of an odd count, the first half gets one more."""
        half = (x.channels + 1) // 2
        return [self.slice(x, 0, half, ".first"), self.slice(x, half, x.channels, ".second")]

    def shuffle(self, x: Op, groups: int) -> Op:
        """Deal the channels out: the first of each group, then the second of each, and so on."""
        return self.op(ops.Shuffle, [x], x.channels, groups, suffix=".shuffle")

    # Arithmetic

    def add(self, *terms: Op) -> Op:
        return reduce(lambda a, b: self.op(Add, (a, b), a.channels, suffix=".add"), terms)

    def multiply(self, a: Op, b: Op) -> Op:
        """A factor of one pixel or of one channel stretches to fit the other."""
        return self.op(ops.Multiply, (a, b), max(a.channels, b.channels), suffix=".mul")

    def scale(self, x: Op, factor: Any) -> Op:
        """x times a number, or times one for each channel."""
        if np.size(factor) not in (1, x.channels):
            raise self._open[-1].error(f"it has {np.size(factor)} factors for {x.channels} channels")
        return self._filter(x, np.reshape(factor, (-1, 1, 1)), ".scale")

    def weighted_sum(self, xs: Sequence[Op], factors: Any) -> Op:
        if len(xs) != len(factors):
            raise self._open[-1].error(f"it has {len(factors)} weights for {len(xs)} maps")
        return self.add(*map(self.scale, xs, factors))

    def activate(self, x: Op, kind: str, slope: float | None = None, suffix: str = ".act") -> Op:
        if kind not in KINDS:
            raise self._open[-1].error(f"the activation must be one of {', '.join(KINDS)}, not {kind!r}")
        function = Activation(kind, KINDS[kind].default if slope is None else float(slope))
        return self.op(ops.Activate, [x], x.channels, function, suffix=suffix)

    def mean(self, x: Op, over: str) -> Op:
        """Over the "pixels", the "channels", the "height" or the "width", of which it leaves one."""
        if over == "pixels":
            return self.op(ops.AvgPool, [x], x.channels, suffix=".mean")
        if over == "channels":
            return self.op(ops.Conv, [x], 1, np.full((1, x.channels, 1, 1), 1 / x.channels), suffix=".mean")
        return self.along(np.mean, x, over, ".mean")

    def maximum(self, x: Op, over: str) -> Op:
        """As `mean`."""
        if over == "pixels":
            return self.op(ops.PixelMax, [x], x.channels, suffix=".max")
        if over == "channels":
            return self.op(ops.ChannelMax, [x], 1, suffix=".max")
        return self.along(np.max, x, over, ".max")

    def along(self, reduction: Callable[..., Any], x: Op, over: str, suffix: str = "") -> Op:
        """A pool of each whole row or column. No kernel does that, so NumPy does."""
        if over not in ("height", "width"):
            raise self._open[-1].error(f'over must be "pixels", "channels", "height" or "width", not {over!r}')

        def size(sizes: list[Pair]) -> Pair:
            return (1, sizes[0][1]) if over == "height" else (sizes[0][0], 1)

        function = partial(reduction, axis=2 if over == "height" else 3, keepdims=True)
        return self.op(ops.Python, [x], x.channels, function, size, suffix=suffix)

    # Pixels. Most of these are depthwise convolutions with fixed weights, and so need no kernel of their own.

    def max_pool(self, x: Op, size: int | Pair, stride: int | Pair, padding: int | Pair = 0) -> Op:
        return self.op(ops.MaxPool, [x], x.channels, *map(_pair, (size, stride, padding)), suffix=".max_pool")

    def avg_pool(self, x: Op, size: int | Pair, stride: int | Pair, padding: int | Pair = 0) -> Op:
        """The padding's zeros count, as they do by default in torch."""
        window = np.ones(_pair(size))
        return self._filter(x, window / window.size, ".avg_pool", _pair(stride), _pair(padding))

    def pad(self, x: Op, left: int, right: int, top: int, bottom: int) -> Op:
        """Zeros around the map. A convolution pads both sides alike, and a wider window uses up what is too much."""
        if min(left, right, top, bottom) < 0:
            raise self._open[-1].error("its padding cannot be negative")
        padding = max(top, bottom), max(left, right)
        window = np.zeros((abs(top - bottom) + 1, abs(left - right) + 1))
        window[padding[0] - top, padding[1] - left] = 1
        return self._filter(x, window, ".pad", padding=padding)

    def space_to_depth(self, x: Op, size: int = 2) -> Op:
        """Each square of pixels becomes one, column by column, as in Focus and SPD-Conv."""
        windows = (window.T for window in np.eye(size * size).reshape(-1, size, size))
        return self.concat([self._filter(x, window, ".phase", (size, size)) for window in windows])

    def enlarge(self, x: Op, like: Op) -> Op:
        """Repeat x's pixels until it is the size of `like`."""
        small, large = self.size(x), self.size(like)
        factor = large[0] // small[0]
        if (small[0] * factor, small[1] * factor) != large:
            raise self._open[-1].error(f"a map of {small} cannot be enlarged to {large} by a whole factor")
        return x if factor == 1 else self.op(ops.Upsample, [x], x.channels, factor, suffix=".enlarge")

    def _filter(self, x: Op, window: Array, suffix: str, stride: Pair = (1, 1), padding: Pair = (0, 0)) -> Op:
        weight = np.broadcast_to(window.astype(np.float64), (x.channels, *window.shape[-2:]))[:, None]
        self.spend(weight)
        return self.op(ops.Conv, [x], x.channels, weight, None, stride, padding, (1, 1), x.channels, suffix=suffix)

    # Bookkeeping

    def name(self, suffix: str = "") -> str:
        """A new op's name: the current module's path. If that repeats, as SPPF's pool does, _2, _3 follow it."""
        self.spend(modules=1)
        name = self._open[-1].path + suffix
        count = self._names[name] = self._names.get(name, 0) + 1
        return name if count == 1 else f"{name}_{count}"

    def spend(self, *weights: Array, modules: int = 0) -> None:
        """Count towards the limits. A small file can use one module or array any number of times."""
        self._modules += modules
        for weight in weights:
            self._parameters += weight.size
        if self._modules > MAX_OPS:
            raise self._open[-1].error(f"the network passes the limit of {MAX_OPS:,} modules and ops")
        if self._parameters > MAX_PARAMETERS:
            raise self._open[-1].error(f"the network passes the limit of {MAX_PARAMETERS:,} parameters")


def _tried(name: str, function: Callable[..., Array], channels: list[int], *sizes: Pair) -> tuple[int, Pair]:
    """The channels and size of what the function makes of seeded maps."""
    shapes = [(1, count, *size) for count, size in zip(channels, sizes, strict=True)]
    if max(map(math.prod, shapes)) > 4 * MAX_MAP_VALUES:  # The largest picture that is tried has 4 times the pixels.
        raise ValueError(f"at {name}, the network passes the limit on memory for one picture")
    maps = (np.random.default_rng(0).random(shape, np.float32) for shape in shapes)
    _, count, height, width = called(name, function, None, *maps).shape
    return count, (height, width)


def _pair(size: int | Pair) -> Pair:
    return (size, size) if isinstance(size, int) else (size[0], size[1])
