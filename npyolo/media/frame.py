"""One picture on its way to the network."""

from dataclasses import dataclass

from npyolo.arrays import Array
from npyolo_kernels.record import record


@dataclass(frozen=True)
class VideoInfo:
    """Where in its video a frame is."""

    index: int  # From 0, counting the frames that were skipped.
    time: float  # Seconds from the start.
    fps: float
    live: bool = False
    total: int | None = None  # The number of frames in the video, if it is known.
    pixel_aspect: float = 1  # A pixel's width over its height. Many security cameras and DVDs do not have 1.


@record
class Frame:
    image: Array  # (height, width, 3) uint8 BGR, upright. It may be the caller's own array: never write to it.
    path: str
    video: VideoInfo | None = None
    tensor: Array | None = None  # From a torch tensor: the float32 RGB planes that `image` is rounded from.
