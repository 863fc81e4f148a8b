"""The arguments of each kernel: one row of integers in a plan's table.

Python fills these tuples with numbers. A kernel gets the same tuple, with each address turned into a
pointer of the annotated kind. Sizes and strides count elements, never bytes.
"""

import struct
from typing import Annotated, Any, NamedTuple

Floats = Annotated[Any, "float32"]
Bytes = Annotated[Any, "uint8"]
Int32s = Annotated[Any, "int32"]
Ints = Annotated[Any, "int64"]
Pointers = Annotated[Any, "pointer"]  # to floats

# An address is a byte offset into a region. Each call says where its regions are, so a table is never rewritten.
ABSOLUTE, ARENA, SCRATCH, SLOTS = range(4)  # Each thread has its own scratch; the caller's arrays start at SLOTS.
REGION_BITS = 15  # The rest of an int64 holds any 48-bit pointer.

IDENTITY, SILU, SIGMOID, RELU, LEAKY_RELU, HARDSWISH = range(6)
ACTIVATIONS = ("identity", "silu", "sigmoid", "relu", "leaky_relu", "hardswish")

# A table starts with a header for each step, and the rows follow.
KERNEL, ROW, FIRST_CHUNK, END_CHUNK, HEADER = range(5)
COUNTER = 16  # Integers from one of a call's counters to the next, which keeps them on separate cache lines.
PATIENCE = 8_000  # Turns that a thread spins for a step to end before it sleeps: about as long as a chunk.


def address(region: int, offset: int) -> int:
    if region >> REGION_BITS:
        raise ValueError(f"a plan has at most {2**REGION_BITS - SLOTS} inputs and outputs")
    return offset << REGION_BITS | region


def flatten(row: tuple[Any, ...], integers: list[int]) -> None:
    """Append the integers of a row. A float travels as the bits of its float32."""
    for field in row:
        if isinstance(field, tuple):
            flatten(field, integers)
        else:
            integers.append(struct.unpack("i", struct.pack("f", field))[0] if isinstance(field, float) else field)


class Map(NamedTuple):
    """Value (y, x, c) is data[y * row + x * pixel + c]. A map that is absent has no channels."""

    data: Floats = 0
    height: int = 0
    width: int = 0
    channels: int = 0
    pixel: int = 0
    row: int = 0


class Axis(NamedTuple):
    """Along one axis, tap k of output i reads input i * stride + k * dilation - padding."""

    size: int
    stride: int
    padding: int
    dilation: int


class Function(NamedTuple):
    kind: int
    slope: float


class Ending(NamedTuple):
    """What becomes of a finished sum: dst = activation(sum) + after."""

    dst: Map
    activation: Function
    after: Map


class Work(NamedTuple):
    """How a convolution is cut into chunks: blocks of pixels or patches, times shares of the weights' panels."""

    block: int
    shares: int
    panels: int  # in a share
    sparse: int  # Whether to do only the pixels or patches in `chosen`.
    chosen: Ints  # Their count, then their indices.


class Convolve(NamedTuple):
    src: Map
    before: Map
    end: Ending
    down: Axis
    across: Axis
    weights: Floats
    bias: Floats
    zeros: Floats  # One pixel of padding.
    work: Work
    taps: int  # One pass over the block covers this many taps,
    depth: int  # and this many channels of each.
    table: Pointers  # Scratch: (taps + 3, block).
    sums: Floats  # Scratch: (block, tile width).
    sums_step: int  # The tile width, or 0 where a single pass lets all tiles use the same place.


class Stem(NamedTuple):
    planes: Floats  # The source is either this,
    picture: Bytes  # or this, if `plane` is 0.
    plane: int
    height: int
    width: int
    channels: int
    end: Ending
    down: Axis
    across: Axis
    weights: Floats
    bias: Floats
    offsets: Ints  # For each weight of a filter, where its input lies in `staged` from the window's corner.
    block: int  # Output rows in a chunk.
    staged: Floats  # Scratch: the chunk's input rows, each `line` floats for every channel.
    line: int
    sums: Floats  # Scratch: one tile.


class Winograd(NamedTuple):
    src: Map
    end: Ending
    weights: Floats
    bias: Floats
    work: Work
    depth: int  # src.channels, rounded up to whole vectors.
    step: int  # From one point to the next, in the two that follow.
    spread: Floats  # Scratch: (points, block, depth), with room for one more point before it.
    sums: Floats  # Scratch: (points, block, tile width).
    staged: Floats  # Scratch: two patches of vectors.


class WinogradWeights(NamedTuple):
    src: Floats  # (panels, 9, size)
    dst: Floats  # (panels, points, size)
    size: int
    staged: Floats


class Choose(NamedTuple):
    marks: Map
    side: int  # Of a patch.
    reach: int  # A patch is chosen if a marked pixel is within this many pixels of it.
    chosen: Ints


class Depthwise(NamedTuple):
    src: Map
    end: Ending
    down: Axis
    across: Axis
    weights: Floats  # (vectors, taps, lanes)
    bias: Floats
    taps: Ints  # Scratch: two offsets for each tap.


class Pool(NamedTuple):
    src: Map
    dst: Map
    down: Axis
    across: Axis
    staged: Floats  # Scratch: one vector for each column of src.


class Copy(NamedTuple):
    src: Map
    end: Ending


class Mean(NamedTuple):
    src: Map
    dst: Map


class Softmax(NamedTuple):
    src: Map
    dst: Map
    staged: Floats  # Scratch: one vector for each column of src.


class Mark(NamedTuple):
    src: Map
    dst: Map
    threshold: Floats


class Attend(NamedTuple):
    src: Map
    dst: Map
    heads: int
    key_dim: int
    scale: float
    staged: Floats  # Scratch: (a head's queries or its outputs, tile width).
    weights: Floats  # Scratch: (pixels, tile width).


class Turn(NamedTuple):
    """Between a map whose rows follow one another and planes: value (c, pixel) is planes[c * plane + pixel]."""

    map: Map
    planes: Floats
    plane: int
    block: int  # Pixels in a chunk.
    activation: Function
    bins: int
    marks: Map
    staged: Floats  # Scratch: one vector for each channel.


class LoadPicture(NamedTuple):
    picture: Bytes
    dst: Map


class Resize(NamedTuple):
    src: Bytes
    src_row: int
    dst: Bytes
    dst_row: int
    height: int
    width: int
    channels: int
    down: Int32s  # For each output row: two source rows and their weights out of 2048.
    columns: Ints  # For each output column: where its two source pixels start in a row,
    weights: Floats  # and their weights.
    whole: int  # How many columns can load four bytes of each.
    block: int  # Output rows in a chunk.
    staged: Floats  # Scratch: the last even and the last odd source row, resized across.


class Suppress(NamedTuple):
    boxes: Floats  # (total, 4)
    groups: Ints
    total: int
    iou: float
    limit: int
    kept: Ints  # Their count, then their indices.


class Peak(NamedTuple):
    repeats: int
    scratch: Floats
