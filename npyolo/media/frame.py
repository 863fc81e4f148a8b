"""One picture on its way to the network: its limits, its form as a decoder gives it, and the frame that it becomes."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from time import monotonic, time
from typing import Any, NamedTuple

from npyolo.arrays import Array

UNREADABLE = (OSError, ValueError, ImportError)  # What is raised for an input that cannot be read.
MAX_PIXELS = 1 << 28  # 268 megapixels, or 805 MB
MAX_VALUES = 4 * MAX_PIXELS  # In all bands together.
ORDINARY = (1, 3)  # A model of so many channels takes any grey or colour picture.


def check_size(height: int, width: int, bands: int = 1) -> None:
    if height * width == 0:
        raise ValueError(f"the picture is empty ({width}x{height}): check the crop or the capture that made it")
    if height * width > MAX_PIXELS:
        raise ValueError(f"the picture has {width}x{height} pixels, and the limit is {MAX_PIXELS:,}: scale it down")
    if height * width * bands > MAX_VALUES:
        raise ValueError(f"the picture has {bands} bands of {width}x{height}, and the limit is {MAX_VALUES:,} values")


def check_bands(found: int, bands: int) -> None:
    if found != bands:
        raise ValueError(
            f"the model takes {bands} channels, and the picture has {found}: give it an array (H, W, {bands}), "
            f"or a TIFF of {bands} bands or pages"
        )


class Decoded(NamedTuple):
    """A picture's values as its file stores them, and what the file says of them."""

    values: Array  # (height, width, bands)
    channels: str = "bgr"  # The order of the first three bands.
    orientation: int = 1  # EXIF's number for the turn that is still to do.
    declared_bits: int | None = None
    may_be_stretched: bool = False  # Whether the declared bits may be the high ones of 16, as PNG's standard has it.
    white_is_zero: bool = False


@dataclass(frozen=True)
class VideoInfo:
    """Where in its video a frame is."""

    index: int  # From 0, counting the frames that were skipped.
    time: float  # Seconds from the start.
    fps: float
    live: bool = False
    total: int | None = None  # The number of frames in the video, if it is known.
    pixel_aspect: float = 1  # A pixel's width over its height. Many security cameras and DVDs do not have 1.
    arrived: float | None = None  # When it came from a camera, a stream or a pipe, by `time.monotonic`.


def time_of_day(moment: float) -> str:
    """A `time.monotonic` as local time in ISO 8601, such as 2027-01-02T16:05:27.120+01:00."""
    return datetime.fromtimestamp(time() - monotonic() + moment).astimezone().isoformat(timespec="milliseconds")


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
    held: dict[Any, Any] | None = None  # With `fixed_camera`: what is kept of its camera's earlier frames,
    view: tuple[int, ...] = ()  # by view. A tile's is its corners, and the whole picture's is empty.
