"""Dump the maps of an OpenVINO export, for `npyolo compare`.

yolo export model=best.pt format=openvino imgsz=640
npyolo trace best.pt photo.jpg --no-rect --out golden
python examples/dump_openvino.py best_openvino_model/best.xml golden/input.npy maps
npyolo compare best.pt photo.jpg --against maps
"""

import sys
from pathlib import Path

import numpy as np

sys.modules["openvino_telemetry"] = None  # Or OpenVINO reports its use.
import openvino  # noqa: E402

xml, picture, folder = map(Path, sys.argv[1:])
core = openvino.Core()
model = core.read_model(xml)
# A convolution's bias is a node of its own, so take what follows: the activations and pools.
model.add_outputs([op.output(0) for op in model.get_ordered_ops() if op.get_type_name() in ("Swish", "MaxPool")])
# Left to itself, OpenVINO computes in bfloat16 or float16 where the CPU can, and still gives float32 arrays.
results = core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(np.load(picture))
folder.mkdir(exist_ok=True)
for number, array in enumerate(results.values()):
    np.save(folder / f"t{number}.npy", array)
