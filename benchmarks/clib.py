"""The C library beside ONNX Runtime, each as a whole process on one photo; and its later frames beside `predict`'s."""

import runpy
import shutil
import subprocess
import time
from pathlib import Path
from statistics import median

import PIL.Image

from benchmarks import startup
from benchmarks.harness import CORES, ROOT, options, publish
from benchmarks.models import Models
from npyolo import YOLO

SIZE = 640
# The example, which then reports its own peak memory. `ru_maxrss` would count this Python's from before the exec.
PEAK = r"""#define main example
#include "example.c"
#undef main
int main(int argc, char **argv) {
    char line[256];
    int status = example(argc, argv);
    for (FILE *file = fopen("/proc/self/status", "r"); fgets(line, sizeof line, file);) fputs(line, stderr);
    return status;
}"""


def run_example(folder: Path, photo: Path, threads: int) -> dict[str, float]:
    start = time.perf_counter()
    done = subprocess.run([folder / "example", photo, str(threads)], capture_output=True, text=True, check=True)
    seconds, kilobytes = time.perf_counter() - start, int(done.stderr.partition("VmHWM:")[2].split()[0])
    assert len(done.stdout.splitlines()) >= 4, done.stdout
    return {"seconds": seconds, "megabytes": kilobytes * 1024 / 1e6}


def later_frames(model: YOLO, folder: Path, models: Models, threads: int, frames: int) -> tuple[float, float]:
    """Median milliseconds of the library and of `predict`, which take turns."""
    binding, photo, times = runpy.run_path(str(ROOT / "tests/clib/binding.py")), models.photo(), ([], [])
    with binding["Handle"](binding["Library"](folder), threads) as handle:
        for _ in range(frames):
            for job, spent in zip((handle.detect, lambda x: model(x, rect=False, imgsz=SIZE)), times, strict=True):
                start = time.perf_counter()
                job(photo)
                spent.append(1000 * (time.perf_counter() - start))
    return median(times[0]), median(times[1])


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--threads", type=int, default=CORES, help="for each engine")
    parser.add_argument("--rounds", type=int, default=11, help="runs of each process")
    parser.add_argument("--frames", type=int, default=40, help="later frames to time")
    args = parser.parse_args()
    models, scratch = Models(args.shared, args.cache), args.cache / "clib"
    shutil.rmtree(scratch, ignore_errors=True)
    peer = startup.prepare("onnxruntime", models, scratch)
    PIL.Image.open(args.shared / "images" / "bus.jpg").save(photo := scratch / "bus.ppm")
    exact = YOLO(models.checkpoint("yolov8n"), threads=args.threads, verbose=False)
    ours = {"int8": exact.quantize(), "float32": exact}
    for name, model in ours.items():
        folder = model.export(scratch / name, format="c", imgsz=SIZE)
        build = "cc", "-xc", "-", "-I.", "-L.", "-lnpyolo", f"-Wl,-rpath,{folder}", "-o", "example"
        subprocess.run(build, input=PEAK, text=True, cwd=folder, check=True)
    runs = [
        {"ONNX Runtime": peer.run(models, args.threads)}
        | {name: run_example(scratch / name, photo, args.threads) for name in ours}
        for _ in range(1 + args.rounds)
    ][1:]
    rows = {
        name: {"engine": name} | {key: median(run[name][key] for run in runs) for key in ("seconds", "megabytes")}
        for name in runs[0]
    }
    for name, model in ours.items():
        row, (library, python) = rows[name], later_frames(model, scratch / name, models, args.threads, args.frames)
        row |= {f"{key}, of ONNX Runtime's": row[key] / rows["ONNX Runtime"][key] for key in ("seconds", "megabytes")}
        row["MB on disk"] = (scratch / name / "libnpyolo.so").stat().st_size / 1e6
        row |= {"ms for each later frame": library, "of predict's": library / python}
    title = f"yolov8n at {SIZE} on bus.jpg, {args.threads} thread(s), medians"
    publish(args.out, "clib", {title: list(rows.values())}, ["onnxruntime"])


if __name__ == "__main__":
    main()
