"""How a long run is going: which cameras are up, whether the model keeps up with them, and the totals."""

import threading
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Any

from npyolo.media.frame import VideoInfo, time_of_day
from npyolo.predict.job import Job
from npyolo.results.results import Results
from npyolo.track.counting import Counter, Zone
from npyolo.track.state import StateFile

NEEDED_FPS = 10  # Below this, people who walk past a line begin to be missed.
FIRST_REPORT, REPORT_EVERY = 1.0, 10.0  # Seconds for which skipped frames add up before they are told.

Record = dict[str, Any]  # A counter's event, or a camera's `status`.


@dataclass
class Camera:
    """Any source of frames. Pictures count as the frames of one."""

    source: int
    path: str
    status: str = "starting"  # Then "up", "down" or "ended".
    reason: str = ""  # Why it is down.
    went_down: float = 0
    failed: float = 0  # The latest time that it was found to be down.
    latest: Results | None = None
    times: tuple[float, ...] = ()  # Of the latest results.
    skipped: int = 0  # Frames in all.
    told: int = 0  # Those of them that are reported.
    due: float = 0  # When the next may be.
    is_slow: bool = False

    @property
    def fps(self) -> float:
        """Results a second. It falls once there has been none for a second."""
        times = self.times
        seconds = max(times[-1], monotonic() - 1) - times[0] if times else 0
        return round((len(times) - 1) / seconds, 1) if seconds else 0.0


class Monitor:
    """Sees each result of one job. Any thread may ask it, and each of its `listeners` gets every record, in order."""

    def __init__(self, counters: Sequence[Counter], state: str | None = None) -> None:
        names = [counter.name for counter in counters]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"two counters are named {twice}: give each its own name")
        self.listeners: list[Callable[[Record], None]] = []
        self._counters, self._state = counters, None if state is None else StateFile(state, counters)
        self._counts = [counter.counts for counter in counters]  # As they are in the file.
        self._cameras: dict[int, Camera] = {}
        self._stride = 1
        self._pictured: list[Camera] = []  # Those that hold a result.
        self._lock = threading.RLock()  # For those who change a camera. Who only asks never waits.

    def watch(self, job: Job) -> None:
        job.frames.watcher, self._stride = self, job.options.vid_stride
        self._cameras = {source: Camera(source, path) for source, path in enumerate(job.frames.names)}

    def see(self, result: Results) -> None:
        """The totals are on the disk before anyone hears of a crossing."""
        if result.events:
            if self._state:
                self._state.save()
            self._counts = [counter.counts for counter in self._counters]
        now, video = monotonic(), result.video
        with self._lock:
            camera = self._camera(result.source if video else 0, result.path)
            if (before := camera.latest) is None:
                self._forget_ended()
                self._pictured.append(camera)
            camera.latest, camera.times = result, (*camera.times[-31:], now)
            if camera.status == "starting":
                camera.status = "up"
            # A frame from before the outage may still have been waiting.
            elif camera.status == "down" and ((video and video.arrived) or now) > camera.failed:
                camera.status, camera.reason, camera.times = "up", "", (now,)
                self._tell_status(camera, "up", seconds=round(now - camera.went_down, 1))
            if video and before is not None and before.video:
                self._count_skipped(camera, before.video, video, now)
            if video and video.arrived and self._counters:
                self._check_rate(camera)
            for event in result.events:
                self._tell(event)

    def see_outage(self, source: int, path: str, reason: str) -> None:
        with self._lock:
            camera = self._camera(source, path)
            camera.failed, camera.reason = monotonic(), reason
            if camera.status != "down":
                self._tell_skipped(camera)
                camera.status, camera.went_down = "down", camera.times[-1] if camera.times else camera.failed
                self._tell_status(camera, "down", reason=reason)

    def see_end(self, source: int, path: str) -> None:
        with self._lock:
            if (camera := self._camera(source, path)).status != "down":
                camera.status = "ended"

    def _camera(self, source: int, path: str) -> Camera:
        return self._cameras.get(source) or self._cameras.setdefault(source, Camera(source, path))

    def _forget_ended(self) -> None:
        """Or a folder of recordings would leave a picture of each in memory."""
        for camera in self._pictured:
            if camera.status == "ended":
                camera.latest = None
        self._pictured = [camera for camera in self._pictured if camera.latest is not None]

    def _count_skipped(self, camera: Camera, before: VideoInfo, video: VideoInfo, now: float) -> None:
        skipped = max((video.index - before.index) // self._stride - 1, 0)
        if skipped and camera.skipped == camera.told:
            camera.due = max(camera.due, now + FIRST_REPORT)
        camera.skipped += skipped
        if now >= camera.due:
            self._tell_skipped(camera)

    def _tell_skipped(self, camera: Camera) -> None:
        if camera.skipped == camera.told:
            return
        self._tell_status(camera, "skipped", frames=camera.skipped - camera.told, fps=camera.fps)
        camera.told, camera.due = camera.skipped, monotonic() + REPORT_EVERY

    def _check_rate(self, camera: Camera) -> None:
        """Whatever the cause: a pipe's writer may drop frames where we cannot see it."""
        fps, was_slow = camera.fps, camera.is_slow
        camera.is_slow = fps < NEEDED_FPS * (1 if was_slow else 0.9) and camera.times[-1] - camera.times[0] > 2
        if camera.is_slow and not was_slow:
            text = f"only {fps} frames a second of source {camera.source} are used, and counting needs {NEEDED_FPS}"
            warnings.warn(f"{text}: if it sends more, try a smaller --imgsz, or --int8", stacklevel=1)

    def _tell_status(self, camera: Camera, status: str, **more: Any) -> None:
        self._tell(
            {"status": status, "source": camera.source, "path": camera.path, "at": time_of_day(monotonic()), **more}
        )

    def _tell(self, record: Record) -> None:
        for listener in self.listeners:
            listener(record)

    def latest(self, source: int) -> Results | None:
        camera = self._cameras.get(source)
        return camera.latest if camera else None

    def cameras(self) -> list[Record]:
        """Each one's state, as JSON."""
        return [_described(camera) for camera in list(self._cameras.values())]

    def counts(self) -> dict[str, Record]:
        """Each counter's totals over all sources, by its name, as JSON."""
        seen = [one for camera in self._pictured if (one := camera.latest) is not None and camera.status != "down"]
        totals: dict[str, Record] = {}
        for counter, counts in zip(self._counters, self._counts, strict=True):
            totals[counter.name] = {**{way: sum(bag.values()) for way, bag in counts.items()}, "classes": counts}
            if isinstance(counter, Zone):
                tallies = (tally for result in seen for tally in result.tallies if tally.name == counter.name)
                totals[counter.name]["occupancy"] = sum(len(tally.dwell or ()) for tally in tallies)
        return totals

    def close(self) -> None:
        with self._lock:
            for camera in self._cameras.values():
                self._tell_skipped(camera)
            self.listeners = []  # A camera's thread may outlive the run.
        if self._state:
            self._state.close()


def _described(camera: Camera) -> Record:
    state = {name: getattr(camera, name) for name in ("source", "path", "status", "reason", "skipped")}
    state["fps"] = camera.fps if camera.status == "up" else 0.0
    if (latest := camera.latest) is not None:
        state["height"], state["width"] = latest.orig_shape
        state["counts"] = [tally.summary() for tally in latest.tallies]
    return state
