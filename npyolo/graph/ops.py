"""The few primitive ops that every block is made of.

An op stands for the feature map that it produces, so a graph is no more than its last ops: each one
points to its inputs. No op is changed once it is made. Ops know their channels but no picture size.
Arrays stay as the checkpoint stored them, often float16: whoever computes with them widens them first.

In a quantised network some ops have a `grid`: their map is rounded to it, and stored in bytes.
"""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import itemgetter

from npyolo.arrays import Array, Pair
from npyolo_kernels.activations import Activation
from npyolo_kernels.grid import Grid
from npyolo_kernels.steps import output_size


@dataclass(eq=False, repr=False)
class Op:
    name: str  # The checkpoint path, such as "model.2.cv1.conv". No two ops of a network share one.
    inputs: tuple["Op", ...]
    channels: int
    grid: Grid | None = field(default=None, kw_only=True)

    def size_from(self, sizes: list[Pair]) -> Pair:
        """The (height, width) of its map, given those of its inputs."""
        if not sizes:
            raise ValueError(f"{self.name} has no value: it is neither given nor computed from what is given")
        if sizes.count(sizes[0]) != len(sizes):
            shown = " and ".join(f"{h}x{w}" for h, w in sizes)
            raise ValueError(
                f"{self.name} joins maps of {shown}: the input's sides must be multiples of the largest stride"
            )
        return sizes[0]

    def flops(self, size: Pair) -> int:
        """Twice the multiply-adds for an output of this size. As is usual, only matrix products count."""
        return 0

    def rewired(self, new: Mapping["Op", "Op"]) -> "Op":
        """The same op on other inputs."""
        inputs = tuple(map(new.__getitem__, self.inputs))
        return self if inputs == self.inputs else replace(self, inputs=inputs)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name})"


@dataclass(eq=False, repr=False)
class Selection(Op):
    """An op that only picks or moves values. If its inputs are bytes, so is its map, and nothing is rounded."""

    def __post_init__(self) -> None:
        grids = [source.grid for source in self.inputs if source.grid]
        self.grid = self.grid_from(grids) if grids and len(grids) == len(self.inputs) else None

    def grid_from(self, grids: list[Grid]) -> Grid:
        return grids[0]


@dataclass(eq=False, repr=False)
class Input(Op):
    """A map that the caller supplies."""


@dataclass(eq=False, repr=False)
class Conv(Op):
    """torch's conv2d with zero padding. A Linear layer is a 1x1 Conv on a 1x1 map.

    With a `scale` for each output, the weight is int8 and multiplies the levels of the input, not its values:
    the result is bias + scale * sum(weight * (level - zero)). The same holds for ConvTranspose.
    """

    weight: Array  # (out, in / groups, height, width)
    bias: Array | None = None
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)
    dilation: Pair = (1, 1)
    groups: int = 1
    scale: Array | None = None

    def size_from(self, sizes: list[Pair]) -> Pair:
        return windows(sizes[0], self.weight.shape[2:], self.stride, self.padding, self.dilation)

    def flops(self, size: Pair) -> int:
        return 2 * size[0] * size[1] * self.weight.size


@dataclass(eq=False, repr=False)
class ConvTranspose(Op):
    """A transposed convolution whose stride equals its kernel size, so that no two patches overlap."""

    weight: Array  # (in, out, height, width)
    bias: Array | None = None
    scale: Array | None = None

    def size_from(self, sizes: list[Pair]) -> Pair:
        return sizes[0][0] * self.weight.shape[2], sizes[0][1] * self.weight.shape[3]

    def flops(self, size: Pair) -> int:
        return 2 * size[0] * size[1] * len(self.weight) * self.channels


@dataclass(eq=False, repr=False)
class BatchNorm(Op):
    """(x - mean) / sqrt(var + eps) * weight + bias, for each channel."""

    weight: Array
    bias: Array
    mean: Array
    var: Array
    eps: float


@dataclass(eq=False, repr=False)
class Activate(Op):
    function: Activation


@dataclass(eq=False, repr=False)
class MaxPool(Selection):
    """The largest value of each window. The padding counts as minus infinity."""

    size: Pair
    stride: Pair
    padding: Pair

    def size_from(self, sizes: list[Pair]) -> Pair:
        return windows(sizes[0], self.size, self.stride, self.padding)


@dataclass(eq=False, repr=False)
class AvgPool(Op):
    """The mean of each whole channel: a 1x1 map."""

    def size_from(self, sizes: list[Pair]) -> Pair:
        return 1, 1


@dataclass(eq=False, repr=False)
class PixelMax(Op):
    """The largest value of each whole channel: a 1x1 map."""

    def size_from(self, sizes: list[Pair]) -> Pair:
        return 1, 1


@dataclass(eq=False, repr=False)
class ChannelMax(Op):
    """The largest of each pixel's channels: a map of one channel."""


@dataclass(eq=False, repr=False)
class Upsample(Selection):
    """Each pixel repeated `factor` times down and across."""

    factor: int

    def size_from(self, sizes: list[Pair]) -> Pair:
        return sizes[0][0] * self.factor, sizes[0][1] * self.factor


@dataclass(eq=False, repr=False)
class Attention(Op):
    """Self-attention over all pixels. For each head in turn, the input holds `key_dim` channels of
    queries, as many of keys, and `channels / heads` of values; the output is v softmax(scale q'k)'.

    The pixels, row by row, are cut into `areas` equal runs, and each attends only to itself.
    """

    heads: int
    key_dim: int
    scale: float
    areas: int = 1

    def size_from(self, sizes: list[Pair]) -> Pair:
        height, width = sizes[0]
        if height * width % self.areas:
            raise ValueError(f"{self.name} cannot cut a {height}x{width} map into {self.areas} areas: change the size")
        return height, width

    def flops(self, size: Pair) -> int:
        return 2 * (size[0] * size[1]) ** 2 // self.areas * (self.heads * self.key_dim + self.channels)


@dataclass(eq=False, repr=False)
class Add(Op):
    """The sum of two maps of one shape."""


@dataclass(eq=False, repr=False)
class Multiply(Op):
    """The product of two maps. One that has a single row, column or channel stretches to fit, as in NumPy."""

    def size_from(self, sizes: list[Pair]) -> Pair:
        height, width = map(max, *sizes)
        return super().size_from([(height if h == 1 else h, width if w == 1 else w) for h, w in sizes])


@dataclass(eq=False, repr=False)
class Shuffle(Op):
    """torch's channel_shuffle: channel i of group j becomes channel i * groups + j."""

    groups: int


@dataclass(eq=False, repr=False)
class Slice(Selection):
    """Channels `start` to `start + channels` of the input."""

    start: int

    def grid_from(self, grids: list[Grid]) -> Grid:
        return grids[0].part(self.start, self.channels)


@dataclass(eq=False, repr=False)
class Concat(Selection):
    """The inputs' channels, one after another."""

    def grid_from(self, grids: list[Grid]) -> Grid:
        return Grid.joined(grids)


@dataclass(eq=False, repr=False)
class Python(Op):
    """Whatever a function makes of one picture's maps, which it gets and gives as (1, channels, height, width)."""

    function: Callable[..., object]
    size: Callable[[list[Pair]], Pair] = itemgetter(0)  # As `size_from`.

    def size_from(self, sizes: list[Pair]) -> Pair:
        return self.size(sizes)


def in_order(outputs: Iterable[Op], given: Container[Op] = ()) -> list[Op]:
    """Every op that the outputs need, each after its inputs. The search stops at the `given` ops."""
    done: dict[Op, None] = {}
    path: list[tuple[Op, Iterator[Op]]] = []  # The ops that wait for an input, and the search that each interrupted.
    waiting = iter(outputs)
    while True:
        for op in waiting:
            if op not in done:
                path.append((op, waiting))
                waiting = iter(() if op in given else op.inputs)
                break
        else:
            if not path:
                return list(done)
            op, waiting = path.pop()
            done[op] = None


def map_sizes(outputs: Iterable[Op], given: Mapping[Op, Pair]) -> dict[Op, Pair]:
    """The (height, width) of every op that the outputs need, in running order, from those of `given`."""
    sizes: dict[Op, Pair] = {}
    for op in in_order(outputs, given):
        size = sizes[op] = given[op] if op in given else op.size_from([*map(sizes.__getitem__, op.inputs)])
        if size[0] < 1 or size[1] < 1:
            raise ValueError(
                "{} gets a {}x{} map, which is smaller than its window".format(op.name, *sizes[op.inputs[0]])
            )
    return sizes


def windows(size: Pair, kernel: Sequence[int], stride: Pair, padding: Pair, dilation: Pair = (1, 1)) -> Pair:
    height, width = map(output_size, size, kernel, stride, padding, dilation)
    return height, width
