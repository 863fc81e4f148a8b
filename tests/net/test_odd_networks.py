"""Whatever the builder accepts, the kernels must run, however unlike YOLOv8 it is."""

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from npyolo import YOLO
from npyolo.net import makers
from npyolo.net.config import from_yaml
from npyolo_convert import save
from tests.net.trees import noise, part, write

channels = st.sampled_from([8, 16, 24])
kernels = st.sampled_from([1, 3, 5, [1, 3], [7, 1]])
shares = st.sampled_from([0.3, 0.5, 0.9])

# None of these changes a map's size, so any of them may follow any other.
BLOCKS = st.one_of(
    st.tuples(st.just("Conv"), st.tuples(channels, kernels, st.just(1), st.none(), st.sampled_from([1, 2, 8]))),
    st.tuples(st.just("DWConv"), st.tuples(channels, kernels, st.just(1), st.integers(1, 3), st.booleans())),
    st.tuples(st.sampled_from(["C2f", "C2", "C3"]), st.tuples(channels, st.booleans(), st.just(1), shares)),
    st.tuples(st.sampled_from(["Bottleneck", "GhostConv", "C3Ghost", "SPP", "SPPF", "C2PSA"]), st.tuples(channels)),
    st.tuples(st.just("nn.MaxPool2d"), st.just((3, 1, 1))),
    st.tuples(st.just("nn.Identity"), st.just(())),
)


@st.composite
def configs(draw):
    rows = [[-1, 1, "Conv", [8, *draw(st.sampled_from([(3, 8), (8, 8, 0), (12, 8, 2)]))]]]

    def earlier():
        return st.integers(max(len(rows) - 3, 0), len(rows) - 1)

    for _ in range(draw(st.integers(1, 6))):
        match draw(st.sampled_from(["block", "block", "concat", "detour"])):
            case "block":
                kind, args = draw(BLOCKS)
                rows.append([draw(earlier()), 1, kind, list(args)])
            case "concat":
                rows.append([draw(st.lists(earlier(), min_size=1, max_size=3)), 1, "Concat", [1]])
            case "detour":
                factor = draw(st.sampled_from([2, 4]))
                detour = [[-1, 1, "nn.MaxPool2d", [factor]], [-1, 1, "nn.Upsample", [None, factor, "nearest"]]]
                rows.append([-1, 1, "nn.Identity", []])
                rows += [*detour, [[-1, -3], 1, "Concat", [1]], [-1, 1, "nn.Identity", []], [-1, 1, "Conv", [8]]]
    head = [draw(st.lists(earlier(), min_size=1, max_size=2)), 1, "Detect", [draw(st.integers(1, 5))]]
    return {"ch": draw(st.integers(1, 6)), "reg_max": draw(st.integers(1, 5)), "backbone": rows, "head": [head]}


@settings(max_examples=60)
@given(configs(), st.integers(1, 3), st.integers(1, 3))
def test_the_kernels_agree_with_the_reference_on_any_network(tmp_path, config, rows, columns):
    path = write(tmp_path, yaml.safe_dump(config))
    x = noise(2, config["ch"], 32 * rows, 32 * columns)
    expected = YOLO(path, device="numpy").forward(x.astype(np.float64), raw=True)
    for ours, theirs in zip(YOLO(path, threads=1).forward(x, raw=True), expected, strict=True):
        assert np.abs(ours - theirs).max() <= 2e-4 * np.abs(theirs).max()


def test_branches_that_agree_in_size_only_where_the_builder_looks_cannot_overrun_the_output(tmp_path):
    checkpoint = from_yaml(write(tmp_path, "backbone: [[-1, 1, Conv, [8, 3, 8]]]\nhead: [[-1, 1, Detect, [2]]]"))
    boxes = part(checkpoint.network, "model.1.cv2")
    # 80 and 240 rows come back as they were, but 560 become 640.
    detour = [makers.max_pool(10), makers.max_pool(7), makers.upsample(None, 8), makers.upsample(None, 10)]
    boxes.children["0"] = makers.sequential([*detour, boxes.children["0"]])
    save(checkpoint, tmp_path / "odd.npz")
    with pytest.raises(ValueError, match="not the size of its level's other maps"):
        YOLO(tmp_path / "odd.npz").forward(np.zeros((1, 3, 8 * 560, 640), np.float32))
