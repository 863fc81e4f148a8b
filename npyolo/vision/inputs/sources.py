"""Whatever `predict` takes as its source, as one lazy run of frames."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from npyolo.net.graph import Array
from npyolo.vision.inputs import listing
from npyolo.vision.inputs.arrays import check_channels, from_tensor, is_torch_tensor, tensor_picture
from npyolo.vision.inputs.pictures import read_picture
from npyolo.vision.text import without_password
from npyolo_kernels.record import record

OnError = Callable[[str, Exception], None]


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
    """One picture on its way to the network."""

    image: Array  # (height, width, 3) uint8 BGR, upright. It may be the caller's own array: never write to it.
    path: str
    video: VideoInfo | None = None
    tensor: Array | None = None  # From a torch tensor: the float32 RGB planes that `image` is rounded from.


@record
class _Video:
    """A camera's index, a video file or a stream's URL."""

    source: int | str


@record
class _Planes:
    """One picture of a torch tensor."""

    values: Array


class Frames(Iterator[Frame]):
    """The frames of a source, in order. Folders and patterns are listed at once, and pictures are read on demand.

    An input that cannot be read raises, unless `on_error(path, error)` is given: then that hears of it,
    and the other inputs are still read. `as_video` lists files in the order of the numbers in their names.
    """

    def __init__(
        self,
        source: Any,
        *,
        channels: str = "bgr",
        grey: bool = False,
        vid_stride: int = 1,
        stream_buffer: bool = False,
        as_video: bool = False,
        on_error: OnError | None = None,
    ) -> None:
        check_channels(channels)
        self._channels, self._vid_stride, self._stream_buffer = channels, vid_stride, stream_buffer
        self._grey, self._as_video, self._on_error = grey, as_video, on_error
        self.files: list[str] | None = []  # The input files, which no output may replace. None if not known ahead.
        self.total: int | None = None  # The number of frames, where the source is a known number of pictures.
        inputs: Iterable[Any]
        if isinstance(source, Iterator) and _is_collection(source):
            self.files = None
            # We may read ahead of the network, and a generator may refill one buffer.
            items = (item.copy() if isinstance(item, np.ndarray) else item for item in source)
            inputs = (one for item in items for one in self._expand(item))
        else:
            inputs = self._expand(source)
            self.total = None if any(isinstance(one, _Video) for one in inputs) else len(inputs)
        self._frames = self._read_all(inputs)

    def __next__(self) -> Frame:
        return next(self._frames)

    def close(self) -> None:
        """Let go of the video or camera that is open."""
        self._frames.close()

    def _expand(self, source: Any) -> list[Any]:
        """The single pictures and videos that `source` stands for."""
        if isinstance(source, str | os.PathLike):
            with self._reporting(without_password(os.fsdecode(source))):
                return self._expand_text(os.fsdecode(source))
            return []
        if isinstance(source, int | np.integer) and not isinstance(source, bool):
            return [_Video(int(source))]
        if is_torch_tensor(source):
            return [_Planes(planes) for planes in from_tensor(source)]
        if isinstance(source, np.ndarray):
            return list(source) if source.ndim == 4 and len(source) else [source]
        if not _is_collection(source):
            self._protect(filter(None, [_path_of(source)]))
            return [source]
        items = list(source)
        if not items:
            raise ValueError("the list of pictures is empty")
        if any(isinstance(item, list | tuple) for item in items):
            raise TypeError("a list of pictures cannot hold lists: flatten it, or make pixels an array with np.array")
        return [one for item in items for one in self._expand(item)]

    def _expand_text(self, text: str) -> list[Any]:
        if text.isdecimal() and not os.path.exists(text):
            return [_Video(int(text))]
        if not listing.is_list_file(text):
            return self._locate(text)
        self._protect([text])
        inputs = []
        for line in listing.read_list(text):
            with self._reporting(without_password(line)):
                inputs += self._locate(line)
        return inputs

    def _locate(self, text: str) -> list[Any]:
        if text.lower().startswith("file://"):
            from urllib.request import url2pathname

            text = url2pathname(text[len("file://") :])
        if listing.is_url(text):
            on_web = text.lower().startswith(("http://", "https://"))
            is_video = listing.suffix(text.partition("?")[0]) in listing.VIDEO_SUFFIXES
            return [text if on_web and not is_video else _Video(text)]
        files = listing.list_files(text)
        if self._as_video:
            files.sort(key=listing.counting_order)
        self._protect(files)
        return [_Video(path) if listing.is_video_file(path) else path for path in files]

    def _protect(self, paths: Iterable[str]) -> None:
        if self.files is not None:
            self.files += paths

    def _read_all(self, inputs: Iterable[Any]) -> Generator[Frame, None, None]:
        for number, one in enumerate(inputs):
            path = _path_of(one) or f"image{number}.jpg"
            with self._reporting(path):
                yield from self._read(one, path)

    def _read(self, one: Any, path: str) -> Iterator[Frame]:
        if isinstance(one, _Video):
            from npyolo.vision.video.reader import read_video

            yield from read_video(one.source, vid_stride=self._vid_stride, stream_buffer=self._stream_buffer)
        elif isinstance(one, _Planes):
            yield Frame(tensor_picture(one.values), path, tensor=one.values)
        elif isinstance(one, str) and listing.is_url(one):
            from npyolo.vision.inputs.fetch import fetch_picture

            picture = fetch_picture(one, self._grey)
            yield from self._read(_Video(one), path) if picture is None else [Frame(picture, path)]
        else:
            yield Frame(read_picture(one, self._channels, self._grey), path)

    @contextmanager
    def _reporting(self, path: str) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, ImportError) as error:
            if self._on_error is None:
                raise
            self._on_error(path, error)


def _is_collection(source: Any) -> bool:
    """Files, bytes and other libraries' arrays can be iterated too, but what they give is no pictures."""
    if isinstance(source, bytes | bytearray | memoryview | Mapping):
        return False
    return isinstance(source, Iterable) and not hasattr(source, "read") and not hasattr(source, "__array__")


def _path_of(one: Any) -> str | None:
    """The name that an input goes by, if it has one."""
    if isinstance(one, _Video):
        one = str(one.source)
    if isinstance(one, str):
        return without_password(one) if listing.is_url(one) else one
    name = getattr(one, "filename", None) or getattr(one, "name", None)
    return os.fsdecode(name) if isinstance(name, str | os.PathLike) else None
