"""Dump the maps of an ncnn export, for `npyolo compare`.

yolo export model=best.pt format=ncnn imgsz=640
npyolo trace best.pt photo.jpg --no-rect --out golden
python examples/dump_ncnn.py best_ncnn_model/model.ncnn.param golden/input.npy maps
npyolo compare best.pt photo.jpg --against maps
"""

import sys
from pathlib import Path

import ncnn
import numpy as np

param, picture, folder = map(Path, sys.argv[1:])
net = ncnn.Net()
net.opt.lightmode = False  # Keep every blob.
net.load_param(str(param))
net.load_model(str(param.with_suffix(".bin")))
x = np.load(picture)[0]
folder.mkdir(exist_ok=True)
with net.create_extractor() as extractor:
    extractor.input(net.input_names()[0], ncnn.Mat(x))
    kinds = ("Convolution", "ConvolutionDepthWise", "Deconvolution", "Swish", "Pooling")
    names = [net.blobs()[layer.tops[0]].name for layer in net.layers() if layer.type in kinds]
    for name in (*names, *net.output_names()):
        blob = np.array(extractor.extract(name)[1])
        if len(blob) > 1:  # The decoder has a convolution too, which gives one channel.
            blob.tofile(folder / f"{name}.bin")
