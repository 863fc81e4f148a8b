"""Whose tracks a call goes on with. Those of two videos or cameras never mix."""

from __future__ import annotations

import os
import threading
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from npyolo.web.address import quoted
from npyolo_kernels.system import fork_safe_lock

if TYPE_CHECKING:
    from npyolo.track.bytetrack import ByteTrack, Settings

Persist = bool | str
_LOCK = fork_safe_lock()
_STORES: WeakSet[TrackStore] = WeakSet()  # Of all the models that have tracked.


class Tracks:
    """The state of one camera or video."""

    __slots__ = ("_tracker", "held", "is_busy", "is_crowded", "is_video", "mot_file", "persists", "series", "thread")
    _tracker: ByteTrack | None
    series: bytes  # Tells the ids of this tracker from any other's, also in another process.

    def __init__(self) -> None:
        self.reset()
        self.thread: threading.Thread | None = None  # Of the latest call. None after a pickle, which suits any thread.
        self.is_busy = self.is_video = self.persists = False  # Of that call too.
        self.is_crowded = False  # Another video was followed at the same time.

    @property
    def is_this_threads(self) -> bool:
        return self.thread in (None, threading.current_thread())

    def tracker(self, kind: type[ByteTrack], settings: Settings) -> ByteTrack:
        """Settings may change from call to call. Another kind of tracker starts anew."""
        if self._tracker is None or type(self._tracker) is not kind:
            self._tracker, self.series = kind(settings), os.urandom(8)
        self._tracker.settings = settings
        return self._tracker

    def reset(self) -> None:
        """Forget every track, and count ids from 1 again."""
        from npyolo.results.sequence import MotFile

        self._tracker, self.series = None, b""
        self.mot_file = MotFile()
        self.held: dict[Any, Any] = {}  # For `fixed_camera`, as in `Frame`.

    reset_id = reset

    def __getstate__(self) -> tuple[None, dict[str, Any]]:
        return None, {name: getattr(self, name) for name in self.__slots__} | {"thread": None, "held": {}}


class TrackStore:
    """All the tracks of one model."""

    def __init__(self) -> None:
        self._named: dict[str, Tracks] = {}
        self._unnamed: list[Tracks] = []  # Those in use, and each thread's latest. The latest of all is last.
        self.said: set[str] = set()
        self.latest: tuple[Any, Settings] | None = None  # So that a loop reads its YAML only once.

    def take(self, persist: Persist, is_video: bool) -> Tracks:
        """The tracks for a call, which has them to itself until it gives them back."""
        with _LOCK:
            if isinstance(persist, str):
                tracks = self._named.setdefault(persist, Tracks())
            else:
                tracks = self._unnamed_for(persist, is_video)
            if tracks.is_busy:
                raise RuntimeError(
                    f"two calls use the tracks of persist={quoted(persist)} at once, from two threads or open streams: "
                    'give each camera its own name, such as persist="door", and its frames one after another'
                )
            tracks.is_busy, tracks.is_video, tracks.persists = True, is_video, bool(persist)
            tracks.thread = threading.current_thread()
            _STORES.add(self)
            return tracks

    def _unnamed_for(self, persist: bool, is_video: bool) -> Tracks:
        """A call goes on with, or replaces, the tracks of its own thread's previous call."""
        idle = [one for one in self._unnamed if not one.is_busy]
        own = [one for one in idle if one.is_this_threads]
        camera = [one for one in self._unnamed if one.persists and not one.is_video][-1:]
        videos = [one for one in self._unnamed if is_video and one.is_busy and one.is_video]
        rivals = [one for one in videos if one.is_this_threads or (persist and one.persists)]
        earlier: list[Tracks] = []
        if persist and not rivals:  # Of videos that overlap, none is the previous one.
            earlier = own if is_video else own or camera or idle  # A camera's frames may come from threads in turn.
        tracks = earlier[-1] if earlier else Tracks()
        for one in [*rivals, tracks] if rivals else ():
            one.is_crowded = True
        orphans = [one for one in idle if one.thread and not one.thread.is_alive() and one not in camera]
        self._unnamed = [one for one in self._unnamed if one not in (*own, *orphans, tracks)] + [tracks]
        return tracks

    def give_back(self, tracks: Tracks) -> None:
        with _LOCK:
            tracks.is_busy = False
            if tracks.is_crowded:
                self._unnamed.remove(tracks)

    def reset(self) -> None:
        with _LOCK:
            for tracks in self.every():
                tracks.reset()
            self._named.clear()

    def every(self) -> tuple[Tracks, ...]:
        """This thread's first. There is always one."""
        with _LOCK:
            found = [*reversed(self._unnamed), *reversed(self._named.values())]
        return tuple(sorted(found, key=lambda tracks: not tracks.is_this_threads)) or (Tracks(),)

    def living(self) -> frozenset[bytes]:
        """The series that can still go on. Models may share a counter, so other models' cameras are among them."""
        with _LOCK:
            others = [one for store in _STORES for one in store.every() if one.is_busy or one.persists]
            return frozenset(tracks.series for tracks in (*self.every(), *others))

    def __getstate__(self) -> dict[str, Any]:
        """A call that is under way stays behind. This thread's tracks become the latest."""
        named = {name: tracks for name, tracks in self._named.items() if not tracks.is_busy}
        unnamed = [tracks for tracks in reversed(self.every()) if tracks in self._unnamed and not tracks.is_busy]
        return vars(self) | {"_named": named, "_unnamed": unnamed}
