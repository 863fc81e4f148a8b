"""From a module tree to a network's graph. What comes out is safe to hand to kernels that check nothing."""

import reprlib
from collections.abc import Sequence
from typing import Any

from npyolo.graph.network import Layer, Network
from npyolo.graph.ops import Input, Op
from npyolo.graph.validate import validate
from npyolo.net.blocks import BLOCKS, concat
from npyolo.net.builder import GraphBuilder
from npyolo.net.heads import HEADS, ONE2ONE, Heads
from npyolo.net.scope import Scope, kind_of
from npyolo_convert import limits
from npyolo_convert.foreign import WHAT_WE_RUN
from npyolo_convert.tree import ModelError, Module

# Relatives that the readers open but that we do not run, by a block that gives them away.
OTHER_FAMILIES = {"RepNCSPELAN4": "YOLOv9", "v10Detect": "YOLOv10", "A2C2f": "YOLO12"}


def build_network(root: Module) -> Network:
    """Record every layer in turn. Anything damaged, unknown or too large is a ModelError that names the layer."""
    *body, last = _layer_scopes(root)
    g = GraphBuilder(BLOCKS)
    picture = Input("input", (), _input_channels(body[0]))
    maps: dict[int, Op] = {-1: picture}
    layers = []
    for index, w in enumerate(body):
        sources = layer_sources(w, index)
        inputs = tuple(maps[source] for source in sources)
        maps[index] = record_layer(g, w, inputs)
        layers.append(Layer(index, w.module, sources, inputs, (maps[index],)))

    sources = layer_sources(last, len(body))
    inputs = tuple(maps[source] for source in sources)
    heads = record_head(g, last, inputs)
    outputs = dict.fromkeys(op for head in heads.values() for op in head.maps)
    layers.append(Layer(len(body), last.module, sources, inputs, tuple(outputs)))

    return validate(Network(picture, tuple(layers), next(iter(heads.values())), 0, heads.get(ONE2ONE)))


def record_layer(g: GraphBuilder, w: Scope, inputs: Sequence[Op]) -> Op:
    if w.module.kind == "Concat":
        return g.call(concat, w, inputs)
    if len(inputs) > 1 and w.module.kind in BLOCKS:
        raise w.error(f"it takes one input, not {len(inputs)}")
    return g.run(w, inputs[0])


def record_head(g: GraphBuilder, w: Scope, inputs: Sequence[Op]) -> Heads:
    if w.module.kind not in HEADS:
        raise w.error(f"the last layer must be a Detect, Segment, Pose, OBB or Classify head; {WHAT_WE_RUN}")
    if len(inputs) > limits.MAX_LEVELS:
        raise w.error(f"it reads {len(inputs)} levels, and the limit is {limits.MAX_LEVELS}")
    return g.call(HEADS[w.module.kind], w, inputs)


def _layer_scopes(root: Module) -> list[Scope]:
    layers = root.children["model"].children if "model" in root.children else {}
    if not 2 <= len(layers) <= limits.MAX_LAYERS:
        raise ModelError(
            f"this {kind_of(root)} has {len(layers):,} layers, not 2 to {limits.MAX_LAYERS:,}; {WHAT_WE_RUN}"
        )
    scopes = [Scope(module, f"model.{index}") for index, module in enumerate(layers.values())]
    for w in reversed(scopes):
        if w.module.kind in OTHER_FAMILIES:
            raise w.error(f"this is a {OTHER_FAMILIES[w.module.kind]} model; {WHAT_WE_RUN}")
    if "." in root.kind:
        raise ModelError(f"the network's class {kind_of(root)} is not one of Ultralytics'; {WHAT_WE_RUN}")
    return scopes


def _input_channels(first: Scope) -> int:
    """The first convolution knows how many channels a picture has."""
    w = first
    for _ in range(limits.MAX_DEPTH):
        if w.module.kind not in BLOCKS:
            raise w.error(f"this block is not supported here; {WHAT_WE_RUN}")
        if w.module.kind == "Conv2d":
            return int(w.array("weight", None, None, None, None).shape[1]) * w.count("groups")
        if not w.module.children:
            break
        w = w[next(iter(w.module.children))]
    raise first.error("the first layer must start with a convolution")


def layer_sources(w: Scope, index: int) -> tuple[int, ...]:
    """The layers that a layer reads. In the file, a negative number counts back from the layer itself."""
    w.expect("i", index)
    given = w.module.attrs.get("f")
    sources: list[Any] = given if isinstance(given, list) else [given]
    if not sources or not all(type(f) is int and (f == -1 or -index <= f < index) for f in sources):
        raise w.error(f"it reads {reprlib.repr(given)}, which is not among the layers before it")
    return tuple(f if f >= 0 else index + f for f in sources)
