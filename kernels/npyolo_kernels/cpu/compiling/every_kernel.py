"""Every family of kernels that a plan can ask for on a target, so that a bundle can have them all.

Nothing is listed by hand. Each kind of step is lowered with every type of map and filter that its fields allow, on
kernels that do nothing, and the families that are asked for are noted.
"""

import ctypes
from collections.abc import Callable, Iterator
from dataclasses import MISSING, fields, replace
from itertools import product
from typing import Any, get_args

import numpy as np

from npyolo_kernels import steps
from npyolo_kernels.activations import IDENTITY
from npyolo_kernels.cpu.backend import CpuBackend
from npyolo_kernels.cpu.calls import KERNELS
from npyolo_kernels.cpu.running.library import Drive, Family, Library
from npyolo_kernels.cpu.target import Target
from npyolo_kernels.grid import Grid
from npyolo_kernels.operator_steps import activate
from npyolo_kernels.steps import Filter, Picture, Planes, View

IDLE = Drive(lambda *_: 1)


def idle_library(target: Target, found: dict[Family | None, None]) -> Library:
    """Kernels that do nothing, for any target. Each family that is asked for is noted in `found`."""
    address = ctypes.cast(IDLE, ctypes.c_void_p).value or 0
    return Library(target, lambda family, _: found.setdefault(family) or address)


def families(target: Target, int8: bool, more: Callable[[CpuBackend], None] | None = None) -> list[Family | None]:
    """The driver, which is None, and every family. `more` calls each kernel that lives outside this package."""
    found: dict[Family | None, None] = {}
    backend = CpuBackend(library=idle_library(target, found))
    kinds = [kind for kind in steps.Step.__subclasses__() if kind is not steps.Python]
    backend.prepare([step for kind in kinds for step in _examples(kind, int8)], 0)
    # These kernels are called outside any plan.
    backend.resize(*np.zeros((2, 1, 1, 1), np.uint8))
    backend.resample(np.zeros((1, 1, 1), np.uint8), (1, 1), (1, 1))
    activate(backend, np.zeros(1, np.float32), IDENTITY)
    if more:
        more(backend)
    due = {kernel for kernel in KERNELS if more or kernel.__module__.startswith("npyolo_kernels")}
    if missing := due - {family.kernel for family in found if family}:
        raise NotImplementedError(f"a bundle would lack the kernels {sorted(kernel.__name__ for kernel in missing)}")
    return list(found)


def _examples(kind: type[steps.Step], int8: bool) -> Iterator[steps.Step]:
    """The steps of that kind, in all the combinations of types that it allows."""
    side, channels = 48, 64  # Large enough for Winograd's algorithm, with early weights, wherever it can be chosen.
    floats = View.dense(0, side, side, channels)
    maps = [floats, replace(floats, grid=Grid.of_picture(channels))] if int8 and kind.TAKES_BYTES else [floats]
    values: dict[Any, list[Any]] = {
        View: maps,
        steps.Plain: [floats],
        Planes: [Planes(0, side, side, 1, 1)],
        Picture: [Picture(0, side, side, 1)],
        Filter: [_filter(channels, size, dtype) for size in (1, 3, 5) for dtype in ["float32", "int8"][: 1 + int8]],
        steps.Pair: [(1, 1)],
        int: [1],
        float: [1.0],
    }
    needed = [field.type for field in fields(kind) if field.default is MISSING]
    choices = [values.get(form) or [one for part in get_args(form) for one in values[part]] for form in needed]
    for step in (kind(*chosen) for chosen in product(*choices)):
        if isinstance(step, steps.Convolve):
            yield from _convolutions(step, floats)
        elif isinstance(step, steps.Replace) and step.src.dtype != step.dst.dtype:
            continue
        elif not isinstance(step, steps.Depthwise) or step.filter.scale is None:
            yield step


def _convolutions(step: steps.Convolve, marks: View) -> Iterator[steps.Convolve]:
    """If the step's types go together, the step by each algorithm that may be chosen for it or asked of it."""
    is_int8, (outputs, _, size, _) = step.filter.scale is not None, step.filter.shape
    if not isinstance(step.src, View):
        if isinstance(step.src, Picture) and (is_int8 or not step.dst.grid):  # Planes have the same kernel.
            yield replace(step, filter=_filter(outputs, size, "int8" if is_int8 else "float32", inputs=1))
    elif is_int8 == bool(step.src.grid) and (is_int8 or size == 1 or not step.dst.grid):
        step = replace(step, padding=(size // 2, size // 2), algorithm="fastest")
        yield from (step, replace(step, algorithm="direct"), replace(step, only=steps.Near(marks)))
        if size == 3 and not is_int8:
            yield replace(step, algorithm="f2")


def _filter(outputs: int, size: int, dtype: str, inputs: int | None = None) -> Filter:
    weight, ones = np.zeros((outputs, inputs or outputs, size, size), dtype), np.ones(outputs, np.float32)
    return Filter((outputs, inputs or outputs, size, size), lambda: (weight, ones), ones if dtype == "int8" else None)
