"""Prediction over a whole source: reading ahead of the network, and writing behind it, in order."""

from __future__ import annotations

import os
import sys
import warnings
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from npyolo.media.frame import Frame
from npyolo.media.sources import Frames
from npyolo.predict.folders import Runs
from npyolo.predict.loaded import Loaded
from npyolo.predict.options import Options
from npyolo.predict.predictor import STAGES, Predictor
from npyolo.results.results import Results
from npyolo.text import printable

if TYPE_CHECKING:
    from npyolo.predict.fixed import Lanes
    from npyolo.results.sequence import MotFile

DEPTH = 2  # Frames that wait on either side of the network.
BATCH_BYTES = 48 << 20  # Of pictures that wait to run together.


class Follower(Protocol):
    """Gives ids to each result, in order, before it is logged, written or given out."""

    @property
    def mot_file(self) -> MotFile | None: ...
    @property
    def held(self) -> dict[Any, Any] | None: ...
    def check_sources(self, count: int) -> None: ...
    def begin(self, is_video: bool) -> None: ...
    def __call__(self, results: Results) -> Results: ...
    def end(self) -> None: ...
    def beside(self, lane: int) -> Follower: ...


class Job:
    """One call of `predict`. A mistake in the arguments or the source is raised here, before the work starts.

    on_error: takes an unreadable input's path and error, and the job goes on. Without it the error is raised.
    """

    def __init__(
        self,
        model: Loaded,
        runs: Runs,
        source: Any,
        options: Options,
        on_error: Callable[[str, Exception], None] | None = None,
        follower: Follower | None = None,
    ) -> None:
        model.check_trained()
        self.runs, self.options, self.follower = runs, options, follower
        self.predictor = Predictor(model, options)
        self.find: Callable[[Sequence[Frame]], list[Results]] = self.predictor.predict  # Callbacks wrap it.
        self.frames = Frames(
            source,
            channels=options.channels,
            bands=self.predictor.bands,
            bits=options.bits,
            vid_stride=options.vid_stride,
            stream_buffer=options.stream_buffer,
            forever=options.forever,
            as_video=follower is not None,
            on_error=on_error,
        )
        if follower and self.frames.count and not self.frames.is_lazy:
            follower.check_sources(self.frames.count)
        # A caller's own iterator stays on the caller's thread: it may wrap a camera, whose frames must not wait.
        self.reads_ahead = self.frames.total is None and not self.frames.is_lazy
        self.reads_ahead |= len(self.frames.files or ()) > 1 or self.frames.needs_thread
        self.folder: Path | None = None
        self._live_source: int | None = None  # The source of the latest result, if that is live.
        # Frames that are at hand run together. A caller's iterator may wait for each result before it goes on.
        is_fixed = "batch" in options.given or options.show or self.frames.is_lazy
        self.batch = options.batch if is_fixed else self.predictor.best_batch

    def results(self, stream: bool = False) -> Generator[Results, None, None]:
        """Each frame's result. With `stream`, a listed picture's files are written by the time that it is given out."""
        with ExitStack() as stack:
            followers: dict[int, Follower] = {}  # By lane.
            stack.callback(_end, followers)
            write = self._writer(stack, stream)
            frames = stack.enter_context(closing(self._read_ahead() if self.reads_ahead else self.frames))
            count, lanes = 0, self._lanes()
            for batch in _batches(frames, self.batch, "batch" not in self.options.given):
                for frame in batch:
                    if self.follower and frame.lane not in followers:
                        followers[frame.lane] = self.follower.beside(frame.lane)
                        followers[frame.lane].begin(is_video=frame.video is not None)
                held = [lanes.attach(frame, self._persisted(followers, frame)) for frame in batch] if lanes else batch
                for frame, result in zip(batch, self.find(held), strict=True):
                    count += 1
                    result.source = frame.source
                    for lane in followers.keys() & frame.ended_lanes:
                        followers.pop(lane).end()
                    if follower := followers.get(frame.lane):
                        result = follower(result)
                    if write:
                        write(result, frame, follower.mot_file if follower else None)
                    if follower and stream and count == self.frames.total:
                        follower.end()  # The caller may never ask for more.
                    if self.options.verbose:
                        print(self.line(result, count), file=sys.stderr)
                    self._live_source = frame.source if frame.feed and frame.feed.is_live else None
                    yield result
        if self.options.verbose and self.folder:
            print(f"Results saved to {printable(str(self.folder))}", file=sys.stderr)

    def _lanes(self) -> Lanes | None:
        """For a fixed camera, unless there is only one picture and nothing persists."""
        if not self.options.fixed_camera:
            return None
        if self.frames.total == 1 and not self.options.persist:
            text = "fixed_camera gains nothing on one picture: pass a video, or each frame to track(persist=True)"
            warnings.warn(text, stacklevel=6)
            return None
        from npyolo.predict.fixed import Lanes

        return Lanes()

    @staticmethod
    def _persisted(followers: dict[int, Follower], frame: Frame) -> dict[Any, Any] | None:
        return followers[frame.lane].held if followers else None

    def as_list(self, results: Iterable[Results]) -> list[Results]:
        """All results, but of a live source only the latest: it has no end, and its frames would fill the memory."""
        kept: dict[int | str, Results] = {}
        has_warned = False
        for number, result in enumerate(results):
            key = number if self._live_source is None else f"source {self._live_source}"
            if kept.pop(key, None) is not None and not has_warned:
                has_warned = True
                text = f"{key} is live, so only its latest result is returned: pass stream=True to get each one"
                warnings.warn(text, stacklevel=4)
            kept[key] = result
        return list(kept.values())

    def line(self, result: Results, count: int) -> str:
        """Such as `image 1/128 bus.jpg: 4 persons, 1 bus, 12.3ms`."""
        if result.video:
            place = f"frame {result.video.index}"
            if self.frames.names:  # Several cameras of one server have one path.
                place = f"source {result.source} {place}"
        else:
            place = f"image {count}/{self.frames.total}" if self.frames.total else f"image {count}"
        milliseconds = sum(result.speed.get(stage) or 0 for stage in STAGES)
        return f"{place} {printable(result.path)}: {result.verbose()}{milliseconds:.1f}ms"

    def _read_ahead(self) -> Generator[Frame, None, None]:
        from npyolo.media.ahead import read_ahead

        def frames() -> Iterator[Frame]:
            with closing(self.frames):  # On the reader's thread, which may still be inside it.
                yield from self.frames

        return read_ahead(frames(), DEPTH, unless=lambda frame: bool(frame.video and frame.video.live))

    def _writer(self, stack: ExitStack, stream: bool) -> Callable[[Results, Frame, MotFile | None], None] | None:
        """What saves or shows a result, if anything is asked for. The stack closes it."""
        options = self.options
        if not (options.show or options.save or options.save_txt or options.save_crop or options.save_mot):
            return None
        from npyolo.media.ahead import WriteBehind
        from npyolo.predict.output import Output

        output = stack.enter_context(
            Output(self.predictor.head.task, options, self.frames.files, self.runs, self.frames.names)
        )

        def save(result: Results, frame: Frame, sequence: MotFile | None) -> None:
            output.end(frame.ended_lanes)
            output.write(result, sequence, frame.lane)

        behind: WriteBehind[tuple[Results, Frame, MotFile | None]] | None = None
        # A script may end with the generator unfinished. Its files are then completed at exit, while threads still run.
        owner = os.getpid()
        stack.callback(weakref.finalize(self, lambda: stack.close() if os.getpid() == owner else None).detach)

        def write(result: Results, frame: Frame, sequence: MotFile | None) -> None:
            nonlocal behind
            # A window needs this thread.
            if not (behind or options.show or self.frames.total == 1 or (stream and self.frames.total)):
                behind = stack.enter_context(WriteBehind(lambda three: save(*three), DEPTH))
            output.prepare(result)
            self.folder = self.runs.latest = output.folder
            if behind:
                behind.put((result.snapshot(), frame, sequence))
            else:
                save(result, frame, sequence)

        return write


def _end(followers: dict[int, Follower]) -> None:
    for follower in followers.values():
        follower.end()


def _batches(frames: Iterable[Frame], size: int, is_elastic: bool) -> Iterator[list[Frame]]:
    """Frames that were read before an error are not lost to it. An elastic batch ends at a live frame, or when full."""
    batch: list[Frame] = []
    try:
        for frame in frames:
            batch.append(frame)
            is_live = frame.video and (frame.video.live or (frame.video.arrived and not frame.feed))  # Or piped.
            is_urgent = is_live or len(batch) * frame.image.nbytes > BATCH_BYTES
            if len(batch) == size or (is_elastic and is_urgent):
                yield batch
                batch = []
    except Exception:
        if batch:
            yield batch
        raise
    if batch:
        yield batch
