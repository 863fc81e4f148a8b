"""The tracker between the network and the output."""

import os
import warnings
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from npyolo.media.arrays import visible
from npyolo.predict.options import Options
from npyolo.results.results import Results
from npyolo.results.sequence import MotFile, Playhead
from npyolo.results.tally import Roster
from npyolo.track.bytetrack import ByteTrack, Settings
from npyolo.track.counting import as_counters
from npyolo.track.tracks import Tracks, TrackStore
from npyolo.web.address import as_typed
from npyolo.yaml_file import read_yaml, scalar
from npyolo_convert.limits import MAX_YAML_BYTES
from npyolo_kernels.system import fork_safe_lock

Choice = str | os.PathLike[str] | Mapping[str, Any] | None  # A tracker's YAML, or a dict of its keys.
TRACKERS = ("bytetrack", "botsort")
OTHER_TRACKERS = ("tracktrack", "ocsort", "deepocsort", "fasttrack")  # Those that only Ultralytics has.
APPEARANCE = ("with_reid", "model", "proximity_thresh", "appearance_thresh")  # BoT-SORT's keys that have no use here.
_COUNTING = fork_safe_lock()  # Threads may share a counter, which must get their rosters in order.


class Follower:
    """Gives ids to the results of one call. Without `persist` they restart with each video; pictures count as one."""

    def __init__(self, task: str, store: TrackStore, options: Options) -> None:
        if task == "classify":
            raise ValueError("tracking follows boxes, and a classifier finds none: use predict")
        self._store, self._persist, self._has_masks = store, options.persist, task == "segment"
        choice = dict(options.tracker) if isinstance(options.tracker, Mapping) else options.tracker
        latest = store.latest or (None, Settings())
        self._settings = latest[1] if self._persist and latest[0] == choice else read_settings(choice, self._say_once)
        store.latest = choice, self._settings
        # Low enough for the tracker to see its doubtful detections.
        self.options = options.with_defaults(conf=self._settings.track_low_thresh, name="track")
        self._counters = as_counters(options.counters)
        self._playhead = Playhead()
        self._lane = 0
        self.tracks: Tracks | None = None

    @property
    def mot_file(self) -> MotFile | None:
        return self.tracks.mot_file if self.tracks else None

    @property
    def held(self) -> dict[Any, Any] | None:
        """Where a fixed camera's maps stay from one call to the next."""
        return self.tracks.held if self.tracks and self._persist else None

    def beside(self, lane: int) -> "Follower":
        """One for a source that is read at the same time, with tracks of its own."""
        twin = copy(self)
        twin.tracks, twin._playhead, twin._lane = None, Playhead(), lane
        return twin

    def check_sources(self, count: int) -> None:
        for counter in self._counters:
            if (counter.source or 0) >= count:
                raise ValueError(f"{counter.name} is for source {counter.source}, but the sources are 0 to {count - 1}")

    def begin(self, is_video: bool) -> None:
        """Take the tracks, before the network runs on the first frame: two calls at once then meet here."""
        persist = self._persist
        if self._lane:
            persist, is_video = isinstance(persist, str) and f"{persist}/{self._lane}", True
        self.tracks = self._store.take(persist, is_video)

    def end(self) -> None:
        if self.tracks:
            tracks, self.tracks = self.tracks, None
            self._store.give_back(tracks)

    def __call__(self, results: Results) -> Results:
        """Only the objects that have an id. Upright boxes are smoothed by the tracker's filter."""
        assert self.tracks
        if self._playhead.advance(results) and not self._persist:
            self.tracks.reset()
        assert results.objects is not None
        rows = results.objects.data.numpy()
        rotated = None if results.obb is None else rows[:, :5]
        tracker = self.tracks.tracker(_tracker_class(self._settings.tracker_type), self._settings)
        seen = tracker.update(results.objects.xyxy.numpy(), rows[:, -2], rotated, visible(results.orig_img))
        rows = rows[seen.detections]
        places = seen.boxes if rotated is None else rows[:, :5]
        tracked = results[seen.detections]
        tracked.update(**{"boxes" if rotated is None else "obb": np.column_stack([places, seen.ids, rows[:, -2:]])})
        tracked.trails = seen.trails
        with _COUNTING:
            tracked.roster = Roster(self.tracks.series, tracker.frames, seen.alive, self._store.living())
            for counter in self._counters:
                counter.update(tracked)
        if self._has_masks and tracked.masks is None:  # `id` is never None, so it must not guard a None.
            tracked.update(masks=np.zeros((0, *tracked.orig_shape), np.uint8))
        return tracked

    def _say_once(self, message: str) -> None:
        if message not in self._store.said:
            self._store.said.add(message)
            warnings.warn(message, stacklevel=6)


def read_settings(choice: Choice, warn: Callable[[str], None]) -> Settings:
    """The settings that `tracker=` stands for. Another tracker's name or file gives ByteTrack, with a warning."""
    entries = _entries(choice)
    known = [field.name for field in fields(Settings)]
    for key in (*known, "with_reid"):
        if isinstance(entries.get(key), list | dict):
            raise ValueError(f"the tracker's {key} must be one value, not a {type(entries[key]).__name__}")
    kind = entries.get("tracker_type", "bytetrack")
    if kind not in TRACKERS:
        warn(f"npyolo has no tracker {kind!r}: ByteTrack is used")
        entries["tracker_type"] = "bytetrack"
    elif unknown := [str(key) for key in entries if key not in (*known, *APPEARANCE)]:
        warn(f"the tracker has no setting {', '.join(unknown)}: its settings are {', '.join(known)}")
    elif str(entries.get("with_reid")).lower() == "true":
        warn("with_reid has no effect: npyolo matches tracks by place, not by appearance")
    values = {key: scalar(v) if isinstance(v, str) else v for key, v in entries.items() if key in known}
    if values.get("gmc_method", "") is None:  # As `none` is read.
        values["gmc_method"] = "none"
    return Settings(**values)


def _entries(choice: Choice) -> dict[str, Any]:
    if choice is None or isinstance(choice, Mapping):
        return dict(choice or {})
    if not isinstance(choice, str | os.PathLike):
        raise TypeError(f"tracker must be a YAML's path or a dict, not {choice!r}")
    path = Path(choice).expanduser()
    if path.is_file():
        return read_yaml(path, MAX_YAML_BYTES)
    kind = os.fspath(choice).lower().removesuffix(".yaml").removesuffix(".yml")
    if kind not in (*TRACKERS, *OTHER_TRACKERS):
        raise FileNotFoundError(
            f"there is no tracker file {as_typed(os.fspath(choice))}: leave tracker out for ByteTrack's defaults"
        )
    return {"tracker_type": kind}


def _tracker_class(kind: str) -> type[ByteTrack]:
    if kind == "bytetrack":
        return ByteTrack
    from npyolo.track.botsort import BotSort

    return BotSort
