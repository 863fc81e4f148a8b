"""One picture on its way to the network."""

from collections.abc import Callable
from dataclasses import dataclass

from npyolo.arrays import Array

UNREADABLE = (OSError, ValueError, ImportError)  # What is raised for an input that cannot be read.


@dataclass(frozen=True)
class VideoInfo:
    """Where in its video a frame is."""

    index: int  # From 0, counting the frames that were skipped.
    time: float  # Seconds from the start.
    fps: float
    live: bool = False
    total: int | None = None  # The number of frames in the video, if it is known.
    pixel_aspect: float = 1  # A pixel's width over its height. Many security cameras and DVDs do not have 1.


@dataclass(frozen=True, eq=False)
class Feed:
    """The source behind a frame, if that has no stated end."""

    has_next: Callable[[], bool]  # Whether the next frame can be had without waiting.
    is_live: bool  # For certain: it will not turn out to be a recording.
    may_skip: bool  # Whether a newer frame may take this one's place.


@dataclass(frozen=True, eq=False)
class Frame:
    image: Array  # (height, width, 3) uint8 BGR, upright. It may be the caller's own array: never write to it.
    path: str
    video: VideoInfo | None = None
    tensor: Array | None = None  # From a torch tensor: the float32 RGB planes that `image` is rounded from.
    feed: Feed | None = None
    source: int = 0  # Which of the call's pictures, videos and cameras it is from.
    lane: int = 0  # Sources that are read at once have a lane each. Within a lane, they come one after another.
    ended_lanes: tuple[int, ...] = ()  # Since the frame before.
