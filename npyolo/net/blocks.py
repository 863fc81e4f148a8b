"""The blocks that YOLO is made of, each written once.

A block is a function of a graph builder `g`, its module `w` and an input map `x`. `g.run(w["cv1"], x)`
passes x through the part named cv1 and returns the result. No size appears here: the weights know them.
"""

from collections.abc import Callable, Sequence

from npyolo.graph.ops import Attention, Conv, Op
from npyolo.net.builder import GraphBuilder, Recorder
from npyolo.net.primitives import PRIMITIVES
from npyolo.net.scope import Scope
from npyolo_convert.limits import MAX_REPEATS

BLOCKS = dict(PRIMITIVES)


def block(*kinds: str) -> Callable[[Recorder], Recorder]:
    """Make a function the meaning of the modules with these class names."""

    def register(recorder: Recorder) -> Recorder:
        BLOCKS.update(dict.fromkeys(kinds, recorder))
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


@block("Bottleneck")
def bottleneck(g: GraphBuilder, w: Scope, x: Op) -> Op:
    """Two convolutions. With the shortcut, they only have to learn a correction to x."""
    y = g.run(w["cv2"], g.run(w["cv1"], x))
    return g.add(x, y) if w.flag("add") else y


@block("C2f", "C3k2")
def c2f(g: GraphBuilder, w: Scope, x: Op) -> Op:
    """Split in two, chain bottlenecks on the second half, and mix every stage."""
    stages = g.halves(g.run(w["cv1"], x))
    for unit in w["m"]:
        stages.append(g.run(unit, stages[-1]))
    return g.run(w["cv2"], g.concat(stages))


@block("SPPF")
def sppf(g: GraphBuilder, w: Scope, x: Op) -> Op:
    """Pool three times in a row, so each stage sees a wider window than the last."""
    stages = [g.run(w["cv1"], x)]
    for _ in range(w.count("n", MAX_REPEATS, default=3)):
        stages.append(g.run(w["m"], stages[-1]))
    y = g.run(w["cv2"], g.concat(stages))
    return g.add(x, y) if w.flag("add", default=False) else y


def concat(g: GraphBuilder, w: Scope, xs: Sequence[Op]) -> Op:
    """Join the channels of several layers. It is the only block but the heads that takes more than one."""
    w.expect("d", 1)
    return g.concat(xs, suffix="")


# Its ancestors and variants


@block("C3", "C3k", "C3Ghost")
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


# Attention, in YOLO11 and YOLO26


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
    """Attention knows no positions, so a depthwise convolution of the values adds them."""
    heads, key_dim, head_dim = w.count("num_heads"), w.count("key_dim"), w.count("head_dim")
    qkv = g.run(w["qkv"], x)
    per_head = 2 * key_dim + head_dim
    mixed = g.op(Attention, [qkv], heads * head_dim, heads, key_dim, w.number("scale"), suffix=".attend")
    values = [g.slice(qkv, end - head_dim, end, ".v") for end in range(per_head, qkv.channels + 1, per_head)]
    return g.run(w["proj"], g.add(mixed, g.run(w["pe"], g.concat(values))))
