"""Which family of kernels does each step."""

from collections.abc import Callable, Iterator
from typing import Any

from npyolo_kernels import steps
from npyolo_kernels.cpu import families
from npyolo_kernels.cpu.calls import Call
from npyolo_kernels.cpu.lowering import Lowering
from npyolo_kernels.cpu.schemes import SCHEMES

# The function is looked up when a step needs it, since that imports its family.
LOWER: dict[type, Callable[[Any], Callable[[Any, Lowering], Call]]] = {
    steps.Depthwise: lambda step: families.wide.lower if families.wide.suits(step) else families.depthwise.lower,
    steps.Pool: lambda _: families.pool.lower,
    steps.Mean: lambda _: families.pool.lower_mean,
    steps.Copy: lambda _: families.copy.lower,
    steps.Multiply: lambda _: families.product.lower,
    steps.Largest: lambda _: families.pool.lower_largest,
    steps.Shuffle: lambda _: families.shuffle.lower,
    steps.Softmax: lambda _: families.softmax.lower,
    steps.Attend: lambda _: families.attention.lower,
    steps.Mark: lambda _: families.marks.lower,
    steps.Load: lambda _: families.transpose.lower_load,
    steps.Store: lambda _: families.transpose.lower_store,
}


def calls_for(step: steps.Step, plan: Lowering) -> Iterator[Call]:
    if not isinstance(step, steps.Convolve):
        yield LOWER[type(step)](step)(step, plan)
    elif not isinstance(step.src, steps.View):
        yield families.stem.lower(step, step.src, plan)
    else:
        algorithm = families.winograd.fastest(step, plan) if step.algorithm == "fastest" else step.algorithm
        if algorithm in SCHEMES:
            yield from families.winograd.lower(step, step.src, SCHEMES[algorithm], plan)
        else:
            yield from families.conv.lower(step, step.src, plan, algorithm == "widened")
