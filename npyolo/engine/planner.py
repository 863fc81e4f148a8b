"""From a graph and an input size to steps over one arena. The CPU and the GPU run the same plan."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from npyolo.engine.arena import Layout, lay_out
from npyolo.engine.folding import Filters
from npyolo.engine.fusion import Fused, Marks, Output, fuse
from npyolo.net import graph
from npyolo.net.graph import Op, in_order, map_sizes
from npyolo.net.limits import check_memory
from npyolo_kernels import steps
from npyolo_kernels.record import record
from npyolo_kernels.steps import Near, Picture, Planes, Step, View


@record
class Plan:
    steps: tuple[Step, ...]
    arena: int  # Floats.

    def __str__(self) -> str:
        lines = [
            f"{number:3} {type(step).__name__:9} {_place(step.src):26} -> {_place(step.dst):26} {step.name}"
            for number, step in enumerate(self.steps)
        ]
        return "\n".join([*lines, f"{len(self.steps)} steps in an arena of {self.arena * 4 / 1e6:.1f} MB"])


def _place(where: View | Planes | Picture) -> str:
    place = f"@{where.offset}" if isinstance(where, View) else f"slot {where.slot}"
    return f"{where.height}x{where.width}x{where.channels} {place}"


def plan(feeds: Mapping[Op, Planes | Picture], outputs: Sequence[Output], filters: Filters) -> Plan:
    """Fuse, place and list the steps that make `outputs` from the caller's arrays."""
    sizes = map_sizes(outputs, {op: (array.height, array.width) for op, array in feeds.items()})
    for output in outputs:
        if sizes[output] != (output.dst.height, output.dst.width):
            raise ValueError(f"{output.name} is not the size of its level's other maps, for this input size")
    new, sizes = fuse(sizes, feeds, filters)
    ops = in_order(new[output] for output in outputs)
    arrays = {new[op]: array for op, array in feeds.items() if op in new}
    unloaded = {op: array for op, array in arrays.items() if _read_in_place(op, ops)}
    sizes |= {op: (0, 0) for op in ops if op in unloaded or isinstance(op, Output)}  # They need no room.
    layout = lay_out(ops, sizes)
    handed_over = sum(output.dst.height * output.dst.width * output.dst.channels for output in outputs)
    check_memory(4 * (layout.size + handed_over), max((array.height, array.width) for array in feeds.values()))
    late = _late(ops)
    listed: list[Step] = []
    for op in ops:
        if op in arrays:
            listed += [] if op in unloaded else [steps.Load(arrays[op], layout.views[op], name=op.name)]
        elif isinstance(op, Fused):
            listed += _convolutions(op, layout, unloaded.get(op.inputs[0]), op in late, filters)
        else:
            listed += (replace(step, name=op.name) for step in _steps(op, layout, filters))
    return Plan(tuple(listed), layout.size)


def _read_in_place(source: Op, ops: list[Op]) -> bool:
    """Whether the first convolution can take the picture straight from the caller's array."""
    readers = [op for op in ops if source in op.inputs]
    return source.channels <= 4 and all(
        isinstance(op, Fused) and op.roles == ("src",) and op.groups == 1 for op in readers
    )


def _late(ops: list[Op]) -> set[Op]:
    """The ops that at most three more convolutions follow: in a whole network, those of the head."""
    following = dict.fromkeys(ops, 0)
    for op in reversed(ops):
        for source in () if isinstance(op, Marks) else op.inputs:
            following[source] = max(following[source], following[op] + isinstance(op, Fused | graph.ConvTranspose))
    return {op for op in ops if following[op] <= 3}


def _convolutions(
    op: Fused, layout: Layout, outside: Planes | Picture | None, late: bool, filters: Filters
) -> Iterator[Step]:
    maps = {role: layout.views[source] for role, source in zip(op.roles, op.inputs, strict=True)}
    src, dst, after = maps["src"], layout.views[op], maps.get("after")
    shared: dict[str, Any] = {key: getattr(op, key) for key in ("stride", "padding", "dilation", "activation", "name")}
    if op.groups == 1:
        only = Near(maps["marks"], op.depth) if "marks" in maps else None
        yield steps.Convolve(
            outside or src, dst, op.filter, before=maps.get("before"), after=after, late=late, only=only, **shared
        )
    elif op.groups == src.channels == dst.channels:
        yield steps.Depthwise(src, dst, op.filter, after=after, **shared)
    else:
        c_in, c_out = src.channels // op.groups, dst.channels // op.groups
        for group in range(op.groups):
            first = group * c_out
            weights = filters.outputs(op.filter, first, first + c_out)
            residual = after and after.part(first, c_out)
            yield steps.Convolve(
                src.part(group * c_in, c_in), dst.part(first, c_out), weights, after=residual, **shared
            )


def _steps(op: Op, layout: Layout, filters: Filters) -> Iterator[Step]:
    src, *others = (layout.views[source] for source in op.inputs)
    dst = layout.views[op]
    match op:
        case graph.Slice():
            pass
        case graph.Concat():
            for part, start in layout.copies[op]:
                yield steps.Copy(layout.views[part], dst.part(start, part.channels))
        case graph.ConvTranspose():  # Each pixel of a patch is a 1x1 convolution, written with gaps for the others.
            down, across = op.weight.shape[2:]
            for y, x in product(range(down), range(across)):
                offset = dst.offset + y * dst.row + x * dst.pixel
                spaced = View(offset, src.height, src.width, dst.channels, across * dst.pixel, down * dst.row)
                yield steps.Convolve(src, spaced, filters.tap(op, y, x))
        case graph.Upsample():
            yield steps.Copy(src, dst)
        case graph.Activate():
            yield steps.Copy(src, dst, activation=op.function)
        case graph.Add():
            yield steps.Copy(src, dst, after=others[0])
        case graph.MaxPool():
            yield steps.Pool(src, dst, op.size, op.stride, op.padding)
        case graph.AvgPool():
            yield steps.Mean(src, dst)
        case graph.Attention():
            yield steps.Attend(src, dst, op.heads, op.key_dim, op.scale)
        case Marks():
            yield steps.Mark(src, dst, op.slot)
        case Output():
            yield steps.Store(src, op.dst, op.activation, op.bins, Near(others[0]) if others else None)
        case _:
            raise ValueError(f"{op.name} has no value: it is neither given nor computed from what is given")
