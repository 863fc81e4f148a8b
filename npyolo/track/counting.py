"""Counting the tracks that cross a line, or that enter and leave a zone.

The tracker decides how long a track lives. A counter remembers it for just as long, by each result's `Roster`.
"""

from abc import ABC, abstractmethod
from collections import Counter as Bag
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from npyolo.arrays import Array, Pair
from npyolo.checks import one_of
from npyolo.media.frame import time_of_day
from npyolo.results.containers import OBB, Objects
from npyolo.results.results import Results
from npyolo.results.sequence import Playhead
from npyolo.results.tally import Tally
from npyolo.track.bytetrack import Settings

DIRECTIONS = ("in", "out")
MARGIN = 0.1  # The share of an object's size by which its anchor must be clear of a border. A box's jitter is less.
FARTHEST = 1e6  # Pixels.

Event = dict[str, Any]
Counts = dict[str, dict[str, int]]  # By direction and class name.


@dataclass
class _Object:
    """What a counter remembers of one track."""

    id: int
    is_earlier: bool = False  # It was in a zone when an earlier run ended, and its id stands for no track.
    classes: Bag[int] = field(default_factory=Bag)  # In how many frames it had each.
    seen: tuple[int, float | None] = (0, None)  # The frame and time of the latest sighting.
    missed: int = 0  # Results since then.
    is_in: bool | None = None
    anchor: Array | None = None  # Where it was last seen, for a zone.
    entered: tuple[int, float | None] = (0, None)  # A zone.
    entered_as: int = 0  # The class that it had then, and leaves with, so that each class's counts add up.
    beyond: dict[int, bool] = field(default_factory=dict)  # Its side, when it was last past either end of a line.

    @property
    def cls(self) -> int:
        return self.classes.most_common(1)[0][0]

    @property
    def seconds(self) -> float | None:
        return None if self.seen[1] is None or self.entered[1] is None else self.seen[1] - self.entered[1]


Crossing = tuple[_Object, int, str, Event]  # Who, as which class, in which direction, and what else the event says.


@dataclass
class _Scene:
    """The living tracks of one series."""

    objects: dict[int, _Object] = field(default_factory=dict)
    playhead: Playhead = field(default_factory=Playhead)
    step: int = 0  # Of the latest roster.
    when: Event = field(default_factory=dict)  # The source, frame and time of the latest result.

    def see(self, objects: Objects, now: tuple[int, float | None]) -> list[_Object]:
        for one in self.objects.values():
            one.missed += 1
        seen = []
        for track, cls in objects.data.numpy()[:, [-3, -1]].astype(int).tolist():
            seen.append(one := self.objects.get(track) or self.objects.setdefault(track, _Object(track)))
            one.classes[cls] += 1
            one.seen, one.missed = now, 0
        return seen

    def was_counted(self, crossing: Crossing) -> bool:
        """A track that starts inside a zone takes the place of one of its class who was there before a restart."""
        one, cls, direction, _ = crossing
        if direction == "in" and one.classes.total() == 1:
            for earlier in self.objects.values():
                if earlier.is_earlier and earlier.entered_as == cls:
                    del self.objects[earlier.id]
                    return True
        return False


class Counter(ABC):
    """`update` takes the results of `track` in order. It counts each source apart, or only `source`."""

    def __init__(self, points: Any, name: str, anchor: str, source: int | None) -> None:
        self.points, self.name, self.anchor, self.source = _checked(points, name), str(name), anchor, source
        if source is not None and (isinstance(source, bool) or not isinstance(source, int | np.integer) or source < 0):
            raise ValueError(f"source must be a source's index in the list, from 0, not {source!r}")
        self._scenes: dict[bytes | int, _Scene] = {}  # By series; for ids that are not our tracker's, by source.
        self._ended: dict[bytes | int, int] = {}  # The series that ended last, each with its latest step.
        self._counts: dict[int, dict[str, Bag[str]]] = {}  # By source and direction.
        self._left_inside: dict[int, Bag[str]] = {}  # By source: whom an earlier run saw enter and not leave.

    @property
    def counts(self) -> Counts:
        """For "in" and "out", the crossings by class name, over all sources."""
        return {d: dict(sum((counts[d] for counts in self._counts.values()), Bag[str]())) for d in DIRECTIONS}

    @property
    def in_count(self) -> int:
        return sum(self.counts["in"].values())

    @property
    def out_count(self) -> int:
        return sum(self.counts["out"].values())

    @property
    def has_begun(self) -> bool:
        return bool(self._counts)

    def reset(self) -> None:
        """Forget the counts and the tracks."""
        self._scenes.clear()
        self._ended.clear()
        self._counts.clear()
        self._left_inside.clear()

    def by_source(self) -> dict[int, Counts]:
        return {source: {d: dict(counts[d]) for d in DIRECTIONS} for source, counts in self._counts.items()}

    def resume(self, by_source: dict[int, Counts]) -> None:
        """Go on from the counts of an earlier run."""
        self._counts = {source: {d: Bag(counts[d]) for d in DIRECTIONS} for source, counts in by_source.items()}

    def update(self, result: Results, time: float | None = None) -> list[Event]:
        """Take the next frame. Returns its events, and adds those and the counts to the result, for `plot` to draw.

        time: in seconds, for a frame of your own, which has none.
        """
        objects, events = result.objects, []
        if objects is None or (len(objects) and objects.id is None):
            raise ValueError(f"{self.name} counts tracks, and this result has no ids: use model.track, not predict")
        if roster := result.roster:
            if self._ended.pop(roster.series, roster.step) < roster.step:
                raise ValueError(
                    f"{self.name} gets the results of two finished calls in turns, and each ends the other's tracks: "
                    "give it one call's results after the other's, or track with stream=True"
                )
            ended = {key: scene.step for key, scene in self._scenes.items() if key not in roster.living}
            self._ended = ended or self._ended
            for key in ended:
                events += self._end(self._scenes.pop(key), result)
        source = result.source if result.video else 0  # Pictures are the frames of one video.
        if self.source in (None, source):
            events += self._count(result, objects, source, time)
        elif roster and (scene := self._scenes.pop(roster.series, None)):  # It goes on in another file.
            events += self._end(scene, result)
        result.events = [*result.events, *events]
        return events

    def _count(self, result: Results, objects: Objects, source: int, time: float | None) -> list[Event]:
        roster = result.roster
        if source not in self._counts or (roster.series if roster else source) not in self._scenes:
            self._check_in_picture(result)
            self._counts.setdefault(source, {direction: Bag() for direction in DIRECTIONS})
        scene = self._scenes.setdefault(roster.series if roster else source, _Scene())
        is_cut, step = scene.playhead.advance(result), roster.step if roster else 0
        # The same results are given again, or another tracker's ids have started again with a video.
        events = self._end(scene, result) if step < scene.step or (is_cut and not roster) else []
        frames, seconds = scene.playhead.frames, scene.playhead.seconds if result.video else None
        scene.step, scene.when = step, {"source": source, "frame": frames, "time": time}
        if result.video:
            scene.when |= {"frame": result.frame, "time": result.time if time is None else time}
        for number, name in enumerate(self._left_inside.pop(source, Bag()).elements(), 1):
            if (cls := next((cls for cls in result.names if result.class_name(cls) == name), None)) is not None:
                scene.objects[-number] = _Object(-number, is_earlier=True, is_in=True, entered_as=cls)

        seen = scene.see(objects, (frames, seconds if time is None else time))
        crossings = self._crossings(objects, seen, result.orig_shape)
        events += self._record((one for one in crossings if not scene.was_counted(one)), scene, result)
        for one in [one for one in scene.objects.values() if one.missed]:
            if not (one.id in roster.ids if roster and not one.is_earlier else one.missed <= Settings.track_buffer):
                events += self._record(self._leave(scene.objects.pop(one.id)), scene, result)
        counts = {direction: dict(bag) for direction, bag in self._counts[source].items()}
        result.tallies = [*result.tallies, Tally(self.name, self.points, counts, self._dwell(scene))]
        return events

    def _end(self, scene: _Scene, result: Results) -> list[Event]:
        """All its tracks have ended, at its own last frame."""
        gone, scene.objects = scene.objects.values(), {}
        return self._record((crossing for one in gone for crossing in self._leave(one)), scene, result)

    def _record(self, crossings: Iterable[Crossing], scene: _Scene, result: Results) -> list[Event]:
        events = []
        for one, cls, direction, more in crossings:
            self._counts[scene.when["source"]][direction][name := result.class_name(cls)] += 1
            who = {"track_id": None if one.is_earlier else one.id, "class": cls, "name": name}
            events.append({"counter": self.name, "direction": direction, **who, **scene.when, **more})
            if result.video and result.video.arrived is not None:
                events[-1]["at"] = time_of_day(result.video.arrived)
        return events

    @abstractmethod
    def _crossings(self, objects: Objects, seen: list[_Object], shape: Pair) -> Iterable[Crossing]:
        """Those of the objects that this frame shows."""

    def _leave(self, one: _Object) -> Iterable[Crossing]:
        """What the end of a track counts as."""
        return ()

    def _dwell(self, scene: _Scene) -> dict[int, float | None] | None:
        return None

    def _anchors(self, objects: Objects, shape: Pair) -> tuple[Array, Array]:
        """The point (N, 2) that stands for each object, at most in the last row and column, and its margin (N,)."""
        boxes = objects.xyxy.numpy().astype(np.float64)
        points = (boxes[:, :2] + boxes[:, 2:]) / 2
        if self.anchor == "bottom":
            points[:, 1] = boxes[:, 3]
        points = points.clip(0, (shape[1] - 1, shape[0] - 1))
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

    def _crossings(self, objects: Objects, seen: list[_Object], shape: Pair) -> Iterator[Crossing]:
        """An object on the line is on neither side, so it counts only once, however long it stands there."""
        if self.anchor == "box":
            corners = (
                objects.xyxyxyxy if isinstance(objects, OBB) else objects.xyxy[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
            )
            points, margins = corners.numpy().astype(np.float64), np.zeros(len(objects))
        else:
            anchors, margins = self._anchors(objects, shape)
            points = anchors[:, None]
        (x, y), (dx, dy) = np.moveaxis(points - self.points[0], 2, 0), self.points[1] - self.points[0]
        length = np.hypot(dx, dy)
        inward, along = (x * dy - y * dx) / length, (x * dx + y * dy) / (dx * dx + dy * dy)
        sides = (inward.min(axis=1) > margins).astype(int) - (inward.max(axis=1) < -margins)
        first, last = self._reach(shape)
        past_end = (along.min(axis=1) > last).astype(int) - (along.max(axis=1) < first)
        between = ((along >= first) & (along <= last)).all(axis=1)
        for one, side, end, is_between in zip(seen, sides.tolist(), past_end.tolist(), between.tolist(), strict=True):
            is_in = side > 0
            if is_between:
                one.beyond.clear()
                if side:
                    if one.is_in not in (None, is_in):
                        yield one, one.cls, "in" if is_in else "out", {}
                    one.is_in = is_in
            elif end and side and one.is_in is not None:
                if one.beyond.get(end, is_in) != is_in:  # It has gone around the end.
                    one.is_in = is_in
                one.beyond[end] = is_in

    def _reach(self, shape: Pair) -> Array:
        """Its ends, as shares of its length. Where it leaves the picture it goes on, for nothing gets around there."""
        outward = self.points - self.points[::-1]
        leaves = ((self.points <= 0) & (outward < 0)) | ((self.points >= np.subtract(shape[::-1], 1)) & (outward > 0))
        return np.where(leaves.any(axis=1), [-np.inf, np.inf], [0, 1])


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

    def resume(self, by_source: dict[int, Counts]) -> None:
        super().resume(by_source)
        self._left_inside = {source: counts["in"] - counts["out"] for source, counts in self._counts.items()}

    def _dwell(self, scene: _Scene) -> dict[int, float | None]:
        return {i: one.seconds for i, one in scene.objects.items() if one.is_in and not one.missed}

    def _crossings(self, objects: Objects, seen: list[_Object], shape: Pair) -> Iterator[Crossing]:
        """One that appears inside has entered, and so has one whose path since its last sighting leads through."""
        points, margins = self._anchors(objects, shape)
        before = [point if one.anchor is None else one.anchor for one, point in zip(seen, points, strict=True)]
        distances = self._distances(points)
        enters = (distances < 1e-6) | self._meets_border(np.reshape(before, (-1, 2)), points)
        for one, point, has_entered, is_clear in zip(seen, points, enters, distances > margins, strict=True):
            one.anchor = point
            if has_entered and not one.is_in:
                one.is_in, one.entered, one.entered_as = True, one.seen, one.cls
                yield one, one.cls, "in", {}
            if is_clear:
                yield from self._leave(one)

    def _leave(self, one: _Object) -> Iterator[Crossing]:
        """Its stay lasts until it was last seen."""
        if one.is_in:
            one.is_in = False
            frames = None if one.is_earlier else one.seen[0] - one.entered[0]
            yield one, one.entered_as, "out", {"frames": frames, "seconds": one.seconds}

    def _meets_border(self, starts: Array, ends: Array) -> Array:
        """Whether each path meets a side: the ends of either lie on opposite sides of the other."""
        a, b, c, d = starts[:, None], ends[:, None], self.points, np.roll(self.points, -1, axis=0)
        meets = (_turn(c, d, a) * _turn(c, d, b) < 0) & (_turn(a, b, c) * _turn(a, b, d) <= 0)
        return np.asarray(meets.any(axis=1))

    def _distances(self, points: Array) -> Array:
        """From each point to the polygon: 0 inside, where a level ray to the right meets an odd number of sides."""
        offsets, sides = points[:, None] - self.points, np.roll(self.points, -1, axis=0) - self.points
        (x, y), (dx, dy) = np.moveaxis(offsets, 2, 0), sides.T
        meets = ((y < 0) != np.roll(y < 0, -1, axis=1)) & ((x * dy < y * dx) == (dy > 0))
        share = ((x * dx + y * dy) / np.maximum(dx * dx + dy * dy, 1e-12)).clip(0, 1)
        distances: Array = np.where(meets.sum(axis=1) % 2, 0, np.hypot(x - share * dx, y - share * dy).min(axis=1))
        return distances


def _turn(start: Array, end: Array, point: Array) -> Array:
    """Its sign tells on which side of the line from `start` to `end` the point lies."""
    along, off = end - start, point - start
    turn: Array = along[..., 0] * off[..., 1] - along[..., 1] * off[..., 0]
    return turn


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
