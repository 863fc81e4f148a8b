"""Ranges as measured on pictures, and how far int8 then drifts from float32 on others."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from npyolo.arrays import Array
from npyolo.graph.ops import Op
from npyolo.measure.val.dataset import open_dataset, pictures_under
from npyolo.media.sources import Frames
from npyolo.parity.references import decoded
from npyolo.predict.loaded import Loaded
from npyolo.predict.options import Options
from npyolo.predict.predictor import Predictor
from npyolo.quantize.ranges import Range
from npyolo.quantize.recipe import maps_to_measure

MOST_PICTURES = 80  # A fifth of them are held out.
MOST_FRAMES = 2000  # Of a video or a camera, from which those are taken.
CONFIDENT = 0.25


class Drift(NamedTuple):
    """The mean change at the anchors that float32 scores above CONFIDENT, or of a classifier's best class."""

    score: float
    box: float  # Of the box's number that changes most, in the network's pixels.
    anchors: int


def inputs_from(model: Loaded, data: Any) -> tuple[list[Array], list[Array]]:
    """Network inputs, spread evenly over the data: those to calibrate on, and every fifth to check with."""
    predictor, source = Predictor(model, Options()), _pictures_of(data, model)
    frames = Frames(source, bands=predictor.bands)
    if frames.files and frames.total == len(frames.files) > MOST_PICTURES:  # Files need not be read to be skipped.
        spread = [frames.files[index * frames.total // MOST_PICTURES] for index in range(MOST_PICTURES)]
        frames = Frames(spread, bands=predictor.bands)
    kept: list[Array] = []
    stride = 1
    for index, frame in zip(range(MOST_FRAMES), frames, strict=False):
        if index % stride == 0:
            kept.append(predictor.input([frame]).astype(np.float16))
        if len(kept) > MOST_PICTURES:
            kept, stride = kept[::2], 2 * stride
    frames.close()
    return [x for index, x in enumerate(kept) if index % 5 != 4], kept[4::5]


def _pictures_of(data: Any, model: Loaded) -> Any:
    """A data.yaml gives its validation pictures, and a folder all that are under it."""
    if isinstance(data, int) or (isinstance(data, str) and not data.strip()):
        raise ValueError(f"data takes a folder, a data.yaml, a video or a list of pictures, not {data!r}")
    if not isinstance(data, str | os.PathLike):
        return data
    path = Path(data).expanduser()
    if path.suffix.lower() in (".yaml", ".yml") or (path / "data.yaml").is_file():
        return open_dataset(path, "val", "detect").pictures
    return (sorted(pictures_under(path)) or data) if path.is_dir() else data


def measure_ranges(model: Loaded, inputs: Iterable[Array]) -> dict[Op, Range]:
    wanted, seen = maps_to_measure(model.network), []
    for x in inputs:
        maps = model.runner.run({model.network.input: x.astype(np.float32)}, wanted)
        seen.append([np.stack([f(found[0], axis=(1, 2)) for f in (np.min, np.max, np.mean)]) for found in maps])
    ranges = {}
    for op, each in zip(wanted, zip(*seen, strict=True), strict=True):
        low, high, mean = np.stack(each, axis=1)
        if not np.isfinite([low, high]).all():
            raise ValueError(f"{op.name} is not finite on these pictures, so it has no range")
        ranges[op] = Range(low.min(0), high.max(0), mean.mean(0), mean.std(0))
    return ranges


def changes(ours: Array, exact: Array, nc: int, conf: float = CONFIDENT) -> Array:
    """The changes of the score and of the box, (2, anchors), between two results of `forward` on one picture."""
    if exact.ndim == 2:
        return np.array([[abs(ours - exact)[0, exact.argmax()]], [0]])
    scores = exact[0, 4 : 4 + nc]
    anchors = np.flatnonzero(scores.max(0) > conf)
    change = abs(ours[0, : 4 + nc, anchors] - exact[0, : 4 + nc, anchors])
    return np.stack([change[np.arange(len(anchors)), 4 + scores[:, anchors].argmax(0)], change[:, :4].max(1)])


def drift(fast: Loaded, exact: Loaded, inputs: Iterable[Array]) -> Drift:
    def result(model: Loaded, x: Array) -> Array:
        return decoded(model.runner, model.network, x.astype(np.float32))[0]

    found = np.hstack([changes(result(fast, x), result(exact, x), len(exact.names)) for x in inputs])
    score, box = found.sum(1) / max(found.shape[1], 1)
    return Drift(float(score), float(box), found.shape[1])
