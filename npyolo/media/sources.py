"""Whatever `predict` takes as its source, as one lazy run of frames."""

import os
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Set, Sized, ValuesView
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from npyolo.arrays import Array, is_torch_tensor
from npyolo.media import listing
from npyolo.media.arrays import check_channels, from_tensor, tensor_picture
from npyolo.media.frame import UNREADABLE, Frame
from npyolo.media.incoming import STDIN, Incoming, connect, is_pipe
from npyolo.media.pictures import decode, read_picture
from npyolo.text import printable
from npyolo.web.address import VIDEO_SUFFIXES, Address, as_typed

OnError = Callable[[str, Exception], None]


class Watcher(Protocol):
    """Hears what becomes of each source, on the thread that reads it."""

    def see_outage(self, source: int, path: str, reason: str) -> None: ...
    def see_end(self, source: int, path: str) -> None: ...


@dataclass(frozen=True, eq=False)
class _Lazy:
    """An iterable of the caller's. It may be endless, and may refill one buffer."""

    items: Iterable[Any]


@dataclass(frozen=True, eq=False)
class _Video:
    """A camera's index, a video file or a stream's URL."""

    source: int | str


@dataclass(frozen=True, eq=False)
class _Planes:
    """One picture of a torch tensor."""

    values: Array


class Frames(Iterator[Frame]):
    """The frames of a source, in order. Folders and patterns are listed at once, and pictures are read on demand.

    Live sources in a list, and all that a .streams file lists, are read at once, in turns.

    An input that cannot be read raises, unless `on_error(path, error)` is given: then that hears of it,
    and the other inputs are still read. `as_video` lists files in the order of the numbers in their names.
    With `forever`, cameras and pipes are all read at once, and a camera is tried again without end.
    """

    def __init__(
        self,
        source: Any,
        *,
        channels: str = "bgr",
        bands: int = 3,
        bits: int | None = None,
        vid_stride: int = 1,
        stream_buffer: bool = False,
        forever: bool = False,
        as_video: bool = False,
        on_error: OnError | None = None,
    ) -> None:
        check_channels(channels)
        self._channels, self._vid_stride, self._stream_buffer = channels, vid_stride, stream_buffer
        self._bands, self._bits, self._as_video, self._on_error = bands, bits, as_video, on_error
        self.files: list[str] | None = []  # The input files, which no output may replace. None if not known ahead.
        self.watcher: Watcher | None = None
        self._at_once, self._forever = False, forever
        inputs = self._expand(source)
        self.is_lazy = any(isinstance(one, _Lazy) for one in inputs)
        self.total = None if any(isinstance(one, _Video | _Lazy) for one in inputs) else len(inputs)  # Of frames.
        self.count = len(inputs)
        # FFmpeg calls back for such a source's bytes, and a Ctrl-C that is raised in that call is lost.
        self.needs_thread = not self.is_lazy and any(map(_is_streamed, inputs))
        self.names: list[str] = []  # Of the sources, if several may be read at once.
        if forever and self.is_lazy:
            raise ValueError("forever=True takes a camera or a list of them, not a generator")
        if forever and any(_is_remote(one) or is_pipe(one) for one in inputs):
            self._frames = self._read_together(inputs, at_once=True)
        elif len(inputs) > 1 and not self.is_lazy and (self._at_once or any(map(_is_remote, inputs))):
            self._frames = self._read_together(inputs, self._at_once)
        else:
            self._frames = self._read_all(inputs)

    def __next__(self) -> Frame:
        frame = next(self._frames)
        if frame.video:  # An address may have looked like a picture's.
            self.total = None
        return frame

    def close(self) -> None:
        """Let go of the video or camera that is open."""
        self._frames.close()

    def _expand(self, source: Any) -> list[Any]:
        """The single pictures and videos that `source` stands for."""
        if isinstance(source, str | os.PathLike):
            with self._reporting(text := as_typed(os.fsdecode(source))):
                return self._expand_text(text)
            return []
        if isinstance(source, int | np.integer) and not isinstance(source, bool):
            return [_Video(int(source))]
        if is_torch_tensor(source):
            return [_Planes(planes) for planes in from_tensor(source, self._bands)]
        if getattr(getattr(source, "dtype", None), "kind", "") in tuple("UO"):  # An array or a column of paths.
            return self._expand(source.tolist())
        if isinstance(source, np.ndarray):
            return list(source) if source.ndim == 4 and len(source) else [source]
        if not _is_collection(source):
            self._protect(filter(None, [_path_of(source)]))
            return [source]
        if isinstance(source, Sized) and not len(source):
            raise ValueError("the list of pictures is empty")
        if isinstance(source, Set | ValuesView | range) and any(map(_names_camera, source)):  # `cameras.values()`
            source = list(source)
        if not isinstance(source, list | tuple):
            self.files = None
            return [_Lazy(source)]
        if any(isinstance(item, list | tuple) for item in source):
            raise TypeError("a list of pictures cannot hold lists: flatten it, or make pixels an array with np.array")
        return [one for item in source for one in self._expand(item)]

    def _expand_text(self, text: str) -> list[Any]:
        if not listing.is_list_file(text):
            return self._locate(text)
        self._protect([text])
        self._at_once |= listing.suffix(text) == ".streams"
        inputs = []
        for line in map(as_typed, listing.read_sources(text)):
            with self._reporting(line):
                inputs += self._locate(line)
        return inputs

    def _locate(self, text: str) -> list[Any]:
        if text == "-":
            self._protect([STDIN])
            return [STDIN]
        if text.isdecimal() and not os.path.exists(text):
            return [_Video(int(text))]
        if text.lower().startswith("file://"):
            from urllib.request import url2pathname

            text = url2pathname(text[len("file://") :])
        if isinstance(text, Address):
            if not text.scheme:
                raise FileNotFoundError(
                    f"no such file, and an address starts like rtsp:// or http://: {printable(text)}"
                )
            is_video = listing.suffix(text) in VIDEO_SUFFIXES
            return [text if text.scheme in ("http", "https") and not is_video else _Video(text)]
        files = listing.list_files(text)
        if self._as_video:
            files.sort(key=listing.counting_order)
        self._protect(files)
        return [_Video(path) if listing.is_video_file(path) else path for path in files]

    def _protect(self, paths: Iterable[str]) -> None:
        if self.files is not None:
            self.files += paths

    def _read_all(self, inputs: Iterable[Any]) -> Generator[Frame, None, None]:
        for number, one in enumerate(self._unfolded(inputs)):
            with self._reporting(_name(one, number)):
                yield from self._read_numbered(one, number)

    def _read_together(self, inputs: list[Any], at_once: bool) -> Generator[Frame, None, None]:
        from npyolo.media.together import Source, Together

        self.names = [_name(one, number) for number, one in enumerate(inputs)]
        sources = [
            Source(partial(self._read_numbered, one, number), name, _is_remote(one), self._forever and _may_return(one))
            for number, (one, name) in enumerate(zip(inputs, self.names, strict=True))
        ]
        return Together(sources, self._report, self._tell_outage).frames(at_once)

    def _tell_outage(self, number: int, reason: str) -> None:
        if self.watcher:
            self.watcher.see_outage(number, self.names[number], reason)
        else:  # With no registry, each outage is told, though its words are the same.
            warnings.warn_explicit(f"source {number} is down, and is tried again: {reason}", UserWarning, __file__, 0)

    def _read_numbered(self, one: Any, number: int) -> Generator[Frame, None, None]:
        path = _name(one, number)
        try:
            with closing(self._read(one, path, number)) as frames:
                for frame in frames:
                    yield replace(frame, source=number) if number else frame
        finally:
            if self.watcher and (self.names or self.total is None):  # Not for each picture of a folder.
                self.watcher.see_end(number, path)

    def _unfolded(self, inputs: Iterable[Any]) -> Iterator[Any]:
        for one in inputs:
            if not isinstance(one, _Lazy):
                yield one
                continue
            for item in one.items:
                for inner in self._unfolded(self._expand(item)):
                    if isinstance(inner, _Planes):
                        inner = replace(inner, values=inner.values.copy())
                    yield inner.copy() if isinstance(inner, np.ndarray) else inner

    def _read(self, one: Any, path: str, number: int) -> Generator[Frame, None, None]:
        on_outage = partial(self.watcher.see_outage, number, path) if self.watcher else None
        if isinstance(one, _Video):
            yield from self._read_video(one.source, on_outage)
        elif isinstance(one, _Planes):
            yield Frame(tensor_picture(one.values), path, tensor=one.values)
        elif isinstance(one, Address) or is_pipe(one):
            with connect(one, path) as incoming:  # Only once: a pipe, and some addresses, work no second time.
                if file := incoming.only_picture():
                    yield Frame(decode(file, path, self._bands, self._bits), path)
                else:
                    yield from self._read_video(one if isinstance(one, Address) else path, on_outage, incoming)
        else:
            yield Frame(read_picture(one, self._channels, self._bands, self._bits), path)

    def _read_video(
        self, source: int | str, on_outage: Callable[[str], None] | None, incoming: Incoming | None = None
    ) -> Iterator[Frame]:
        from npyolo.media.video.reader import read_video

        return read_video(
            source,
            vid_stride=self._vid_stride,
            stream_buffer=self._stream_buffer,
            bits=self._bits,
            incoming=incoming,
            on_outage=on_outage,
            is_camera=self._forever,
        )

    @contextmanager
    def _reporting(self, path: str) -> Iterator[None]:
        try:
            yield
        except UNREADABLE as error:
            self._report(path, error)

    def _report(self, path: str, error: Exception) -> None:
        if self._on_error is None:
            raise error
        self._on_error(str(path), error)


def _is_remote(one: Any) -> bool:
    """Whether an input is an address or a camera."""
    place = one.source if isinstance(one, _Video) else one
    return isinstance(place, int | Address) or (isinstance(place, str) and place.startswith(listing.CAMERA_PATHS))


def _may_return(one: Any) -> bool:
    """A named pipe may get another writer. One that we were handed, such as standard input, cannot."""
    return _is_remote(one) or (_is_streamed(one) and not one.startswith((STDIN, "/dev/fd/", "/proc/")))


def _is_streamed(one: Any) -> bool:
    return isinstance(one, Address) or (isinstance(one, str) and is_pipe(one))


def _names_camera(item: Any) -> bool:
    return _is_remote(as_typed(item) if isinstance(item, str) else item)


def _name(one: Any, number: int) -> str:
    return _path_of(one) or f"image{number}.jpg"


def _is_collection(source: Any) -> bool:
    """Files, bytes and other libraries' arrays can be iterated too, but what they give is no pictures."""
    if isinstance(source, bytes | bytearray | memoryview | Mapping):
        return False
    is_iterable = isinstance(source, Iterable) or (isinstance(source, Sized) and hasattr(source, "__getitem__"))
    return is_iterable and not hasattr(source, "read") and not hasattr(source, "__array__")


def _path_of(one: Any) -> str | None:
    """The name that an input goes by, if it has one."""
    if isinstance(one, _Video):
        return str(one.source)
    if isinstance(one, str):
        return str(one)
    name = getattr(one, "filename", None) or getattr(one, "name", None)
    return str(as_typed(os.fsdecode(name))) if isinstance(name, str | os.PathLike) else None
