"""The rule on the kernels: two plans over one arena, in which every map stays from one frame to the next.

One plan fills all maps. The other gives each op *marks*: the pixels whose window sees a change. The op is computed only
there, since elsewhere it would give what its map already holds. A Hold then passes on only the pixels that it replaces.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from npyolo.arrays import Array, Pair
from npyolo.engine.fixed.rule import at_size, dense_ops, weights_for
from npyolo.engine.passes.graph import Convert, Convolution, Feed, Graph
from npyolo.engine.passes.place import Placed
from npyolo.engine.requests import Hold, Marks, Output, Request
from npyolo.graph import ops
from npyolo.graph.ops import Op
from npyolo.graph.validate import check_memory
from npyolo_kernels import steps
from npyolo_kernels.cpu.backend import CpuBackend
from npyolo_kernels.cpu.running.memory import aligned
from npyolo_kernels.steps import LINE, Near, Step, View, pieces, round_up

CELL = 4  # The input's changes are marked in squares with sides of this many pixels.
# The ops whose every pixel comes from the same or the nearest pixel of each input.
PIXELWISE = ops.Activate, ops.Add, ops.ChannelMax, ops.Concat, ops.ConvTranspose, ops.Multiply, ops.Shuffle, ops.Slice
PIXELWISE += ops.Upsample, Convert, Hold  # type: ignore[assignment]


class HeldPlans:
    """Both plans of one request, ready to run. Cameras share them, and each has an arena of its own."""

    def __init__(self, graph: Graph, request: Request, backend: CpuBackend) -> None:
        self._graph = graph
        followed = {op for op in dense_ops(graph.outputs) if not isinstance(op, Marks | Output)}
        # A map that only a Hold reads need not be kept: it is computed wherever the Hold is going to look.
        holds = [op for op in graph.ops if isinstance(op, Hold)]
        self._passing = {op.inputs[0]: op for op in holds if _can_pass(op.inputs[0], graph)}
        self._placed = Placed(graph, request, followed - self._passing.keys())
        self._end = self._placed.layout.size

        # What the camera writes into the arena before a frame, and reads afterwards.
        sizes = dict.fromkeys(graph.sizes[op] for op in holds)
        self.changed = self._new(tuple(pieces(side, CELL) for side in max(request.sizes.values())))
        self.limits, self.lowered = ({size: self._new(size) for size in sizes} for _ in range(2))
        self.weights = {self._placed.layout.views[op]: self._new((1, 1), op.channels) for op in holds}
        self.computed: dict[Op, View] = {}  # Each convolution's marks.

        self._marks: dict[Op, View] = {}
        update = [step for op in graph.ops for step in (self._follow(op) if op in followed else self._placed.steps(op))]
        check_memory(self._end, max(request.sizes.values()))
        self.fill = backend.prepare([step for op in graph.ops for step in self._whole(op)], self._end)
        self.update = backend.prepare(update, self._end)

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        """As a `steps.Program` with no camera, it takes each picture whole."""
        self.fill.run(inputs, outputs)

    def _new(self, size: Sequence[int], channels: int = 1) -> View:
        view = View.dense(self._end, size[0], size[1], channels)
        self._end = round_up(view.end, LINE)
        return view

    def _whole(self, op: Op) -> list[Step]:
        views = self._placed.layout.views
        if not isinstance(op, Hold):
            return self._placed.steps(op, views[self._passing[op]] if op in self._passing else None)
        source = op.inputs[0]
        return [] if source in self._passing else [steps.Copy(views[source], views[op], name=op.name)]

    def _follow(self, op: Op) -> Iterator[Step]:
        """The steps that find the op's marks, and compute it there."""
        views, size = self._placed.layout.views, self._graph.sizes[op]
        if isinstance(op, Feed):
            self._marks[op] = self.changed
            yield from self._placed.steps(op)
            return
        if isinstance(op, ops.Slice) and not isinstance(op.inputs[0], Feed):
            self._marks[op] = self._marks[op.inputs[0]]
            return
        if self._passing.get(op.inputs[0]) is op:
            marks = self._marks[op.inputs[0]]
        else:
            # Where a limit has been lowered, a pixel may have to be replaced though none of its inputs has changed.
            marks, also = self._new(size), self.lowered[size] if op in self._passing or isinstance(op, Hold) else None
            seen = dict.fromkeys((self._marks[source], self._window(op, i)) for i, source in enumerate(op.inputs))
            for changes, window in seen:
                yield steps.Spread(changes, marks, *window, also, name=op.name)
                also = marks
        if isinstance(op, Hold):
            self._marks[op], src, dst = self._new(size), views[op.inputs[0]], views[op]
            yield steps.Replace(src, dst, marks, self.limits[size], self.weights[dst], self._marks[op], name=op.name)
            return
        self._marks[op] = marks
        self.computed |= {op: marks} if isinstance(op, Convolution | ops.ConvTranspose | ops.Attention) else {}
        # Each step of a transposed convolution has a pixel for each of its source's.
        wanted = self._marks[op.inputs[0]] if isinstance(op, ops.ConvTranspose) else marks
        for step in self._placed.steps(op):
            fits = (step.dst.height, step.dst.width) == (wanted.height, wanted.width) and wanted is not self.changed
            yield replace(step, only=Near(wanted, grow=True)) if fits else step

    def _window(self, op: Op, index: int) -> tuple[Pair, Pair, Pair, Pair]:
        """How the op's pixels see that input, as the size, stride, padding and scale of a `Spread`."""
        source = op.inputs[index]
        size, own = self._graph.sizes[source], self._graph.sizes[op]
        cell = CELL if isinstance(source, Feed) else 1
        if isinstance(op, Convolution) and index == 0:
            reach: Any = tuple((side - 1) * gap + 1 for side, gap in zip(op.filter.shape[2:], op.dilation, strict=True))
            return reach, op.stride, op.padding, (cell, cell)
        if isinstance(op, ops.MaxPool):
            return op.size, op.stride, op.padding, (cell, cell)
        if isinstance(op, (Convolution, *PIXELWISE)):
            return (1, 1), (1, 1), (0, 0), (cell * own[0] // size[0], cell * own[1] // size[1])
        far = max(*size, *own)  # Any other op, such as attention, may see all of its input from every pixel.
        return (2 * far, 2 * far), (1, 1), (far, far), (cell, cell)

    def flops(self, op: Op) -> int:
        size = self._graph.sizes[op]
        return 2 * prod(op.filter.shape) * prod(size) if isinstance(op, Convolution) else op.flops(size)


def _can_pass(op: Op, graph: Graph) -> bool:
    return graph.is_private(op) and not isinstance(op, Feed | ops.Slice | ops.Concat | ops.ConvTranspose | Hold)


class KernelMaps:
    """One camera's held maps on the CPU."""

    def __init__(self, plans: HeldPlans) -> None:
        self._plans, self._space = plans, aligned(max(plans.fill.space, plans.update.space))
        self.bytes = len(self._space)
        self._changed = self._array(plans.changed)[..., 0]
        self._limits, self._lowered = (
            [self._array(view)[..., 0] for view in views.values()] for views in (plans.limits, plans.lowered)
        )
        self._weighed = [
            (self._array(held), self._array(weights), held.grid.step if held.grid else 1.0)
            for held, weights in plans.weights.items()
        ]
        self.computed = {op: self._array(view)[..., 0] for op, view in plans.computed.items()}
        self._bits = [self._space[view.offset : view.end].view(np.int32) for view in plans.computed.values()]
        flops = np.array([plans.flops(op) for op in self.computed], np.float64)
        self._shares = flops / flops.sum() / [marks.size for marks in self._bits]
        self._cells: Array | None = None  # The limits of the last update, if the last run was one.
        self._has_lowered = True
        self.work = 1.0  # The share of the multiply-adds that the last run did.

    def _array(self, view: View) -> Array:
        flat = self._space[view.offset : view.end].view(view.dtype)
        strides = view.row * flat.itemsize, view.pixel * flat.itemsize, flat.itemsize
        return as_strided(flat, (view.height, view.width, view.channels), strides)

    def fill(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        self._plans.fill.run_in(self._space, [*inputs, *outputs])
        self._cells, self.work = None, 1.0

    def update(self, inputs: Sequence[Array], outputs: Sequence[Array], changed: Array, limits: Array) -> None:
        """`changed` has the input's cells that differ from the last frame's."""
        if self._cells is None:  # Measured at the first update, so that a series of whole runs never pays for it.
            for held, weights, step in self._weighed:
                weights[...] = weights_for(held, step)
        if self._cells is None or (limits != self._cells).any():
            for array in self._limits:
                array[...] = at_size(limits, array.shape)
        lowered = limits < (limits if self._cells is None else self._cells)
        if lowered.any() or self._has_lowered:
            for array in self._lowered:
                array[...] = at_size(lowered.astype(np.float32), array.shape)
        self._changed[...], self._cells, self._has_lowered = changed, limits, bool(lowered.any())
        self._plans.update.run_in(self._space, [*inputs, *outputs])
        self.work = float(self._shares @ [*map(np.count_nonzero, self._bits)])
