"""From a request to steps over one arena, pass by pass. The CPU and the GPU run the same plan."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from math import prod

from npyolo.engine.filters import Filters
from npyolo.engine.passes.activations import fuse_activations
from npyolo.engine.passes.conversions import convert_types
from npyolo.engine.passes.fold import fold
from npyolo.engine.passes.graph import Feed, Graph
from npyolo.engine.passes.parts import filter_in_parts
from npyolo.engine.passes.place import Plan, place
from npyolo.engine.passes.residuals import fuse_residuals
from npyolo.engine.passes.slices import join_slices
from npyolo.engine.passes.sparse import skip_unmarked
from npyolo.engine.passes.twins import join_twins
from npyolo.engine.passes.upsampling import convolve_before_upsampling
from npyolo.engine.requests import Request
from npyolo.graph.ops import Conv, ConvTranspose, Op, in_order
from npyolo.graph.validate import check_memory

PASSES = (
    fold,
    fuse_activations,
    join_slices,
    convolve_before_upsampling,
    skip_unmarked,
    join_twins,
    fuse_residuals,
    filter_in_parts,
    convert_types,
)


class Planner:
    """Plans any part of the network whose last ops are `whole`."""

    def __init__(self, whole: Iterable[Op]) -> None:
        self._filters, self._whole = Filters(), tuple(whole)

    @cached_property
    def _near_end(self) -> frozenset[str]:
        """The convolutions that are followed by at most three others: in a detector, those of the head.

        It is worked out for the whole network, so that a layer alone gets the bits that it gets in `predict`.
        """
        following = dict.fromkeys(in_order(self._whole), 0)
        for op in reversed(following):
            for source in op.inputs:
                following[source] = max(following[source], following[op] + isinstance(op, Conv | ConvTranspose))
        return frozenset(op.name for op, count in following.items() if count <= 3)

    def graphs(self, request: Request) -> Iterator[Graph]:
        """The graph as it is asked for, and then after each pass."""
        new: dict[Op, Op] = {
            op: Feed(op.name, (), op.channels, array, grid=op.grid) for op, array in request.feeds.items()
        }
        for op in in_order(request.outputs, request.feeds):
            new[op] = new.get(op) or op.rewired(new)
        yield (graph := Graph(tuple(new[op] for op in request.outputs), self._filters, self._near_end))
        for rewrite in PASSES:
            yield (graph := rewrite(graph))

    def plan(self, request: Request) -> Plan:
        *_, graph = self.graphs(request)
        plan = place(graph, request)
        check_memory(plan.arena + 4 * sum(map(prod, request.shapes)), max(request.sizes.values()))
        return plan
