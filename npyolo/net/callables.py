"""Blocks and layers to call on arrays. They record the same ops as a whole network, and run on any device."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from npyolo.arrays import Array, floats
from npyolo.engine.head import forward, raw_maps
from npyolo.engine.runner import Runner
from npyolo.graph.anchors import dfl
from npyolo.graph.network import Head, Network
from npyolo.graph.ops import Input, Op
from npyolo.net import head_makers, makers, weights
from npyolo.net.arguments import checked, make
from npyolo.net.blocks import BLOCKS
from npyolo.net.build import record_head
from npyolo.net.builder import GraphBuilder
from npyolo.net.heads import HEADS, ORDINARY
from npyolo.net.scope import Scope
from npyolo_convert import Module
from npyolo_kernels import softmax
from npyolo_kernels.devices import device_name

if TYPE_CHECKING:
    from typing_extensions import Self


@dataclass(frozen=True, eq=False, repr=False)
class Subgraph:
    """The ops of one module, as a function of its input map, or of the list of them."""

    module: Module
    inputs: tuple[Op, ...]
    output: Op | Head
    runner: Runner

    def __call__(self, x: Any, raw: bool = False) -> Any:
        """A block gives a map. A head gives what `YOLO.forward` does, also with `raw`."""
        xs = _maps(x)
        if [x.shape[1:2] if x.ndim == 4 else None for x in xs] != [(op.channels,) for op in self.inputs]:
            needed = ", ".join(f"(N, {op.channels}, H, W)" for op in self.inputs)
            raise ValueError(f"{self.module.kind} takes {needed}, but got {', '.join(str(x.shape) for x in xs)}")
        if len({len(x) for x in xs}) > 1 or not all(x.size for x in xs):
            shapes = ", ".join(str(x.shape) for x in xs)
            raise ValueError(f"{self.module.kind} takes maps of one batch that are not empty, but got {shapes}")
        feeds = dict(zip(self.inputs, xs, strict=True))
        if isinstance(self.output, Op):
            return self.runner.run(feeds, [self.output])[0]
        return (raw_maps if raw else forward)(self.runner, feeds, self.output)

    def state_dict(self) -> dict[str, Array]:
        """Copies of the weights, under torch's names."""
        return weights.copied(weights.state_dict(self.module))

    def __repr__(self) -> str:
        return f"<{self.module.kind} of {', '.join(str(op.channels) for op in self.inputs)} channels>"


def layer_callables(network: Network, runner: Runner) -> tuple[Subgraph, ...]:
    """What `model.layers` is."""
    outputs: list[Op | Head] = [*(layer.outputs[0] for layer in network.layers[:-1]), network.head]
    return tuple(
        Subgraph(layer.module, layer.inputs, output, runner)
        for layer, output in zip(network.layers, outputs, strict=True)
    )


class LikeTorch:
    """What a script for torch asks of a module, beside calling it."""

    __call__: Callable[..., Any]

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self(*args, **kwargs)

    def eval(self) -> Self:
        """Blocks here know no other mode."""
        return self


class Block(LikeTorch):
    """A new block with seeded weights, in inference mode. Each takes `device=` and `seed=` as keywords."""

    def __init__(self, module: Module, channels: Sequence[int], *, device: object = None, seed: int = 0) -> None:
        self.device = device_name(device)
        self._channels = tuple(channels)
        _subgraph(module, self._channels, device)  # Refuses what is too large before any weight takes memory.
        weights.initialise(module, seed)
        self._adopt(module)

    def _adopt(self, module: Module) -> None:
        self._graph = _subgraph(module, self._channels, self.device)

    def __call__(self, x: Any, raw: bool = False) -> Any:
        return self._graph(x, raw)

    def state_dict(self) -> dict[str, Array]:
        """Copies of the weights, under torch's names."""
        return self._graph.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> Self:
        """Take copies of arrays or torch tensors. Every key and every shape must fit."""
        self._adopt(weights.filled(self._graph.module, weights.copied(state)))
        return self

    def __repr__(self) -> str:
        return repr(self._graph)


def _block(name: str, maker: Callable[..., Module], summary: str) -> Any:
    """The class of a block that takes its maker's arguments, of which the first is c1."""

    def __init__(self: Block, *args: Any, device: object = None, seed: int = 0, **named: Any) -> None:
        Block.__init__(self, make(maker, *args, **named), [args[0] if args else named["c1"]], device=device, seed=seed)

    facts = {"__doc__": summary, "__module__": __name__, "__signature__": inspect.signature(maker)}
    return type(name, (Block,), {"__init__": __init__, **facts})


Conv = _block("Conv", makers.conv, "Convolution, BatchNorm and activation.")
Bottleneck = _block("Bottleneck", makers.bottleneck, "Two Convs, and a shortcut around them if c1 equals c2.")
C2f = _block("C2f", makers.c2f, "YOLOv8's stack of n Bottlenecks.")
C3 = _block("C3", makers.c3, "YOLOv5's stack of n Bottlenecks.")
SPP = _block("SPP", makers.spp, "Max pools of several sizes, side by side.")
SPPF = _block("SPPF", makers.sppf, "One max pool, three times in a row: YOLOv8's, or with n or shortcut YOLO26's.")


class Detect(Block):
    """The head, for a list of maps of `ch` channels. Their strides are 8, 16, 32, ... unless `stride` is set."""

    def __init__(
        self,
        nc: int = 80,
        reg_max: int | Sequence[int] = 16,
        end2end: bool = False,
        ch: Sequence[int] = (),
        *,
        stride: Sequence[int] | None = None,
        **options: Any,
    ) -> None:
        # Before Ultralytics 8.4 it was spelled Detect(nc, ch).
        bins, ch = (16, reg_max) if isinstance(reg_max, Sequence) else (reg_max, ch)
        ch = checked("ch", ch)
        strides = _strides([8 << level for level in range(len(ch))] if stride is None else stride, len(ch))
        levels = head_makers.Levels(ch, strides, checked("reg_max", bins), checked("end2end", end2end))
        super().__init__(make(head_makers.detect, levels, nc), ch, **options)

    @property
    def stride(self) -> Array:
        return self._graph.module.arrays["stride"].copy()

    @stride.setter
    def stride(self, strides: Any) -> None:
        self._graph.module.arrays["stride"] = np.array(_strides(strides, len(self._channels)), np.float32)
        self._adopt(self._graph.module)


class Concat(LikeTorch):
    """Joins the channels of a list of maps."""

    def __init__(self, dimension: int = 1, *, device: object = None) -> None:
        self._module, self.device = makers.concat(dimension), device_name(device)
        _subgraph(self._module, [1], device)

    def __call__(self, xs: Sequence[Any]) -> Any:
        maps = _maps(xs)
        if not maps or any(x.ndim != 4 or x.shape[2:] != maps[0].shape[2:] for x in maps):
            raise ValueError(f"Concat takes maps (N, C, H, W) that differ only in C, but got {[x.shape for x in maps]}")
        return _subgraph(self._module, [x.shape[1] for x in maps], self.device)(maps)


class DFL(LikeTorch):
    """From (N, 4 * c1, anchors) logits to (N, 4, anchors) distances: the mean of a softmax over c1 bins."""

    def __init__(self, c1: int = 16, *, device: object = None) -> None:
        self.c1, self.device = checked("bins", c1), device_name(device)

    def __call__(self, x: Any) -> Array:
        x = floats(x)
        if x.ndim != 3 or x.shape[1] != 4 * self.c1:
            raise ValueError(f"DFL takes (N, {4 * self.c1}, anchors), but got {x.shape}")
        return dfl(x, self.c1, lambda logits, dim: softmax(logits, dim, device=self.device))


def _subgraph(module: Module, channels: Sequence[int], device: object) -> Subgraph:
    g, w = GraphBuilder(BLOCKS), Scope(module, module.kind)
    inputs = tuple(Input(f"input{index}", (), int(count)) for index, count in enumerate(channels))
    output = record_head(g, w, inputs)[ORDINARY] if module.kind in HEADS else g.run(w, inputs)
    return Subgraph(module, inputs, output, Runner.on(device, output.maps if isinstance(output, Head) else [output]))


def _strides(given: Any, levels: int) -> list[int]:
    values = floats(given)
    if values.shape != (levels,) or (values % 1).any():
        raise ValueError(f"stride must be a whole number for each of the {levels} levels, not {values.tolist()}")
    return [int(stride) for stride in values]


def _maps(x: Any) -> list[Array]:
    return [floats(each) for each in (x if isinstance(x, list | tuple) else [x])]
