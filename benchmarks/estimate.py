"""An estimate of yolov8n's time on a Raspberry Pi 4 and 5, from each step's modelled cycles and memory traffic.

The same model is first checked against this machine's measured times. A step takes as long as its arithmetic or
its traffic, whichever is longer, since the kernels prefetch.
"""

from math import prod
from typing import Any, NamedTuple, cast

import numpy as np

from benchmarks.harness import Row, options, publish
from benchmarks.models import Models
from npyolo import YOLO
from npyolo.engine.runner import Runner
from npyolo.profile.timing import profile
from npyolo_kernels import steps
from npyolo_kernels.cpu.backend import CpuBackend
from npyolo_kernels.cpu.calls import Call
from npyolo_kernels.cpu.compiling.every_kernel import idle_library
from npyolo_kernels.cpu.profiling import copy_bandwidth, peak_flops
from npyolo_kernels.cpu.running.program import Program
from npyolo_kernels.cpu.schemes import Product
from npyolo_kernels.cpu.target import TARGETS, Target, host_target, variants
from npyolo_kernels.steps import ITEM_BYTES, pieces

SIZE = 640, 640
EPILOGUE, PLAIN = 24, 6  # Vector instructions for each vector of a result, with SiLU and without.
WIDEN = 3  # And for each vector of late weights.


class Machine(NamedTuple):
    target: Target
    cores: int
    hertz: float
    products: dict[str, float]  # A cycle, by the type of the weights.
    vectors: float  # Other vector instructions a cycle.
    cache: float  # Bytes that stay near the cores.
    bandwidth: float  # Bytes a second beyond that, for all cores together.
    published: float | None = None  # ncnn's milliseconds for yolov8n.


# The products are llvm-mca's, from scripts/inner_loops.py. The bandwidths are assumed, not measured.
DOTPROD, NEON = variants(TARGETS["aarch64"])
BOARDS = {
    "Raspberry Pi 4": Machine(NEON, 4, 1.8e9, {"float32": 4, "int16": 4, "int8": 6.6}, 1, 1e6, 4e9, 415),
    "Raspberry Pi 5": Machine(DOTPROD, 4, 2.4e9, {"float32": 8, "int16": 8, "int8": 30}, 2, 3e6, 9e9, 94),
}


def this_machine() -> Machine:
    """One core, with its peaks as measured. It counts in nanoseconds rather than cycles."""
    target = host_target()
    products = {dtype: peak_flops(dtype=dtype) / 2e9 for dtype in ("float32", "int16", "int8")}
    return Machine(target, 1, 1e9, products, products["float32"] / target.lanes, 1e6, copy_bandwidth())


def instructions(matrix: Product) -> int:
    """To apply it to one line of vectors, with a load and a store for each."""
    return sum(int(np.count_nonzero(factor)) - len(factor) for factor in matrix) + len(matrix[0][0]) + len(matrix[-1])


def cost(step: steps.Step, call: Call, machine: Machine) -> tuple[float, float]:
    """One core's cycles, and the bytes that go beyond the cache."""
    lanes, dst, filter = machine.target.lanes, step.dst, getattr(step, "filter", None)
    has_silu = getattr(step, "activation", None) and step.activation.kind != "identity"  # type: ignore[attr-defined]
    larger = max(prod((m.height, m.width, m.channels)) for m in (step.src, dst)) if not filter else 0
    vectors = (larger or dst.height * dst.width * dst.channels) / lanes * (EPILOGUE if has_silu else PLAIN)
    weights = prod(filter.shape) * ITEM_BYTES[call.multiplies] if filter else 0
    row: Any = call.row
    blocks = pieces(row.work.items, row.work.block) if hasattr(row, "work") else 0
    late = weights / 4 / lanes * blocks  # Vectors of weights, for every block.
    if filter and row.weights.item_size < ITEM_BYTES[call.multiplies]:
        weights, vectors = weights // 2, vectors + WIDEN * late
    if scheme := getattr(call.form, "scheme", None):
        patches = pieces(dst.height, scheme.side) * pieces(dst.width, scheme.side)
        weights *= 1 if row.weights.is_late else scheme.distinct**2 / 9
        vectors += row.weights.is_late * late / 9 * (3 + scheme.distinct) * instructions(scheme.weights)
        repeats = row.work.shares
        vectors += (
            repeats
            * patches
            * pieces(step.src.channels, call.form.inputs.lanes)
            * 2
            * scheme.patch
            * instructions(scheme.inputs)
        )
        vectors += patches * pieces(dst.channels, lanes) * (scheme.patch + scheme.side) * instructions(scheme.outputs)
    if weights > machine.cache / 2:  # Each round of blocks reads them again.
        weights *= pieces(blocks, machine.cores)
    maps = (getattr(step, role, None) for role in ("src", "dst", "addend", "residual"))
    moved = sum(m.height * m.width * m.channels * ITEM_BYTES[getattr(m, "dtype", "float32")] for m in maps if m)
    cycles = call.flops / 2 / machine.products[call.multiplies] + vectors / machine.vectors
    return cycles, weights + moved * (moved > machine.cache / 2)


def estimate(model: YOLO, machine: Machine) -> list[Row]:
    network, backend = model.network, CpuBackend(machine.cores, library=idle_library(machine.target, {}))
    prepared = Runner(backend, network.head.maps).prepare_head(network.input, network.head, SIZE, False)
    assert prepared.plan
    rows: list[Row] = []
    for step, call in zip(prepared.plan.steps, cast(Program, prepared.program).table.calls, strict=True):
        cycles, traffic = cost(step, call, machine)
        busy = call.chunks / pieces(call.chunks, machine.cores)
        times = 1000 * cycles / busy / machine.hertz, 1000 * traffic / machine.bandwidth
        limit = "memory" if times[1] > times[0] else "arithmetic"
        rows.append(
            {
                "step": step.name,
                "kernel": call.name,
                "Mcycles": cycles / 1e6,
                "MB": traffic / 1e6,
                "ms": max(times),
                "bound by": limit,
            }
        )
    return rows


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--steps", action="store_true", help="also list each step on each board")
    args = parser.parse_args()
    exact = YOLO(Models(args.shared, args.cache).checkpoint("yolov8n"), threads=1)
    here, checks, totals, listed = this_machine(), [], [], {}
    for precision, model in (("float32", exact), ("int8", exact.quantize())):
        measured = np.array([1000 * step.seconds for step in profile(model.loaded(), SIZE).steps])
        modelled = np.array([row["ms"] for row in estimate(model, here)])
        errors = {
            "of the total": modelled.sum() / measured.sum() - 1,
            "of the median step": np.median(abs(modelled / measured - 1)),
        }
        checks.append(
            {"precision": precision, "modelled ms": modelled.sum(), "measured ms": measured.sum()}
            | {f"error {what}": f"{error:.0%}" for what, error in errors.items()}
        )
        for name, board in BOARDS.items():
            rows = listed[f"{name}, {precision}"] = estimate(model, board)
            sums = {key: sum(row[key] for row in rows) for key in ("Mcycles", "MB", "ms")}
            waiting = sum(row["ms"] for row in rows if row["bound by"] == "memory") / sums["ms"]
            totals.append(
                {
                    "board": name,
                    "precision": precision,
                    **sums,
                    "bound by memory": f"{waiting:.0%}",
                    "ncnn, published ms": board.published,
                }
            )
    tables = {"The model on this machine, one thread": checks, "Estimates for four threads": totals}
    publish(args.out, "estimate", tables | (listed if args.steps else {}))


if __name__ == "__main__":
    main()
