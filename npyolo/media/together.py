"""A list of sources in which some are live, and so never give way to the next.

Sources are read in order until one turns out to be live. From then on all that are left are read at once, in turns.
"""

import os
import sys
import threading
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any, NamedTuple

from npyolo.media.ahead import PATIENCE
from npyolo.media.frame import UNREADABLE, Frame
from npyolo.web.address import PICTURE_SUFFIXES, VIDEO_SUFFIXES

FIRST_PAUSE, LONGEST_PAUSE = 0.5, 2.0  # Seconds between attempts to open a camera that is down. They double.
SILENCE = 1.0  # Seconds for which an address may say nothing before the next one is asked too.
MOST_UNDECIDED = 32  # Sources that are open at once, not counting cameras. A list may hold a million recordings.
STREAM_SUFFIXES = {".flv", ".ts", ".mjpeg", ".mjpg"}  # On a web server, these are often live.

Reading = Generator[Frame, None, None]


class Source(NamedTuple):
    read: Callable[[], Reading]  # From the start.
    name: str
    is_remote: bool  # An address or a device: only reading tells whether it is live.
    forever: bool = False  # Whether it is tried without end, if it is a camera, a named pipe, or cannot be opened.

    @property
    def is_on_web(self) -> bool:
        return self.is_remote and self.name.lower().startswith("http")

    @property
    def may_be_camera(self) -> bool:
        """A web address that ends in a file's name is taken for that file until it proves to be live."""
        is_file = os.path.splitext(self.name)[1].lower() in (PICTURE_SUFFIXES | VIDEO_SUFFIXES) - STREAM_SUFFIXES
        return self.is_remote and not (self.is_on_web and is_file)


class _Lane:
    """One run of frames. Whatever may have to wait is done on the lane's own thread, so no lane holds up another."""

    def __init__(self, source: Source, news: SimpleQueue[None]) -> None:
        self.source, self._news = source, news
        self.answer: Frame | BaseException | None = None  # StopIteration at the end, and None while it is awaited.
        self.latest: Frame | None = None
        self.failure: BaseException | None = None  # Why it is down.
        self._pause = FIRST_PAUSE
        self._seen = 0.0  # When the latest frame was taken.
        self._offset: tuple[int, float] | None = (0, 0.0)  # Of the frames' numbers and times. None after a failure.
        self._frames = source.read()
        self._orders: SimpleQueue[float | None] = SimpleQueue()  # A pause before the next frame, or None to close.
        self._is_busy = False
        self.thread = threading.Thread(target=self._work, name="npyolo-lane", daemon=True)
        self.thread.start()
        self.poll()

    @property
    def is_camera(self) -> bool:
        """Or may be one, which has never answered."""
        return self.latest.feed is not None if self.latest else self.source.may_be_camera

    @property
    def must_go_on(self) -> bool:
        """Whether any end of it is an outage."""
        is_file = self.source.is_remote and not self.source.may_be_camera
        return self.source.forever and (not is_file or self.latest is None or _is_settled(self))

    def poll(self) -> Frame | BaseException | None:
        """The answer, if one can be had without waiting. A camera's frame that has waited gives way to a newer one."""
        if self._is_busy:
            return None
        answer = self.answer
        feed = answer.feed if isinstance(answer, Frame) else self.latest.feed if self.latest and not answer else None
        if feed and (answer is None or feed.may_skip) and feed.has_next():
            self.answer = self._next()
        elif answer is None:
            self._order(0)
            return None
        return self.answer

    def take(self, frame: Frame) -> Frame:
        """Use up the answer. After a failure, the frames' numbers and times go on from those before it."""
        if frame.video:
            if self._offset is None:
                before = self.latest.video if self.latest else None
                self._offset = (before.index + 1, before.time + monotonic() - self._seen) if before else (0, 0.0)
            index, time = frame.video.index + self._offset[0], frame.video.time + self._offset[1]
            frame = replace(frame, video=replace(frame.video, index=index, time=time))
        self.answer, self.latest, self.failure, self._seen = None, frame, None, monotonic()
        if not frame.feed:  # A recording's next frame can wait without getting old.
            self._order(0)
        return frame

    def is_outage(self, error: BaseException) -> bool:
        """A ValueError straight after a frame says that a recording was damaged."""
        if self.must_go_on:
            return isinstance(error, OSError | ValueError)
        is_opening = self.failure is not None or self.latest is None
        return self.is_camera and isinstance(error, (OSError, ValueError) if is_opening else OSError)

    def retry(self, failure: BaseException) -> None:
        self._pause = min(2 * self._pause, LONGEST_PAUSE) if self.failure else FIRST_PAUSE
        self.answer, self.failure, self._offset, self._frames = None, failure, None, self.source.read()
        self._order(self._pause)

    def close(self) -> None:
        self._orders.put(None)

    def _order(self, pause: float) -> None:
        self._is_busy = True
        self._orders.put(pause)

    def _next(self) -> Frame | BaseException:
        try:
            frame = next(self._frames)
        except StopIteration as end:
            return OSError(f"the stream of {self.source.name} has ended") if self.must_go_on else end
        except BaseException as error:
            return error
        is_stream = (self.latest and self.latest.feed) or (self.source.forever and self.source.may_be_camera)
        if is_stream and not frame.feed:  # Such as a camera's "no signal" card.
            self._frames.close()
            return OSError(f"{self.source.name} sends a picture or a recording in place of its stream")
        return frame

    def _work(self) -> None:
        while (pause := self._orders.get()) is not None and not (pause and _hears(self._orders, pause)):
            self.answer = self._next()
            self._is_busy = False
            if self._news.empty():
                self._news.put(None)
        self._frames.close()


class Together:
    """`report(name, error)` hears of each source that cannot be read and is no camera. It may raise.

    `on_outage(place, reason)` hears of each camera that goes down.
    """

    def __init__(
        self, sources: Sequence[Source], report: Callable[[str, Exception], None], on_outage: Callable[[int, str], None]
    ) -> None:
        self._sources, self._report, self._on_outage = sources, report, on_outage
        self._lanes: dict[int, _Lane] = {}  # Those that are open, by their source's place in the list.
        self._news: SimpleQueue[None] = SimpleQueue()  # No Condition, which Ctrl-C can leave locked.
        self._names = Counter(source.name for source in sources)

    def frames(self, at_once: bool) -> Reading:
        """`at_once` reads recordings in turns too."""
        has_camera = any(one.is_remote and not one.is_on_web for one in self._sources)  # A device, or RTSP.
        try:
            for place, source in enumerate(self._sources):
                if at_once or (has_camera and source.may_be_camera) or (yield from self._until_live(place)):
                    yield from self._in_turns(min(self._lanes, default=place), at_once)
                    return
            self._end_before(len(self._sources))
        finally:
            lanes, deadline = list(self._lanes.values()), monotonic() + PATIENCE
            self._close(*self._lanes)
            for lane in lanes if not sys.is_finalizing() else ():
                lane.thread.join(max(deadline - monotonic(), 0))

    def _plainly(self, sources: Sequence[Source]) -> Reading:
        for source in sources:
            try:
                yield from source.read()
            except UNREADABLE as error:
                self._report(source.name, error)

    def _open(self, place: int, source: Source | None = None) -> _Lane:
        if place not in self._lanes:
            self._lanes[place] = _Lane(source or self._sources[place], self._news)
        return self._lanes[place]

    def _close(self, *places: int) -> None:
        for place in places:
            self._lanes.pop(place).close()

    def _until_live(self, place: int) -> Generator[Frame, None, bool]:
        """Read one source alone, to its end or until it is clear that the list is one of cameras. Returns which.

        An address that cannot be opened may be a camera that is down. Its lane stays until the next source tells.
        """
        if not self._sources[place].is_remote:
            self._end_before(place)
            yield from self._plainly([self._sources[place]])
            return False
        lane = self._open(place)
        while not isinstance(answer := lane.poll(), BaseException):
            if answer is None and lane.latest is None and lane.source.may_be_camera:
                if self._is_camera_after(place):
                    return True
            elif answer is None:
                self._news.get()
            elif answer.feed and (answer.feed.is_live or min(self._lanes) < place):
                return True
            else:
                self._end_before(place)
                yield lane.take(answer)
        if lane.latest or not lane.is_outage(answer) or len(self._lanes) >= MOST_UNDECIDED:
            self._end_before(place + 1)
        return False

    def _is_camera_after(self, place: int) -> bool:
        """Wait a while for a silent address. The next ones are asked meanwhile, and their answers are kept."""
        if not _hears(self._news, SILENCE) and len(self._lanes) < MOST_UNDECIDED:
            later = range(max(self._lanes) + 1, len(self._sources))
            if (following := next((p for p in later if self._sources[p].may_be_camera), None)) is not None:
                self._open(following)
        answers = (lane.answer for key, lane in self._lanes.items() if key > place)
        return any(isinstance(answer, Frame) and answer.feed for answer in answers)

    def _end_before(self, place: int) -> None:
        for earlier in [key for key in self._lanes if key < place]:
            self._end(earlier, self._lanes[earlier].answer)

    def _in_turns(self, start: int, at_once: bool) -> Iterator[Frame]:
        """Each lane that has a frame gives one, and goes to the back. Files and pictures share a lane, in order."""
        rest = range(start, len(self._sources))
        waiting = deque(p for p in rest if (at_once or self._sources[p].is_remote) and p not in self._lanes)
        if local := [p for p in rest if not at_once and not self._sources[p].is_remote]:
            files = [self._sources[place] for place in local]
            self._open(local[0], files[0]._replace(read=lambda: self._plainly(files)))
        ended: list[int] = []
        while self._lanes or waiting:
            while waiting and sum(not _is_settled(lane) for lane in self._lanes.values()) < MOST_UNDECIDED:
                self._open(waiting.popleft())
            is_quiet = True
            for place, lane in list(self._lanes.items()):
                if (answer := lane.poll()) is None:
                    continue
                is_quiet = False
                if isinstance(answer, Frame):
                    # The first lane goes on with the number of those that were read in order.
                    yield replace(lane.take(answer), lane=place - start, ended_lanes=tuple(ended))
                    ended.clear()
                elif lane.is_outage(answer):
                    if not lane.failure:
                        self._on_outage(place, str(answer))
                    lane.retry(answer)
                else:
                    ended.append(place - start)
                    self._end(place, answer)
            if not waiting and all(lane.failure and not lane.must_go_on for lane in self._lanes.values()):
                for place, lane in list(self._lanes.items()):  # As with one camera, nothing is left to wait for.
                    self._end(place, lane.failure)
            elif is_quiet:
                self._news.get()

    def _end(self, place: int, reason: object) -> None:
        name = self._lanes[place].source.name
        self._close(place)
        if isinstance(reason, UNREADABLE):
            if self._names[name] > 1 and len(reason.args) == 1:  # Addresses are shown without what sets them apart.
                reason.args = (f"source {place}: {reason}",)
            self._report(name, reason)
        elif isinstance(reason, BaseException) and not isinstance(reason, StopIteration):
            raise reason


def _is_settled(lane: _Lane) -> bool:
    """Whether it is here to stay."""
    return bool(lane.failure or (lane.latest and lane.latest.feed and lane.latest.feed.is_live))


def _hears(queue: SimpleQueue[Any], seconds: float) -> bool:
    try:
        queue.get(timeout=seconds)
    except Empty:
        return False
    return True
