"""A whole process, from its start to the detections in bus.jpg: time and peak memory. It needs Linux."""

import json
import shutil
import subprocess
import sys
import sysconfig
import time
import venv
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from benchmarks import first_result
from benchmarks.harness import CORES, Row, environment, options, publish
from benchmarks.models import Models

TITLES = {
    "bundle": "npyolo, bundle",
    "bundle-int8": "npyolo, int8 bundle",
    "npyolo": "npyolo, installed",
    "onnxruntime": "ONNX Runtime",
    "ncnn": "ncnn",
    "ultralytics": "Ultralytics",
}


@dataclass(frozen=True)
class Process:
    python: Path
    engine: str
    model: Path
    variables: dict[str, str] = field(default_factory=dict)

    def run(self, models: Models, threads: int, frames: int = 0) -> dict[str, Any]:
        photo = models.shared / "images" / "bus.jpg"
        command = [self.python, first_result.__file__, self.engine, self.model, photo, threads, frames]
        # Every engine gets compiled bytecode, as after a pip install, whatever this shell says.
        bytecode = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(models.cache / "bytecode")}
        variables = {**environment(threads), "PYTHONPATH": "", **bytecode, **self.variables}
        start = time.perf_counter()
        done = subprocess.run(list(map(str, command)), env=variables, stdout=subprocess.PIPE, check=True)
        return {"seconds": time.perf_counter() - start, **json.loads(done.stdout.splitlines()[-1])}


def lean_python(folder: Path, *packages: str) -> Path:
    """The interpreter of a new environment that has NumPy, Pillow and these packages alone, as links to ours."""
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    for package in map(metadata.distribution, ("numpy", "pillow", *packages)):
        for top in {file.parts[0] for file in package.files or ()} - {".."}:
            (site / top).symlink_to(str(package.locate_file(top)))
    return folder / "bin" / "python"


def prepare(name: str, models: Models, scratch: Path) -> Process:
    checkpoint = models.checkpoint("yolov8n")
    if name.startswith("bundle"):
        bundle, int8 = scratch / name, ["--int8"] * name.endswith("int8")
        subprocess.run([sys.executable, "-m", "npyolo", "export", checkpoint, "--out", bundle, *int8], check=True)
        return Process(lean_python(scratch / f"{name}-python"), name, bundle, {"PYTHONPATH": str(bundle)})
    if name in ("onnxruntime", "ncnn"):
        export = models.export("yolov8n", (first_result.HEIGHT, first_result.WIDTH), name.removesuffix("runtime"))
        return Process(lean_python(scratch / name, name), name, export)
    return Process(Path(sys.executable), name, checkpoint)


def check(detections: dict[str, Any]) -> None:
    """All find the same confident objects; Pillow's resize moves the bare engines' boxes a little. Ours are equal."""
    first, *others = (np.array([row for row in rows if row[4] > 0.5]) for rows in detections.values())
    for rows in others:
        rows, expected = (found[np.argsort(found[:, 2])] for found in (rows, first))
        np.testing.assert_array_equal(rows[:, 5], expected[:, 5])
        np.testing.assert_allclose(rows[:, :4], expected[:, :4], rtol=0, atol=20)
    if {"bundle", "npyolo"} <= detections.keys():
        np.testing.assert_array_equal(detections["bundle"], detections["npyolo"])


def measure(processes: dict[str, Process], models: Models, threads: int, rounds: int, frames: int) -> list[Row]:
    check({name: process.run(models, threads)["detections"] for name, process in processes.items()})  # And warm up.
    runs: dict[str, list[dict[str, Any]]] = {name: [] for name in processes}
    later: dict[str, list[dict[str, Any]]] = {name: [] for name in processes if TITLES[name].startswith("npyolo")}
    for _ in range(rounds):
        for name, process in processes.items():
            runs[name].append(process.run(models, threads))
        for name in later:
            later[name].append(processes[name].run(models, threads, frames))
    rows: dict[str, dict[str, Any]] = {
        name: {
            "engine": TITLES[name],
            "seconds": median(run["seconds"] for run in found),
            "peak MB": median(run["megabytes"] for run in found),
        }
        for name, found in runs.items()
    }
    for name, found in later.items():
        rows[name]["ms for each later frame"] = 1000 * median(one for run in found for one in run["frames"])
        rows[name]["peak MB by then"] = median(run["megabytes"] for run in found)
    for name in (name for name in processes if name.startswith("bundle")):
        files = [path for path in processes[name].model.rglob("*") if path.is_file()]
        rows[name]["MB on disk"] = sum(path.stat().st_size for path in files) / 1e6
        if peer := rows.get("onnxruntime"):
            rows[name] |= {f"{key}, of ONNX Runtime's": rows[name][key] / peer[key] for key in ("seconds", "peak MB")}
    return list(rows.values())


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--engines", nargs="+", choices=TITLES, default=list(TITLES), help="to run")
    parser.add_argument("--threads", type=int, default=CORES, help="for each engine")
    parser.add_argument("--rounds", type=int, default=11, help="runs of each engine")
    parser.add_argument("--frames", type=int, default=20, help="to time after the first, in a run of their own")
    args = parser.parse_args()
    models = Models(args.shared, args.cache)
    scratch = args.cache / "startup"
    shutil.rmtree(scratch, ignore_errors=True)
    processes = {name: prepare(name, models, scratch) for name in args.engines}
    rows = measure(processes, models, args.threads, args.rounds, args.frames)
    title = f"yolov8n on bus.jpg as a whole process, {args.threads} thread(s), medians"
    publish(args.out, "startup", {title: rows}, [name for name in args.engines if not name.startswith("bundle")])


if __name__ == "__main__":
    main()
