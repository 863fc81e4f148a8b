"""The runner for an NVIDIA GPU."""

from typing import TYPE_CHECKING, cast

import numpy as np

from npyolo.engine.planned import PlannedRunner
from npyolo.engine.runner import Candidates
from npyolo.net.graph import Array, Op
from npyolo.net.network import Head
from npyolo_kernels.cuda import backend

if TYPE_CHECKING:
    from npyolo_kernels.cuda.program import CudaProgram


class CudaRunner(PlannedRunner):
    """The CPU's plans, but the anchors that pass are picked out on the device, and only they come back."""

    def __init__(self, index: int) -> None:
        super().__init__(backend(index))

    def candidates(self, source: Op, head: Head, pictures: Array, conf: float) -> list[Candidates]:
        prepared, inputs = self.prepare_sparse(source, head, pictures, conf)
        table, *shapes = prepared.shapes
        protos = [np.empty((len(pictures), *shape), np.float32) for shape in shapes]
        found = cast("CudaProgram", prepared.program).select(inputs, table, protos)
        return [Candidates(*columns, protos[0][index] if protos else None) for index, columns in enumerate(found)]
