"""Where a forward pass spends its time on the CPU, step by step."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from math import prod
from typing import cast

import numpy as np

from npyolo.arrays import Array, Pair
from npyolo.engine.requests import for_maps
from npyolo.engine.runner import Prepared, Runner
from npyolo.graph.ops import Op
from npyolo.predict.loaded import Loaded
from npyolo.text import aligned, printable
from npyolo_kernels.cpu.backend import CpuBackend
from npyolo_kernels.cpu.calls import Call
from npyolo_kernels.cpu.profiling import call_seconds, copy_bandwidth, peak_flops
from npyolo_kernels.cpu.running.program import Program
from npyolo_kernels.steps import Python, Step, Store, View

REPEATS, FEWEST_REPEATS = 15, 3
PATIENCE = 10  # Seconds, after which the fewest will do. A kernel in plain Python may take minutes.
COLUMNS = ("kernel", "output", "ms", "GFLOP/s", "of peak")


@dataclass(frozen=True)
class Timed:
    name: str
    kernel: str
    shape: tuple[int, ...]  # The output's channels, height and width.
    seconds: float
    flops: int  # What the kernel really does: with Winograd, its matrix products.
    bytes: int  # The least that it can move: its maps and its weights, once each.
    peak: float  # Operations a second of its inner loop alone, which depends on the type that it multiplies.
    shipped: float | None = (
        None  # Where `ops=` replaces a kernel, that kernel's seconds; 0 if it is fused into another.
    )

    @property
    def layer(self) -> int:
        """The index of the layer that the step belongs to; -1 is the input."""
        found = re.match(r"model\.([0-9]+)", self.name)
        return int(found[1]) if found else -1


@dataclass(frozen=True)
class Profile:
    size: Pair
    target: str
    threads: int
    peak: float  # FLOP/s of that many cores.
    bandwidth: float  # Bytes a second of one core.
    arena: int  # Bytes.
    steps: tuple[Timed, ...]

    @property
    def seconds(self) -> float:
        return sum(step.seconds for step in self.steps)

    @property
    def flops(self) -> int:
        return sum(step.flops for step in self.steps)

    @property
    def columns(self) -> tuple[str, ...]:
        return (*COLUMNS, "shipped ms") if any(step.shipped is not None for step in self.steps) else COLUMNS

    def cells(self, step: Timed) -> tuple[str, ...]:
        """The step's entry in each of the columns."""
        rate = step.flops / step.seconds
        speed = (f"{rate / 1e9:.1f}", f"{rate / step.peak:.0%}") if rate else ("", "")
        shipped = "" if step.shipped is None else f"{step.shipped * 1e3:.3f}" if step.shipped else "fused"
        cells = step.kernel, "x".join(map(str, step.shape)), f"{step.seconds * 1e3:.3f}", *speed, shipped
        return cells[: len(self.columns)]

    def __str__(self) -> str:
        at_best = sum(step.flops / step.peak for step in self.steps)
        total = Timed("", "total", (), self.seconds, self.flops, 0, self.flops / (at_best or 1))
        heads, *lines, last = aligned([self.columns, *map(self.cells, (*self.steps, total))], "<>")
        width = len(heads)
        return "\n".join(
            [
                f"{heads}  step",
                *(f"{line:{width}}  {printable(step.name)}" for line, step in zip(lines, self.steps, strict=True)),
                f"{last:{width}}  {len(self.steps)} steps, {self.flops / 1e9:.2f} GFLOP done",
                f"{self.size[0]}x{self.size[1]} input, {self.arena / 1e6:.1f} MB arena, {self.target}, "
                f"{self.threads} thread{'s' * (self.threads > 1)}, measured peak {self.peak / 1e9:.0f} GFLOP/s",
            ]
        )


def prepare(model: Loaded, size: Pair) -> Prepared:
    """The plan of `model.forward` for pictures of that size."""
    runner, source, head = model.runner, model.network.input, model.network.head
    if not isinstance(runner.backend, CpuBackend):
        raise ValueError(f"profile times the CPU's kernels, so it cannot run on device {model.device!r}")
    if head.logits:
        return runner.prepare(for_maps, ((source, size),), (head.logits,))
    return runner.prepare_head(source, head, size, False)


def profile(model: Loaded, size: Pair) -> Profile:
    """The median time of each step of `model.forward` on one picture of that size."""
    program = cast(Program, prepare(model, size).program)
    peak = cache(lambda dtype: program.threads * peak_flops(dtype=dtype))
    plain = Runner(model.runner.backend, model.network.layers[-1].outputs)
    shipped = _measure(replace(model, runner=plain), size) if model.runner.ops else []
    ops = {op.name: op for op in model.network.ops}

    def rows(step: Step, call: Call, seconds: float, in_function: float) -> Iterator[Timed]:
        row = Timed(step.name, call.name, _shape(step), seconds, call.flops, _bytes(step), peak(call.multiplies))
        if not isinstance(step, Python):
            yield row
            return
        op = ops.get(step.name)
        flops = op.flops((step.dst.height, step.dst.width)) if op else 0
        yield replace(row, seconds=in_function, flops=flops, shipped=_shipped(op, shipped))
        yield replace(row, kernel="layout", seconds=max(seconds - in_function, 1e-7))

    steps = tuple(row for found in _measure(model, size) for row in rows(*found))
    limits, table = (peak("float32"), copy_bandwidth()), program.table
    return Profile(size, table.library.target.name, program.threads, *limits, table.arena, steps)


Measured = tuple[Step, Call, float, float]  # With its seconds, and those of them that a Python function took.


def _measure(model: Loaded, size: Pair) -> list[Measured]:
    prepared, source = prepare(model, size), model.network.input
    assert prepared.plan and model.runner.backend
    in_function = [0.0] * len(prepared.plan.steps)

    def watched(index: int, function: Callable[..., Array], *maps: Array) -> Array:
        start = time.perf_counter()
        result = function(*maps)
        in_function[index] = time.perf_counter() - start
        return result

    steps = [
        replace(step, function=partial(watched, index, step.function)) if isinstance(step, Python) else step
        for index, step in enumerate(prepared.plan.steps)
    ]
    program = cast(Program, model.runner.backend.prepare(steps, prepared.plan.arena))
    x = np.random.default_rng(0).random((source.channels, *size), np.float32)
    if source.grid:  # Strong noise would clip, which takes a slower path than photos do.
        x[...] = 0.45 + x / 20
    arrays, passes, deadline = [x[None], *prepared.arrays(1)], list[list[list[float]]](), time.monotonic() + PATIENCE
    while len(passes) < (REPEATS if time.monotonic() < deadline else FEWEST_REPEATS):
        passes.append([call_seconds(program, arrays), in_function.copy()])
    return list(zip(steps, program.table.calls, *np.median(passes, axis=0).clip(1e-7).tolist(), strict=True))


def step_does(step: Step, name: str) -> bool:
    """Whether the step computes the op of that name, or a part of it."""
    return name in step.name.removesuffix(" (coarse)").split(" + ")


def _shipped(op: Op | None, measured: Sequence[Measured]) -> float | None:
    """The seconds of the op in a plan that replaces nothing. Of a step that does several ops, it gets its share."""
    own = [(step, seconds) for step, _, seconds, _ in measured if op and step_does(step, op.name)]
    if not measured or any(isinstance(step, Python) for step, _ in own):
        return None
    return sum(s * min(op.channels / step.dst.channels, 1) for step, s in own if op and not isinstance(step, Store))


def _shape(step: Step) -> tuple[int, int, int]:
    return step.dst.channels, step.dst.height, step.dst.width


def _bytes(step: Step) -> int:
    maps = (getattr(step, role, None) for role in ("src", "dst", "addend", "residual"))
    weights = getattr(step, "filter", None)
    moved = sum(m.height * m.width * m.channels * (1 if isinstance(m, View) and m.grid else 4) for m in maps if m)
    return moved + (prod(weights.shape) * (4 if weights.scale is None else 1) if weights else 0)
