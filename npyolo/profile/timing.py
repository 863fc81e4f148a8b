"""Where a forward pass spends its time on the CPU, step by step."""

import re
from dataclasses import dataclass
from functools import cache
from math import prod
from typing import cast

import numpy as np

from npyolo.arrays import Pair
from npyolo.engine.requests import for_maps
from npyolo.predict.loaded import Loaded
from npyolo.text import aligned, printable
from npyolo_kernels.cpu.backend import CpuBackend
from npyolo_kernels.cpu.profiling import call_seconds, copy_bandwidth, peak_flops
from npyolo_kernels.cpu.running.program import Program
from npyolo_kernels.steps import Step, View

REPEATS = 15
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

    def cells(self, step: Timed) -> tuple[str, ...]:
        """The step's entry in each of COLUMNS."""
        rate = step.flops / step.seconds
        speed = (f"{rate / 1e9:.1f}", f"{rate / step.peak:.0%}") if rate else ("", "")
        return step.kernel, "x".join(map(str, step.shape)), f"{step.seconds * 1e3:.3f}", *speed

    def __str__(self) -> str:
        at_best = sum(step.flops / step.peak for step in self.steps)
        total = Timed("", "total", (), self.seconds, self.flops, 0, self.flops / at_best)
        heads, *lines, last = aligned([COLUMNS, *map(self.cells, (*self.steps, total))], "<>")
        width = len(heads)
        return "\n".join(
            [
                f"{heads}  step",
                *(f"{line:{width}}  {printable(step.name)}" for line, step in zip(lines, self.steps, strict=True)),
                f"{last}  {len(self.steps)} steps, {self.flops / 1e9:.2f} GFLOP done",
                f"{self.size[0]}x{self.size[1]} input, {self.arena / 1e6:.1f} MB arena, {self.target}, "
                f"{self.threads} thread{'s' * (self.threads > 1)}, measured peak {self.peak / 1e9:.0f} GFLOP/s",
            ]
        )


def profile(model: Loaded, size: Pair) -> Profile:
    """The median time of each step of `model.forward` on one picture of that size."""
    runner, source, head = model.runner, model.network.input, model.network.head
    if not isinstance(runner.backend, CpuBackend):
        raise ValueError(f"profile times the CPU's kernels, so it cannot run on device {model.device!r}")
    if head.logits:
        prepared = runner.prepare(for_maps, ((source, size),), (head.logits,))
    else:
        prepared = runner.prepare_head(source, head, size, False)
    assert prepared.plan
    program = cast(Program, prepared.program)
    table = program.table
    x = np.random.default_rng(0).random((source.channels, *size), np.float32)
    if source.grid:  # Strong noise would clip, which takes a slower path than photos do.
        x[...] = 0.45 + x / 20
    arrays = [x[None], *prepared.arrays(1)]
    seconds = np.median([call_seconds(program, arrays) for _ in range(REPEATS)], axis=0).clip(1e-7).tolist()
    peak = cache(lambda dtype: program.threads * peak_flops(dtype=dtype))
    steps = tuple(
        Timed(step.name, call.name, _shape(step), time, call.flops, _bytes(step), peak(call.multiplies))
        for step, call, time in zip(prepared.plan.steps, table.calls, seconds, strict=True)
    )
    limits = peak("float32"), copy_bandwidth()
    return Profile(size, table.library.target.name, program.threads, *limits, table.arena, steps)


def _shape(step: Step) -> tuple[int, int, int]:
    return step.dst.channels, step.dst.height, step.dst.width


def _bytes(step: Step) -> int:
    maps = (getattr(step, role, None) for role in ("src", "dst", "addend", "residual"))
    weights = getattr(step, "filter", None)
    moved = sum(m.height * m.width * m.channels * (1 if isinstance(m, View) and m.grid else 4) for m in maps if m)
    return moved + (prod(weights.shape) * (4 if weights.scale is None else 1) if weights else 0)
