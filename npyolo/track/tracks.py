"""Whose tracks a call goes on with. Those of two videos or cameras never mix."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any

from npyolo_kernels.system import fork_safe_lock

if TYPE_CHECKING:
    from npyolo.track.bytetrack import ByteTrack, Settings

Persist = bool | str
SHARED = True  # The key of the tracks that have no name.
_LOCK = fork_safe_lock()


class Tracks:
    """The state of one camera or video."""

    __slots__ = ("_tracker", "is_busy", "is_crowded", "is_video", "mot_file", "thread")
    _tracker: ByteTrack | None

    def __init__(self) -> None:
        self.reset()
        self.thread = 0  # That used them last.
        self.is_busy = self.is_video = False
        self.is_crowded = False  # Another video was followed at the same time.

    def tracker(self, kind: type[ByteTrack], settings: Settings) -> ByteTrack:
        """Settings may change from call to call. Another kind of tracker starts anew."""
        if self._tracker is None or type(self._tracker) is not kind:
            self._tracker = kind(settings)
        self._tracker.settings = settings
        return self._tracker

    def reset(self) -> None:
        """Forget every track, and count ids from 1 again."""
        from npyolo.results.mot import MotFile

        self._tracker = None
        self.mot_file = MotFile()

    reset_id = reset


class TrackStore:
    """All the tracks of one model."""

    def __init__(self) -> None:
        self._kept: dict[Persist, Tracks] = {}
        self._videos: list[Tracks] = []  # Those that are being followed.
        self.said: set[str] = set()
        self.latest: tuple[Any, Settings] | None = None  # So that a loop reads its YAML only once.

    def take(self, persist: Persist, is_video: bool) -> Tracks:
        """The tracks for a call, which has them to itself until it gives them back."""
        with _LOCK:
            tracks = self._for_video(persist) if is_video and not isinstance(persist, str) else self._kept_for(persist)
            tracks.is_busy, tracks.is_video, tracks.thread = True, is_video, threading.get_ident()
            return tracks

    def _kept_for(self, persist: Persist) -> Tracks:
        if not persist:
            self._kept[SHARED] = Tracks()
        tracks = self._kept.setdefault(persist or SHARED, Tracks())
        if tracks.is_busy:
            raise RuntimeError(
                f"two calls use the tracks of persist={persist!r} at once, from two threads or two open streams: "
                'give each camera its own name, such as persist="door", and its frames one after another'
            )
        return tracks

    def _for_video(self, persist: bool) -> Tracks:
        """It goes on from the same thread's previous call, unless videos overlap: then none is the previous one."""
        earlier = self._kept.get(SHARED)
        is_ours = earlier is not None and earlier.thread == threading.get_ident() and not earlier.is_busy
        earlier = self._kept.pop(SHARED) if is_ours else None
        self._videos.append(earlier if earlier and persist and not self._videos else Tracks())
        for tracks in self._videos:
            tracks.is_crowded = len(self._videos) > 1
        return self._videos[-1]

    def give_back(self, tracks: Tracks) -> None:
        with _LOCK:
            tracks.is_busy = False
            if tracks in self._videos:
                self._videos.remove(tracks)
                if not tracks.is_crowded and self._kept.get(SHARED, tracks).is_video:  # A camera's frames go on.
                    self._kept[SHARED] = tracks

    def reset(self) -> None:
        with _LOCK:
            for tracks in self.every():
                tracks.reset()
            self._kept.clear()

    def every(self) -> tuple[Tracks, ...]:
        """This thread's first. There is always one."""
        with _LOCK:
            found = [*reversed(self._videos), *reversed(self._kept.values())]
        return tuple(sorted(found, key=lambda tracks: tracks.thread != threading.get_ident())) or (Tracks(),)

    def __getstate__(self) -> dict[str, Any]:
        """A call that is under way stays behind."""
        idle = {key: tracks for key, tracks in self._kept.items() if not tracks.is_busy}
        return vars(self) | {"_kept": idle, "_videos": []}
