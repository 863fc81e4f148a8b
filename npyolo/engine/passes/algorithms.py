"""Which convolutions use Winograd's algorithm.

It decides a result's last bits. So it depends only on a convolution's input and its place in the whole network: not
on what a call asks for, the threads or a clock, nor on the output channels, which change when twins are joined.
"""

from collections.abc import Iterable
from math import prod

from npyolo.engine.passes.graph import Convolution, Graph
from npyolo.graph.ops import Conv, ConvTranspose, Op, in_order


def late_convolutions(whole: Iterable[Op]) -> frozenset[str]:
    """Those that at most three more follow: in a detector, those of the head."""
    following = dict.fromkeys(in_order(whole), 0)
    for op in reversed(following):
        for source in op.inputs:
            following[source] = max(following[source], following[op] + isinstance(op, Conv | ConvTranspose))
    return frozenset(op.name for op, count in following.items() if count <= 3)


def choose_algorithms(graph: Graph) -> Graph:
    def rule(op: Op, new: Op) -> Op:
        if isinstance(new, Convolution) and (algorithm := _algorithm(new, prod(graph.sizes[op]))) != new.algorithm:
            return new.but(algorithm=algorithm)
        return new

    return graph.rewrite(rule)


def _algorithm(op: Convolution, pixels: int) -> str:
    """A scheme's weights are 4 (F4), 7.1 (F6) or 9 (stride 2) times as large as the filter, and are read from
    memory for every picture. That pays only if enough patches share them, and the transforms pay only
    on enough channels. The widest layers keep their small weights, which saves the most memory.

    F6 rounds five times as much as F4, and the more so the more channels it sums. Up to 32 that does not
    show at the network's end. Up to 96 a layer stays under 1e-5, which will do where little follows it.
    """
    channels = op.filter.shape[1]
    if op.is_int8:
        return "fastest"  # Every algorithm is exact, so each CPU can choose for itself.
    if (op.filter.shape[2:], op.padding, op.dilation) != ((3, 3), (1, 1), (1, 1)):
        return "direct"
    if op.stride == (1, 1) and 8 <= channels <= (96 if op.is_late and op.groups == 1 else 32) and pixels >= 3600:
        return "f6"
    if op.stride == (1, 1) and 8 <= channels <= 512 and pixels >= 49:
        return "f4"
    if op.stride == (2, 2) and 32 <= channels <= 256 and pixels >= (400 if channels <= 128 else 900):
        return "f4s2"
    return "direct"
