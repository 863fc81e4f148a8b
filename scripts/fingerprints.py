"""Digests of all that one small network computes, for scripts/bochs.sh to compare between CPUs.

    python fingerprints.py make                     writes the network beside this file, in float32 and int8
    python fingerprints.py TARGET:PRECISION,... ... runs it, in the bundle with the target's name if there is one

It prints no digest unless the kernels were that target's, and every one of its tiles was used.
"""

import hashlib
import os
import sys
import warnings
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
# Python is slow under emulation, so the layers are few. Their widths are ragged, and each takes another tile.
NETWORK = """
nc: 3
backbone:
  - [-1, 1, Conv, [24, 3, 2]]
  - [-1, 1, Conv, [32, 3]]  # A large map, for F6.
  - [-1, 1, Conv, [32, 1]]  # In int8 too, the third layer reads floats.
  - [-1, 1, Conv, [72, 3, 2]]
  - [-1, 1, Conv, [72, 3]]  # With VNNI, Winograd's algorithm takes 64 channels or more.
  - [-1, 1, Conv, [64, 3]]
  - [-1, 1, Conv, [88, 3]]
  - [-1, 1, Conv, [24, 3]]
  - [-1, 1, Conv, [72, 1]]
  - [-1, 1, Conv, [8, 3]]
  - [-1, 1, Conv, [40, 3, 2]]
  - [-1, 1, DWConv, [40, 7]]
  - [-1, 1, Conv, [8, 7]]  # Too deep for its bytes to be widened first.
  - [-1, 1, Conv, [56, 1]]
  - [-1, 1, nn.MaxPool2d, [2, 2]]
  - [-1, 1, C2PSA, [56]]
head:
  - [[-1], 1, Detect, [nc]]
"""
KERNELS = {"stem", "convolve", "winograd", "depthwise", "attend"}
PICTURE = (np.arange(150 * 150 * 3).reshape(150, 150, 3) ** 2 % 251).astype(np.uint8)
SIZE = 128


def make() -> None:
    from npyolo import YOLO

    (HERE / "network.yaml").write_text(NETWORK)
    model = YOLO(HERE / "network.yaml")
    model.trained = True
    model.save(HERE / "float32.npz")
    model.quantize_on([model.preprocess(PICTURE, SIZE)]).save(HERE / "int8.npz")


def run(name: str, precisions: list[str]) -> None:
    sys.path.insert(0, str(HERE / name))
    from npyolo import YOLO

    warnings.simplefilter("error")  # Such as the one that int8 gave way to float32.
    for precision in precisions:
        model = YOLO(HERE / f"{precision}.npz", verbose=False, threads=1)
        library = model.runner.backend.library
        assert library.target.name == name, f"the kernels are for {library.target.name}"
        library._known.clear()
        maps = model.trace(model.preprocess(PICTURE, SIZE))
        boxes = model(PICTURE, imgsz=SIZE, conf=0.001)[0].boxes.data
        assert len(boxes) and all(one.std() > 0 for one in maps.values())
        check_used(library, precision == "int8")
        digests = (hashlib.sha256(np.ascontiguousarray(one)).hexdigest()[:8] for one in (*maps.values(), boxes))
        print(name, precision, *digests, flush=True)


def check_used(library, integers: bool) -> None:
    """A tile names its instruction, so this also shows that VNNI's was used."""
    calls = [(kernel.__name__, getattr(form, "tile", form)) for kernel, form, _ in library._known]
    used = {(kernel, tile.width, tile.instruction) for kernel, tile in calls if kernel in ("convolve", "winograd")}
    wanted = {
        (kernel, tile.width, tile.instruction)
        for kernel in ("convolve", "winograd")
        for tile in library.target.tiles(kernel == "winograd", integers)
    }
    missing = (wanted - used) | (KERNELS - {kernel for kernel, _ in calls})
    assert not missing, f"no layer used {missing}"


if __name__ == "__main__":
    if sys.argv[1:] == ["make"]:
        sys.exit(make())
    for job in sys.argv[1:]:
        target, precisions = job.split(":")
        if not os.fork():  # Each imports its own bundle, but NumPy is imported once.
            sys.exit(run(target, precisions.split(",")))
        if os.wait()[1]:
            sys.exit(f"{job} failed")
