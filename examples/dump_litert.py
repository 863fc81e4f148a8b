"""Dump the maps of a LiteRT (TensorFlow Lite) export, for `npyolo compare`.

onnx2tf -i best.onnx -o .
npyolo trace best.pt photo.jpg --no-rect --out golden
python examples/dump_litert.py best_float32.tflite golden/input.npy maps
npyolo compare best.pt photo.jpg --against maps
"""

import sys
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

tflite, picture, folder = map(Path, sys.argv[1:])
interpreter = Interpreter(str(tflite), experimental_preserve_all_tensors=True)
interpreter.allocate_tensors()
[given] = interpreter.get_input_details()
x = np.load(picture)
interpreter.set_tensor(given["index"], x if x.shape == tuple(given["shape"]) else x.transpose(0, 2, 3, 1))
interpreter.invoke()
folder.mkdir(exist_ok=True)
for op in interpreter._get_ops_details():  # LiteRT has no public list of its ops.
    if op["op_name"] in ("CONV_2D", "DEPTHWISE_CONV_2D", "MAX_POOL_2D"):
        array = interpreter.get_tensor(op["outputs"][0])
        if array.shape[-1] > 1:  # The decoder has a convolution too, which gives one channel.
            array.tofile(folder / f"t{op['index']}.raw")
