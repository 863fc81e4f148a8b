"""Counting the tracks that cross a line, or that enter and leave a zone."""

from abc import ABC, abstractmethod
from collections import Counter as Bag
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from npyolo.arrays import Array
from npyolo.checks import one_of
from npyolo.results.containers import OBB, Objects
from npyolo.results.results import Results
from npyolo.results.tally import Tally
from npyolo.track.bytetrack import TRAIL_LENGTH, Settings

DIRECTIONS = ("in", "out")
MARGIN = 0.1  # The share of an object's size by which its anchor must be clear of a border. A box's jitter is less.
FARTHEST = 1e6  # Pixels.

Event = dict[str, Any]


@dataclass
class _Object:
    """What a counter remembers of one track."""

    id: int
    cls: int = 0
    seen: tuple[int, float | None] = (0, None)  # The frame and time of the latest sighting.
    seen_at: int = 0  # The same in frames that were processed.
    trail: int = 0  # Its length then.
    is_in: bool | None = None
    entered: tuple[int, float | None] = (0, None)  # A zone.
    entered_as: int = 0  # The class that it had then, and leaves with, so that each class's counts add up.
    beyond: dict[int, bool] = field(default_factory=dict)  # Its side, when it was last past either end of a line.

    @property
    def seconds(self) -> float | None:
        return None if self.seen[1] is None or self.entered[1] is None else self.seen[1] - self.entered[1]


class _Scene:
    """One camera's or one video's objects and counts."""

    def __init__(self) -> None:
        self.objects: dict[int, _Object] = {}
        self.counts = {direction: Bag[str]() for direction in DIRECTIONS}
        self.place: tuple[str, int] | None = None  # The latest frame's video and number.
        self.processed = 0

    def see(self, track: int, cls: int, trail: int, now: tuple[int, float | None]) -> _Object:
        """A trail that has not grown shows that the tracker was reset, and that the id is now another object's."""
        one = self.objects.get(track)
        if one is None or (0 < trail <= one.trail and trail < TRAIL_LENGTH):
            one = self.objects[track] = _Object(track)
        one.cls, one.trail, one.seen, one.seen_at = cls, trail, now, self.processed
        return one


class Counter(ABC):
    """`update` takes the results of `track` in order. It counts each source apart, or only `source`."""

    def __init__(self, points: Any, name: str, anchor: str, source: int | None) -> None:
        self.points, self.name, self.anchor, self.source = _checked(points, name), str(name), anchor, source
        if source is not None and (isinstance(source, bool) or not isinstance(source, int | np.integer) or source < 0):
            raise ValueError(f"source must be a source's index in the list, from 0, not {source!r}")
        self._scenes: dict[int | None, _Scene] = {}

    @property
    def counts(self) -> dict[str, dict[str, int]]:
        """For "in" and "out", the crossings by class name, over all sources."""
        return {d: dict(sum((scene.counts[d] for scene in self._scenes.values()), Bag[str]())) for d in DIRECTIONS}

    @property
    def in_count(self) -> int:
        return sum(self.counts["in"].values())

    @property
    def out_count(self) -> int:
        return sum(self.counts["out"].values())

    @property
    def has_begun(self) -> bool:
        return bool(self._scenes)

    def reset(self) -> None:
        """Forget the counts and the tracks."""
        self._scenes.clear()

    def update(self, result: Results, time: float | None = None, patience: int = Settings.track_buffer) -> list[Event]:
        """Take the next frame. Returns its events, and adds those and the counts to the result, for `plot` to draw.

        time:     in seconds, for a frame of your own, which has none.
        patience: the frames for which an unseen track is remembered.
        """
        objects = result.objects
        if objects is None or (len(objects) and objects.id is None):
            raise ValueError(f"{self.name} counts tracks, and this result has no ids: use model.track, not predict")
        source = result.source if result.video else None  # Pictures are the frames of one video.
        if self.source not in (None, source or 0):
            return []
        if source not in self._scenes:
            self._check_in_picture(result)
        scene = self._scenes.setdefault(source, _Scene())
        place = (result.path, result.video.index) if result.video else None
        if place and scene.place and (place[0] != scene.place[0] or place[1] <= scene.place[1]):
            scene.objects.clear()  # Another video, whose ids start again.
        now = place[1] if place else scene.processed, result.time if time is None else time
        scene.place, scene.processed = place, scene.processed + 1

        tracks = objects.data.numpy()[:, [-3, -1]].astype(int).tolist()
        seen = [scene.see(track, cls, len(result.trails.get(track, ())), now) for track, cls in tracks]
        gone = [one for one in scene.objects.values() if scene.processed - one.seen_at > patience]
        events = []
        for one, direction, more in self._crossings(objects, seen, gone):
            scene.counts[direction][name := result.class_name(one.cls)] += 1
            who = {"track_id": one.id, "class": one.cls, "name": name}
            when = {"source": source or 0, "frame": now[0], "time": now[1]}
            events.append({"counter": self.name, "direction": direction, **who, **when, **more})
        for one in gone:
            del scene.objects[one.id]
        counts = {direction: dict(bag) for direction, bag in scene.counts.items()}
        result.tallies = [*result.tallies, Tally(self.name, self.points, counts, self._dwell(scene))]
        result.events = [*result.events, *events]
        return events

    @abstractmethod
    def _crossings(
        self, objects: Objects, seen: list[_Object], gone: list[_Object]
    ) -> Iterator[tuple[_Object, str, Event]]:
        """Each object that has crossed, its direction, and what else its event says."""

    def _dwell(self, scene: _Scene) -> dict[int, float | None] | None:
        return None

    def _anchors(self, objects: Objects) -> tuple[Array, Array]:
        """The point (N, 2) that stands for each object, and its margin (N,)."""
        boxes = objects.xyxy.numpy().astype(np.float64)
        points = (boxes[:, :2] + boxes[:, 2:]) / 2
        if self.anchor == "bottom":
            points[:, 1] = boxes[:, 3]
        return points, MARGIN * np.sqrt(np.abs((boxes[:, 2:] - boxes[:, :2]).prod(axis=1)))

    def _check_in_picture(self, result: Results) -> None:
        height, width = result.orig_shape
        if (self.points.min(axis=0) > (width, height)).any() or (self.points.max(axis=0) < 0).any():
            raise ValueError(f"{self.name} lies outside the picture, which is {width} pixels wide and {height} high")


class Line(Counter):
    """Counts crossings. Seen from `start` towards `end`, "in" is to the left: upwards, for a line from left to right.

    anchor: what must get across, between the two ends: the whole "box", or its "center" or "bottom" with a margin.
    """

    def __init__(
        self, start: Any, end: Any, name: str = "line", *, anchor: str = "box", source: int | None = None
    ) -> None:
        one_of("box", "center", "bottom").check("anchor", anchor)
        super().__init__([start, end], name, anchor, source)
        if (self.points[0] == self.points[1]).all():
            raise ValueError(f"the two ends of {name} are one point")

    def _crossings(
        self, objects: Objects, seen: list[_Object], gone: list[_Object]
    ) -> Iterator[tuple[_Object, str, Event]]:
        """An object on the line is on neither side, so it counts only once, however long it stands there."""
        if self.anchor == "box":
            corners = (
                objects.xyxyxyxy if isinstance(objects, OBB) else objects.xyxy[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
            )
            points, margins = corners.numpy().astype(np.float64), np.zeros(len(objects))
        else:
            anchors, margins = self._anchors(objects)
            points = anchors[:, None]
        (x, y), (dx, dy) = np.moveaxis(points - self.points[0], 2, 0), self.points[1] - self.points[0]
        length = np.hypot(dx, dy)
        inward, along = (x * dy - y * dx) / length, (x * dx + y * dy) / (dx * dx + dy * dy)
        sides = (inward.min(axis=1) > margins).astype(int) - (inward.max(axis=1) < -margins)
        past_end = (along.min(axis=1) > 1).astype(int) - (along.max(axis=1) < 0)
        between = ((along >= 0) & (along <= 1)).all(axis=1)
        for one, side, end, is_between in zip(seen, sides.tolist(), past_end.tolist(), between.tolist(), strict=True):
            is_in = side > 0
            if is_between:
                one.beyond.clear()
                if side:
                    if one.is_in not in (None, is_in):
                        yield one, "in" if is_in else "out", {}
                    one.is_in = is_in
            elif end and side and one.is_in is not None:
                if one.beyond.get(end, is_in) != is_in:  # It has gone around the end.
                    one.is_in = is_in
                one.beyond[end] = is_in


class Zone(Counter):
    """Counts who enters and leaves a polygon, who is in it, and for how long.

    anchor: the point of a box that decides, "bottom" or "center". It enters at the border, and leaves a margin outside.
    """

    def __init__(self, points: Any, name: str = "zone", *, anchor: str = "bottom", source: int | None = None) -> None:
        one_of("bottom", "center").check("anchor", anchor)
        super().__init__(points, name, anchor, source)
        if np.linalg.matrix_rank(self.points - self.points[0]) < 2:
            raise ValueError(f"{name} needs three corners or more, which are not all on one line")

    @property
    def occupancy(self) -> int:
        """How many are seen inside in the latest frame, over all sources."""
        return sum(len(self._dwell(scene)) for scene in self._scenes.values())

    def _dwell(self, scene: _Scene) -> dict[int, float | None]:
        return {i: one.seconds for i, one in scene.objects.items() if one.is_in and one.seen_at == scene.processed}

    def _crossings(
        self, objects: Objects, seen: list[_Object], gone: list[_Object]
    ) -> Iterator[tuple[_Object, str, Event]]:
        """One that appears inside has entered. One that vanishes there has left, when it was last seen."""
        points, margins = self._anchors(objects)
        for one, distance, margin in zip(seen, self._distances(points).tolist(), margins.tolist(), strict=True):
            if not one.is_in and distance < 1e-6:
                one.is_in, one.entered, one.entered_as = True, one.seen, one.cls
                yield one, "in", {}
            elif one.is_in and distance > margin:
                gone = [*gone, one]
        for one in gone:
            if one.is_in:
                one.is_in, one.cls = False, one.entered_as
                yield one, "out", {"frames": one.seen[0] - one.entered[0], "seconds": one.seconds}

    def _distances(self, points: Array) -> Array:
        """From each point to the polygon: 0 inside, where a level ray to the right meets an odd number of sides."""
        offsets, sides = points[:, None] - self.points, np.roll(self.points, -1, axis=0) - self.points
        (x, y), (dx, dy) = np.moveaxis(offsets, 2, 0), sides.T
        meets = ((y < 0) != np.roll(y < 0, -1, axis=1)) & ((x * dy < y * dx) == (dy > 0))
        share = ((x * dx + y * dy) / np.maximum(dx * dx + dy * dy, 1e-12)).clip(0, 1)
        distances: Array = np.where(meets.sum(axis=1) % 2, 0, np.hypot(x - share * dx, y - share * dy).min(axis=1))
        return distances


def as_counters(given: Any) -> list[Counter]:
    """What `counters=` stands for."""
    counters = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(one, Counter) for one in counters):
        raise TypeError(f"counters must be a Line, a Zone or a list of those, not {given!r}")
    return counters


def _checked(points: Any, name: str) -> Array:
    try:
        array = np.array(points, np.float64)
    except (TypeError, ValueError):
        array = np.zeros(0)
    if array.ndim != 2 or array.shape[1] != 2 or not len(array) or not (np.abs(array) <= FARTHEST).all():
        raise ValueError(f"{name} takes points (x, y) in pixels, not {points!r}")
    if array.min() >= 0 and 0 < array.max() <= 1:
        raise ValueError(f"{name} takes pixels, not fractions of the picture: multiply by its width and height")
    return array
