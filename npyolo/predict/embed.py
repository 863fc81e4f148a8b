"""A vector for each picture: the mean of each channel of some layers."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np

from npyolo.arrays import as_array
from npyolo.graph.ops import Op
from npyolo.predict.job import Job
from npyolo.results.tensor import Tensor, as_tensor


def embeddings(job: Job, layers: Any) -> Iterator[Tensor]:
    """From the layers of those indices, in the network's order, or else from the last before the head."""
    maps = [layer.outputs[0] for layer in job.predictor.network.layers[:-1]]
    indices = as_array(len(maps) - 1 if layers is None else layers)
    if indices.dtype.kind not in "iu" or not indices.size or not 0 <= indices.min() <= indices.max() < len(maps):
        raise ValueError(f"embed takes indices of layers before the head, 0 to {len(maps) - 1}, not {layers!r}")
    if job.options.tile:
        raise ValueError("tile= merges boxes, and embed gives none: leave it out")
    return _means(job, [maps[index] for index in np.unique(indices)])


def _means(job: Job, maps: list[Op]) -> Iterator[Tensor]:
    predictor = job.predictor
    with closing(job.frames) as frames:
        for frame in frames:
            found = predictor.runner.run({predictor.network.input: predictor.input([frame])}, maps)
            yield as_tensor(np.concatenate([values[0].mean(axis=(1, 2)) for values in found]))
