"""The last pass: every map gets its place in the arena, and every op becomes steps on those places."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

from npyolo.engine.filters import Filters
from npyolo.engine.passes.arena import Layout, lay_out
from npyolo.engine.passes.graph import Convert, Convolution, Feed, Graph
from npyolo.engine.requests import Marks, Output, Request
from npyolo.graph import ops
from npyolo.graph.calling import called
from npyolo.graph.ops import Op
from npyolo_kernels import steps
from npyolo_kernels.steps import Near, Picture, Planes, Step, View


@dataclass(eq=False)
class Plan:
    steps: tuple[Step, ...]
    arena: int  # Bytes.

    def __str__(self) -> str:
        lines = [
            f"{number:3} {type(step).__name__:9} {_shown(step.src):26} -> {_shown(step.dst):26} {step.name}"
            for number, step in enumerate(self.steps)
        ]
        return "\n".join([*lines, f"{len(self.steps)} steps in an arena of {self.arena / 1e6:.1f} MB"])


def _shown(where: View | Planes | Picture) -> str:
    place = f"@{where.offset}" if isinstance(where, View) else f"slot {where.slot}"
    return f"{where.height}x{where.width}x{where.channels}{' u8' * bool(where.grid)} {place}"


class Placed:
    """A graph whose maps have their places. `kept` is as in `lay_out`."""

    def __init__(self, graph: Graph, request: Request, kept: Iterable[Op] = ()) -> None:
        self.graph, self._clips = graph, {op.grid: clips for op, clips in request.clips.items()}
        self._unloaded: dict[Op, Planes | Picture] = {
            op: replace(op.array, grid=op.grid) if isinstance(op.array, Planes) else op.array
            for op in graph.ops
            if isinstance(op, Feed) and graph.is_read_in_place(op)
        }
        outside = dict.fromkeys((*self._unloaded, *graph.outputs), (0, 0))  # These stay in the caller's arrays.
        self.layout = lay_out(graph.ops, graph.sizes | outside, kept)

    def steps(self, op: Op, dst: View | None = None) -> list[Step]:
        """Those that compute the op's map: in its own place, or else in `dst`."""
        layout, unloaded, found = self.layout, self._unloaded, list[Step]()
        layout = replace(layout, views=layout.views | {op: dst}) if dst else layout
        if isinstance(op, Feed):
            found += [] if op in unloaded else [steps.Load(op.array, layout.views[op])]
        elif isinstance(op, Convolution):
            found += _convolutions(op, layout, unloaded.get(op.inputs[0]), self.graph.filters)
        else:
            found += _steps(op, layout, self.graph.filters)
        # The first convolution also rounds the input, if it reads that in place.
        clips = self._clips.get(op.grid) or (
            self._clips.get(op.inputs[0].grid) if unloaded.keys() & op.inputs else None
        )
        for step in found:
            step.name, step.clips = op.name, clips
        return found


def place(graph: Graph, request: Request) -> Plan:
    placed = Placed(graph, request)
    return Plan(tuple(step for op in graph.ops for step in placed.steps(op)), placed.layout.size)


def _convolutions(
    op: Convolution, layout: Layout, outside: Planes | Picture | None, filters: Filters
) -> Iterator[Step]:
    src, dst = layout.views[op.inputs[0]], layout.views[op]
    addend, residual, marks = (layout.views[other] if other else None for other in (op.addend, op.residual, op.marks))
    shared: dict[str, Any] = {key: getattr(op, key) for key in ("stride", "padding", "dilation", "activation")}
    if 1 < op.groups == src.channels == dst.channels:
        yield steps.Depthwise(src, dst, op.filter, residual=residual, **shared)
        return
    shared |= {"addend": addend, "algorithm": "fastest", "only": marks and Near(marks, op.depth)}
    if op.groups == 1:
        yield steps.Convolve(outside or src, dst, op.filter, residual=residual, is_near_end=op.is_near_end, **shared)
        return
    c_in, c_out = src.channels // op.groups, dst.channels // op.groups
    for group, first in enumerate(range(0, dst.channels, c_out)):
        weights, shortcut = filters.outputs(op.filter, first, first + c_out), residual and residual.part(first, c_out)
        yield steps.Convolve(src.part(group * c_in, c_in), dst.part(first, c_out), weights, residual=shortcut, **shared)


def _steps(op: Op, layout: Layout, filters: Filters) -> Iterator[Step]:
    src, *others = (layout.views[source] for source in op.inputs)
    dst = layout.views[op]
    match op:
        case ops.Slice():
            pass
        case ops.Concat():
            for part, start in layout.copies[op]:
                yield steps.Copy(layout.views[part], dst.part(start, part.channels))
        case ops.ConvTranspose():  # Each pixel of a patch is a 1x1 convolution, written with gaps for the others.
            down, across = op.weight.shape[2:]
            for y, x in product(range(down), range(across)):
                spaced = View(dst.at(y, x), src.height, src.width, dst.channels, across * dst.pixel, down * dst.row)
                yield steps.Convolve(src, replace(spaced, grid=dst.grid), filters.tap(op, y, x))
        case ops.Upsample() | Convert():
            yield steps.Copy(src, dst)
        case ops.Activate():
            yield steps.Copy(src, dst, activation=op.function)
        case ops.Add():
            yield steps.Copy(src, dst, residual=others[0])
        case ops.MaxPool():
            yield steps.Pool(src, dst, op.size, op.stride, op.padding)
        case ops.AvgPool():
            yield steps.Mean(src, dst)
        case ops.Attention():
            for area in range(op.areas):
                yield steps.Attend(_run(src, area, op.areas), _run(dst, area, op.areas), op.heads, op.key_dim, op.scale)
        case ops.PixelMax():
            yield steps.Pool(src, dst, (src.height, src.width))
        case ops.ChannelMax():
            yield steps.Largest(src, dst)
        case ops.Multiply():
            wide, factor = sorted((src, others[0]), key=lambda view: -view.channels)
            yield steps.Multiply(wide, dst, factor)
        case ops.Shuffle():
            yield steps.Shuffle(src, dst, op.groups)
        case ops.Python():
            function = partial(called, op.name, op.function, (1, dst.channels, dst.height, dst.width))
            yield steps.Python(src, dst, function, tuple(others))
        case Marks():
            yield steps.Mark(src, dst, op.slot)
        case Output():
            yield steps.Store(src, op.dst, op.activation, op.bins, only=Near(others[0]) if others else None)
        case _:
            raise TypeError(f"no step computes {op!r}")


def _run(view: View, number: int, count: int) -> View:
    """One of `count` equal runs of the pixels. In the arena, a map's rows follow one another without a gap."""
    pixels = view.height * view.width // count
    return view if count == 1 else replace(view, offset=view.at(0, number * pixels), height=1, width=pixels)
