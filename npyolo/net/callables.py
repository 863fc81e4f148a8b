"""Blocks and layers to call on arrays. They record the same ops as a whole network, and run on any device."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

import npyolo_kernels
from npyolo.engine.devices import device_name, make_runner
from npyolo.engine.runner import Runner
from npyolo.net import head_makers, makers, weights
from npyolo.net.anchors import anchor_values, decode, dfl, make_anchors
from npyolo.net.arguments import checked, make
from npyolo.net.blocks import BLOCKS
from npyolo.net.build import head_maps, record_head, record_layer
from npyolo.net.builder import GraphBuilder
from npyolo.net.graph import Array, Input, Op
from npyolo.net.heads import HEADS, ORDINARY
from npyolo.net.makers import Size
from npyolo.net.network import Head, Network
from npyolo.net.scope import Scope
from npyolo_convert import Module
from npyolo_kernels.reference import softmax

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
        ops = head_maps(self.output)
        return _finish(self.output, dict(zip(ops, self.runner.run(feeds, ops), strict=True)), raw)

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
        _record(module, self._channels)  # Refuses what is too large before any weight takes memory.
        weights.initialise(module, seed)
        self._adopt(module)

    def _adopt(self, module: Module) -> None:
        self._graph = Subgraph(module, *_record(module, self._channels), make_runner(self.device))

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


class Conv(Block):
    """Convolution, BatchNorm and activation."""

    def __init__(
        self,
        c1: int,
        c2: int,
        k: Size = 1,
        s: Size = 1,
        p: Size | None = None,
        g: int = 1,
        d: Size = 1,
        act: object = True,
        **options: Any,
    ) -> None:
        super().__init__(make(makers.conv, c1, c2, k, s, p, g, d, act), [c1], **options)


class Bottleneck(Block):
    """Two Convs, and a shortcut around them if c1 equals c2."""

    def __init__(
        self,
        c1: int,
        c2: int,
        shortcut: bool = True,
        g: int = 1,
        k: Sequence[Size] = (3, 3),
        e: float = 0.5,
        **options: Any,
    ) -> None:
        super().__init__(make(makers.bottleneck, c1, c2, shortcut, g, k, e), [c1], **options)


class C2f(Block):
    """YOLOv8's stack of n Bottlenecks."""

    def __init__(
        self, c1: int, c2: int, n: int = 1, shortcut: bool = False, g: int = 1, e: float = 0.5, **options: Any
    ) -> None:
        super().__init__(make(makers.c2f, c1, c2, n, shortcut, g, e), [c1], **options)


class C3(Block):
    """YOLOv5's stack of n Bottlenecks."""

    def __init__(
        self, c1: int, c2: int, n: int = 1, shortcut: bool = True, g: int = 1, e: float = 0.5, **options: Any
    ) -> None:
        super().__init__(make(makers.c3, c1, c2, n, shortcut, g, e), [c1], **options)


class SPP(Block):
    """Max pools of several sizes, side by side."""

    def __init__(self, c1: int, c2: int, k: Sequence[int] = (5, 9, 13), **options: Any) -> None:
        super().__init__(make(makers.spp, c1, c2, k), [c1], **options)


class SPPF(Block):
    """One max pool, three times in a row: YOLOv8's, which equals SPP with windows of 5, 9 and 13.

    Given n or `shortcut`, it is YOLO26's, whose first Conv has no activation. That is Ultralytics' rule for a YAML's
    rows. Its bare class has been YOLO26's since 8.4, and SPPF(c1, c2, k, 3) matches that.
    """

    def __init__(
        self, c1: int, c2: int, k: int = 5, n: int | None = None, shortcut: bool | None = None, **options: Any
    ) -> None:
        super().__init__(make(makers.sppf, c1, c2, k, n, shortcut), [c1], **options)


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
        self._module, self._runner = makers.concat(dimension), make_runner(device)
        _record(self._module, [1])

    def __call__(self, xs: Sequence[Any]) -> Any:
        maps = _maps(xs)
        if not maps or any(x.ndim != 4 or x.shape[2:] != maps[0].shape[2:] for x in maps):
            raise ValueError(f"Concat takes maps (N, C, H, W) that differ only in C, but got {[x.shape for x in maps]}")
        return Subgraph(self._module, *_record(self._module, [x.shape[1] for x in maps]), self._runner)(maps)


class DFL(LikeTorch):
    """From (N, 4 * c1, anchors) logits to (N, 4, anchors) distances: the mean of a softmax over c1 bins."""

    def __init__(self, c1: int = 16, *, device: object = None) -> None:
        self.c1, self.device = checked("bins", c1), device_name(device)

    def __call__(self, x: Any) -> Array:
        x = weights.floats(x)
        if x.ndim != 3 or x.shape[1] != 4 * self.c1:
            raise ValueError(f"DFL takes (N, {4 * self.c1}, anchors), but got {x.shape}")
        return dfl(x, lambda logits, dim: npyolo_kernels.softmax(logits, dim, device=self.device))


def _record(module: Module, channels: Sequence[int]) -> tuple[tuple[Op, ...], Op | Head]:
    g, w = GraphBuilder(BLOCKS), Scope(module, module.kind)
    inputs = tuple(Input(f"input{index}", (), int(count)) for index, count in enumerate(channels))
    return inputs, record_head(g, w, inputs)[ORDINARY] if module.kind in HEADS else record_layer(g, w, inputs)


def _finish(head: Head, maps: Mapping[Op, Array], raw: bool) -> Any:
    if head.logits is not None:
        logits = maps[head.logits][:, :, 0, 0]
        return logits if raw else softmax(logits)
    if raw:
        return [np.concatenate([maps[level.box], maps[level.cls]], axis=1) for level in head.levels]
    points, strides = make_anchors([maps[level.box] for level in head.levels], [level.stride for level in head.levels])
    values = decode(head, anchor_values(head, maps), points.T, strides.ravel())
    return values if head.protos is None else (values, maps[head.protos])


def _strides(given: Any, levels: int) -> list[int]:
    values = weights.floats(given)
    if values.shape != (levels,) or (values % 1).any():
        raise ValueError(f"stride must be a whole number for each of the {levels} levels, not {values.tolist()}")
    return [int(stride) for stride in values]


def _maps(x: Any) -> list[Array]:
    return [weights.floats(each) for each in (x if isinstance(x, list | tuple) else [x])]
