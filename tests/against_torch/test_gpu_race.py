"""The torch side of the GPU race, on the CPU."""

import numpy as np
import pytest
import torch

from benchmarks.torch_graph import TorchHead
from npyolo import YOLO
from npyolo.engine.head import candidates
from npyolo.graph.anchors import anchor_grid, decode


@pytest.mark.parametrize(
    "name, layout", [("yolov8n.pt", torch.contiguous_format), ("yolo26n-seg.pt", torch.channels_last)]
)
def test_the_rebuilt_network_finds_the_references_candidates(shared, name, layout):
    model = YOLO(shared / "models" / name, device="numpy")
    network = model.network
    pictures = np.random.default_rng(0).integers(0, 256, (1, 64, 96, 3), np.uint8)
    (everything,) = candidates(model.runner, network.input, network.head, pictures, 0.0)
    best = everything.values[4 : 4 + network.head.nc].max(axis=0)
    points, strides = anchor_grid((8, 16, 32), ((8, 12), (4, 6), (2, 3)))
    conf = float(np.sort(best)[-6:-4].mean())
    where, values, *protos = TorchHead(network, "cpu", layout).candidates(pictures, conf)
    np.testing.assert_array_equal(where[:, 1], np.flatnonzero(best > conf))
    values = decode(network.head, values.T.numpy().copy(), points[:, best > conf], strides[best > conf])
    np.testing.assert_allclose(values, everything.values[:, best > conf], rtol=1e-3, atol=1e-4)
    if network.head.protos:
        np.testing.assert_allclose(protos[0][0], everything.protos, rtol=0, atol=1e-3)
