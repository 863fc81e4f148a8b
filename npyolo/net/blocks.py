"""The blocks that YOLO is made of, each written once.

A block is a function of a graph builder `g`, its module `w` and an input map `x`. `g.run(w["cv1"], x)`
passes x through the part named cv1 and returns the result. No size appears here: the weights know them.
"""

from collections.abc import Callable, Sequence

from npyolo.graph.ops import Attention, Conv, Op
from npyolo.net.builder import ANYWHERE, GraphBuilder, Recorder
from npyolo.net.primitives import PRIMITIVES
from npyolo.net.scope import Scope
from npyolo_convert.limits import MAX_REPEATS

BLOCKS = dict(PRIMITIVES)


def block(*kinds: str, several: bool = False) -> Callable[[Recorder], Recorder]:
    """Make a function the meaning of the modules with these class names. With `several`, it gets a list of maps.

    The names in this file mean Ultralytics' own classes. A user's name means that class wherever it was defined.
    """
    if not kinds or not all(isinstance(kind, str) for kind in kinds):
        raise TypeError('@block needs the name of the class, as in @block("SE")')

    def register(recorder: Recorder) -> Recorder:
        recorder.several = several  # type: ignore[attr-defined]
        elsewhere = [] if recorder.__module__ == __name__ else [ANYWHERE + kind for kind in kinds]
        BLOCKS.update(dict.fromkeys([*kinds, *elsewhere], recorder))
        return recorder

    return register


# YOLOv8


@block("Conv", "DWConv")
def conv(g: GraphBuilder, w: Scope, x: Op) -> Op:
    """Convolve, normalise, activate. A fused checkpoint has folded the second step into the first, as a bias."""
    y = g.run(w["conv"], x)
    fused = "bn" not in w and isinstance(y, Conv) and y.bias is not None
    if not fused:
        y = g.run(w["bn"], y)
    return g.run(w["act"], y)


@block("Bottleneck", "RepBottleneck")
def bottleneck(g: GraphBuilder, w: Scope, x: Op) -> Op:
    """Two convolutions. With the shortcut, they only have to learn a correction to x."""
    y = g.run(w["cv2"], g.run(w["cv1"], x))
    return g.add(x, y) if w.flag("add") else y


@block("C2f", "C3k2", "C2fCIB", "C2fPSA")
def c2f(g: GraphBuilder, w: Scope, x: Op) -> Op:
    """Split in two, chain bottlenecks on the second half, and mix every stage."""
    is_pruned = "cv0" in w and w.kind.endswith(("C2f", "C2f_v2"))
    stages = [g.run(w["cv0"], x), g.run(w["cv1"], x)] if is_pruned else g.halves(g.run(w["cv1"], x))
    for unit in w["m"]:
        stages.append(g.run(unit, stages[-1]))
    return g.run(w["cv2"], g.concat(stages))


@block(ANYWHERE + "C2f_v2", ANYWHERE + "C2f")
def pruned_c2f(g: GraphBuilder, w: Scope, x: Op) -> Op:
    """Pruning tools give each half its own convolution, so that the two may differ in width, in a class of theirs."""
    if "cv0" not in w:
        raise g.unknown(w)
    return c2f(g, w, x)


@block("SPPF")
def sppf(g: GraphBuilder, w: Scope, x: Op) -> Op:
    """Pool three times in a row, so each stage sees a wider window than the last."""
    stages = [g.run(w["cv1"], x)]
    for _ in range(w.count("n", MAX_REPEATS, default=3)):
        stages.append(g.run(w["m"], stages[-1]))
    y = g.run(w["cv2"], g.concat(stages))
    return g.add(x, y) if w.flag("add", default=False) else y


@block("Concat", several=True)
def concat(g: GraphBuilder, w: Scope, xs: Sequence[Op]) -> Op:
    """Join the channels of several layers."""
    w.expect("d", 1)
    return g.concat(xs, suffix="")


# Its ancestors and variants


@block("C3", "C3k", "C3x", "C3Ghost", "RepCSP")
def c3(g: GraphBuilder, w: Scope, x: Op) -> Op:
    """A deep path beside a shallow one. Unlike C2f, it mixes in only the deep path's last stage."""
    deep = g.run(w["m"], g.run(w["cv1"], x))
    return g.run(w["cv3"], g.concat([deep, g.run(w["cv2"], x)]))


@block("C2")
def c2(g: GraphBuilder, w: Scope, x: Op) -> Op:
    """C3 with its two first convolutions as the halves of one."""
    first, second = g.halves(g.run(w["cv1"], x))
    return g.run(w["cv2"], g.concat([g.run(w["m"], first), second]))


@block("SPP")
def spp(g: GraphBuilder, w: Scope, x: Op) -> Op:
    """Pool with windows of 5, 9 and 13 side by side. SPPF gets the same maps with less work."""
    y = g.run(w["cv1"], x)
    return g.run(w["cv2"], g.concat([y, *(g.run(pool, y) for pool in w["m"])]))


@block("GhostConv")
def ghost_conv(g: GraphBuilder, w: Scope, x: Op) -> Op:
    """Compute half of the channels, and derive the other half from them with a cheap depthwise filter."""
    y = g.run(w["cv1"], x)
    return g.concat([y, g.run(w["cv2"], y)])


@block("GhostBottleneck")
def ghost_bottleneck(g: GraphBuilder, w: Scope, x: Op) -> Op:
    """Two GhostConvs and a shortcut."""
    return g.add(g.run(w["shortcut"], x), g.run(w["conv"], x))


@block("Focus")
def focus(g: GraphBuilder, w: Scope, x: Op) -> Op:
    """Halve the picture's sides, and lose nothing: four pixels become one of four times the channels."""
    return g.run(w["conv"], g.space_to_depth(x))


# Branches that help in training, and that a plan folds into one convolution. A fused checkpoint has done that.


@block("RepConv")
def rep_conv(g: GraphBuilder, w: Scope, x: Op) -> Op:
    """A 3x3 and a 1x1 convolution side by side, and perhaps x itself."""
    branches = ["conv"] if "conv" in w else ["conv1", "conv2", *["bn"] * ("bn" in w)]
    w.skip("id_tensor")
    return g.run(w["act"], g.add(*(g.run(w[name], x) for name in branches)))


@block("RepVGGDW")
def rep_vgg_dw(g: GraphBuilder, w: Scope, x: Op) -> Op:
    """Depthwise filters of 7x7 and 3x3."""
    y = g.run(w["conv"], x)
    return g.run(w["act"], g.add(y, g.run(w["conv1"], x)) if "conv1" in w else y)


@block("Conv2")
def conv2(g: GraphBuilder, w: Scope, x: Op) -> Op:
    """A Conv with a 1x1 convolution beside its own."""
    if "cv2" not in w:
        return conv(g, w, x)
    return g.run(w["act"], g.run(w["bn"], g.add(g.run(w["conv"], x), g.run(w["cv2"], x))))


# YOLOv9


@block("RepNCSPELAN4", "ELAN1")
def elan(g: GraphBuilder, w: Scope, x: Op) -> Op:
    """C2f with two stages of any kind."""
    stages = g.halves(g.run(w["cv1"], x))
    for part in ("cv2", "cv3"):
        stages.append(g.run(w[part], stages[-1]))
    return g.run(w["cv4"], g.concat(stages))


@block("SPPELAN")
def spp_elan(g: GraphBuilder, w: Scope, x: Op) -> Op:
    """SPPF under other names."""
    stages = [g.run(w["cv1"], x)]
    for pool in ("cv2", "cv3", "cv4"):
        stages.append(g.run(w[pool], stages[-1]))
    return g.run(w["cv5"], g.concat(stages))


@block("AConv")
def a_conv(g: GraphBuilder, w: Scope, x: Op) -> Op:
    """Blur, so that the stride of 2 skips less."""
    return g.run(w["cv1"], g.avg_pool(x, 2, stride=1))


@block("ADown")
def a_down(g: GraphBuilder, w: Scope, x: Op) -> Op:
    """Blur, then shrink one half by a convolution and the other by a max pool."""
    first, second = g.halves(g.avg_pool(x, 2, stride=1))
    return g.concat([g.run(w["cv1"], first), g.run(w["cv2"], g.max_pool(second, 3, stride=2, padding=1))])


@block("CBLinear")
def cb_linear(g: GraphBuilder, w: Scope, x: Op) -> Op:
    """YOLOv9e has two backbones. This makes, from a level of the first, a piece for each level of the second."""
    y = g.run(w["conv"], x)
    g.splits[y] = w.counts("c2s")
    return y


@block("CBFuse", several=True)
def cb_fuse(g: GraphBuilder, w: Scope, xs: Sequence[Op]) -> Op:
    """Add one piece of each CBLinear to the last input."""
    *sources, y = xs
    if len(indices := w.counts("idx", least=0)) < len(sources):
        raise w.error(f"its idx chooses {len(indices)} pieces for {len(sources)} inputs")
    for source, index in zip(sources, indices, strict=False):
        if index >= len(widths := g.splits.get(source, [])):
            raise w.error(f"{source.name} has no piece number {index}")
        y = g.add(g.enlarge(g.slice(source, sum(widths[:index]), sum(widths[: index + 1])), like=y), y)
    return y


# YOLOv10


@block("SCDown")
def sc_down(g: GraphBuilder, w: Scope, x: Op) -> Op:
    """Mix the channels, then shrink the map with a depthwise filter."""
    return g.run(w["cv2"], g.run(w["cv1"], x))


@block("CIB")
def cib(g: GraphBuilder, w: Scope, x: Op) -> Op:
    """A bottleneck of depthwise and 1x1 convolutions in turn."""
    y = g.run(w["cv1"], x)
    return g.add(x, y) if w.flag("add") else y


@block("PSA")
def psa(g: GraphBuilder, w: Scope, x: Op) -> Op:
    """C2PSA with its one PSABlock spelled out."""
    first, second = g.halves(g.run(w["cv1"], x))
    for part in ("attn", "ffn"):
        second = g.add(second, g.run(w[part], second))
    return g.run(w["cv2"], g.concat([first, second]))


# Attention, in YOLO11, YOLO12 and YOLO26


@block("C2PSA")
def c2psa(g: GraphBuilder, w: Scope, x: Op) -> Op:
    """Split in two, and let the second half look at the whole picture."""
    first, second = g.halves(g.run(w["cv1"], x))
    return g.run(w["cv2"], g.concat([first, g.run(w["m"], second)]))


@block("PSABlock")
def psa_block(g: GraphBuilder, w: Scope, x: Op) -> Op:
    """A transformer's layer: attention, then a small network for each pixel, each with a shortcut."""
    for part in ("attn", "ffn"):
        y = g.run(w[part], x)
        x = g.add(x, y) if w.flag("add") else y
    return x


@block("Attention")
def attention(g: GraphBuilder, w: Scope, x: Op) -> Op:
    """Every pixel looks at every other."""
    return _attend(g, w, g.run(w["qkv"], x), w.count("key_dim"), w.number("scale"), areas=1)


@block("A2C2f")
def a2c2f(g: GraphBuilder, w: Scope, x: Op) -> Op:
    """C2f with no split. The larger scales add it to x, with a learned weight for each channel."""
    stages = [g.run(w["cv1"], x)]
    for unit in w["m"]:
        stages.append(g.run(unit, stages[-1]))
    y = g.run(w["cv2"], g.concat(stages))
    return g.add(x, g.scale(y, w.values("gamma"))) if "gamma" in w.module.arrays else y


@block("ABlock")
def a_block(g: GraphBuilder, w: Scope, x: Op) -> Op:
    """PSABlock under other names."""
    for part in ("attn", "mlp"):
        x = g.add(x, g.run(w[part], x))
    return x


@block("AAttn")
def area_attention(g: GraphBuilder, w: Scope, x: Op) -> Op:
    """A pixel looks only at its own band of the picture. Four bands take a quarter of the work."""
    heads, size = w.count("num_heads"), w.count("head_dim")
    if "qk" not in w:
        return _attend(g, w, g.run(w["qkv"], x), size, size**-0.5, w.count("area"))
    # YOLO12's own authors keep all the queries and then all the keys in one map, and the values in another.
    parts = [*g.halves(g.run(w["qk"], x)), g.run(w["v"], x)]
    if any(part.channels != heads * size for part in parts):
        raise w.error(f"its qk and v do not fit {heads} heads of {size} channels")
    qkv = g.concat([g.slice(part, i * size, (i + 1) * size) for i in range(heads) for part in parts], ".qkv")
    return _attend(g, w, qkv, size, size**-0.5, w.count("area"), values=parts[2])


def _attend(g: GraphBuilder, w: Scope, qkv: Op, key_dim: int, scale: float, areas: int, values: Op | None = None) -> Op:
    """Attention knows no positions, so a depthwise convolution of the values adds them."""
    heads, head_dim = w.count("num_heads"), w.count("head_dim")
    per_head = 2 * key_dim + head_dim
    mixed = g.op(Attention, [qkv], heads * head_dim, heads, key_dim, scale, areas, suffix=".attend")
    ends = range(per_head, qkv.channels + 1, per_head)
    values = values or g.concat([g.slice(qkv, end - head_dim, end, ".v") for end in ends])
    return g.run(w["proj"], g.add(mixed, g.run(w["pe"], values)))


# Gates, which people add to a backbone


@block("CBAM")
def cbam(g: GraphBuilder, w: Scope, x: Op) -> Op:
    """First which channels matter, then which pixels."""
    return g.run(w["spatial_attention"], g.run(w["channel_attention"], x))


@block("ChannelAttention")
def channel_attention(g: GraphBuilder, w: Scope, x: Op) -> Op:
    """A gate for each channel, from the means of all."""
    return g.multiply(x, g.run(w["act"], g.run(w["fc"], g.run(w["pool"], x))))


@block("SpatialAttention")
def spatial_attention(g: GraphBuilder, w: Scope, x: Op) -> Op:
    """A gate for each pixel, from the mean and the maximum of the channels around it."""
    summary = g.concat([g.mean(x, over="channels"), g.maximum(x, over="channels")])
    return g.multiply(x, g.run(w["act"], g.run(w["cv1"], summary)))
