"""Hold the exported C library to Python's answers on 32 photos for each task: here, on musl, and on emulated Arm CPUs.

    python scripts/check_clib.py SHARED QEMU_FOLDER

It also runs the library under valgrind, with its pictures between guard pages, and on a CPU that must be refused.
It needs gcc, g++, musl-gcc, aarch64-linux-gnu-gcc and valgrind. The inputs are small, since emulation is slow.
"""

import runpy
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import PIL.Image

BINDING = runpy.run_path(str(Path(__file__).parents[1] / "tests/clib/binding.py"))  # Ultralytics installs a `tests`.
CHECK, PHOTOS, SIDE, CONF = Path(__file__).with_suffix(".c").absolute(), 32, 64, 0.02
TOLERANCE = [0.05] * 4 + [2e-4, 0]  # Those of final detections.


def build(folder, compiler, last_format="BGR"):
    settings = f"-DCONF={CONF}", f"-DLAST_FORMAT=NPYOLO_{last_format}"
    flags = "-O1", "-Wall", "-Wextra", "-Werror", "-I.", "-L.", "-lnpyolo", f"-Wl,-rpath,{folder}"
    subprocess.run([*compiler.split(), CHECK, *settings, *flags, "-o", "check"], cwd=folder, check=True)
    return folder / "check"


def expected(model, photo):
    """What the example should print."""
    (result,) = model(photo, rect=False, imgsz=SIDE, conf=CONF)
    if result.probs is not None:
        return np.array([[0, 0, *result.orig_shape[::-1], result.probs.top1conf, result.probs.top1]])
    boxes = result.boxes if result.obb is None else result.obb
    return np.c_[boxes.xyxy, boxes.conf, boxes.cls]


def compare(title, command, photos, answers):
    lists = subprocess.check_output([*command, *photos], text=True).split("-\n")[:-1]
    for photo, text, theirs in zip(photos, lists, answers, strict=True):
        ours = np.array(text.split(), float).reshape(-1, 6)
        assert ours.shape == theirs.shape and (abs(ours - theirs) <= TOLERANCE).all(), (title, photo, ours, theirs)
    count = sum(map(len, answers))
    assert count, f"{title}: nothing was found, so nothing was compared"
    print(f"{title}: {count} objects in {len(photos)} photos agree", flush=True)


def main(shared, qemu, work):
    photos = []
    for path in sorted((shared / "coco128" / "images").rglob("*.jpg"))[:PHOTOS]:
        photos.append(work / f"{path.stem}.ppm")
        PIL.Image.open(path).convert("RGB").save(photos[-1])

    def export(model, target, imgsz=SIDE):
        return Path(model.export(tempfile.mkdtemp(dir=work), target, format="c", imgsz=imgsz))

    def on_arm(title, model, cores, count):
        program, answers = build(export(model, "aarch64"), "aarch64-linux-gnu-gcc"), answers_of(model)
        for core in cores:
            command = [qemu / "qemu-aarch64-static", "-cpu", core, "-L", "/usr/aarch64-linux-gnu", program]
            compare(f"{title}, {core}", command, photos[:count], answers[:count])

    def answers_of(model):
        return [expected(model, np.asarray(PIL.Image.open(photo))[..., ::-1]) for photo in photos]

    for task in BINDING["MODELS"]:
        exact = BINDING["model_for"](task, shared)
        fast, folder, answers = exact.quantize(), export(exact, "x86-64-v3"), answers_of(exact)
        for compiler in "gcc -std=c99", "g++ -x c++", "musl-gcc":
            compare(f"{task}, {compiler}", [build(folder, compiler)], photos, answers)
        on_arm(f"{task} in int8", fast, ["cortex-a72", "cortex-a76"], PHOTOS)  # Their float32 kernels are the same.
        on_arm(task, exact, ["cortex-a72"], 4)
        last_format = "I420" if task in ("segment", "classify") else "BGR"  # All detectors read pictures alike.
        program = build(export(fast, "x86-64-v3", 32), "gcc", last_format)
        valgrind = "valgrind", "-q", "--error-exitcode=1", "--leak-check=full", "--fair-sched=yes"
        print(
            f"{task} in int8, valgrind:", subprocess.check_output([*valgrind, program], text=True), end="", flush=True
        )

    done = subprocess.run([qemu / "qemu-x86_64-static", "-cpu", "Nehalem", program], capture_output=True, text=True)
    assert done.returncode == 1 and "cannot run x86-64-v3" in done.stderr, done
    print("A CPU without AVX is refused")


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "a picture's values did not fit")
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), Path(sys.argv[2]), Path(folder))
