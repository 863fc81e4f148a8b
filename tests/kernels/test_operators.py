"""What the public operators refuse, and their edge cases. Their values are held to torch in tests/against_torch."""

import re

import numpy as np
import pytest

from npyolo_kernels import batch_norm, conv2d, max_pool2d, sigmoid, silu, softmax, upsample_nearest

X, W = np.ones((1, 3, 8, 8)), np.ones((4, 3, 3, 3))


@pytest.mark.parametrize("x", [X[0], X[:, :2], X[None]])
def test_a_wrong_rank_or_channel_count_gives_both_shapes(x):
    with pytest.raises(ValueError, match=f"{re.escape(str(x.shape))}.*{re.escape(str(W.shape))}"):
        conv2d(x, W)


@pytest.mark.parametrize(
    "call, cause",
    [
        (lambda: conv2d(X, W, np.ones(3)), r"bias has shape \(3,\).*\(4, 3, 3, 3\)"),
        (lambda: conv2d(X, W, stride=0), "stride"),
        (lambda: conv2d(X, W, padding=-1), "padding"),
        (lambda: conv2d(X, W, padding="same", stride=2), "stride 1"),
        (lambda: conv2d(X, W, padding_mode="mirror"), "reflect"),
        (lambda: conv2d(X, W, dilation=9), "does not fit"),
        (lambda: conv2d(X, W, device="mps"), "cpu"),
        (lambda: batch_norm(X, np.ones(4), np.ones(4)), r"\(4,\).*\(1, 3, 8, 8\)"),
        (lambda: batch_norm(X, np.ones(3), np.ones(3), training=True), "inference"),
        (lambda: max_pool2d(X[0], 2), r"\(N, C, H, W\).*\(3, 8, 8\)"),
        (lambda: upsample_nearest(X), "size or scale_factor"),
        (lambda: upsample_nearest(X, scale_factor=0.01), "nothing"),
        (lambda: softmax(X, 4), "no axis 4"),
    ],
)
def test_a_bad_argument_is_named(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


@pytest.mark.parametrize("device", ["cpu", "numpy"])
def test_empty_batches_and_single_numbers(device):
    assert conv2d(X[:0], W, device=device).shape == (0, 4, 6, 6)
    assert silu(np.ones((2, 0)), device=device).shape == softmax(np.ones((2, 0)), device=device).shape == (2, 0)
    assert sigmoid(0, device=device) == 0.5


def test_only_the_reference_keeps_float64():
    assert conv2d(X, W, device="numpy").dtype == np.float64
    assert conv2d(X, W).dtype == np.float32
