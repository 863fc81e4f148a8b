"""What the ladders share: check each rung, only then time it, and print a table in Markdown.

A rung is a function of the ladder's inputs. It does what a network does once, such as packing weights, and
returns a `Run`: the work that is done for every picture. Only that is timed.
"""

import argparse
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from npyolo_kernels.cpu.backend import CpuBackend
from npyolo_kernels.cpu.profiling import best_seconds, copy_bandwidth
from npyolo_kernels.cpu.running.memory import aligned
from npyolo_kernels.cpu.running.program import Batch
from npyolo_kernels.steps import Step, View

Array = NDArray[Any]
Run = Callable[[], Array]


class Rung(NamedTuple):
    name: str
    prepare: Callable[..., Run]
    wrong: bool = False  # It shows a classic mistake, and the check has to catch it.
    cores: int = 1


class Limit(NamedTuple):
    """How long the job would take at the machine's measured limit."""

    name: str
    seconds: float


def wants_small(description: str | None) -> bool:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--small", action="store_true", help="use only a tiny, ragged shape")
    return bool(parser.parse_args().small)


def memory_limit(moved: int) -> Limit:
    """For a job that has to read and write `moved` bytes in all: a plain copy that moves as many."""
    bandwidth = copy_bandwidth(moved // 2)
    return Limit(f"a copy's {bandwidth / 1e9:.0f} GB/s", moved / bandwidth)


def climb(
    title: str,
    rungs: Sequence[Rung],
    reference: Callable[..., Array],
    cases: Sequence[Sequence[Array]],
    limit: Limit | None,
    tolerance: float = 2e-5,
    jobs: int = 1,
    first: int = 1,
) -> None:
    """Check each rung on every case against the reference in float64, and time it on the last, if there is a limit.

    `jobs` is how many times one Run does the job, and `first` the number of the first rung.
    """
    answers = [reference(*(array.astype(np.float64) for array in case)) for case in cases]
    print_head(title, "Rung", "Error", *(["ms", f"Share of {limit.name}"] if limit else []))
    for number, rung in enumerate(rungs, first):
        runs = [rung.prepare(*case) for case in cases]
        error = np.max([relative_error(np.asarray(run()), answer) for run, answer in zip(runs, answers, strict=True)])
        right = error <= tolerance  # Not `error > tolerance`, which NaN would pass.
        if right == rung.wrong:
            raise SystemExit(f"rung {number} ({rung.name}) is {'right' if right else 'wrong'}: error {error:.1e}")
        cells = [f"{number}. {rung.name}", ("" if right else "wrong: ") + f"{error:.1g}"]
        if limit and right:
            taken = seconds(runs[-1]) / jobs
            cells += f"{1000 * taken:.3f}", f"{limit.seconds / rung.cores / taken:.1%}"
        elif limit:
            cells += "", ""
        print_row(*cells)


def relative_error(ours: Array, exact: Array) -> float:
    return float(np.abs(ours - exact).max() / np.abs(exact).max()) if ours.shape == exact.shape else np.inf


def seconds(run: Callable[[], object]) -> float:
    """The best of about half a second's runs."""
    return best_seconds(run, repeats=min(max(int(0.5 / best_seconds(run, 1)), 3), 200))


def print_head(title: str, *columns: str) -> None:
    print(f"{title}\n")
    print_row(*columns)
    print_row("-" * 33, *["-" * 11 + ":"] * (len(columns) - 1))


def print_row(name: str, *cells: str) -> None:
    print(f"| {name:33} |", *(f"{cell:>12} |" for cell in cells), flush=True)


def blank(*shape: int) -> Array:
    """Room for a result. It is full of NaN, so that a value which a rung forgets to write fails the check."""
    array = aligned(int(np.prod(shape)), "float32").reshape(shape)
    array[...] = np.nan
    return array


def shipped(steps: Sequence[Step], given: Array, result: View | Array, threads: int = 1) -> Run:
    """The library's own kernels, as a network runs them: the weights are packed, and the maps are in one arena.

    The arena starts with `given`. The result is a dense map after that, or the array that is the steps' slot 0.
    """
    end = result.end if isinstance(result, View) else given.nbytes
    table = CpuBackend(threads).prepare(steps, end).table
    space = blank((table.arena + threads * table.scratch) // 4)
    space.view(given.dtype)[: given.size] = given.ravel()
    if isinstance(out := result, View):
        out = space[out.offset // 4 : end // 4].reshape(out.height, out.width, -1)

    def run() -> Array:
        Batch(table, threads, space, [out[None]]).share()
        return out

    return run
