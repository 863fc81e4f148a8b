"""torch's own modules, the leaves of the tree. Nearly each becomes one op, once its settings are checked."""

from npyolo.graph.ops import AvgPool, BatchNorm, Conv, ConvTranspose, MaxPool, Op, PixelMax, Upsample
from npyolo.net.builder import GraphBuilder, Recorder
from npyolo.net.scope import Scope
from npyolo_convert.limits import MAX_WINDOW
from npyolo_kernels.activations import KINDS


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
    w.expect("output_size", 1, [1, 1])
    w.expect("return_indices", False)
    return g.op(AvgPool if w.module.kind == "AdaptiveAvgPool2d" else PixelMax, [x], x.channels)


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
    "Conv2d": conv2d,
    "ConvTranspose2d": conv_transpose2d,
    "Linear": linear,
    "BatchNorm2d": batch_norm,
    "SyncBatchNorm": batch_norm,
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
    "Dropout": identity,
    "Dropout2d": identity,
    "Sequential": sequential,
}
