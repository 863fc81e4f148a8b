"""Check the kernels on this CPU against the NumPy reference, then time prediction in float32 and in int8.

It also runs from a bundle: PYTHONPATH=bundle python3 -m npyolo benchmark bundle
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from npyolo.checks import check_count
from npyolo.engine.agreement import disagreements
from npyolo.engine.runner import Runner
from npyolo.media.sources import Frames
from npyolo.model import YOLO
from npyolo.net.quantized import with_float_maps
from npyolo.predict.loaded import Loaded
from npyolo.predict.options import Options
from npyolo.predict.predictor import Predictor
from npyolo.text import printable
from npyolo.vision.letterbox import image_size
from npyolo_convert import ModelError
from npyolo_kernels.cache import say
from npyolo_kernels.cpu.backend import load_library
from npyolo_kernels.system import cpu_name, default_threads, peak_megabytes

CHECKED_SIDE = 160  # Large enough for every algorithm.
COLUMNS = {"precision": "", "imgsz": "", "threads": "", "ms": ".1f", "pictures a second": ".1f", "peak MB": ".0f"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a .pt or .npz file, a bundle, or a name such as yolov8n.pt")
    parser.add_argument("source", metavar="PICTURE", nargs="?", help="to time on (default: a square of soft stripes)")
    parser.add_argument("--imgsz", type=int, nargs="+", metavar="N", help="sizes (default: the model's, and half that)")
    parser.add_argument("--threads", type=int, nargs="+", metavar="N", help="counts (default: 1, 2, 4, ... all cores)")
    parser.add_argument("--seconds", type=float, default=2, metavar="S", help="to time each row for (default: 2)")
    parser.add_argument("--json", action="store_true", help="print one JSON object in place of the table")


def run(args: argparse.Namespace) -> int:
    model, cores = YOLO(args.model), default_threads()
    for name in ("imgsz", "threads"):
        for value in getattr(args, name) or ():
            check_count(name, value)
    if args.source and Frames(args.source).total != 1:
        raise ValueError("benchmark times one picture, not a video or several pictures")
    side, stride = max(model.checkpoint.imgsz), max(model.network.stride, 32)
    sizes = [image_size(size, stride)[0] for size in args.imgsz or (-(-side // 2 // stride) * stride, side)]
    counts = sorted({min(count, cores) for count in args.threads or (1, 2, 4, 8, 16, cores)})
    files = {"float32": model.path, "int8": model.path}
    with ExitStack() as stack:
        if not model.is_int8:
            try:
                files["int8"] = _quantised(model, stack)
            except (ImportError, ModelError):
                say("there are no int8 rows: for those, give a model or a bundle that is int8 already")
                del files["int8"]
        for precision, path in files.items():
            _check(_opened(path, precision, cores), precision)
        cases = product(files, dict.fromkeys(sizes), counts)
        rows = [_in_own_process(str(files[case[0]]), *case, args.seconds, args.source) for case in cases]
    facts = {"model": args.model, "cpu": cpu_name(), "kernels": load_library().target.name}
    print(json.dumps({**facts, "rows": rows}) if args.json else _table(facts, rows))
    return 0


def _quantised(model: YOLO, stack: ExitStack) -> Path:
    fast = model.quantize()
    fast.save(path := Path(stack.enter_context(tempfile.TemporaryDirectory()), "int8.npz"))
    return path


def _opened(path: Path | str, precision: str, threads: int) -> Loaded:
    """The float32 form of an int8 model has its weights, and is as fast as the model that it was made from."""
    model = YOLO(path, threads=threads)
    if not (model.is_int8 and precision == "float32"):
        return model.loaded()
    network = with_float_maps(model.network)
    return replace(model.loaded(), network=network, runner=Runner.on("cpu", network.layers[-1].outputs, threads))


def _stripes(side: int, channels: int) -> Any:
    y, x, c = np.ogrid[:side, :side, :channels]
    return (127 + 60 * np.sin(x / 9 + c) + 60 * np.cos(y / 13 + x / 31 - c)).astype(np.uint8)


def _check(model: Loaded, precision: str) -> None:
    side = -(-CHECKED_SIDE // model.network.stride) * model.network.stride
    x = _stripes(side, model.network.input.channels).transpose(2, 0, 1)[None] / np.float32(255)
    for op, error in disagreements(model.runner, model.network, x):
        if not error <= 1:
            raise ArithmeticError(
                f"on this CPU the {precision} kernels differ from the NumPy reference at {op.name}, by {error:.3g} "
                "times what is allowed, so their speed would mean nothing"
            )


def _in_own_process(*case: Any) -> Any:
    """So that the peak memory is this row's alone."""
    start = f"import sys; sys.path[:] = {sys.path!r}; import json; from {__name__} import timed"
    command = [sys.executable, "-c", f"{start}; print(json.dumps(timed(*json.load(sys.stdin))))"]
    done = subprocess.run(command, input=json.dumps(case), capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise OSError(f"timing {case[1]} at {case[2]} failed: {(done.stderr.splitlines() or ['it was killed'])[-1]}")
    row = json.loads(done.stdout)
    if "run again with float32 maps" in done.stderr:
        row["precision"] += ", run in float32"
        say("this picture clips in int8, and so gets float32 maps: quantize with --data to cure that")
    return row


def timed(path: str, precision: str, size: int, threads: int, seconds: float, source: str | None) -> dict[str, Any]:
    """The median time from a picture in memory to its result."""
    model = _opened(path, precision, threads)
    predictor = Predictor(model if source else replace(model, runner=model.runner.bare()), Options(imgsz=size))
    frame = next(Frames(source or _stripes(size, model.network.input.channels), bands=predictor.bands))
    times: list[float] = []
    while len(times) < 5 or sum(times[2:]) < seconds:
        start = time.perf_counter()
        predictor.predict([frame])
        times.append(time.perf_counter() - start)
    took = float(np.median(times[2:]))
    return dict(zip(COLUMNS, (precision, size, threads, 1000 * took, 1 / took, peak_megabytes()), strict=True))


def _table(facts: dict[str, str], rows: list[dict[str, Any]]) -> str:
    cells = [["" if row[key] is None else format(row[key], form) for key, form in COLUMNS.items()] for row in rows]
    lines = [f"| {' | '.join(line)} |" for line in (COLUMNS, ["---"] * len(COLUMNS), *cells)]
    title = "{model} on {cpu}, with the {kernels} kernels, which agree with the NumPy reference here".format(**facts)
    return "\n".join([printable(title), "", *lines])
