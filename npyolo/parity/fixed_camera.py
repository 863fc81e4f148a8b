"""What `fixed_camera=True` gains and costs on a clip: each frame is run with it and without."""

import json
from contextlib import closing
from dataclasses import asdict, dataclass
from itertools import islice
from time import perf_counter
from typing import Any

import numpy as np

from npyolo.arrays import Array
from npyolo.engine.fixed.camera import Camera
from npyolo.engine.head import Candidates, candidates, forward
from npyolo.media.frame import Frame
from npyolo.predict.fixed import frames_of, watch
from npyolo.predict.loaded import Loaded
from npyolo.predict.options import Options
from npyolo.predict.predictor import Predictor
from npyolo.text import printable
from npyolo.vision.nms import Rule, select
from npyolo.vision.overlap import box_iou, probiou

SURE, FOUND = 0.4, 0.25  # An object that one run is sure of is lost if the other has not found it.
MOST_FRAMES = 3000  # A camera has no end.


@dataclass
class Trial:
    subject: str
    frames: int = 0
    usual_ms: float = 0  # For each frame, in the network.
    fixed_ms: float = 0
    work: float = 0  # The mean share of the multiply-adds.
    drift: float = 0  # The mean change of the score, at the anchors that the usual run scores above FOUND.
    objects: int = 0  # Above SURE in the usual run, over all frames. For a classifier, its best class.
    lost: int = 0
    added: int = 0

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    def __str__(self) -> str:
        gain = f"{self.usual_ms / self.fixed_ms:.2f} times as fast"
        counted = f"{self.lost} lost and {self.added} added, of {self.objects} above {SURE}"
        return "\n".join(
            [
                printable(f"{self.subject}: {self.frames} frames, with fixed_camera and without"),
                f"network  {self.fixed_ms:.1f} ms for {self.usual_ms:.1f}: {gain}",
                f"work     {self.work:.0%} of the multiply-adds",
                f"drift    {self.drift:.4f} of a score, on average",
                f"objects  {counted}"
                if self.objects or self.added
                else f"objects  none above {SURE}: try another clip",
            ]
        )


def try_fixed_camera(model: Loaded, source: Any, options: Options) -> Trial:
    predictor, camera = Predictor(model, options), Camera()
    trial, seconds, works, drifts = Trial(model.path.name), list[tuple[float, float]](), [], list[float]()
    with closing(frames_of(predictor, source)) as frames:
        for frame in islice(frames, MOST_FRAMES):
            x = _input(predictor, frame)
            if not seconds:  # Planning is no part of either time.
                _run(predictor, x, None)
                _run(predictor, x, Camera())
            (usual, usual_seconds), (fixed, fixed_seconds) = _run(predictor, x, None), _run(predictor, x, camera)
            seconds.append((usual_seconds, fixed_seconds))
            works.append(camera.work)
            drifts += (_tally_classes if predictor.recipe else _tally_objects)(trial, predictor, usual, fixed)
    if len(seconds) < 2:
        raise ValueError("--fixed-camera compares the frames of a video, a camera or a folder, not one picture")
    trial.frames, trial.work, trial.drift = len(seconds), float(np.mean(works)), float(np.mean(drifts or [0]))
    trial.usual_ms, trial.fixed_ms = (1000 * np.mean(seconds, axis=0)).tolist()
    return trial


def _input(predictor: Predictor, frame: Frame) -> Array:
    """As `predict` gives it to the network: floats to a classifier, and else the letterbox's bytes."""
    x = predictor.input([frame])
    return x if predictor.recipe else np.rint(255 * x[:, ::-1].transpose(0, 2, 3, 1)).astype(np.uint8, order="C")


def _run(predictor: Predictor, x: Array, camera: Camera | None) -> tuple[Any, float]:
    runner, source, head, start = predictor.runner, predictor.network.input, predictor.head, perf_counter()
    if predictor.recipe:
        (found,) = forward(camera.behind(runner) if camera else runner, {source: x}, head)
        if camera:
            camera.see(None)
    else:
        (found,) = (
            watch(camera, runner, source, head, x, FOUND) if camera else candidates(runner, source, head, x, FOUND)
        )
    return found, perf_counter() - start


def _tally_classes(trial: Trial, _: Predictor, usual: Array, fixed: Array) -> list[float]:
    trial.objects += int(usual.max() > SURE)
    trial.lost += int(usual.max() > SURE and fixed[usual.argmax()] <= FOUND)
    trial.added += int(fixed.max() > SURE and usual[fixed.argmax()] <= FOUND)
    return [float(abs(usual - fixed)[usual.argmax()])]


def _tally_objects(trial: Trial, predictor: Predictor, usual: Candidates, fixed: Candidates) -> list[float]:
    """Count this frame's objects, and return the drift of each anchor. One that has gone altogether scores 0."""
    nc, rotated = predictor.head.nc, predictor.head.task == "obb"
    rule = Rule(FOUND, predictor.rule.iou, predictor.rule.max_det, None, False, one2one=predictor.rule.one2one)
    ours, theirs = (select(found.values, nc, rule, rotated) for found in (fixed, usual))
    trial.objects += int(np.sum(theirs[:, 4] > SURE))
    trial.lost += _missing(theirs, ours, rotated)
    trial.added += _missing(ours, theirs, rotated)
    scores, columns = usual.values[4 : 4 + nc], dict(zip(fixed.anchors.tolist(), fixed.values[4:].T, strict=True))
    best = zip(usual.anchors.tolist(), scores.argmax(axis=0), scores.max(axis=0), strict=True)
    return [
        float(abs(score - (columns[at][label] if at in columns else 0))) for at, label, score in best if score > FOUND
    ]


def _missing(rows: Array, others: Array, rotated: bool) -> int:
    """How many of the sure rows have no row of their class among the others that overlaps them by half."""
    sure, columns = rows[rows[:, 4] > SURE], [0, 1, 2, 3, 6] if rotated else [0, 1, 2, 3]
    overlap = (probiou if rotated else box_iou)(sure[:, None, columns], others[None, :, columns])
    return int(np.sum(~((overlap > 0.5) & (sure[:, 5:6] == others[:, 5])).any(axis=1)))
