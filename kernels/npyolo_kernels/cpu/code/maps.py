"""Finding pixels in a map, and the way every convolution writes them."""

from npyolo_kernels.cpu.arguments import Ending, Floats, Map
from npyolo_kernels.cpu.code.activations import activate
from npyolo_kernels.cpu.code.language import inline
from npyolo_kernels.cpu.code.memory import gather, prefetch, scatter, spaced
from npyolo_kernels.cpu.code.simd import Rows, Tile
from npyolo_kernels.cpu.target import Shape
from npyolo_kernels.steps import LINE

PIXELS_AHEAD = 40  # How far ahead the maps are prefetched.


@inline
def at(map: Map, y: int, x: int) -> Floats:
    return map.data + (y * map.row + x * map.pixel)


@inline
def pixels(column: Shape, map: Map, y: int, x: int) -> Rows:
    """The pixels from (y, x) to the right, as far as the map goes."""
    return spaced(column, at(map, y, x), map.pixel, map.width - x)


@inline
def finish(column: Shape, sums: Tile, end: Ending, dst: Rows, after: Rows, channel: int, lead: int) -> None:
    """Activate one vector of channels for a few pixels, add the residual, and write them.

    The same channels of the pixels `lead` further on are prefetched.
    """
    count = end.dst.channels - channel
    if channel % LINE == 0:
        prefetch(dst + (channel + lead * end.dst.pixel))
    out = activate(sums, end.activation)
    if end.after.channels:
        prefetch(after + (channel + lead * end.after.pixel))
        out += gather(column, after + channel, count)
    scatter(dst + channel, count, out)
