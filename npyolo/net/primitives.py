"""torch's own modules, the leaves of the tree. Nearly each becomes one op, once its settings are checked."""

import numpy as np

from npyolo.arrays import Array
from npyolo.graph.ops import AvgPool, BatchNorm, Conv, ConvTranspose, MaxPool, Op, PixelMax, Python, Upsample
from npyolo.net.builder import GraphBuilder, Recorder
from npyolo.net.scope import Scope
from npyolo_convert.limits import MAX_WINDOW
from npyolo_kernels.activations import KINDS
from npyolo_kernels.steps import output_size


def conv2d(g: GraphBuilder, w: Scope, x: Op) -> Op:
    w.expect("padding_mode", "zeros")
    groups = w.count("groups")
    if x.channels % groups:
        raise w.error(f"its {groups} groups do not divide the {x.channels} channels that it gets")
    weight = w.array("weight", None, x.channels // groups, *w.pair("kernel_size"))
    channels = len(weight)
    depthwise = groups == channels == x.channels
    g.spend(weight, modules=0 if depthwise else groups - 1)  # Other groups are one convolution each.
    geometry = w.pair("stride"), w.pair("padding", least=0), w.pair("dilation")
    return g.op(Conv, [x], channels, weight, w.optional_array("bias", channels), *geometry, groups)


def conv1d(g: GraphBuilder, w: Scope, x: Op) -> Op:
    """Along a map of one row or one column. On a map of one pixel, a filter of one channel runs along the channels."""
    w.expect("padding_mode", "zeros")
    size, stride, dilation = (w.pair(name)[0] for name in ("kernel_size", "stride", "dilation"))
    padding = w.pair("padding", least=0)[0]
    (height, width), groups = g.size(x), w.count("groups")
    if min(height, width) > 1:
        raise w.error("npyolo runs it only on a map of one row, column or pixel: for any other, use g.call")
    weight = w.array("weight", None, None, size)
    bias = w.optional_array("bias", len(weight))
    if height == width and weight.shape[:2] == (1, 1) and groups == 1:  # As in ECA. It is a 1x1 filter with one band.
        outputs = max(output_size(x.channels, size, stride, padding, dilation), 0)
        g.spend(np.broadcast_to(0, (outputs, x.channels)))
        band, rows = np.zeros((outputs, x.channels + 2 * padding), weight.dtype), np.arange(outputs)[:, None]
        band[rows, stride * rows + dilation * np.arange(size)] = weight[0]
        band = band[:, padding : padding + x.channels, None, None]
        return g.op(Conv, [x], outputs, band, None if bias is None else bias.repeat(outputs))
    g.spend(weight, modules=0 if groups == len(weight) == x.channels else groups - 1)
    geometry = [(stride, 1), (padding, 0), (dilation, 1)]
    if width > 1:
        return g.op(Conv, [x], len(weight), weight[:, :, None], bias, *(pair[::-1] for pair in geometry), groups)
    return g.op(Conv, [x], len(weight), weight[..., None], bias, *geometry, groups)


def conv_transpose2d(g: GraphBuilder, w: Scope, x: Op) -> Op:
    size = w.pair("kernel_size")
    w.expect("stride", list(size))
    w.expect("padding", [0, 0])
    w.expect("output_padding", [0, 0])
    w.expect("dilation", [1, 1])
    w.expect("groups", 1)
    weight = w.array("weight", x.channels, None, *size)
    g.spend(weight, modules=size[0] * size[1])
    return g.op(ConvTranspose, [x], weight.shape[1], weight, w.optional_array("bias", weight.shape[1]))


def linear(g: GraphBuilder, w: Scope, x: Op) -> Op:
    """On a map of one pixel, a fully connected layer is a 1x1 convolution."""
    weight = w.array("weight", None, pooled(g, w, x).channels)
    g.spend(weight)
    return g.op(Conv, [x], len(weight), weight[:, :, None, None], w.optional_array("bias", len(weight)))


def pooled(g: GraphBuilder, w: Scope, x: Op) -> Op:
    if g.size(x) != (1, 1):
        raise w.error("npyolo runs it only on pooled features, which have one pixel")
    return x


def batch_norm(g: GraphBuilder, w: Scope, x: Op) -> Op:
    weight, bias, mean, var = (w.array(name, x.channels) for name in ("weight", "bias", "running_mean", "running_var"))
    g.spend(weight, bias, mean, var)
    return g.op(BatchNorm, [x], x.channels, weight, bias, mean, var, w.number("eps"))


def group_norm(g: GraphBuilder, w: Scope, x: Op) -> Op:
    """Its statistics are those of each picture, so it cannot be folded. No kernel computes them, and NumPy does."""
    groups, eps = w.count("num_groups"), w.number("eps")
    if x.channels % groups:
        raise w.error(f"its {groups} groups do not divide the {x.channels} channels that it gets")
    weight, bias = (w.optional_array(name, x.channels) for name in ("weight", "bias"))

    def normalise(x: Array) -> Array:
        rows = x.reshape(groups, -1)
        with np.errstate(all="ignore"):
            rows -= rows.mean(1, keepdims=True)
            rows /= np.sqrt(np.square(rows).mean(1, keepdims=True) + eps)
            x *= 1 if weight is None else weight.astype(x.dtype)[:, None, None]
            x += 0 if bias is None else bias.astype(x.dtype)[:, None, None]
        return x

    return g.op(Python, [x], x.channels, normalise)


def max_pool(g: GraphBuilder, w: Scope, x: Op) -> Op:
    w.expect("dilation", 1, [1, 1])
    w.expect("ceil_mode", False)
    w.expect("return_indices", False)
    size, padding = w.pair("kernel_size"), w.pair("padding", least=0)
    return g.op(MaxPool, [x], x.channels, size, w.pair("stride"), padding)


def avg_pool(g: GraphBuilder, w: Scope, x: Op) -> Op:
    w.expect("ceil_mode", False)
    w.expect("divisor_override", None)
    if any(padding := w.pair("padding", least=0)):
        w.expect("count_include_pad", True)
    return g.avg_pool(x, w.pair("kernel_size"), w.pair("stride"), padding)


def global_pool(g: GraphBuilder, w: Scope, x: Op) -> Op:
    """Of each whole channel, row or column."""
    w.expect("output_size", 1, [1, 1], [None, 1], [1, None])
    w.expect("return_indices", False)
    size, is_mean = w.module.attrs.get("output_size"), w.kind == "AdaptiveAvgPool2d"
    if size in ([None, 1], [1, None]):
        return g.along(np.mean if is_mean else np.max, x, "height" if size == [1, None] else "width")
    return g.op(AvgPool if is_mean else PixelMax, [x], x.channels)


def zero_pad(g: GraphBuilder, w: Scope, x: Op) -> Op:
    if len(sides := w.counts("padding", 0, MAX_WINDOW)) != 4:
        raise w.error(f"its padding has {len(sides)} sides, not 4")
    return g.pad(x, *sides)


def channel_shuffle(g: GraphBuilder, w: Scope, x: Op) -> Op:
    return g.shuffle(x, w.count("groups"))


def upsample(g: GraphBuilder, w: Scope, x: Op) -> Op:
    w.expect("mode", "nearest")
    w.expect("size", None)
    down, across = w.pair("scale_factor")
    if down != across:
        raise w.error(f"its scale_factor is {down} by {across}, but npyolo runs only the same for both axes")
    return g.op(Upsample, [x], x.channels, down)


def activation(name: str) -> Recorder:
    setting = KINDS[name].setting

    def record(g: GraphBuilder, w: Scope, x: Op) -> Op:
        w.expect("approximate", "none")  # GELU's
        return g.activate(x, name, w.number(setting) if setting else 0, suffix="")

    return record


def prelu(g: GraphBuilder, w: Scope, x: Op) -> Op:
    """With a slope for each channel, it is a blend of x and its ReLU."""
    slopes = w.values("weight")
    if len(slopes) == 1:
        return g.activate(x, "prelu", slopes[0], suffix="")
    return g.weighted_sum([x, g.activate(x, "relu")], [slopes, 1 - slopes])


def identity(g: GraphBuilder, w: Scope, x: Op) -> Op:
    return x


def sequential(g: GraphBuilder, w: Scope, x: Op) -> Op:
    for unit in w:
        x = g.run(unit, x)
    return x


PRIMITIVES: dict[str, Recorder] = {
    "Conv1d": conv1d,
    "Conv2d": conv2d,
    "ConvTranspose2d": conv_transpose2d,
    "Linear": linear,
    "BatchNorm2d": batch_norm,
    "SyncBatchNorm": batch_norm,
    "GroupNorm": group_norm,
    "MaxPool2d": max_pool,
    "AvgPool2d": avg_pool,
    "AdaptiveAvgPool2d": global_pool,
    "AdaptiveMaxPool2d": global_pool,
    "ZeroPad2d": zero_pad,
    "ChannelShuffle": channel_shuffle,
    "Flatten": pooled,
    "Upsample": upsample,
    **{kind.module: activation(name) for name, kind in KINDS.items()},
    "PReLU": prelu,
    "Identity": identity,
    "Silence": identity,  # The first layer of the published YOLOv9e.
    "Dropout": identity,
    "Dropout2d": identity,
    "Sequential": sequential,
}
