"""On an NVIDIA GPU: run the GPU's tests, and then race npyolo against eager torch with cuDNN.

torch's network is rebuilt from our graph, so Ultralytics is not needed.
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any
from unittest import mock

import numpy as np
import torch

from benchmarks.harness import ROOT, Row, options, publish
from benchmarks.torch_graph import TorchHead
from npyolo import YOLO
from npyolo.arrays import Array
from npyolo.engine.head import candidates
from npyolo.engine.requests import for_head
from npyolo.parity.report import relative_error, worst
from npyolo_kernels import cuda

NETWORK = "The network alone, with its input and output on the GPU: median milliseconds for a batch"
PICTURES = "From uint8 pictures on the host to the candidates on the host: median milliseconds for a batch"
PRECISIONS = {"ieee": ("torch", 1e-3), "tf32": ("torch, TF32", 0.5)}  # Titles, and the error that is still rounding.
LAYOUTS = torch.contiguous_format, torch.channels_last
PASSING = 100  # Anchors of the first picture that pass the threshold.


def milliseconds(job: Callable[[], Any], seconds: float) -> float:
    times: list[float] = []
    deadline = np.inf
    while len(times) < 6 or time.perf_counter() < deadline:
        start = time.perf_counter()
        job()
        torch.cuda.synchronize()  # This waits for our work too: both use the GPU's primary context.
        times.append(time.perf_counter() - start)
        if len(times) == 3:  # So far it was warming up.
            deadline = time.perf_counter() + seconds
    return 1000 * median(times[3:])


def our_jobs(model: YOLO, pictures: Array, x: Array) -> tuple[Array, float, dict[str, Callable[[], Any]]]:
    """Our values for x, a threshold, and a job for each table."""
    network, device = model.network, cuda.backend(0).device
    record, graphs = device.record, []

    def keep(launches: Any) -> Callable[[], None]:
        graphs.append((record(launches), launches))  # The launches keep their memory alive.
        return graphs[-1][0]

    with mock.patch.object(device, "record", keep):
        (values, *_), _ = model.runner.ask(for_head, {network.input: x}, network.head, False)
    conf = float(np.sort(values[0, 4 : 4 + network.head.nc].max(axis=0))[-PASSING:][0])
    return values, conf, {
        NETWORK: lambda: graphs[0][0](),
        PICTURES: lambda: candidates(model.runner, network.input, network.head, pictures, conf),
    }  # fmt: skip


def race_batch(model: YOLO, batch: int, size: int, seconds: float) -> Mapping[str, Row]:
    """A row for each table. torch's time is that of its faster memory layout."""
    pictures = np.random.default_rng(0).integers(0, 256, (batch, size, size, model.network.input.channels), np.uint8)
    x = np.ascontiguousarray(pictures[..., ::-1].transpose(0, 3, 1, 2)) / np.float32(255)
    values, conf, jobs = our_jobs(model, pictures, x)
    rows = {table: {"batch": batch, "npyolo": milliseconds(job, seconds)} for table, job in jobs.items()}
    for (precision, (title, limit)), layout in product(PRECISIONS.items(), LAYOUTS):
        torch.backends.cudnn.conv.fp32_precision = precision
        peer = TorchHead(model.network, "cuda", layout)
        tensor = torch.from_numpy(x).to(peer.device, memory_format=layout)
        theirs = peer.values(tensor)[0].cpu().numpy()
        error = worst(relative_error(values[:, part], theirs[:, part]) for part in (slice(4), slice(4, None)))
        if not error <= limit:
            raise SystemExit(f"npyolo and {title} differ by {error:.0e}, so their times would mean nothing")
        for table, job in (NETWORK, partial(peer.values, tensor)), (PICTURES, partial(peer.candidates, pictures, conf)):
            rows[table][title] = min(rows[table].get(title, np.inf), milliseconds(job, seconds))
    return {table: {**row, "lead over torch": row["torch"] / row["npyolo"]} for table, row in rows.items()}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--model", default="yolov8n.yaml", help="any detector; its weights do not change the time")
    parser.add_argument("--imgsz", type=int, default=640, help="the side of the square input")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 32], help="batch sizes")
    parser.add_argument("--seconds", type=float, default=1.0, help="for each timing")
    parser.add_argument("--out", type=Path, default=options(None).get_default("out"), help="for the results")
    parser.add_argument("--no-tests", action="store_true", help="only race")
    args = parser.parse_args(argv)
    try:
        model = YOLO(args.model, device="cuda")
    except (ImportError, OSError, ValueError) as error:
        raise SystemExit(str(error)) from None
    if not model.network.head.levels:
        raise SystemExit(f"{args.model} is a classifier, and the race needs a detector")
    if not torch.cuda.is_available():
        raise SystemExit("the race needs a build of torch that can use this GPU")
    if not args.no_tests:
        tests = [sys.executable, "-m", "pytest", "-m", "gpu", "tests/kernels/cuda"]
        if subprocess.run(tests, cwd=ROOT, env=os.environ | {"NPYOLO_REQUIRE_GPU": "1"}).returncode:
            raise SystemExit("the GPU's tests fail, so there is no race")
    torch.backends.cudnn.benchmark = True
    found = [race_batch(model, batch, args.imgsz, args.seconds) for batch in args.batches]
    case = f"{model.path.stem} at {args.imgsz} on {torch.cuda.get_device_name()}"
    tables = {f"{case}. {table}": [rows[table] for rows in found] for table in (NETWORK, PICTURES)}
    publish(args.out, "gpu", tables, ["numba-cuda", "torch"])


if __name__ == "__main__":
    main()
