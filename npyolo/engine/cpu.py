"""The default device: plans on the CPU's kernels."""

from npyolo.engine.planned import PlannedRunner
from npyolo.net.graph import Array
from npyolo_kernels.cpu.backend import CpuBackend
from npyolo_kernels.system import cores, default_threads


class CpuRunner(PlannedRunner):
    def __init__(self, threads: int | None = None) -> None:
        """More threads than cores could only wait for one another, so `threads` stops there."""
        self.backend = CpuBackend(min(threads, cores()) if threads else default_threads())
        super().__init__(self.backend)

    def resize(self, picture: Array, out: Array) -> None:
        self.backend.resize(picture, out)

    def suppress(self, boxes: Array, groups: Array, iou: float, limit: int) -> Array:
        return self.backend.suppress(boxes, groups, iou, limit)
