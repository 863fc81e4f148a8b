"""A simulation of the driver on more threads than this machine has, from the measured time of each chunk.

Each thread count gets its own cut into chunks, which one thread then runs and times. It leaves out what cores take
from each other: memory's bandwidth, and maps that lie in another core's cache.
"""

import ctypes
import heapq
import time
from collections import deque
from typing import cast

import numpy as np
from numpy.typing import NDArray

from benchmarks.harness import CORES, Row, options, publish
from benchmarks.models import Models
from npyolo import YOLO
from npyolo.engine.runner import Runner
from npyolo_kernels.cpu.backend import CpuBackend
from npyolo_kernels.cpu.profiling import best_seconds
from npyolo_kernels.cpu.running import driver
from npyolo_kernels.cpu.running.memory import aligned
from npyolo_kernels.cpu.running.program import Program
from npyolo_kernels.cpu.running.table import Table
from npyolo_kernels.steps import pieces

HANDOVER = 2e-6  # Seconds from a step's last chunk until every thread has seen that, and has claimed its next.
KERNEL = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3)


def chunk_seconds(table: Table, arrays: list[NDArray[np.float32]], repeats: int) -> list[NDArray[np.float64]]:
    """For each step, the median time of each chunk, run in order so that the caches are as in real use."""
    space = aligned(table.arena + table.scratch)
    start, times = space.ctypes.data, []
    regions = np.array([0, start, start + table.arena, *(array.ctypes.data for array in arrays)], np.int64)
    headers = table.integers[: len(table.calls) * driver.HEADER].reshape(-1, driver.HEADER).tolist()
    work = [
        (KERNEL(header[driver.KERNEL]), table.integers.ctypes.data + 8 * header[driver.ROW], regions.ctypes.data, chunk)
        for header, call in zip(headers, table.calls, strict=True)
        for chunk in range(call.chunks)
    ]
    for _ in range(repeats):
        clock = [time.perf_counter()]
        for kernel, row, where, chunk in work:
            kernel(row, where, chunk)
            clock.append(time.perf_counter())
        times.append(np.diff(clock))
    return np.split(np.median(times, axis=0), np.cumsum([call.chunks for call in table.calls])[:-1])


def step_seconds(chunks: NDArray[np.float64], threads: int) -> float:
    """As in `drive`: each thread does its own run of chunks, and then helps with the next threads' runs."""
    edges = [pieces(len(chunks) * thread, threads) for thread in range(threads + 1)]
    runs = [deque(chunks[edges[thread] : edges[thread + 1]]) for thread in range(threads)]
    free = [(0.0, thread) for thread in range(threads)]
    for _ in chunks:
        now, thread = heapq.heappop(free)
        heapq.heappush(free, (now + next(filter(None, runs[thread:] + runs[:thread])).popleft(), thread))
    return max(free)[0] + HANDOVER * (threads > 1)


def simulate(model: YOLO, x: NDArray[np.float32], threads: int, repeats: int) -> Row:
    network = model.network
    runner = Runner(CpuBackend(threads), network.head.maps)
    prepared = runner.prepare_head(network.input, network.head, x.shape[2:], False)
    steps = chunk_seconds(cast(Program, prepared.program).table, [x, *prepared.arrays(1)], repeats)
    row = {"threads": threads, "simulated ms": 1000 * sum(step_seconds(chunks, threads) for chunks in steps)}
    row["all chunks, ms"] = 1000 * float(sum(map(np.sum, steps)))
    return row | (
        {"measured ms": 1000 * best_seconds(lambda: prepared.compute(x), repeats)} if threads <= CORES else {}
    )


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--model", default="yolov8n", help="one of benchmarks/models.py")
    parser.add_argument("--threads", nargs="+", type=int, default=[2, 4, 8, 16], help="thread counts")
    parser.add_argument("--repeats", type=int, default=15, help="timings of each chunk")
    args = parser.parse_args()
    models = Models(args.shared, args.cache)
    exact, x, tables = YOLO(models.checkpoint(args.model)), models.input((640, 640)), {}
    for title, model in (("float32", exact), ("int8", exact.quantize())):
        rows = [simulate(model, x, threads, args.repeats) for threads in (1, *args.threads)]
        tables[f"{args.model} in {title}, simulated"] = [
            {**row, "speed-up": rows[0]["simulated ms"] / row["simulated ms"]} for row in rows
        ]
    publish(args.out, "cores", tables)


if __name__ == "__main__":
    main()
