"""Checkpoints that people have changed, against the torch networks that they were saved from."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from ultralytics.nn import modules, tasks
from ultralytics.nn.distill_model import DistillationModel

from npyolo import YOLO, ModelError, compare
from npyolo.net import block, renamed
from tests.against_torch.seeded import imitate_training
from tests.net.test_own_blocks import standard_blocks  # noqa: F401

DOCS = (Path(__file__).parents[2] / "docs" / "blocks.md").read_text("utf-8").partition("## Blocks of your own")[2]
WIDTH = 24


class ECA(nn.Module):
    def __init__(self, **settings):
        super().__init__()
        self.avg_pool, self.conv, self.sigmoid = nn.AdaptiveAvgPool2d(1), nn.Conv1d(1, 1, 5, **settings), nn.Sigmoid()

    def forward(self, x):
        return x * self.sigmoid(self.conv(self.avg_pool(x).view(len(x), 1, -1))).view(len(x), -1, 1, 1)


class CoordAtt(nn.Module):
    def __init__(self, pool=nn.AdaptiveAvgPool2d):
        super().__init__()
        self.pool_h, self.pool_w, self.act = pool((None, 1)), pool((1, None)), nn.Hardswish()
        self.conv1, self.bn1 = nn.Conv2d(WIDTH, 8, 1), nn.BatchNorm2d(8)
        self.conv_h, self.conv_w = nn.Conv2d(8, WIDTH, 1), nn.Conv2d(8, WIDTH, 1)

    def forward(self, x):
        joined = self.act(self.bn1(self.conv1(torch.cat([self.pool_h(x), self.pool_w(x).mT], 2))))
        down, across = joined.split(list(x.shape[2:]), 2)
        return x * self.conv_h(down).sigmoid() * self.conv_w(across.mT).sigmoid()


class GRN(nn.Module):
    def __init__(self):
        super().__init__()
        self.gamma, self.beta = (nn.Parameter(torch.randn(1, WIDTH, 1, 1)) for _ in range(2))

    def forward(self, x):
        norms = x.norm(dim=(2, 3), keepdim=True)
        return x + self.gamma * x * norms / (norms.mean(1, keepdim=True) + 1e-6) + self.beta


class Strips(nn.Module):
    """Conv1d and GroupNorm along the rows' and the columns' means."""

    def __init__(self, affine):
        super().__init__()
        self.conv, self.norm = nn.Conv1d(WIDTH, WIDTH, 3, 1, 2, 2, groups=4), nn.GroupNorm(3, WIDTH, affine=affine)
        for parameter in self.norm.parameters():
            nn.init.normal_(parameter)

    def forward(self, x):
        return self.norm(x) * self.norm(self.conv(x.mean(3)))[..., None] * self.conv(x.amax(2))[:, :, None]


def strips(g, w, x):
    down = g.run(w["norm"], g.run(w["conv"], g.mean(x, over="width")))
    return g.multiply(g.multiply(g.run(w["norm"], x), down), g.run(w["conv"], g.maximum(x, over="height")))


class SplitAttention(modules.block.AAttn):
    """With the parts of YOLO12 from its authors."""

    def __init__(self):
        super().__init__(WIDTH, 3, area=2)
        del self.qkv
        self.qk, self.v = modules.Conv(WIDTH, 2 * WIDTH, act=False), modules.Conv(WIDTH, WIDTH, act=False)

    def forward(self, x):
        values = self.v(x)
        by_area = (len(x), self.num_heads, self.head_dim, self.area, -1)
        q, k, v = (part.reshape(by_area).permute(0, 3, 1, 4, 2) for part in (*self.qk(x).chunk(2, 1), values))
        mixed = functional.scaled_dot_product_attention(q, k, v).permute(0, 2, 4, 1, 3)
        return self.proj(mixed.reshape(x.shape) + self.pe(values))


class SlimPose(modules.Pose26):
    pass


class PrunedModel(tasks.PoseModel):
    pass


def network(make_layer=nn.Identity, kind=tasks.DetectionModel, head=("Detect", ["nc"])):
    rows = [[-1, 1, "nn.Identity", []], *([-1, 1, "Conv", [WIDTH, 3, stride]] for stride in (4, 2, 1, 1))]
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        config = {"nc": 2, "kpt_shape": [2, 3], "backbone": rows, "head": [[[4], 1, *head]]}
        theirs = kind(config, verbose=False)
        theirs.model[3] = layer = make_layer()
        layer.i, layer.f = 3, -1
        imitate_training(theirs, 3)
    return theirs.eval().requires_grad_(False)


def assert_same(path, theirs):
    x = np.random.default_rng(0).random((2, 3, 48, 56))
    expected = theirs.double()(torch.from_numpy(x))[0].numpy()
    np.testing.assert_allclose(YOLO(path, device="numpy").forward(x), expected, rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(YOLO(path).forward(x), expected, rtol=1e-4, atol=1e-4)


LAYERS = {
    "ECA": lambda: ECA(padding=2, bias=False),
    "dilated ECA": lambda: ECA(padding=4, dilation=2),
    "coordinate attention": CoordAtt,
    "the same with maxima": lambda: CoordAtt(nn.AdaptiveMaxPool2d),
    "GRN": GRN,
    "strips": lambda: Strips(affine=True),
    "strips without weights": lambda: Strips(affine=False),
    "qk and v": SplitAttention,
}


@pytest.mark.parametrize("name", LAYERS)
def test_the_blocks_in_the_docs_and_others_match_torch(tmp_path, name):
    exec("\n".join(re.findall(r"^```python\n(.*?)^```", DOCS, re.DOTALL | re.MULTILINE)), {})
    block("Strips")(strips)
    renamed("SplitAttention", "AAttn")
    torch.save({"model": (theirs := network(LAYERS[name]))}, tmp_path / "best.pt")
    assert_same(tmp_path / "best.pt", theirs)
    assert YOLO(tmp_path / "best.pt").network.stride == 8


def test_the_error_gives_the_line_for_a_renamed_network_and_head(tmp_path):
    theirs = network(kind=tasks.PoseModel, head=("Pose26", ["nc", "kpt_shape"]))
    theirs.__class__, theirs.model[-1].__class__ = PrunedModel, SlimPose
    torch.save({"model": theirs}, path := tmp_path / "best.pt")
    for name, standard in (("PrunedModel", "PoseModel"), ("SlimPose", "Pose26")):
        with pytest.raises(ModelError, match=rf"renamed\('[\w.]+\.{name}', '\w+'\): see docs/blocks\.md"):
            YOLO(path)
        renamed(name, standard)
    assert_same(path, theirs)
    with pytest.raises(ValueError, match="did you mean 'Detect'"):
        renamed("SlimDetect", "Detcet")


def test_a_first_layer_named_silence_opens(tmp_path, monkeypatch):
    silence = type("Silence", (nn.Identity,), {"__module__": modules.block.__name__})
    monkeypatch.setattr(modules.block, "Silence", silence, raising=False)
    (theirs := network()).model[0].__class__ = silence
    torch.save({"model": theirs}, tmp_path / "best.pt")
    assert_same(tmp_path / "best.pt", theirs)


def test_the_last_checkpoint_of_a_distillation_run_gives_its_student(tmp_path):
    wrapper = DistillationModel.__new__(DistillationModel)
    nn.Module.__init__(wrapper)
    wrapper.teacher_model, wrapper.student_model = None, network()
    vars(wrapper).update(_teacher_feats={}, _student_feats={}, _teacher_hooks=[], _student_hooks=[], feats_idx=[])
    torch.save({"model": None, "ema": wrapper, "train_args": {"imgsz": 64}}, tmp_path / "last.pt")
    assert_same(tmp_path / "last.pt", wrapper.student_model)
    assert compare(tmp_path / "last.pt").passed
