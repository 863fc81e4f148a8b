"""What each step means, in plain float64 NumPy: a backend that the real ones are held to."""

from types import SimpleNamespace

import numpy as np
from numpy.lib.stride_tricks import as_strided

from npyolo_kernels import reference, steps


def window(where, arena, items):
    """The (height, width, channels) array that a View, Planes or Picture stands for."""
    shape = where.height, where.width, where.channels
    if isinstance(where, steps.Picture):
        return items[where.slot][..., ::-1].astype(np.float32) / np.float32(255)
    if isinstance(where, steps.View):
        flat = arena.view(np.uint8)[where.offset : where.end].view(where.dtype)
        strides = where.row, where.pixel, 1
    else:
        flat, strides = items[where.slot].reshape(-1)[where.offset :], (where.width, 1, where.plane)
    assert where.offset >= 0 and np.dot(np.subtract(shape, 1), strides) < flat.size, "out of bounds"
    return as_strided(flat, shape, np.multiply(strides, flat.itemsize))


def nearest(x, dst):
    return x[np.arange(dst.height) * x.shape[0] // dst.height][:, np.arange(dst.width) * x.shape[1] // dst.width]


def taps(x, step, size, fill):
    """For each position in the window, the (height, width, channels) values that it sees."""
    (sy, sx), (py, px), (dy, dx), dst = step.stride, step.padding, step.dilation, step.dst
    room = (py, dst.height * sy + size[0] * dy), (px, dst.width * sx + size[1] * dx), (0, 0)
    padded = np.pad(x, room, constant_values=fill)
    for i, j in np.ndindex(*size):
        yield i, j, padded[i * dy :: sy, j * dx :: sx][: dst.height, : dst.width]


def levels(x, grid):
    return np.rint(x / grid.step) + grid.zero


def result(step, read, items):
    x, dst = read(step.src), step.dst
    match step:
        case steps.Store() if step.bins > 1:
            x = reference.softmax(x.reshape(*x.shape[:2], -1, step.bins), -1) @ np.arange(step.bins)
        case steps.Convolve() | steps.Depthwise():
            weight, bias = step.filter.load()
            if step.filter.scale is not None:
                x = levels(x, step.src.grid).clip(0, 255) - step.src.grid.zero
                weight = weight * step.filter.scale.astype(np.float64)[:, None, None, None]
            rule = "yxc,oc->yxo" if isinstance(step, steps.Convolve) else "yxc,ci->yxc"
            x = bias + sum(
                np.einsum(rule, seen, weight[..., i, j]) for i, j, seen in taps(x, step, weight.shape[2:], 0)
            )
        case steps.Pool():
            x = np.max([seen for _, _, seen in taps(x, step, step.size, -np.inf)], axis=0)
        case steps.Mean():
            x = x.mean((0, 1), keepdims=True)
        case steps.Copy():
            x = nearest(x, dst)
        case steps.Multiply():
            x = x * read(step.factor)
        case steps.Largest():
            x = x.max(2, keepdims=True)
        case steps.Shuffle():
            x = x[..., np.arange(dst.channels).reshape(step.groups, -1).T.ravel()]
        case steps.Softmax():
            x = reference.softmax(x, 1)
        case steps.Attend():
            heads = x.reshape(dst.height * dst.width, step.heads, -1).transpose(1, 0, 2)
            q, k, v = np.split(heads, [step.key_dim, 2 * step.key_dim], axis=2)
            x = reference.softmax(step.scale * q @ k.transpose(0, 2, 1), -1) @ v
            x = x.transpose(1, 0, 2).reshape(dst.height, dst.width, -1)
        case steps.Spread():
            large = x.repeat(step.scale[0], 0).repeat(step.scale[1], 1)
            window_of = SimpleNamespace(stride=step.stride, padding=step.padding, dilation=(1, 1), dst=dst)
            x = np.any([seen for _, _, seen in taps(large, window_of, step.size, 0)], axis=0)
            x = x | (read(step.also) != 0) if step.also else x
        case steps.Mark():
            x = ~(x < items[step.slot].item()).all(2, keepdims=True)
    if getattr(step, "addend", None):
        x = x + nearest(read(step.addend), dst)
    if hasattr(step, "activation"):
        x = reference.activate(x.transpose(2, 0, 1)[None], step.activation)[0].transpose(1, 2, 0)
    return x + read(step.residual) if getattr(step, "residual", None) else x


def perform(step, arena, items):
    """Do one step on an arena and one picture's outside arrays. Returns its result before any rounding."""

    def read(where):
        x = window(where, arena, items).astype(np.float64)
        return (x - where.grid.zero) * where.grid.step if isinstance(where, steps.View) and where.grid else x

    with np.errstate(all="ignore"):
        value = exact = result(step, read, items)
        if step.dst.grid:
            wanted = levels(value, step.dst.grid)
            value = wanted.clip(0, 255)
            if clips := step.clips:
                counts = items[clips.slot]
                counts[clips.index] += (value != wanted).sum()
                counts[0] |= counts[clips.index] > clips.most or not (abs(value - wanted) <= clips.furthest).all()
        window(step.dst, arena, items)[...] = value
    return exact


class Meaning:
    """A `steps.Backend` whose arena starts as NaN, so that reading what nobody wrote shows."""

    def __init__(self, listed=(), arena=0):
        self.listed, self.arena = listed, arena

    def prepare(self, listed, arena):
        return Meaning(listed, arena)

    def run(self, inputs, outputs):
        for items in zip(*inputs, *outputs, strict=True):
            arena = np.full(self.arena, 255, np.uint8)
            for step in self.listed:
                perform(step, arena, items)
