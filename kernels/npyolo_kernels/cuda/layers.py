"""The kernels that wait for memory rather than arithmetic.

Unless it says otherwise, each gives one thread to each value of `dst`, on a grid of (blocks, pictures).
Neighbouring threads take neighbouring channels, so a warp reads and writes consecutive bytes.
"""

import numpy as np
from numba import cuda

from npyolo_kernels.cuda.arguments import Activation, Map, Window, activate, inside, place
from npyolo_kernels.cuda.primitives import LOWEST, ONE, ZERO, Float, Pointer, count_up, divide, exp, fma, i32, inlined

WHITE = np.float32(255)


@inlined
def my_index() -> int:
    return i32(cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x)


@inlined
def my_value(dst: Map) -> tuple[int, int, int, int]:
    """This thread's (n, y, x, c). A thread that is left over has y >= dst.height."""
    pixel, c = divide(my_index(), dst.channels)
    y, x = divide(pixel, dst.width)
    return cuda.blockIdx.y, y, x, c


@inlined
def largest(arena: Pointer, first: int, count: int, step: int) -> Float:
    top = LOWEST
    for i in range(count):
        top = max(top, arena[i32(first + i * step)])
    return top


def load_floats(array: Pointer, arena: Pointer, src: Map, dst: Map) -> None:
    """dst = src, in any layout, and zero in the channels that src lacks."""
    n, y, x, c = my_value(dst)
    if y < dst.height:
        arena[place(dst, n, y, x, c)] = array[place(src, n, y, x, c)] if c < src.channels else ZERO


def load_bytes(array: Pointer, arena: Pointer, src: Map, dst: Map) -> None:
    """dst = src / 255, and zero in the channels that src lacks."""
    n, y, x, c = my_value(dst)
    if y < dst.height:
        value = np.float32(array[place(src, n, y, x, c)]) if c < src.channels else ZERO
        arena[place(dst, n, y, x, c)] = value / WHITE


def store(arena: Pointer, array: Pointer, src: Map, dst: Map, activation: Activation, bins: int) -> None:
    """dst = activation(src), or of the mean of the softmax of each `bins` channels. Neighbours take pixels here."""
    line, x = divide(my_index(), dst.width)
    c, y = divide(line, dst.height)
    if c >= dst.channels:
        return
    first = place(src, cuda.blockIdx.y, y, x, c * bins)
    value = arena[first]
    if bins > 1:
        top = largest(arena, first, bins, 1)
        total, moment = ZERO, ZERO
        for i in range(bins):
            weight = exp(arena[i32(first + i)] - top)
            total, moment = total + weight, fma(weight, np.float32(i), moment)
        value = moment / total
    array[place(dst, cuda.blockIdx.y, y, x, c)] = activate(activation, value)


def copy(arena: Pointer, src: Map, dst: Map, residual: Map, activation: Activation) -> None:
    """dst = activation(the nearest pixel of src) + residual."""
    n, y, x, c = my_value(dst)
    if y >= dst.height:
        return
    from_y, from_x = y, x
    if src.height != dst.height or src.width != dst.width:  # In 64 bits, since the products can be large.
        from_y, from_x = i32(y * src.height // dst.height), i32(x * src.width // dst.width)
    value = activate(activation, arena[place(src, n, from_y, from_x, c)])
    if residual.channels:
        value += arena[place(residual, n, y, x, c)]
    arena[place(dst, n, y, x, c)] = value


def depthwise(
    arena: Pointer, weights: Pointer, src: Map, dst: Map, residual: Map, window: Window, activation: Activation
) -> None:
    """dst = activation(src * weights + bias) + residual. `weights` has a row for the bias, and one for each tap."""
    n, y, x, c = my_value(dst)
    if y >= dst.height:
        return
    total = weights[c]
    for i in range(window.height):
        from_y = i32(y * window.stride_y - window.padding_y + i * window.dilation_y)
        for j in range(window.width):
            from_x = i32(x * window.stride_x - window.padding_x + j * window.dilation_x)
            value = arena[place(src, n, from_y, from_x, c)] if inside(src, from_y, from_x) else ZERO
            total = fma(value, weights[i32((1 + i * window.width + j) * dst.channels + c)], total)
    total = activate(activation, total)
    if residual.channels:
        total += arena[place(residual, n, y, x, c)]
    arena[place(dst, n, y, x, c)] = total


def pool(arena: Pointer, src: Map, dst: Map, window: Window) -> None:
    """dst = the largest value of each window, which stops at the border. A NaN in it gives NaN."""
    n, y, x, c = my_value(dst)
    if y >= dst.height:
        return
    top = LOWEST
    for i in range(window.height):
        from_y = i32(y * window.stride_y - window.padding_y + i * window.dilation_y)
        for j in range(window.width):
            from_x = i32(x * window.stride_x - window.padding_x + j * window.dilation_x)
            value = arena[place(src, n, from_y, from_x, c)] if inside(src, from_y, from_x) else LOWEST
            if (value > top) | (value != value):
                top = value
    arena[place(dst, n, y, x, c)] = top


def mean(arena: Pointer, src: Map, dst: Map) -> None:
    """dst = the mean of each channel. Summing row by row keeps the rounding small on a large map."""
    n, y, _, c = my_value(dst)
    if y >= dst.height:
        return
    total = ZERO
    for i in range(src.height):
        row = ZERO
        for j in range(src.width):
            row += arena[place(src, n, i, j, c)]
        total += row
    arena[place(dst, n, 0, 0, c)] = total / np.float32(i32(src.height * src.width))


def multiply(arena: Pointer, src: Map, dst: Map, factor: Map) -> None:
    """dst = src * factor. A map repeats along an axis whose stride is 0."""
    n, y, x, c = my_value(dst)
    if y < dst.height:
        arena[place(dst, n, y, x, c)] = arena[place(src, n, y, x, c)] * arena[place(factor, n, y, x, c)]


def largest_channel(arena: Pointer, src: Map, dst: Map) -> None:
    """dst = the largest of src's channels. A NaN among them gives NaN."""
    n, y, x, _ = my_value(dst)
    if y >= dst.height:
        return
    top = LOWEST
    for c in range(src.channels):
        value = arena[place(src, n, y, x, c)]
        if (value > top) | (value != value):
            top = value
    arena[place(dst, n, y, x, 0)] = top


def shuffle(arena: Pointer, src: Map, dst: Map, groups: int) -> None:
    """Channel i * groups + j of dst = channel i of src's j-th group."""
    n, y, x, c = my_value(dst)
    if y < dst.height:
        i, j = divide(c, groups)
        arena[place(dst, n, y, x, c)] = arena[place(src, n, y, x, j * divide(dst.channels, groups)[0] + i)]


def softmax(arena: Pointer, src: Map, dst: Map) -> None:
    """dst = the softmax of src along its width, with a thread for each row and channel."""
    y, c = divide(my_index(), dst.channels)
    if y >= dst.height:
        return
    n = cuda.blockIdx.y
    top = largest(arena, place(src, n, y, 0, c), src.width, src.pixel)
    total, lost = ZERO, ZERO
    for x in range(src.width):  # Kahan's sum: a row can be very long.
        term = exp(arena[place(src, n, y, x, c)] - top) - lost
        grown = total + term
        total, lost = grown, (grown - total) - term
    for x in range(src.width):
        arena[place(dst, n, y, x, c)] = exp(arena[place(src, n, y, x, c)] - top) / total


def mark(arena: Pointer, thresholds: Pointer, src: Map, dst: Map) -> None:
    """dst = 0 where all of src's channels are below the picture's threshold, else 1."""
    n, y, x, _ = my_value(dst)
    if y >= dst.height:
        return
    threshold, below = thresholds[n], True
    for c in range(src.channels):
        below &= arena[place(src, n, y, x, c)] < threshold
    arena[place(dst, n, y, x, 0)] = ZERO if below else ONE


def select(tables: Pointer, chosen: Pointer, rows: int, columns: int) -> None:
    """List the columns whose last row is not 0, in any order, with a thread for each column.

    `tables` is (pictures, rows, columns). chosen[0], at first 0, counts them, and each following element
    is one picture * columns + column.
    """
    n, column = cuda.blockIdx.y, my_index()
    if column < columns and tables[i32(((n + 1) * rows - 1) * columns + column)] != ZERO:
        chosen[1 + count_up(chosen)] = n * columns + column


def gather(tables: Pointer, chosen: Pointer, packed: Pointer, rows: int, columns: int) -> None:
    """packed[i] = the i-th column that `select` chose. All threads share the work, however little there is."""
    at = i32(cuda.blockIdx.y * cuda.gridDim.x * cuda.blockDim.x + my_index())
    while at < chosen[0] * rows:
        i, row = divide(at, rows)
        n, column = divide(chosen[1 + i], columns)
        packed[at] = tables[i32((n * rows + row) * columns + column)]
        at = i32(at + cuda.gridDim.y * cuda.gridDim.x * cuda.blockDim.x)
