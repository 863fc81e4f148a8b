"""What one small Python step costs yolov8n: a gate of NumPy's after a layer, against the same network without it."""

import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.harness import CORES, Row, options, publish
from npyolo import YOLO
from npyolo.graph.ops import Op
from npyolo.media.pictures import read_picture
from npyolo.net import block
from npyolo.net.builder import GraphBuilder
from npyolo.net.scope import Scope
from npyolo_convert import Module, load, save

LAYERS, ROUNDS = (4, 6, 9), 30  # At the strides 8, 16 and 32.


def gate(g: GraphBuilder, w: Scope, x: Op) -> Op:
    """It is nearly 1, so the network finds what it always does, and NMS has the same work."""
    return g.call(lambda x: x / (1 + np.exp(-20 - x.mean((2, 3), keepdims=True))), g.run(w["inner"], x))


def with_gate(plain: Path, index: int, folder: str) -> Path:
    checkpoint, path = load(plain), Path(folder, f"{index}.npz")
    layers = checkpoint.network.children["model"].children
    layers[str(index)] = Module("own.Gate", {"i": index, "f": -1}, {"inner": layers[str(index)]})
    save(checkpoint, path)
    return path


def main() -> None:
    args = options(__doc__).parse_args()
    block("Gate")(gate)
    plain, picture = args.shared / "models" / "yolov8n.pt", read_picture(args.shared / "images" / "bus.jpg")
    rows: list[Row] = []
    with TemporaryDirectory() as folder:
        paths = [plain, *(with_gate(plain, index, folder) for index in LAYERS)]
        for threads in sorted({1, CORES}):
            times = {YOLO(path, verbose=False, threads=threads): list[float]() for path in paths}
            for model in [*times] * ROUNDS:
                start = time.perf_counter()
                model(picture)
                times[model].append(time.perf_counter() - start)
            usual, *gated = map(median, times.values())
            ratios = {f"after layer {index}": seconds / usual for index, seconds in zip(LAYERS, gated, strict=True)}
            rows.append({"threads": threads, "without, ms": 1000 * usual, **ratios})
    publish(args.out, "python_step", {"A Python step, as a ratio of predict's times": rows})


if __name__ == "__main__":
    main()
