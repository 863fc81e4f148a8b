"""ByteTrack (Zhang et al., "Multi-Object Tracking by Associating Every Detection Box", 2022).

A Kalman filter predicts where each track is. Confident detections are matched to those places
first. Then doubtful ones, often half-hidden objects, may continue the tracks that are left over.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from npyolo.arrays import Array
from npyolo.checks import check_fraction, one_of
from npyolo.track import kalman
from npyolo.track.assignment import match, overlapping
from npyolo.vision.overlap import box_iou, probiou

DOUBTFUL_LIMIT = 0.5  # The highest cost at which a doubtful detection continues a track.
NEWBORN_LIMIT = 0.7  # The same for the second sighting, which confirms a track.
TRAIL_LENGTH = 30
MOTION_METHODS = ("sparseOptFlow", "orb", "sift", "ecc")  # Ultralytics' names. All stand for our one method.

TRACK = np.dtype(
    [
        ("state", np.float64, (5, 4)),
        ("shape", np.float64, 3),  # A rotated box's width, height and angle, as last seen.
        ("trail", np.float32, (TRAIL_LENGTH, 2)),  # The latest centres, newest last.
        ("id", np.int64),  # 0 until it is confirmed.
        ("sightings", np.int64),
        ("age", np.int64),  # Frames since the first sighting.
        ("missed", np.int64),  # Frames since the last sighting.
        ("detection", np.int64),  # Its index in this frame, or -1.
    ]
)


@dataclass(frozen=True)
class Settings:
    """The keys of a tracker's YAML."""

    track_high_thresh: float = 0.25  # From this score on, a detection is confident.
    track_low_thresh: float = 0.1  # Up to this score, it is ignored.
    new_track_thresh: float = 0.25  # From this score on, it may start a track.
    track_buffer: int = 30  # Frames for which an unseen track is remembered.
    match_thresh: float = 0.8  # The highest cost at which a confident detection continues a track.
    fuse_score: bool = True  # The cost is 1 - IoU × score, rather than 1 - IoU.
    tracker_type: str = "bytetrack"
    gmc_method: str = MOTION_METHODS[0]  # With "none", BoT-SORT takes the camera to stand still.

    def __post_init__(self) -> None:
        for name in ("track_high_thresh", "track_low_thresh", "new_track_thresh", "match_thresh"):
            check_fraction(name, getattr(self, name))
        if type(self.track_buffer) is not int or self.track_buffer < 0:
            raise ValueError(f"track_buffer must be a number of frames, 0 or more, not {self.track_buffer!r}")
        if not isinstance(self.fuse_score, bool):
            raise ValueError(f"fuse_score must be true or false, not {self.fuse_score!r}")
        one_of(*MOTION_METHODS, "none").check("gmc_method", self.gmc_method)


class Sightings(NamedTuple):
    """The tracks that one frame shows, by rising id."""

    detections: Array  # Which detection each is.
    ids: Array
    boxes: Array  # Corners, smoothed by the filter.
    trails: dict[int, Array]
    alive: frozenset[int]  # Their ids, and those of the unseen tracks that are still remembered.


class ByteTrack:
    """Follows the objects of one video. Ids count from 1, and a track may change its class."""

    filter = kalman.Filter(by_aspect=True)

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._tracks = np.zeros(0, TRACK)
        self._last_id = 0
        self.frames = 0

    def update(
        self, boxes: Array, scores: Array, rotated: Array | None = None, image: Array | None = None
    ) -> Sightings:
        """Take the next frame's corners (N, 4) and scores. With `rotated` (N, 5), `boxes` are their hulls."""
        settings = self.settings
        usable = (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])
        confident = usable & (scores >= settings.track_high_thresh)
        doubtful = usable & ~confident & (scores > settings.track_low_thresh)

        self._advance()
        if image is not None:
            self._follow_camera(image, boxes[confident])
        unclaimed = self._associate(*self._overlaps(boxes, rotated), scores, confident, doubtful)
        self._correct(boxes)
        self._forget_and_start(boxes, np.flatnonzero(unclaimed & (scores >= settings.new_track_thresh)))
        if rotated is not None:
            seen = self._tracks["detection"] >= 0
            self._tracks["shape"][seen] = rotated[self._tracks["detection"][seen], 2:]
        return self._sightings()

    def _advance(self) -> None:
        tracks = self._tracks
        self.filter.stop_growing(tracks["state"], tracks["missed"] > 0)
        self.filter.advance(tracks["state"])
        tracks["age"] += 1
        tracks["detection"] = -1

    def _follow_camera(self, image: Array, boxes: Array) -> None:
        """ByteTrack takes it to stand still."""

    def _overlaps(self, boxes: Array, rotated: Array | None) -> tuple[Array, Array, Array]:
        """The pairs of a track and a detection that are near enough to match, and how well each fits."""
        state = self._tracks["state"]
        if rotated is None:
            places, boxes = self.filter.corners(state), boxes.astype(np.float64)
            rows, columns = overlapping(places, boxes)
            return rows, columns, box_iou(places[rows], boxes[columns])
        places = np.concatenate([kalman.centres(state), self._tracks["shape"]], axis=1)
        limit = max(self.settings.match_thresh, DOUBTFUL_LIMIT, NEWBORN_LIMIT)
        rows, columns = overlapping(_reach(places, limit), _reach(rotated, limit))
        return rows, columns, probiou(places[rows], rotated[columns])

    def _associate(
        self, rows: Array, columns: Array, overlap: Array, scores: Array, confident: Array, doubtful: Array
    ) -> Array:
        """Give the tracks their detections, in three rounds. Returns which confident ones are left."""
        settings, detection = self.settings, self._tracks["detection"]
        confirmed, just_seen = self._tracks["id"] > 0, self._tracks["missed"] == 0
        weighted = overlap * scores[columns] if settings.fuse_score else overlap

        def pair(tracks: Array, free: Array, likeness: Array, limit: float) -> None:
            paired, taken = match(rows, columns, np.where(tracks[rows] & free[columns], 1 - likeness, np.inf), limit)
            detection[paired], free[taken] = taken, False

        pair(confirmed, confident, weighted, settings.match_thresh)
        pair(confirmed & just_seen & (detection < 0), doubtful, overlap, DOUBTFUL_LIMIT)
        pair(~confirmed, confident, weighted, NEWBORN_LIMIT)
        return confident

    def _correct(self, boxes: Array) -> None:
        tracks = self._tracks
        seen = tracks["detection"] >= 0
        tracks["state"][seen] = self.filter.correct(tracks["state"][seen], boxes[tracks["detection"][seen]])
        tracks["sightings"] += seen
        tracks["missed"] += 1
        tracks["missed"][seen] = 0

    def _forget_and_start(self, boxes: Array, unclaimed: Array) -> None:
        """Drop the tracks that are gone, and start one for each of the `unclaimed` detections."""
        tracks = self._tracks
        gone = tracks["missed"] > np.where(tracks["id"] > 0, self.settings.track_buffer, 0)
        if gone.any():
            tracks = tracks[~gone]
        if len(unclaimed):
            born = np.zeros(len(unclaimed), TRACK)
            born["state"], born["detection"], born["sightings"] = self.filter.start(boxes[unclaimed]), unclaimed, 1
            tracks = np.concatenate([tracks, born], dtype=TRACK)
        tracks = self._without_duplicates(tracks)
        # One sighting may be a false alarm, so an id takes two. Only the first frame cannot wait.
        due = np.flatnonzero((tracks["id"] == 0) & (tracks["sightings"] >= (2 if self.frames else 1)))
        tracks["id"][due] = self._last_id + 1 + np.arange(len(due))
        self._tracks, self._last_id, self.frames = tracks, self._last_id + len(due), self.frames + 1

    def _without_duplicates(self, tracks: Array) -> Array:
        """All stay: a lost track under a visible one may be someone who is passing behind."""
        return tracks

    def _sightings(self) -> Sightings:
        """Extend the trails of the tracks that were seen, and report those that have an id."""
        tracks = self._tracks
        seen, trail = tracks["detection"] >= 0, tracks["trail"]
        trail[seen, :-1] = trail[seen, 1:]
        trail[seen, -1] = kalman.centres(tracks["state"])[seen]
        shown = np.flatnonzero(seen & (tracks["id"] > 0))
        ids, lengths = tracks["id"][shown], tracks["sightings"][shown]
        trails = {i: points[-n:] for i, points, n in zip(ids.tolist(), trail[shown], lengths.tolist(), strict=True)}
        boxes, alive = self.filter.corners(tracks["state"][shown]), frozenset(tracks["id"].tolist()) - {0}
        return Sightings(tracks["detection"][shown], ids, boxes, trails, alive)


def _reach(rotated: Array, limit: float) -> Array:
    """Upright boxes around rotated ones. Where two of them are apart, 1 - probiou is `limit` or more.

    That is because the Bhattacharyya distance is at least dx² / (4 (σ₁ + σ₂)²), with each σ along x, and so for y.
    """
    width, height, cos, sin = rotated[:, 2], rotated[:, 3], np.cos(rotated[:, 4]), np.sin(rotated[:, 4])
    sigma = np.stack([np.hypot(width * cos, height * sin), np.hypot(width * sin, height * cos)], axis=1) / np.sqrt(12)
    half = 2 * sigma * np.sqrt(-np.log(max(1 - limit * limit, 1e-8)))
    return np.concatenate([rotated[:, :2] - half, rotated[:, :2] + half], axis=1)
