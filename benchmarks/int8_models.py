"""Each engine's int8 form of a model, made by its own quantiser. The peers keep the decoding in float32, as we do."""

import re
from pathlib import Path
from typing import Any

from benchmarks.models import Models, origin
from npyolo import YOLO

CALIBRATION = 32  # Photos, from the start of the folder.


def photos(models: Models, size: tuple[int, int], part: slice) -> list[Any]:
    prepare = YOLO(models.checkpoint("yolov8n")).preprocess
    return [prepare(path, size, rect=False) for path in sorted(models.shared.glob("coco128/images/val/*.jpg"))[part]]


def int8_model(models: Models, name: str, size: tuple[int, int], form: str) -> Path:
    """`form` is "npz" for ours, "xml" for OpenVINO's or "onnx" for ONNX Runtime's."""
    path = models.cache / f"{name}-{size[0]}x{size[1]}-int8.{form}"
    if form == "npz":  # Only BatchNorm that was really trained tells the ranges.
        inputs = [] if origin(name) == "released" else photos(models, size, slice(CALIBRATION))
        YOLO(models.checkpoint(name)).quantize_on(inputs).save(path)
    elif not path.exists():
        make = _by_nncf if form == "xml" else _by_onnxruntime
        make(models.export(name, size, "onnx"), photos(models, size, slice(CALIBRATION)), path)
    return path


def _decoding(source: Path) -> list[str]:
    """The nodes of the head that are in none of its branches."""
    import onnx

    nodes = onnx.load(source).graph.node
    last = max(int(found[1]) for node in nodes if (found := re.match(r"/model\.(\d+)/", node.name)))
    return [node.name for node in nodes if re.match(rf"/model\.{last}/(?!(one2one_)?cv|proto)", node.name)]


def _by_nncf(source: Path, inputs: list[Any], path: Path) -> None:
    import nncf
    import openvino

    ignored = nncf.IgnoredScope(patterns=[re.escape(name) + "$" for name in _decoding(source)], validate=False)
    model, data = openvino.Core().read_model(source), nncf.Dataset(inputs)
    made = nncf.quantize(
        model, data, preset=nncf.QuantizationPreset.MIXED, ignored_scope=ignored, subset_size=len(inputs)
    )
    openvino.save_model(made, path, compress_to_fp16=False)


def _by_onnxruntime(source: Path, inputs: list[Any], path: Path) -> None:
    from onnxruntime import quantization as q

    class Reader(q.CalibrationDataReader):
        feeds = ({"images": x} for x in inputs)

        def get_next(self) -> Any:
            return next(self.feeds, None)

    types = {"activation_type": q.QuantType.QUInt8, "weight_type": q.QuantType.QInt8}
    q.quantize_static(source, path, Reader(), per_channel=True, nodes_to_exclude=_decoding(source), **types)
