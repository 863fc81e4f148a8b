"""`fixed_camera=True`: which frames share their held maps, and what those learn from each frame's objects."""

from dataclasses import replace
from typing import Any

import numpy as np

from npyolo.engine.fixed.camera import FAINTEST, Camera
from npyolo.engine.head import Candidates, candidates
from npyolo.engine.runner import Runner
from npyolo.graph.network import Head
from npyolo.graph.ops import Op
from npyolo.media.frame import Frame
from npyolo.media.sources import Frames
from npyolo_convert.limits import MAX_PLAN_BYTES


class Lanes:
    """The held maps of one call's sources. A video has its own, and pictures in a row count as one camera."""

    def __init__(self) -> None:
        self._current: dict[int, tuple[int | None, dict[Any, Any]]] = {}

    def attach(self, frame: Frame, persisted: dict[Any, Any] | None) -> Frame:
        """The frame with its camera's maps. For a picture those are the `persisted` ones, if there are any."""
        for lane in frame.ended_lanes:
            self._current.pop(lane, None)
        source = frame.source if frame.video else None
        if frame.lane not in self._current or self._current[frame.lane][0] != source:
            self._current[frame.lane] = source, {} if frame.video or persisted is None else persisted
        return replace(frame, held=self._current[frame.lane][1])


def frames_of(predictor: Any, source: Any) -> Frames:
    """Every frame of a source, for the commands that look at a fixed camera."""
    if source is None:
        raise ValueError("--fixed-camera needs a video, a camera or a folder of frames")
    return Frames(source, bands=predictor.bands, bits=predictor.options.bits, stream_buffer=True)


def camera_of(frame: Frame, tiling: object) -> Camera:
    """That of the whole picture, or of this tile. A picture of another size, or other tiles, start anew."""
    assert frame.held is not None
    if not frame.view and frame.held.get("layout") != (frame.image.shape, tiling):
        frame.held.clear()
        frame.held.update(layout=(frame.image.shape, tiling), cameras={})
    cameras: dict[object, Camera] = frame.held["cameras"]
    if frame.view not in cameras:
        if sum(camera.bytes for camera in cameras.values()) > MAX_PLAN_BYTES:
            cameras.clear()
            raise ValueError(
                f"fixed_camera holds each tile's maps, and these need over {MAX_PLAN_BYTES >> 30} GiB: "
                "choose larger tiles or a smaller imgsz"
            )
        cameras[frame.view] = Camera()
    return cameras[frame.view]


def watch(camera: Camera, runner: Runner, source: Op, head: Head, x: Any, conf: float) -> list[Candidates]:
    """`candidates` for the camera's next frame. It also looks for faint objects, to hold their surroundings tightly."""
    (found,) = candidates(camera.behind(runner), source, head, x, min(conf, FAINTEST))
    boxes = found.values[:4, found.values[4 : 4 + head.nc].max(axis=0) > FAINTEST].T
    # A rotated box lies within a square as wide as its diagonal.
    half = np.hypot(boxes[:, 2:3], boxes[:, 3:4]) / 2 if head.task == "obb" else boxes[:, 2:] / 2
    camera.see(np.hstack([boxes[:, :2] - half, boxes[:, :2] + half]))
    return [found]
