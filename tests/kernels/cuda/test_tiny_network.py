"""The public ways to the GPU, at sizes that the simulator can also run."""

import numpy as np
import pytest

import npyolo_kernels
from npyolo import YOLO
from npyolo.engine.runner import Runner
from npyolo.graph.ops import Attention, Input
from npyolo.net.builder import GraphBuilder
from npyolo.net.scope import Scope
from npyolo_convert import Module, save
from tests.kernels.cuda.needs import need_backend

pytestmark = pytest.mark.gpu

TINY = """
nc: 3
reg_max: 2
backbone:
  - [-1, 1, Conv, [8, 3, 8]]
  - [-1, 1, DWConv, [8, 3, 2]]
  - [-1, 1, C2f, [8, true]]
  - [-1, 1, Conv, [8, 3, 2]]
  - [-1, 1, SPPF, [8, 3]]
head:
  - [-1, 1, nn.Upsample, [None, 2, nearest]]
  - [[-1, 2], 1, Concat, [1]]
  - [-1, 1, Conv, [8, 1]]
  - [[7, 4], 1, Segment, [nc, 2, 8]]
"""


@pytest.fixture
def models(tmp_path):
    need_backend()
    (tmp_path / "tiny.yaml").write_text(TINY)
    save(YOLO(tmp_path / "tiny.yaml").checkpoint, tmp_path / "tiny.npz")
    return [YOLO(tmp_path / "tiny.npz", device=device, verbose=False) for device in ("cuda", "numpy")]


def test_forward_is_the_references(models):
    x = np.random.default_rng(0).random((1, 3, 32, 32), np.float32)
    (rows, protos), (exact_rows, exact_protos) = models[0].forward(x), models[1].forward(x.astype(np.float64))
    np.testing.assert_allclose(rows[:, :7], exact_rows[:, :7], rtol=2e-5)
    for ours, exact in (rows[:, 7:], exact_rows[:, 7:]), (protos, exact_protos):
        assert np.abs(ours - exact).max() < 2e-5 * np.abs(exact).max()


def test_predict_finds_what_the_reference_finds_in_a_batch(models):
    pictures = list(np.random.default_rng(0).integers(0, 256, (2, 32, 32, 3), np.uint8))
    x = np.concatenate([models[1].preprocess(picture, imgsz=32) for picture in pictures])
    best = np.sort(models[1].forward(x)[0][:, 4:7].max(axis=1), axis=None)
    conf = float(best[3:5].mean())  # Six of the ten anchors pass.
    ours, expected = (model(pictures, imgsz=32, conf=conf, batch=2) for model in models)
    assert sum(map(len, expected))
    for a, b in zip(ours, expected, strict=True):
        np.testing.assert_allclose(a.boxes.data, b.boxes.data, rtol=1e-4, atol=1e-6)


def test_gates_and_area_attention_are_the_references():
    need_backend()
    x, source = np.random.default_rng(0).normal(size=(1, 6, 2, 4)).astype(np.float32), Input("x", (), 6)

    def own(g, w, x):
        gated = g.multiply(g.multiply(g.maximum(x, "pixels"), g.shuffle(x, 2)), g.maximum(x, "channels"))
        return g.pad(g.op(Attention, [gated], 2, 1, 2, 0.1, 2), 0, 1, 1, 0)

    output = GraphBuilder({"Own": own}).run(Scope(Module("Own"), "Own"), source)
    ours, expected = (Runner.on(device, [output]).run({source: x}, [output])[0] for device in ("cuda", "numpy"))
    np.testing.assert_allclose(ours, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    "name, shapes, options",
    [
        ("conv2d", [(2, 4, 4, 3), (6, 2, 3, 2), (6,)], {"padding": 1, "groups": 2}),
        ("max_pool2d", [(2, 3, 5, 4)], {"kernel_size": 3, "stride": 2, "padding": 1}),
        ("silu", [(2, 3, 2, 5)], {}),
        ("softmax", [(2, 5, 3)], {"dim": 1}),
    ],
)
def test_operators_take_the_device(name, shapes, options):
    need_backend()
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape).astype(np.float32) for shape in shapes]
    ours, expected = (getattr(npyolo_kernels, name)(*arrays, **options, device=device) for device in ("cuda", "numpy"))
    np.testing.assert_allclose(ours, expected, rtol=1e-5, atol=1e-5)
