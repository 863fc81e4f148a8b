"""Each engine set up for its lowest latency, as a job: a function that runs it once and returns its result."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.first_result import open_ncnn, open_onnxruntime
from benchmarks.workers import Job


def npyolo_forward(path: Path, x: NDArray[np.float32], threads: int) -> Job:
    from npyolo import YOLO

    model = YOLO(path, threads=threads)
    return lambda: _as_list(model.forward(x))


def onnxruntime_forward(path: Path, x: NDArray[np.float32], threads: int) -> Job:
    return partial(open_onnxruntime(str(path), threads), x)


def openvino_forward(path: Path, x: NDArray[np.float32], threads: int, precision: str = "f32") -> Job:
    import openvino

    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": precision}
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    return lambda: list(request.infer([x], share_inputs=True, share_outputs=True).values())


def openvino_precision() -> Job:
    """A job that names the precision that OpenVINO picks on this CPU when it is not told."""
    import openvino

    return lambda: openvino.Core().get_property("CPU", "INFERENCE_PRECISION_HINT").get_type_name()


def ncnn_forward(path: Path, x: NDArray[np.float32], threads: int) -> Job:
    return partial(open_ncnn(str(path), threads), x)


def torch_forward(path: Path, x: NDArray[np.float32], threads: int) -> Job:
    import torch
    from ultralytics import YOLO

    model = YOLO(path).model.fuse(verbose=False).eval().to(memory_format=torch.channels_last)
    tensor = torch.from_numpy(x).contiguous(memory_format=torch.channels_last)
    torch.set_num_threads(threads)

    def run() -> list[Any]:
        with torch.inference_mode():
            return [output.numpy() for output in _as_list(model(tensor)[0])]

    return run


def on_each(forward: Callable[..., Job], path: Path, inputs: list[NDArray[np.float32]]) -> Job:
    """A job that gives the first output for each of the inputs."""
    job = forward(path, x := inputs[0].copy(), 1)

    def one(each: NDArray[np.float32]) -> Any:
        x[...] = each
        return np.array(job()[0])

    return lambda: list(map(one, inputs))


def _as_list(outputs: Any) -> list[Any]:
    return list(outputs) if isinstance(outputs, tuple) else [outputs]


@dataclass(frozen=True)
class Engine:
    title: str
    package: str
    export: str | None  # None if it reads the checkpoint itself.
    forward: Callable[[Path, NDArray[np.float32], int], Job]
    precision: str = "float32"


ENGINES = {
    "npyolo": Engine("npyolo", "npyolo", None, npyolo_forward),
    "onnxruntime": Engine("ONNX Runtime", "onnxruntime", "onnx", onnxruntime_forward),
    "openvino": Engine("OpenVINO", "openvino", "onnx", openvino_forward),
    "ncnn": Engine("ncnn", "ncnn", "ncnn", ncnn_forward),
    "torch": Engine("torch", "torch", None, torch_forward),
    "openvino-bf16": Engine("OpenVINO bf16", "openvino", "onnx", partial(openvino_forward, precision="bf16"), "bf16"),
    "npyolo-int8": Engine("npyolo int8", "npyolo", "npz", npyolo_forward, "int8"),
    "openvino-int8": Engine("OpenVINO int8", "nncf", "xml", openvino_forward, "int8"),
    "onnxruntime-int8": Engine("ONNX Runtime int8", "onnxruntime", "onnx", onnxruntime_forward, "int8"),
}
LIBRARIES = {"npyolo": "npyolo", "ultralytics": "Ultralytics"}  # Those with `predict` and `track`, and their titles.


def open_library(library: str, path: Path, threads: int) -> Any:
    """A warm YOLO object of npyolo's or Ultralytics', on so many threads."""
    blank = np.zeros((64, 64, 3), np.uint8)
    if library == "npyolo":
        import npyolo

        model = npyolo.YOLO(path, threads=threads)
        model(blank, verbose=False)
        return model
    import torch
    import torchvision  # noqa: F401  Ultralytics takes its faster NMS only if it is imported.
    import ultralytics

    peer = ultralytics.YOLO(path)
    peer(blank, device="cpu", verbose=False)
    torch.set_num_threads(threads)  # After the first call, which sets a count of its own.
    return peer


def predict(library: str, path: Path, picture: NDArray[np.uint8], threads: int) -> Job:
    model = open_library(library, path, threads)
    return lambda: np.asarray(model.predict(picture, device="cpu", verbose=False)[0].boxes.data)
