"""Which family of kernels does each step."""

from collections.abc import Callable, Iterator
from typing import Any

from npyolo_kernels import steps
from npyolo_kernels.cpu.calls import Call
from npyolo_kernels.cpu.families import (
    attention,
    conv,
    copy,
    depthwise,
    marks,
    pool,
    product,
    shuffle,
    softmax,
    stem,
    transpose,
    wide,
    winograd,
)
from npyolo_kernels.cpu.lowering import Lowering
from npyolo_kernels.cpu.schemes import SCHEMES

LOWER: dict[type, Callable[[Any, Lowering], Call]] = {
    steps.Depthwise: lambda step, plan: (wide if wide.suits(step) else depthwise).lower(step, plan),
    steps.Pool: pool.lower,
    steps.Mean: pool.lower_mean,
    steps.Copy: copy.lower,
    steps.Multiply: product.lower,
    steps.Largest: pool.lower_largest,
    steps.Shuffle: shuffle.lower,
    steps.Softmax: softmax.lower,
    steps.Attend: attention.lower,
    steps.Mark: marks.lower,
    steps.Load: transpose.lower_load,
    steps.Store: transpose.lower_store,
}


def calls_for(step: steps.Step, plan: Lowering) -> Iterator[Call]:
    if not isinstance(step, steps.Convolve):
        yield LOWER[type(step)](step, plan)
    elif not isinstance(step.src, steps.View):
        yield stem.lower(step, step.src, plan)
    else:
        algorithm = winograd.fastest(step, plan) if step.algorithm == "fastest" else step.algorithm
        if algorithm in SCHEMES:
            yield from winograd.lower(step, step.src, SCHEMES[algorithm], plan)
        else:
            yield from conv.lower(step, step.src, plan, algorithm == "widened")
