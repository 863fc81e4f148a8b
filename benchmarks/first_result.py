"""The whole process that `benchmarks.startup` times: start, load a model, and detect objects in one photo.

    python first_result.py ENGINE MODEL PHOTO THREADS [FRAMES]

It prints the detections and its peak memory as JSON; with FRAMES, also the time that each further frame takes.
It stands alone, and imports no more than its engine needs.
"""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

HEIGHT, WIDTH = 640, 480  # The input that bus.jpg gets from npyolo and Ultralytics, and the size of the exports.
Network = Callable[[Any], list[Any]]


def open_onnxruntime(path: str, threads: int) -> Network:
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])
    return lambda x: session.run(None, {"images": x})


def open_ncnn(path: str, threads: int) -> Network:
    import ncnn

    net = ncnn.Net()
    net.opt.num_threads = threads
    net.opt.use_vulkan_compute = net.opt.use_bf16_storage = False
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
    net.load_param(f"{path}/model.ncnn.param")
    net.load_model(f"{path}/model.ncnn.bin")
    names = sorted(net.output_names())

    def run(x: Any) -> list[Any]:
        with net.create_extractor() as extractor:
            extractor.input("in0", ncnn.Mat(x[0]))
            return [np.asarray(extractor.extract(name)[1])[None] for name in names]

    return run


def detect(network: Network, photo: str) -> Any:
    """The least that a bare engine needs around it: a letterbox by Pillow, and NMS in NumPy."""
    from PIL import Image

    picture = Image.open(photo)
    gain = min(HEIGHT / picture.height, WIDTH / picture.width)
    canvas = Image.new("RGB", (WIDTH, HEIGHT), (114, 114, 114))
    canvas.paste(picture.resize((round(picture.width * gain), round(picture.height * gain)), Image.Resampling.BILINEAR))
    x = np.ascontiguousarray(np.asarray(canvas).transpose(2, 0, 1)[None], np.float32)
    x /= 255
    y = network(x)[0][0]
    y = y[:, y[4:].max(axis=0) > 0.25].T
    rows = np.c_[y[:, :2] - y[:, 2:4] / 2, y[:, :2] + y[:, 2:4] / 2, y[:, 4:].max(axis=1), y[:, 4:].argmax(axis=1)]
    rows = rows[np.argsort(-rows[:, 4])]
    rows[:, :4] /= gain
    kept = []
    while len(rows):
        best, rows = rows[0], rows[1:]
        kept.append(best)
        common = (np.minimum(best[2:4], rows[:, 2:4]) - np.maximum(best[:2], rows[:, :2])).clip(0).prod(axis=1)
        union = (best[2:4] - best[:2]).prod() + (rows[:, 2:4] - rows[:, :2]).prod(axis=1) - common
        rows = rows[(common <= 0.7 * union) | (rows[:, 5] != best[5])]
    return np.array(kept)


def open_model(engine: str, path: str, threads: int) -> Any:
    if engine == "ultralytics":
        import ultralytics

        return ultralytics.YOLO(path)
    import npyolo

    return npyolo.YOLO(path, threads=threads)


def peak_megabytes() -> float:
    """This program's own peak, on Linux. `ru_maxrss` would count the parent's memory from before the exec too."""
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) * 1024 / 1e6 for line in status if line.startswith("VmHWM"))


def main(engine: str, path: str, photo: str, threads: str, frames: str = "0") -> None:
    times = []
    if engine in ("onnxruntime", "ncnn"):
        rows = detect((open_ncnn if engine == "ncnn" else open_onnxruntime)(path, int(threads)), photo)
    else:
        model = open_model(engine, path, int(threads))
        (result,) = model(photo, device="cpu", verbose=False)
        rows = result.boxes.data
        for _ in range(int(frames)):
            start = time.perf_counter()
            model(result.orig_img, verbose=False)
            times.append(time.perf_counter() - start)
    print(json.dumps({"detections": rows.tolist(), "megabytes": peak_megabytes(), "frames": times}))


if __name__ == "__main__":
    main(*sys.argv[1:])
