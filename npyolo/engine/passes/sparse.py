"""Some outputs matter only at marked pixels. The convolutions that feed nothing else run only near those pixels."""

from typing import Any

from npyolo.engine.passes.graph import Convolution, Graph
from npyolo.graph.ops import Op

SAME_SIZE = {(size, (1, 1), padding, (1, 1)) for size, padding in (((1, 1), (0, 0)), ((3, 3), (1, 1)))}


def skip_unmarked(graph: Graph) -> Graph:
    sparse: dict[Op, tuple[Op, int]] = {}
    for output in (output for output in graph.outputs if len(output.inputs) == 2):
        (op, marks), depth = output.inputs, 0
        while isinstance(op, Convolution) and graph.is_private(op) and op.window in SAME_SIZE:
            if op.grid and not op.is_int8:
                # A separate copy may round this map. It reads every pixel, and would count unwritten ones as clipped.
                break
            sparse[op], depth, op = (marks, depth), depth + op.padding[0], op.inputs[0]

    def rule(op: Op, new: Any) -> Op:
        rewritten[op] = new.but(marks=rewritten[sparse[op][0]], depth=sparse[op][1]) if op in sparse else new
        return rewritten[op]

    rewritten: dict[Op, Op] = {}  # The marks are an earlier output, and so come first.
    return graph.rewrite(rule)
