import numpy as np
import pytest

from npyolo import YOLO
from npyolo.net import DFL, SPP, SPPF, C2f, Concat, Conv, Detect, autopad, dist2bbox, make_anchors, nms
from tests.net.trees import noise, write

devices = pytest.mark.parametrize("device", ["numpy", "cpu"])


@devices
def test_three_pools_of_5_equal_pools_of_5_9_and_13(device):
    chained = SPPF(16, 12, 5, device=device)
    side_by_side = SPP(16, 12, (5, 9, 13), device=device, seed=1).load_state_dict(chained.state_dict())
    x = noise(2, 16, 17, 15) - 2
    np.testing.assert_array_equal(chained(x), side_by_side(x))


def test_a_block_takes_torchs_eval_and_forward():
    block, x = Conv(3, 4, device="numpy"), noise(1, 3, 2, 2)
    np.testing.assert_array_equal(block.eval().forward(x), block(x))


@devices
def test_folded_batch_norm_equals_unfolded(device):
    state = {key: noise(*array.shape, seed=len(key)) + 0.1 for key, array in Conv(5, 7, 3).state_dict().items()}
    state = {key: array.astype(np.float64) for key, array in state.items()}
    gain = state["bn.weight"] / np.sqrt(state["bn.running_var"] + 1e-5)
    folded = {
        "conv.weight": state["conv.weight"] * gain[:, None, None, None],
        "conv.bias": state["bn.bias"] - gain * state["bn.running_mean"],
    }
    x = noise(1, 5, 9, 8) - 0.5
    expected = Conv(5, 7, 3, device="numpy").load_state_dict(state)(x.astype(np.float64))
    for weights in (state, folded):
        found = Conv(5, 7, 3, device=device).load_state_dict(weights)(x)
        assert np.abs(found - expected).max() <= 2e-5 * np.abs(expected).max()


@devices
def test_each_layer_of_a_model_gives_its_traced_map(tmp_path, device):
    model, x = YOLO(write(tmp_path), device=device), noise(2, 3, 32, 24)
    maps = {-1: x} | model.trace(x)
    for layer in model.network.layers:
        inputs = [maps[source] for source in layer.sources]
        found = model.layers[layer.index](inputs if len(inputs) > 1 else inputs[0])
        pairs = [(found, maps[layer.index])] if layer.index in maps else zip(found, model.forward(x), strict=True)
        for ours, expected in pairs:
            assert np.abs(ours - expected).max() <= 2e-5 * np.abs(expected).max()


def test_detect_takes_both_spellings_and_a_stride():
    maps = [noise(1, 8, 4, 6), noise(1, 16, 2, 3)]
    head = Detect(2, ch=(8, 16), device="numpy")
    before = head(maps)
    np.testing.assert_array_equal(Detect(2, [8, 16], device="numpy")(maps), before)
    assert [m.shape for m in head(maps, raw=True)] == [(1, 66, 4, 6), (1, 66, 2, 3)]
    head.stride = head.stride * 2
    np.testing.assert_array_equal(head(maps)[:, :4], before[:, :4] * 2)


def test_a_state_dict_is_a_copy_both_ways():
    block, x = C2f(4, 4, device="numpy"), noise(1, 4, 3, 3)
    state = block.state_dict()
    before = block.load_state_dict(state)(x)
    for array in (*state.values(), *block.state_dict().values()):
        array[...] = 7
    np.testing.assert_array_equal(block(x), before)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Conv(3, 8)(noise(1, 4, 5, 5)), r"takes \(N, 3, H, W\), but got \(1, 4, 5, 5\)"),
        (lambda: Conv(3, 8)(noise(3, 3, 5)), r"but got \(3, 3, 5\)"),
        (lambda: Conv(3, 8)(noise(0, 3, 5, 5)), "not empty"),
        (lambda: Conv(3, 8, 5, p=0)(noise(1, 3, 2, 2)), "smaller than its window"),
        (lambda: Conv(3, 0), "c2 must be"),
        (lambda: Conv(3, 8, g=2), "2 groups"),
        (lambda: Conv(3, 8, act="Softsign"), "activation must be"),
        (lambda: Conv(3, 8, device="mps"), "mps"),
        (lambda: C2f(20000, 20000), "parameters"),
        (lambda: Conv(3, 8).load_state_dict(Conv(4, 8).state_dict()), r"conv.weight has the shape \(8, 4, 1, 1\)"),
        (lambda: SPP(8, 8, 5), "must list the pools' sizes"),
        (lambda: SPPF(8, 8, 4), "must be odd"),
        (lambda: Detect(80), "ch must be"),
        (lambda: Detect(1, ch=[8, 8])([noise(1, 8, 4, 4)]), r"takes \(N, 8, H, W\), \(N, 8, H, W\)"),
        (lambda: Concat(2), "its d is 2"),
        (lambda: Concat()([noise(1, 2, 4, 4), noise(1, 2, 4, 5)]), "differ only in C"),
        (lambda: DFL(16)(noise(1, 60, 5)), r"\(N, 64, anchors\), but got \(1, 60, 5\)"),
    ],
)
def test_a_wrong_call_says_what_was_expected(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


def test_autopad_keeps_the_size_under_dilation():
    assert [autopad(3), autopad(3, d=2), autopad((1, 5), d=3), autopad(3, 0, 2)] == [1, 2, [0, 6], 0]
    assert Conv(2, 2, (3, 5), d=3, device="numpy")(noise(1, 2, 7, 9)).shape == (1, 2, 7, 9)


def test_from_anchors_to_kept_boxes():
    points, strides = make_anchors([(1, 2), (1, 1)], [8, 16])
    boxes = dist2bbox(np.full((3, 4), 1.0, np.float32), points, xywh=False) * strides
    assert boxes.tolist() == [[-4, -4, 12, 12], [4, -4, 20, 12], [-8, -8, 24, 24]]
    prediction = np.vstack([dist2bbox(np.ones((3, 4)), points).T * strides.T, [0.5, 0.75, 0.25]])
    assert nms(prediction[None], conf=0.1, iou=0.3)[0].tolist() == [[4, -4, 20, 12, 0.75, 0], [-8, -8, 24, 24, 0.25, 0]]
