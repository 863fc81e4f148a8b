"""Small ragged steps, and the check of a backend's work on them against their meaning."""

import numpy as np

from npyolo_kernels import steps
from npyolo_kernels.activations import KINDS, Activation
from npyolo_kernels.steps import Filter, Picture, Planes, View
from tests.kernels.meaning import Meaning

SILU = Activation("silu")


class Arena:
    """Hands out views with unused floats between their pixels and rows, where a stray write shows."""

    def __init__(self):
        self.floats = 0

    def view(self, height, width, channels, gap=4, row_gap=4):
        pixel = channels + gap
        view = View(4 * (self.floats + gap), height, width, channels, pixel, width * pixel + row_gap)
        self.floats += (gap + height * view.row + 7) // 4 * 4
        return view


def random_filter(*shape):
    rng = np.random.default_rng(shape)
    weight = rng.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype(np.float32)
    bias = rng.normal(size=shape[0]).astype(np.float32)
    return Filter(shape, lambda: (weight, bias))


def convolution(arena, size, into, out, kernel=(3, 3), stride=(1, 1), dilation=(1, 1), gap=4, src=None, fused=False):
    padding = tuple(d * (k - 1) // 2 for k, d in zip(kernel, dilation, strict=True))
    height, width = (-(-side // step) for side, step in zip(size, stride, strict=True))
    return steps.Convolve(
        src or arena.view(*size, into, gap),
        arena.view(height, width, out, gap),
        random_filter(out, into, *kernel),
        stride,
        padding,
        dilation,
        SILU,
        addend=arena.view(height // 2, width // 3, out, gap) if fused else None,
        residual=arena.view(height, width, out, gap) if fused else None,
    )


def copy(kind):
    return lambda a: steps.Copy(a.view(2, 3, 5), a.view(2, 3, 5), Activation(kind, 0.1), a.view(2, 3, 5, gap=1))


# Slot 0 holds the arena's first values, 1 floats, 2 bytes and 3 a threshold. Slot 4 takes the arena's last values.
PLANES, PICTURE = Planes(1, 5, 4, 3, plane=23, offset=2), Picture(2, 5, 4, 3)
CASES = {
    "conv fused": lambda a: convolution(a, (4, 3), 8, 12, fused=True),
    "conv odd channels": lambda a: convolution(a, (2, 6), 5, 7, (2, 1), gap=1, fused=True),
    "conv strided and dilated": lambda a: convolution(a, (5, 6), 4, 6, (3, 2), (2, 3), (2, 1)),
    "conv of planes": lambda a: convolution(a, (5, 4), 3, 5, stride=(2, 2), src=PLANES),
    "conv of bytes": lambda a: convolution(a, (5, 4), 3, 4, stride=(2, 2), src=PICTURE),
    "load planes": lambda a: steps.Load(PLANES, a.view(5, 4, 3)),
    "load bytes": lambda a: steps.Load(PICTURE, a.view(5, 4, 3)),
    "depthwise": lambda a: steps.Depthwise(
        a.view(5, 4, 3), a.view(3, 4, 3), random_filter(3, 1, 3, 2), (2, 1), (1, 2), (1, 2), SILU, a.view(3, 4, 3)
    ),
    "pool": lambda a: steps.Pool(a.view(4, 7, 5), a.view(4, 7, 5), (5, 5), padding=(2, 2)),
    "pool strided": lambda a: steps.Pool(a.view(7, 5, 3), a.view(3, 2, 3), (3, 2), (2, 3), (1, 0), (2, 1)),
    "mean": lambda a: steps.Mean(a.view(3, 5, 7), a.view(1, 1, 7)),
    "upsample": lambda a: steps.Copy(a.view(2, 3, 3), a.view(5, 6, 3)),
    **{kind: copy(kind) for kind in KINDS},
    "multiply by channel": lambda a: steps.Multiply(a.view(3, 4, 5), a.view(3, 4, 5), a.view(1, 1, 5)),
    "multiply by pixel": lambda a: steps.Multiply(a.view(3, 1, 5), a.view(3, 4, 5), a.view(3, 4, 1)),
    "largest": lambda a: steps.Largest(a.view(3, 4, 5), a.view(3, 4, 1)),
    "shuffle": lambda a: steps.Shuffle(a.view(2, 3, 6), a.view(2, 3, 6), 3),
    "softmax": lambda a: steps.Softmax(a.view(3, 9, 5), a.view(3, 9, 5)),
    "attend": lambda a: steps.Attend(a.view(3, 3, 22, row_gap=0), a.view(3, 3, 10, row_gap=0), 2, 3, 0.6),
    "attend long": lambda a: steps.Attend(a.view(6, 11, 5, row_gap=0), a.view(6, 11, 1, row_gap=0), 1, 2, 9.0),
    "attend wide": lambda a: steps.Attend(a.view(1, 2, 138, row_gap=0), a.view(1, 2, 134, row_gap=0), 2, 1, 1.0),
    "mark": lambda a: steps.Mark(a.view(4, 5, 3), a.view(4, 5, 1), slot=3),
}


def framed(make):
    """The step between one that fills the whole arena and one that reads it all back, and the arena's size."""
    arena = Arena()
    step = make(arena)
    whole = View.dense(0, 1, arena.floats, 1)
    source, result = (Planes(slot, 1, arena.floats, 1, arena.floats) for slot in (0, 4))
    return [steps.Load(source, whole), step, steps.Store(whole, result)], arena.floats


def random_inputs(floats, batch=2):
    rng = np.random.default_rng(0)
    arena, planes = (rng.normal(-0.5, 2, (batch, count)).astype(np.float32) for count in (floats, 80))
    return [arena, planes, rng.integers(0, 256, (batch, 5, 4, 3), np.uint8), rng.random((batch, 1), np.float32)]


def outcome(backend, listed, floats, inputs):
    result = np.empty_like(inputs[0])
    backend.prepare(listed, 4 * floats).run(inputs, [result])
    return result


def check(backend, listed, floats, inputs):
    """The whole arena must end as the meaning says, so nothing but dst may change."""
    ours, expected = (outcome(one, listed, floats, inputs) for one in (backend, Meaning()))
    np.testing.assert_allclose(ours, expected, rtol=2e-5, atol=2e-5)
    assert not np.array_equal(expected, inputs[0], equal_nan=True)
    return ours
