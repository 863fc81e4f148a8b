"""conv1x1(upsample(a) | b) = upsample(conv1x1(a)) + conv1x1(b), and a has a quarter of the pixels."""

from npyolo.engine.passes.graph import Convolution, Graph
from npyolo.engine.passes.slices import concat
from npyolo.graph.ops import Concat, Op, Upsample


def convolve_before_upsampling(graph: Graph) -> Graph:
    def rule(op: Op, new: Op) -> Op:
        if not (isinstance(new, Convolution) and new.window[:3] == ((1, 1), (1, 1), (0, 0)) and new.groups == 1):
            return new
        source = new.inputs[0]
        if not (isinstance(source, Concat) and isinstance(source.inputs[0], Upsample)):
            return new
        small, part = source.inputs[0].inputs[0], graph.filters.inputs
        coarse = Convolution(f"{op.name} (coarse)", (small,), op.channels, part(new.filter, 0, small.channels))
        rest = concat(source.name, source.inputs[1:])
        return new.but(rest, filter=part(new.filter, small.channels, source.channels), addend=coarse)

    return graph.rewrite(rule)
