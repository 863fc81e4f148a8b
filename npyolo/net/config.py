"""A new network from a YAML of [from, repeats, module, arguments] rows."""

import math
import os
import reprlib
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from npyolo.graph.ops import Input, Op, map_sizes
from npyolo.net import head_makers, makers
from npyolo.net.arguments import checked, make
from npyolo.net.blocks import BLOCKS
from npyolo.net.build import build_network, layer_sources
from npyolo.net.builder import GraphBuilder
from npyolo.net.config_file import read_config
from npyolo.net.scope import Scope
from npyolo.net.weights import initialise, walk
from npyolo_convert.foreign import WHAT_WE_RUN
from npyolo_convert.limits import MAX_LAYERS, MAX_LEVELS, PROBE
from npyolo_convert.tree import Checkpoint, ModelError, Module

Makers = dict[str, Callable[..., Module]]

# A row's first argument is the output channels, and its repeats count the blocks inside.
STACKS: Makers = {
    "C2f": makers.c2f,
    "C2": makers.c2,
    "C3": makers.c3,
    "C3Ghost": makers.c3_ghost,
    "C3k2": makers.c3k2,
    "C2PSA": makers.c2psa,
}
# The first argument is the output channels, and repeats chain the whole block.
SIZED: Makers = {
    "Conv": makers.conv,
    "DWConv": makers.dw_conv,
    "GhostConv": makers.ghost_conv,
    "Bottleneck": makers.bottleneck,
    "GhostBottleneck": makers.ghost_bottleneck,
    "SPP": makers.spp,
    "SPPF": makers.sppf,
}
# The channels follow from the input.
PLAIN: Makers = {
    "Concat": makers.concat,
    "nn.Upsample": makers.upsample,
    "nn.MaxPool2d": makers.max_pool,
    "nn.Identity": makers.identity,
}
HEADS: Makers = {
    "Detect": head_makers.detect,
    "Segment": head_makers.segment,
    "Segment26": head_makers.segment26,
    "Pose": head_makers.pose,
    "Pose26": head_makers.pose26,
    "OBB": head_makers.obb,
    "OBB26": head_makers.obb26,
    "Classify": head_makers.classify,
}


def from_yaml(path_or_name: str | os.PathLike[str], nc: int | None = None, seed: int = 0) -> Checkpoint:
    """An untrained network with seeded weights, from a file or a name such as "yolov8s.yaml"."""
    path = Path(path_or_name)
    config = read_config(path) | ({} if nc is None else {"nc": nc})
    try:
        root = _Assembly(config, path).network()
        head = build_network(root).head  # Refuses what is too large before any weight takes memory.
    except ValueError as error:
        raise ModelError(f"{path}: {error}") from None
    initialise(root, seed)
    imgsz = 224 if head.task == "classify" else 640
    return Checkpoint(root, {index: str(index) for index in range(head.nc)}, (imgsz, imgsz))


class _Assembly:
    """Makes one row's module after another. Recording each at once tells its channels and size, or its mistake."""

    def __init__(self, config: dict[str, Any], path: Path) -> None:
        self.config = config
        self.scale, self.depth, self.width, self.max_channels = _scale(config, path)
        self.g = GraphBuilder(BLOCKS)
        channels = checked("channels", config.get("channels", config.get("ch", 3)))
        self.maps: dict[int, Op] = {-1: Input("input", (), channels)}
        self.sizes = {self.maps[-1]: (PROBE, PROBE)}
        self.layers: list[Module] = []

    def network(self) -> Module:
        sections = [self.config.get(name) for name in ("backbone", "head")]
        if not (isinstance(sections[0], list) and isinstance(sections[1], list)):
            raise ValueError("a network's YAML needs the lists `backbone` and `head`")
        rows = sections[0] + sections[1]
        if len(rows) > MAX_LAYERS:
            raise ValueError(f"it has {len(rows):,} rows, and the limit is {MAX_LAYERS:,}")
        for index, row in enumerate(rows):
            try:
                self._add(index, row, last=index == len(rows) - 1)
            except (ValueError, TypeError) as error:
                raise ValueError(f"row {index}, {reprlib.repr(row)}: {error}") from None
        root = makers.module("Model", model=makers.sequential(self.layers))
        act = makers.activation(self.config.get("activation", True))
        for _, module in walk(root):
            if module.kind == "SiLU":
                module.kind, module.attrs, module.arrays = act.kind, act.attrs, dict(act.arrays)
            if module.kind == "BatchNorm2d" and self.layers[-1].kind != "Classify":
                module.attrs["eps"] = 1e-3
        return root

    def _add(self, index: int, row: Any, last: bool) -> None:
        if not (isinstance(row, list) and len(row) == 4 and isinstance(row[2], str) and isinstance(row[3], list)):
            raise ValueError("a row must be [from, repeats, module, [arguments]]")
        given, repeats, kind, args = row
        kind = kind.removeprefix("torch.")
        if kind not in STACKS | SIZED | PLAIN | HEADS:
            raise ValueError(f"unknown module {kind!r}; npyolo builds {', '.join(STACKS | SIZED | PLAIN | HEADS)}")
        if last != (kind in HEADS):
            raise ValueError("the last row, and no other, must be a head such as Detect")
        place = {"i": index, "f": given}
        inputs = [self.maps[source] for source in layer_sources(Scope(Module(kind, place), f"model.{index}"), index)]
        if checked("repeats", repeats) > 1:
            repeats = checked("repeats", max(round(repeats * self.depth), 1))
        args = [self._resolved(arg, kind) for arg in args]
        module = self._head(kind, inputs, args) if last else self._block(kind, inputs[0].channels, repeats, args)
        module.attrs |= place
        self.layers.append(module)
        if not last:
            self.maps[index] = self.g.run(Scope(module, f"model.{index}"), inputs)
            self.sizes |= map_sizes([self.maps[index]], {op: self.sizes[op] for op in inputs})

    def _resolved(self, arg: Any, kind: str) -> Any:
        """An argument may name a setting of the file."""
        if not isinstance(arg, str) or kind == "nn.Upsample":
            return arg
        if arg == "anchors":
            raise ValueError(f"this is a network of the older, anchor-based YOLOv5 project; {WHAT_WE_RUN}")
        if arg not in ("nc", "kpt_shape", "reg_max") or arg not in self.config:
            raise ValueError(f"the argument {arg!r} is neither a number nor a setting of this file, such as nc")
        return self.config[arg]

    def _block(self, kind: str, c1: int, repeats: int, args: list[Any]) -> Module:
        if kind not in PLAIN:
            if not args:
                raise ValueError("its first argument must be the output channels")
            args = [c1, self._scaled(checked("channels", args[0])), *args[1:]]
        if kind == "C3k2" and self.scale in ("m", "l", "x"):
            args[2:3] = [True]
        if kind in STACKS:
            return make(STACKS[kind], *args[:2], repeats, *args[2:])
        units = [make((SIZED | PLAIN)[kind], *args) for _ in range(repeats)]
        return units[0] if repeats == 1 else makers.sequential(units)

    def _head(self, kind: str, inputs: list[Op], args: list[Any]) -> Module:
        if len(inputs) > MAX_LEVELS:
            raise ValueError(f"a head reads at most {MAX_LEVELS} levels")
        if kind.startswith("Segment") and len(args) > 2:
            args[2] = self._scaled(checked("npr", args[2]))
        levels = head_makers.Levels(
            channels=[op.channels for op in inputs],
            strides=[max(PROBE // self.sizes[op][0], 1) for op in inputs],
            reg_max=checked("reg_max", self.config.get("reg_max", 16)),
            end2end=checked("end2end", self.config.get("end2end", False)),
            depthwise=any(layer.kind == "C3k2" for layer in self.layers),
        )
        return make(HEADS[kind], levels, *(args or [self._resolved("nc", kind)]))

    def _scaled(self, channels: int) -> int:
        """Channels at this scale, rounded up to a multiple of 8."""
        return 8 * math.ceil(min(channels, self.max_channels) * self.width / 8)


def _scale(config: dict[str, Any], path: Path) -> tuple[str | None, float, float, float]:
    """The scale's letter, its factors for repeats and for channels, and its cap on channels."""
    letter, scales = config.get("scale"), config.get("scales")
    if not scales:
        depth, width = (config.get(f"{name}_multiple", 1) for name in ("depth", "width"))
        return letter, checked("depth", depth), checked("width", width), math.inf
    if not isinstance(scales, dict) or not all(isinstance(row, list) and len(row) == 3 for row in scales.values()):
        raise ValueError("`scales` must give each letter its [depth, width, max_channels]")
    if letter is None:
        letter = next(iter(scales))
        if len(scales) > 1:
            warnings.warn(f"{path.name} names no scale, as yolov8s.yaml does: using {letter!r}", stacklevel=5)
    if not isinstance(letter, str) or letter not in scales:
        raise ValueError(f"it has no scale {reprlib.repr(letter)}, only {reprlib.repr(list(scales))}")
    depth, width, cap = map(checked, ("depth", "width", "max_channels"), scales[letter])
    return letter, depth, width, cap
