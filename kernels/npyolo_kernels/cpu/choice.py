"""Which kernel does each step. The choice follows from the target and the step's shape alone.

The algorithm for a float32 convolution affects the result's last bits, so it is chosen alike on every target. Every
other choice here affects only the time or the memory.
"""

from collections.abc import Callable
from math import inf, prod
from typing import Any

import numpy as np

from npyolo_kernels import steps
from npyolo_kernels.cpu.calls import Call
from npyolo_kernels.cpu.families import (
    attention,
    changes,
    conv,
    depthwise,
    large_window,
    pixelwise,
    pool,
    softmax,
    sparse,
    stem,
    transpose,
    winograd,
)
from npyolo_kernels.cpu.families.lowering import Lowering
from npyolo_kernels.cpu.running import python
from npyolo_kernels.cpu.schemes import SCHEMES, Scheme
from npyolo_kernels.cpu.target import Target
from npyolo_kernels.steps import pieces

LOWER: dict[type, Callable[[Any, Lowering], Call]] = {  # The steps that have only one kernel.
    steps.Pool: pool.lower,
    steps.Mean: pool.lower_mean,
    steps.Largest: pool.lower_largest,
    steps.Copy: pixelwise.lower_copy,
    steps.Multiply: pixelwise.lower_product,
    steps.Shuffle: pixelwise.lower_shuffle,
    steps.Softmax: softmax.lower,
    steps.Attend: attention.lower,
    steps.Mark: sparse.lower_mark,
    steps.Spread: changes.lower_spread,
    steps.Replace: changes.lower_replace,
    steps.Load: transpose.lower_load,
    steps.Store: transpose.lower_store,
    steps.Python: python.lower,
}
# For each instruction and scheme of integers: the fewest input channels and output pixels at which Winograd's algorithm
# beats direct convolution. It multiplies 16-bit integers, at half the rate of bytes, or on Arm at a quarter.
PAYS_FROM = {
    ("vnni", "i4"): (8, 400),
    ("pmaddwd", "i4"): (8, 80),
    ("pmaddwd", "i4s2"): (16, 400),
    ("smull", "i4"): (8, 80),
}
# A layer gets late weights if it has at most this many output pixels, or for Winograd's algorithm patches. Such layers
# hold most of a network's weights. Early ones would take several times the memory, and be 1 to 4% quicker.
LATE_PIXELS, LATE_PATCHES = 400, 100


def calls_for(step: steps.Step, plan: Lowering) -> list[Call]:
    if isinstance(step, steps.Depthwise):
        return [(large_window if has_large_window(step) else depthwise).lower(step, plan)]
    if not isinstance(step, steps.Convolve):
        return [LOWER[type(step)](step, plan)]
    if not isinstance(step.src, steps.View):
        return [stem.lower(step, step.src, plan)]
    algorithm = algorithm_for(step, plan.target)
    late = is_late(step, SCHEMES.get(algorithm), plan.group.pictures)
    if algorithm in SCHEMES:
        return winograd.lower(step, step.src, SCHEMES[algorithm], plan, late)
    return conv.lower(step, step.src, plan, algorithm == "widened", late)


def has_large_window(step: steps.Depthwise) -> bool:
    is_plain = step.stride == step.dilation == (1, 1) and not (step.src.grid or step.dst.grid)
    return is_plain and prod(step.filter.shape[2:]) >= 25


def algorithm_for(step: steps.Convolve, target: Target) -> str:
    """ "direct", "widened" (direct, on bytes that are first widened to 16 bits), or one of Winograd's SCHEMES."""
    if step.algorithm != "fastest":
        return step.algorithm
    return for_floats(step) if step.filter.scale is None else for_integers(step, target)


def fits_winograd(step: steps.Convolve) -> bool:
    is_plain = (step.filter.shape[2:], step.padding, step.dilation) == ((3, 3), (1, 1), (1, 1))
    return is_plain and step.stride in ((1, 1), (2, 2)) and not step.addend


def for_floats(step: steps.Convolve) -> str:
    """A scheme's weights are 4 times (F4, at either stride) or 7.1 times (F6) as large as the filter, and are fetched
    for every picture. That pays only if enough patches share them, and the transforms pay only on enough channels.
    The widest layers keep their small weights, which saves the most memory.

    F6's rounding error is five times F4's, and grows with the input channels. Up to 32 channels it does not show in
    the network's output. Up to 96 a layer stays within 1e-5, which is enough where few layers follow it.

    The choice ignores the output channels, so two convolutions give the same bits whether or not they are joined.
    """
    channels, pixels = step.filter.shape[1], step.dst.height * step.dst.width
    if not fits_winograd(step):
        return "direct"
    if step.stride == (2, 2):
        return "f4s2" if 32 <= channels <= 256 and pixels >= (400 if channels <= 128 else 900) else "direct"
    if 8 <= channels <= (96 if step.is_near_end else 32) and pixels >= 3600:
        return "f6"
    return "f4" if 8 <= channels <= 512 and pixels >= 49 else "direct"


def for_operator(outputs: int, channels: int, pixels: int) -> str:
    """For `conv2d` with a plain 3x3 filter at stride 1, whose input may be anything, and not only a network's map.

    Only F2 will do: it rounds no more than a direct sum, and makes each output from that output's own window alone.
    """
    pays = min(outputs, channels) >= 32 and pixels >= 400 and outputs * channels * pixels >= 4e6
    return "f2" if pays else "direct"


def for_integers(step: steps.Convolve, target: Target) -> str:
    """Sums of integers are exact by every algorithm, so each target can take what is quickest on it."""
    instruction, scheme = target.tiles(integers=True)[0].instruction, SCHEMES["i4" if step.stride == (1, 1) else "i4s2"]
    channels, pixels = PAYS_FROM.get((instruction, scheme.name), (inf, inf))
    pays = step.filter.shape[1] >= channels and step.dst.height * step.dst.width >= pixels
    if pays and fits_winograd(step) and cannot_overflow(step.filter, scheme):
        return scheme.name
    # pmaddwd would otherwise widen each byte inside the inner loop. But the widened block has to fit the cache.
    return "widened" if instruction == "pmaddwd" and prod(step.filter.shape[1:]) <= 1536 else "direct"


def cannot_overflow(filter: steps.Filter, scheme: Scheme) -> bool:
    """Whether the scheme's result fits 32 bits for every picture."""
    most = (2**31 - 1) // scheme.gain // 255
    if 9 * filter.shape[1] * 127 <= most:
        return True
    weight = filter.load()[0].reshape(filter.shape[0], -1)
    # The worst picture has 255 at all of the positive weights, or else at all of the negative ones.
    twice_the_worst = np.abs(weight).sum(axis=1, dtype=np.int32) + np.abs(weight.sum(axis=1, dtype=np.int32))
    return bool(twice_the_worst.max() <= 2 * most)


def is_late(step: steps.Convolve, scheme: Scheme | None, pictures: int) -> bool:
    if scheme is None:
        return pictures * step.dst.height * step.dst.width <= LATE_PIXELS
    return pictures * pieces(step.dst.height, scheme.side) * pieces(step.dst.width, scheme.side) <= LATE_PATCHES
