"""What a backend can be asked to do: steps over maps in one arena.

Steps describe one picture. A batch repeats them, on each picture's own arena and on its own item of
each outside array. Nothing here is changed once it is made.

The arena counts bytes, and strides count elements. Kernels check no bounds, so whoever makes a step answers for it:
views lie inside the arena, and what a step writes overlaps nothing that it reads.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray

from npyolo_kernels.activations import IDENTITY, Activation
from npyolo_kernels.grid import Grid

Floats = NDArray[np.float32]
Pair = tuple[int, int]  # Always (vertical, horizontal).
LINE = 64  # Bytes in a cache line.
ITEM_BYTES = {"uint8": 1, "int8": 1, "int16": 2, "int32": 4, "float32": 4, "int64": 8}


def pieces(number: int, size: int) -> int:
    """How many pieces of `size` cover `number`."""
    return -(-number // size)


def round_up(number: int, unit: int) -> int:
    return pieces(number, unit) * unit


def output_size(size: int, kernel: int, stride: int, padding: int, dilation: int = 1) -> int:
    """How many windows fit along one axis."""
    return (size + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1


@dataclass(eq=False)
class View:
    """A map in the arena, channels last: value (y, x, c) is element y * row + x * pixel + c from the byte `offset`.

    With a `grid` it holds bytes. A step then reads their values, and rounds what it writes to the nearest level.
    """

    offset: int
    height: int
    width: int
    channels: int
    pixel: int
    row: int
    grid: Grid | None = None

    @staticmethod
    def dense(offset: int, height: int, width: int, channels: int, grid: Grid | None = None) -> "View":
        return View(offset, height, width, channels, channels, width * channels, grid)

    @property
    def dtype(self) -> str:
        return "uint8" if self.grid else "float32"

    def at(self, y: int, x: int, c: int = 0) -> int:
        """The byte at which that value lies."""
        return self.offset + (y * self.row + x * self.pixel + c) * ITEM_BYTES[self.dtype]

    @property
    def end(self) -> int:
        return self.at(self.height - 1, self.width - 1, self.channels)

    def part(self, start: int, channels: int) -> "View":
        """A view of some of the channels. Slice and Concat are such views, and so move no data."""
        return replace(
            self, offset=self.at(0, 0, start), channels=channels, grid=self.grid and self.grid.part(start, channels)
        )


Plain = Annotated[View, "float32"]  # A view that never has a grid.


@dataclass(eq=False)
class Planes:
    """A map in the caller's float32 array number `slot`, channels first.

    Value (c, y, x) is at offset + c * plane + y * width + x of the picture's item. A filter of integers reads it
    rounded to `grid`.
    """

    slot: int
    height: int
    width: int
    channels: int
    plane: int
    offset: int = 0
    grid: Grid | None = None


@dataclass(eq=False)
class Picture:
    """The caller's uint8 array number `slot`, (height, width, channels) for each picture.

    It is read as value / 255 with the channels reversed, so that BGR bytes become RGB in 0..1.
    """

    slot: int
    height: int
    width: int
    channels: int

    @property
    def grid(self) -> Grid:
        return Grid.of_picture(self.channels)


@dataclass(eq=False)
class Filter:
    """A convolution's weights. A backend packs them once for each Filter object that it meets.

    `load` gives float32 weights of `shape` and a bias. It is a function so that no unpacked copy is kept.

    With a `scale` for each output, the weights are int8 from -127 to 127, and they multiply the levels of the source,
    not its values: src * filter = scale * sum(weight * (level - zero)).

    A filter that is stored as float16 may also have `load_float16`. That gives those numbers, the bias, and a float32
    gain for each output. The weights are the numbers times their gains.
    """

    shape: tuple[int, int, int, int]  # (out, in, height, width); in = 1 for a Depthwise step
    load: Callable[[], tuple[NDArray[Any], ...]]
    scale: Floats | None = None
    load_float16: Callable[[], tuple[NDArray[Any], ...]] | None = None


@dataclass(eq=False)
class Near:
    """A hint that a step's output is only used at the pixels where the one-channel map `marks` is not 0.

    `depth` more 3x3 convolutions come before that use, so the pixels that those read are needed too. A backend may
    leave all others unwritten. Winograd's algorithm computes whole patches, and may change the last bits of any pixel
    in them. With `grow`, it adds those pixels to the marks.
    """

    marks: View
    depth: int = 0
    grow: bool = False


@dataclass(eq=False)
class Clips:
    """Where a step counts the values that it clips to fit a grid: in int64 number `index` of the array `slot`.

    It raises the alarm, by setting that array's first int64, once the count exceeds `most` or a value lay more than
    `furthest` levels outside the grid. If the alarm `stops`, a backend may leave the rest of that picture undone.
    """

    slot: int
    index: int
    most: int
    furthest: int
    stops: bool = False


@dataclass(eq=False)
class Step:
    TAKES_BYTES: ClassVar[bool] = False  # Whether its maps may have a grid.

    name: str = field(default="", kw_only=True)
    clips: Clips | None = field(default=None, kw_only=True)
    only: Near | None = field(default=None, kw_only=True)

    if TYPE_CHECKING:  # Each kind of step says what its own may be.

        @property
        def src(self) -> View | Planes | Picture: ...

        @property
        def dst(self) -> View | Planes: ...


@dataclass(eq=False)
class Load(Step):
    """dst = src, turned channels last."""

    src: Planes | Picture
    dst: View


@dataclass(eq=False)
class Store(Step):
    """dst = activation(src), turned channels first.

    With `bins` > 1, each run of that many channels is first replaced by the mean of its softmax,
    sum(i * softmax(run)[i]), so dst has src.channels / bins channels.
    """

    src: View
    dst: Planes
    activation: Activation = IDENTITY
    bins: int = 1


@dataclass(eq=False)
class Convolve(Step):
    """dst = activation(src * filter + bias + addend) + residual.

    `padding` is the zeros above and to the left; dst's size says how far the windows go. `addend` may be
    smaller than dst by a whole factor, and is then upsampled. A source outside the arena has at most
    four channels and takes neither. With the `algorithm` "fastest" the backend chooses how to convolve, and may
    accept more rounding error if the step `is_near_end`. A step may also name "direct", or one of Winograd's schemes
    for a 3x3 filter with a padding of 1. Those spread a NaN over their patch. A backend without them goes "direct".

    A filter of integers takes bytes. One of floats takes floats, and gives bytes only if it is 1x1. A residual has
    dst's type, here and in the steps below.
    """

    TAKES_BYTES = True

    src: View | Planes | Picture
    dst: View
    filter: Filter
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)
    dilation: Pair = (1, 1)
    activation: Activation = IDENTITY
    addend: View | None = None
    residual: View | None = None
    algorithm: str = "direct"
    is_near_end: bool = False  # Too few layers follow it to magnify its rounding.


@dataclass(eq=False)
class Depthwise(Step):
    """dst = activation(each channel of src * its own filter + bias) + residual."""

    TAKES_BYTES = True

    src: View
    dst: View
    filter: Filter
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)
    dilation: Pair = (1, 1)
    activation: Activation = IDENTITY
    residual: View | None = None


@dataclass(eq=False)
class Pool(Step):
    """dst = the largest value of each window of src, which stops at the border. A NaN in it gives NaN."""

    src: View
    dst: View
    size: Pair
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)
    dilation: Pair = (1, 1)


@dataclass(eq=False)
class Mean(Step):
    """The 1x1 map dst = the mean of each channel of src."""

    src: View
    dst: View


@dataclass(eq=False)
class Copy(Step):
    """dst[y, x] = activation(src[y * src.height // dst.height, x * src.width // dst.width]) + residual[y, x].

    One step for a copy, nearest upsampling, an activation and a sum.
    """

    TAKES_BYTES = True

    src: View
    dst: View
    activation: Activation = IDENTITY
    residual: View | None = None


@dataclass(eq=False)
class Multiply(Step):
    """dst = src * factor. Either may have a single row or column, and factor a single channel, which then repeats."""

    src: View
    dst: View
    factor: View


@dataclass(eq=False)
class Largest(Step):
    """The one-channel map dst = the largest of src's channels. A NaN among them gives NaN."""

    src: View
    dst: View


@dataclass(eq=False)
class Shuffle(Step):
    """Channel i * groups + j of dst = channel i of src's j-th group."""

    src: View
    dst: View
    groups: int


@dataclass(eq=False)
class Softmax(Step):
    """dst = the softmax of src along its width, for each row and channel."""

    src: View
    dst: View


@dataclass(eq=False)
class Attend(Step):
    """Self-attention over all pixels, whose rows follow one another without a gap in src and dst.

    For each head, src has `key_dim` channels of queries, as many of keys, and dst.channels / heads of
    values. A pixel's output is the sum of all values, weighted by softmax(scale * its query . their keys).
    """

    src: View
    dst: View
    heads: int
    key_dim: int
    scale: float


@dataclass(eq=False)
class Mark(Step):
    """The one-channel map dst = 0 where all of src's channels are below a threshold, else 1 (also for NaN).

    The threshold is the one float32 in the picture's item of the caller's array number `slot`.
    """

    src: View
    dst: View
    slot: int


@dataclass(eq=False)
class Spread(Step):
    """The marks dst = 1 where a window of that `size` sees a mark of src or `also` has one, else 0.

    The windows slide over src as if it were upsampled by `scale`, down and across. `also` may be dst.
    """

    src: View
    dst: View
    size: Pair = (1, 1)
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)
    scale: Pair = (1, 1)
    also: View | None = None


@dataclass(eq=False)
class Replace(Step):
    """Where `marks` is not 0, replace the pixel of dst by that of src, unless it has moved by less than its limit.

    How far it has moved is the root mean square of (src - dst) * weights over the channels, for bytes in levels.
    `weights` is a 1x1 map. The marks `replaced` become 1 where a pixel was replaced, and 0 elsewhere.
    """

    TAKES_BYTES = True

    src: View
    dst: View
    marks: Plain
    limits: Plain
    weights: Plain
    replaced: Plain


@dataclass(eq=False)
class Python(Step):
    """dst = function(src, *others), called by the thread that runs the program. Only the CPU's backend can do it.

    The function gets its own copy of each map, channels first: (1, channels, height, width). Its result has that form.
    """

    src: View
    dst: View
    function: Callable[..., NDArray[Any]]
    others: tuple[View, ...] = ()


class Program(Protocol):
    """Steps made ready for one backend. Any number of threads may run it at once."""

    def run(self, inputs: Sequence[NDArray[Any]], outputs: Sequence[Floats]) -> None:
        """Slots number the inputs and then the outputs. All are C-contiguous, with the batch first."""


class Backend(Protocol):
    def prepare(self, steps: Sequence[Step], arena: int, /) -> Program:
        """Choose kernels and pack weights for steps that use `arena` bytes."""
