"""Depthwise convolution. Each channel has its own filter, so the work is elementwise, with no matrix product."""

from npyolo_kernels.cpu import arguments
from npyolo_kernels.cpu.code.language import inline, least, outline, pieces
from npyolo_kernels.cpu.code.maps import PIXELS_AHEAD, finish, pixels
from npyolo_kernels.cpu.code.memory import gather, load, spaced
from npyolo_kernels.cpu.code.simd import fma, full
from npyolo_kernels.cpu.target import Shape


@outline
def list_taps(a: arguments.Depthwise, y: int, x: int, lanes: int) -> int:
    """Count the taps of output pixel (y, x) that are inside the map, and list the offsets of their input and weight."""
    src, down, across, count = a.src, a.down, a.across, 0
    for i in range(down.size):
        src_y = y * down.stride + i * down.dilation - down.padding
        for j in range(across.size if 0 <= src_y < src.height else 0):
            src_x = x * across.stride + j * across.dilation - across.padding
            if 0 <= src_x < src.width:
                a.taps[2 * count] = src_y * src.row + src_x * src.pixel
                a.taps[2 * count + 1] = (i * across.size + j) * lanes
                count += 1
    return count


@inline
def convolve_run(column: Shape, a: arguments.Depthwise, y: int, first: int, count: int) -> None:
    """`count` pixels from (y, first) on. Each tap must be inside for all of them or for none."""
    taps, step = list_taps(a, y, first, column.lanes), a.across.stride * a.src.pixel
    for t in range(pieces(count, column.rows)):
        done = least(t * column.rows, count - column.rows)  # The last tile steps back, to end with the run.
        windows = spaced(column, a.src.data + done * step, step, column.rows)
        dst, after = pixels(column, a.end.dst, y, first + done), pixels(column, a.end.after, y, first + done)
        for v in range(pieces(a.src.channels, column.lanes)):
            c = v * column.lanes
            weights = a.weights + c * a.down.size * a.across.size
            sums = full(column, load(column.vector, a.bias + c, 0))
            for k in range(taps):
                seen = gather(column, windows + (a.taps[2 * k] + c), a.src.channels - c)
                sums = fma(seen, load(column.vector, weights + a.taps[2 * k + 1], 0), sums)
            finish(column, sums, a.end, dst, after, c, PIXELS_AHEAD)


def depthwise(column: Shape, a: arguments.Depthwise, y: int) -> None:
    """Row y of the output: several pixels at a time where their windows are inside, and singly at the sides."""
    across, width = a.across, a.end.dst.width
    first = pieces(across.padding, across.stride)
    last_corner = a.src.width + across.padding - 1 - (across.size - 1) * across.dilation
    inside = least(last_corner // across.stride + 1, width) - first
    if inside >= column.rows:
        convolve_run(column, a, y, first, inside)
    for x in range(width):
        if inside < column.rows or not first <= x < first + inside:
            convolve_run(column.vector, a, y, x, 1)
