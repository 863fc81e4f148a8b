"""Max-pooling, one idea a rung: python kernels/study/maxpool.py [--small]

Each rung does the pooling of SPPF: from a map (H, W, C) it makes (H, W, 3 * C), the largest value within 5x5,
9x9 and 13x13 pixels of each pixel. A maximum does not round, so a rung must be exactly right. The limit is the
speed of memory.
"""

import numpy as np
from numba import njit

from ladder import Array, Run, Rung, climb, memory_limit, shipped, wants_small
from npyolo_kernels import reference
from npyolo_kernels.steps import Pool, View

SIZES = 5, 9, 13


@njit
def pool(x: Array, tall: int, wide: int, padding: float = -np.inf) -> Array:
    """The largest value of each window of tall x wide pixels. Beyond the border, every value is `padding`."""
    height, width, channels = x.shape
    out = np.full(x.shape, -np.inf, np.float32)
    for row in range(height):
        for column in range(width):
            for i in range(row - tall // 2, row + tall // 2 + 1):
                for j in range(column - wide // 2, column + wide // 2 + 1):
                    inside = 0 <= i < height and 0 <= j < width
                    for c in range(channels):  # Innermost, because channels are adjacent and so fill vectors.
                        value = x[i, j, c] if inside else np.float32(padding)
                        out[row, column, c] = np.maximum(out[row, column, c], value)
    return out


def padded_with_zeros(x: Array) -> Run:
    """Rung 1, which is wrong. A convolution pads with 0 because adding 0 changes nothing. A maximum is no sum.

    SiLU goes down to -0.28, and where a whole window at the border is negative, the padding wins. After a
    ReLU nothing is negative, and the mistake does not show.
    """
    return lambda: np.dstack([pool(x, size, size, 0.0) for size in SIZES])


def windows(x: Array) -> Run:
    """Rung 2. The value that changes no maximum is minus infinity. This takes 25 + 81 + 169 steps for each value."""
    return lambda: np.dstack([pool(x, size, size) for size in SIZES])


def pool_in_two(x: Array, size: int) -> Array:
    return np.asarray(pool(pool(x, size, 1), 1, size))


def separable(x: Array) -> Run:
    """Rung 3. The largest of a square is the largest of its columns' largest, and neighbours share columns.

    So pool down, and then across: 10 + 18 + 26 steps.
    """
    return lambda: np.dstack([pool_in_two(x, size) for size in SIZES])


def in_a_row(x: Array) -> Run:
    """Rung 4. A 5x5 pool reaches 2 pixels. A pool of that pool reaches 2 further, which is 9x9, and a third 13x13.

    The windows overlap, but a value that is seen twice does not change a maximum. That makes 10 + 10 + 10
    steps, and it is all that separates SPPF ("fast") from the older SPP.
    """

    def run() -> Array:
        five = pool_in_two(x, 5)
        nine = pool_in_two(five, 5)
        return np.dstack([five, nine, pool_in_two(nine, 5)])

    return run


def shipped_kernel(x: Array) -> Run:
    """Rung 5, `max_pool` in cpu/families/pool.py: the same steps, with the running maxima in registers.

    It goes down and across one row at a time, so the map between the two stays in the first-level cache. And
    each pool writes straight into its own channels of the result, so nothing is left to join.
    """
    height, width, channels = x.shape
    joined = View.dense(x.nbytes, height, width, 3 * channels)
    maps = [View.dense(0, *x.shape), *(joined.part(i * channels, channels) for i in range(3))]
    return shipped([Pool(maps[i], maps[i + 1], (5, 5), padding=(2, 2)) for i in range(3)], x, joined)


RUNGS = [
    Rung("windows, padded with zeros", padded_with_zeros, wrong=True),
    Rung("windows, padded with -inf", windows),
    Rung("separable", separable),
    Rung("three 5x5 pools in a row", in_a_row),
    Rung("the shipped kernel", shipped_kernel),
]


def exact(x: Array) -> Array:
    planes = x.transpose(2, 0, 1)[None]
    pools = [reference.max_pool2d(planes, (size, size), (1, 1), (size // 2, size // 2)) for size in SIZES]
    return np.dstack([pooled[0].transpose(1, 2, 0) for pooled in pools])


def case(*shape: int) -> list[Array]:
    """What a Conv block gives: SiLU's outputs, mostly of negative inputs."""
    return [reference.silu(np.random.default_rng(0).standard_normal(shape, np.float32) - 1)]


def main() -> None:
    cases = [case(7, 17, 19)] + ([] if wants_small(__doc__) else [case(20, 20, 256)])
    x = cases[-1][0]
    climb("SPPF's three pools on {}x{}x{}".format(*x.shape), RUNGS, exact, cases, memory_limit(4 * x.nbytes), 0)


if __name__ == "__main__":
    main()
