"""torch's own modules, the leaves of the tree. Each becomes at most one op, once its settings are checked."""

from npyolo.net.builder import GraphBuilder, Recorder
from npyolo.net.graph import Activate, AvgPool, BatchNorm, Conv, ConvTranspose, MaxPool, Op, Upsample
from npyolo.net.scope import Scope
from npyolo_kernels.steps import Activation


def conv2d(g: GraphBuilder, w: Scope, x: Op) -> Op:
    w.expect("padding_mode", "zeros")
    groups = w.count("groups")
    if x.channels % groups:
        raise w.error(f"its {groups} groups do not divide the {x.channels} channels that it gets")
    weight = w.array("weight", None, x.channels // groups, *w.pair("kernel_size"))
    channels = len(weight)
    if channels % groups:
        raise w.error(f"its {groups} groups do not divide its {channels} filters")
    depthwise = groups == channels == x.channels
    g.spend(weight, modules=0 if depthwise else groups - 1)  # Other groups are one convolution each.
    geometry = w.pair("stride"), w.pair("padding", least=0), w.pair("dilation")
    return Conv(g.name(), (x,), channels, weight, w.optional_array("bias", channels), *geometry, groups)


def conv_transpose2d(g: GraphBuilder, w: Scope, x: Op) -> Op:
    size = w.pair("kernel_size")
    w.expect("stride", list(size))
    w.expect("padding", [0, 0])
    w.expect("output_padding", [0, 0])
    w.expect("dilation", [1, 1])
    w.expect("groups", 1)
    weight = w.array("weight", x.channels, None, *size)
    g.spend(weight, modules=size[0] * size[1])
    return ConvTranspose(g.name(), (x,), weight.shape[1], weight, w.optional_array("bias", weight.shape[1]))


def linear(g: GraphBuilder, w: Scope, x: Op) -> Op:
    """On a map of one pixel, a fully connected layer is a 1x1 convolution."""
    if not isinstance(x, AvgPool):
        raise w.error("npyolo runs a Linear layer only on a classifier's pooled features")
    weight = w.array("weight", None, x.channels)
    g.spend(weight)
    return Conv(g.name(), (x,), len(weight), weight[:, :, None, None], w.optional_array("bias", len(weight)))


def batch_norm(g: GraphBuilder, w: Scope, x: Op) -> Op:
    weight, bias, mean, var = (w.array(name, x.channels) for name in ("weight", "bias", "running_mean", "running_var"))
    g.spend(weight, bias, mean, var)
    eps = w.number("eps")
    if not float(var.min()) + eps > 1e-30:
        raise w.error(f"its running_var plus eps must be positive, but is {float(var.min()) + eps:g}")
    return BatchNorm(g.name(), (x,), x.channels, weight, bias, mean, var, eps)


def max_pool(g: GraphBuilder, w: Scope, x: Op) -> Op:
    w.expect("dilation", 1, [1, 1])
    w.expect("ceil_mode", False)
    w.expect("return_indices", False)
    size, padding = w.pair("kernel_size"), w.pair("padding", least=0)
    if 2 * padding[0] > size[0] or 2 * padding[1] > size[1]:
        raise w.error(f"its padding {padding} is more than half of its window {size}")
    return MaxPool(g.name(), (x,), x.channels, size, w.pair("stride"), padding)


def avg_pool(g: GraphBuilder, w: Scope, x: Op) -> Op:
    w.expect("output_size", 1, [1, 1])
    return AvgPool(g.name(), (x,), x.channels)


def upsample(g: GraphBuilder, w: Scope, x: Op) -> Op:
    w.expect("mode", "nearest")
    w.expect("size", None)
    down, across = w.pair("scale_factor")
    if down != across:
        raise w.error(f"its scale_factor is {down} by {across}, but npyolo runs only the same for both axes")
    return Upsample(g.name(), (x,), x.channels, down)


def activation(function: Activation) -> Recorder:
    return lambda g, w, x: Activate(g.name(), (x,), x.channels, function)


def leaky_relu(g: GraphBuilder, w: Scope, x: Op) -> Op:
    return Activate(g.name(), (x,), x.channels, Activation("leaky_relu", w.number("negative_slope")))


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
    "AdaptiveAvgPool2d": avg_pool,
    "Upsample": upsample,
    "SiLU": activation(Activation("silu")),
    "Sigmoid": activation(Activation("sigmoid")),
    "ReLU": activation(Activation("relu")),
    "Hardswish": activation(Activation("hardswish")),
    "LeakyReLU": leaky_relu,
    "Identity": identity,
    "Dropout": identity,
    "Sequential": sequential,
}
