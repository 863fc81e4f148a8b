"""What the model asks of a device."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from npyolo.net.graph import Array, Op
from npyolo.net.network import Head
from npyolo_kernels.record import record
from npyolo_kernels.reference.boxes import suppress
from npyolo_kernels.reference.pictures import resize


@record
class Candidates:
    """The anchors of one picture that may pass a threshold."""

    anchors: Array  # (K,) rising indices into all anchors, which count row by row, finest level first
    values: Array  # (4 + nc + extra, K): those columns of what `Runner.predictions` gives
    protos: Array | None  # (channels, height, width)


class Runner(ABC):
    """Runs graphs on one device, from any number of threads. Every array that it returns is the caller's."""

    @abstractmethod
    def run(self, feeds: Mapping[Op, Array], outputs: Sequence[Op]) -> list[Array]:
        """The NCHW maps of `outputs`, given those of `feeds`, which may be any ops of the graph."""

    @abstractmethod
    def predictions(self, source: Op, head: Head, x: Array) -> tuple[Array, Array | None]:
        """For the NCHW input x, every anchor's values (N, 4 + nc + extra, anchors), and the prototypes.

        The rows are the distances left, top, right and bottom in strides (DFL is done), the class
        scores (the sigmoid is done), and the extra branch as it comes.
        """

    @abstractmethod
    def candidates(self, source: Op, head: Head, pictures: Array, conf: float) -> list[Candidates]:
        """For uint8 BGR pictures (N, H, W, C), every anchor with a score above conf, and maybe a few more."""

    def resize(self, picture: Array, out: Array) -> None:
        """Fill `out`, which may be a window of a larger picture, with OpenCV's bilinear resize of `picture`."""
        resize(picture, out)

    def suppress(self, boxes: Array, groups: Array, iou: float, limit: int) -> Array:
        """The indices that greedy NMS keeps of float32 corners (K, 4), best first, within equal `groups`."""
        return suppress(boxes, groups, iou, limit)
