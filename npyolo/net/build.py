"""From a module tree to a network's graph. What comes out is safe to hand to kernels that check nothing."""

import reprlib
from collections.abc import Sequence
from typing import Any

from npyolo.checks import suggestion
from npyolo.graph.network import Layer, Network
from npyolo.graph.ops import Input, Op
from npyolo.graph.validate import validate
from npyolo.net.blocks import BLOCKS
from npyolo.net.builder import GraphBuilder
from npyolo.net.heads import HEADS, ONE2ONE, Heads
from npyolo.net.own import load_bundled
from npyolo.net.scope import RENAMED, Scope, kind_of
from npyolo_convert import limits
from npyolo_convert.foreign import WHAT_WE_RUN
from npyolo_convert.tree import ModelError, Module

NETWORKS = ("DetectionModel", "SegmentationModel", "PoseModel", "OBBModel", "ClassificationModel")


def renamed(name: str, standard: str) -> None:
    """Say that the class of that name, wherever it was defined, computes just what a standard one does."""
    if not isinstance(name, str):
        raise TypeError('renamed needs the names of two classes, as in renamed("SlimDetect", "Detect")')
    if standard not in (known := [*HEADS, *NETWORKS, "Proto", "Proto26", "DFL", *BLOCKS]):
        raise ValueError(
            f"{standard!r} is no head, network or block that npyolo knows{suggestion(str(standard), known)}"
        )
    RENAMED[name] = standard


def build_network(root: Module) -> Network:
    """Record every layer in turn. Anything damaged, unknown or too large is a ModelError that names the layer."""
    load_bundled()
    *body, last = _layer_scopes(root)
    g = GraphBuilder(BLOCKS)
    picture = Input("input", (), _input_channels(root, body))
    maps: dict[int, Op] = {-1: picture}
    layers = []
    for index, w in enumerate(body):
        sources = layer_sources(w, index)
        inputs = tuple(maps[source] for source in sources)
        maps[index] = g.run(w, inputs)
        layers.append(Layer(index, w.module, sources, inputs, (maps[index],)))

    sources = layer_sources(last, len(body))
    inputs = tuple(maps[source] for source in sources)
    heads = record_head(g, last, inputs)
    outputs = dict.fromkeys(op for head in heads.values() for op in head.maps)
    layers.append(Layer(len(body), last.module, sources, inputs, tuple(outputs)))

    return validate(Network(picture, tuple(layers), next(iter(heads.values())), 0, heads.get(ONE2ONE)), g.sound)


def record_layer(module: Module, index: int, inputs: Sequence[Op]) -> list[Op]:
    """The last ops of one layer by itself."""
    load_bundled()
    g, w = GraphBuilder(BLOCKS), Scope(module, f"model.{index}")
    if w.kind in HEADS:
        return [op for head in record_head(g, w, inputs).values() for op in head.maps]
    return [g.run(w, inputs)]


def record_head(g: GraphBuilder, w: Scope, inputs: Sequence[Op]) -> Heads:
    if w.kind not in HEADS:
        raise w.error(f"the last layer must be a Detect, Segment, Pose, OBB or Classify head. {w.if_renamed('Detect')}")
    if len(inputs) > limits.MAX_LEVELS:
        raise w.error(f"it reads {len(inputs)} levels, and the limit is {limits.MAX_LEVELS}")
    return g.record(HEADS[w.kind], w, inputs)


def _layer_scopes(root: Module) -> list[Scope]:
    layers = root.children["model"].children if "model" in root.children else {}
    if not 2 <= len(layers) <= limits.MAX_LAYERS:
        raise ModelError(
            f"this {kind_of(root)} has {len(layers):,} layers, not 2 to {limits.MAX_LAYERS:,}; {WHAT_WE_RUN}"
        )
    scopes = [Scope(module, f"model.{index}") for index, module in enumerate(layers.values())]
    if "." in (whole := Scope(root, "")).kind:
        advice = whole.if_renamed(NETWORKS[0])
        raise ModelError(f"the network's class {kind_of(root)} is not one of Ultralytics'. {advice}")
    return scopes


def _input_channels(root: Module, body: Sequence[Scope]) -> int:
    """The first convolution knows how many channels a picture has, unless a block first folds 2x2 pixels into one."""
    stated = root.attrs.get("yaml")
    stated = stated.get("channels", stated.get("ch", 3)) if isinstance(stated, dict) else 3
    for layer in body:
        if w := _first_convolution(layer):
            channels = int(w.array("weight", None, None, None, None).shape[1]) * w.count("groups")
            may_fold = body[0].kind != "Conv" and channels % 4 == 0
            return channels // 4 if may_fold and (layer.kind == "Focus" or channels // 4 == stated) else channels
    raise body[0].error("a network must start with a convolution")


def _first_convolution(w: Scope) -> Scope | None:
    stack = [w]
    for _ in range(limits.MAX_DEPTH**2):
        if not stack or stack[-1].kind == "Conv2d":
            return stack[-1] if stack else None
        w = stack.pop()
        stack += [w[name] for name in reversed(w.module.children)]
    return None


def layer_sources(w: Scope, index: int) -> tuple[int, ...]:
    """The layers that a layer reads. In the file, a negative number counts back from the layer itself."""
    w.expect("i", index)
    given = w.module.attrs.get("f")
    sources: list[Any] = given if isinstance(given, list) else [given]
    if not sources or not all(type(f) is int and (f == -1 or -index <= f < index) for f in sources):
        raise w.error(f"it reads {reprlib.repr(given)}, which is not among the layers before it")
    return tuple(f if f >= 0 else index + f for f in sources)
