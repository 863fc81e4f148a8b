"""`model.track`: prediction, with ByteTrack between the network and the output."""

import os
import warnings
from collections.abc import Callable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from npyolo.predict.job import Job
from npyolo.vision.inputs.frame import VideoInfo
from npyolo.vision.results.results import Results
from npyolo.vision.tracking.bytetrack import Settings
from npyolo.vision.tracking.tracks import Persist, Tracks

if TYPE_CHECKING:
    from npyolo.model import YOLO

Choice = str | os.PathLike[str] | Mapping[str, Any] | None
OTHER_TRACKERS = ("botsort", "tracktrack", "ocsort", "deepocsort", "fasttrack")  # Those that Ultralytics has.
MAX_YAML_BYTES = 64 << 10


def track(model: "YOLO", source: Any, stream: bool, arguments: Mapping[str, Any]) -> Any:
    """`YOLO.track`."""
    arguments = {**model.overrides, **{key: value for key, value in arguments.items() if value is not None}}
    follower = Follower(model, arguments.pop("tracker", None), arguments.pop("persist", False))
    results = Job(model, source, model.options(follower.with_defaults(arguments)), follower=follower).results(stream)
    return results if stream else list(results)


class Follower:
    """Gives ids to the results of one call. They restart with each video; pictures count as frames of one.

    `choice` is a ByteTrack YAML, or a dict of its keys.
    """

    def __init__(self, model: "YOLO", choice: Choice, persist: Persist) -> None:
        if model.task == "classify":
            raise ValueError("tracking follows boxes, and a classifier finds none: use predict")
        is_name = isinstance(persist, str) and persist.strip().lower() not in ("", "true", "false")
        if not is_name and not isinstance(persist, bool | np.bool_):
            raise TypeError(f'persist must be True, False or a name such as "door", not {persist!r}')
        self._store, self._persist = model.tracks, persist if is_name else bool(persist)
        choice, latest = dict(choice) if isinstance(choice, Mapping) else choice, self._store.latest_choice
        self._settings = latest[1] if persist and latest[0] == choice else read_settings(choice, self._say_once)
        self._store.latest_choice = choice, self._settings
        self._defaults = {"conf": self._settings.track_low_thresh, "name": "track"} | model.overrides
        self._has_masks = model.task == "segment"
        self._previous: tuple[str, VideoInfo | None] | None = None
        self.tracks: Tracks | None = None

    def begin(self, is_video: bool) -> None:
        """Take the tracks, before the network runs on the first frame: two calls at once then meet here."""
        self.tracks = self._store.take(self._persist, is_video)

    def end(self) -> None:
        if self.tracks:
            tracks, self.tracks = self.tracks, None
            self._store.give_back(tracks)

    def with_defaults(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The call's arguments, with a `conf` low enough for the tracker to see its doubtful detections."""
        return {**arguments, **{key: self._defaults[key] for key in ("conf", "name") if arguments.get(key) is None}}

    def __call__(self, results: Results) -> Results:
        """Only the objects that have an id. Upright boxes are smoothed by the tracker's filter."""
        assert self.tracks
        if self._starts_anew(results):
            self.tracks.reset()
        self._previous = results.path, results.video
        assert results.objects is not None
        rows = results.objects.data.numpy()
        rotated = None if results.obb is None else rows[:, :5]
        seen = self.tracks.tracker(self._settings).update(results.objects.xyxy.numpy(), rows[:, -2], rotated)
        rows = rows[seen.detections]
        places = seen.boxes if rotated is None else rows[:, :5]
        tracked = results[seen.detections]
        tracked.update(**{"boxes" if rotated is None else "obb": np.column_stack([places, seen.ids, rows[:, -2:]])})
        tracked.trails = seen.trails
        if self._has_masks and tracked.masks is None:  # `id` is never None, so it must not guard a None.
            tracked.update(masks=np.zeros((0, *tracked.orig_shape), np.uint8))
        return tracked

    def _starts_anew(self, results: Results) -> bool:
        if self._previous is None:
            return False
        path, video = self._previous
        if video and results.video:
            return results.path != path or results.video.index <= video.index
        return bool(video or results.video)

    def _say_once(self, message: str) -> None:
        if message not in self._store.said:
            self._store.said.add(message)
            warnings.warn(message, stacklevel=6)


def read_settings(choice: Choice, warn: Callable[[str], None]) -> Settings:
    """The settings that `tracker=` stands for. Another tracker's name or file gives ByteTrack, with a warning."""
    entries = _entries(choice)
    kind = entries.pop("tracker_type", "bytetrack")
    known = [field.name for field in fields(Settings)]
    if kind != "bytetrack":
        warn(f"npyolo has no tracker {kind!r}: ByteTrack is used")
    elif unknown := [str(key) for key in entries if key not in known]:
        warn(f"ByteTrack has no setting {', '.join(unknown)}: its settings are {', '.join(known)}")
    return Settings(**{key: _typed(entries[key]) for key in known if key in entries})


def _entries(choice: Choice) -> dict[str, Any]:
    if choice is None or isinstance(choice, Mapping):
        return dict(choice or {})
    if not isinstance(choice, str | os.PathLike):
        raise TypeError(f"tracker must be a YAML's path or a dict, not {choice!r}")
    path = Path(choice).expanduser()
    if path.is_file():
        from npyolo.yaml_file import read_yaml

        return read_yaml(path, MAX_YAML_BYTES)
    kind = os.fspath(choice).lower().removesuffix(".yaml").removesuffix(".yml")
    if kind not in ("bytetrack", *OTHER_TRACKERS):
        raise FileNotFoundError(f"there is no tracker file {path}: leave tracker out for ByteTrack's defaults")
    return {"tracker_type": kind}


def _typed(value: Any) -> Any:
    """The truth value or number that a YAML's text spells. Anything else is left for `Settings` to refuse."""
    if not isinstance(value, str):
        return value
    if value.lower() in ("true", "yes", "false", "no"):
        return value.lower() in ("true", "yes")
    try:
        return int(value) if value.isdecimal() else float(value)
    except ValueError:
        return value
