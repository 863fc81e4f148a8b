"""Whether the kernels agree with the NumPy reference on this very CPU, a step at a time."""

from collections.abc import Iterator

import numpy as np

from npyolo.arrays import Array
from npyolo.engine.runner import Runner
from npyolo.graph import ops
from npyolo.graph.network import Network
from npyolo.graph.ops import Op, in_order

FLOAT_LIMIT = 1e-4  # Of a map's largest value.


def disagreements(runner: Runner, network: Network, x: Array) -> Iterator[tuple[Op, float]]:
    """Each map that a plan stores, made from the reference's own inputs, and its error as a share of what is allowed.

    A map of bytes may be off by one level.
    """
    ends = {op for layer in network.layers for op in layer.outputs}
    stored = [op for op in network.ops if op.grid or op in ends or isinstance(op, ops.Activate | ops.Selection)]
    exact = dict(zip(stored, Runner().bare().run({network.input: x}, stored), strict=True)) | {network.input: x}
    runner = runner.bare()
    for op in stored:
        feeds = {source: exact[source] for source in in_order(op.inputs, exact) if source in exact}
        error = np.abs(runner.run(feeds, [op])[0] - exact[op])
        allowed = 1.001 * op.grid.step[:, None, None] if op.grid else FLOAT_LIMIT * np.abs(exact[op]).max(initial=1e-30)
        yield op, float((error / allowed).max())
