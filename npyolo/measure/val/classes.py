"""Validation of a classifier: top-1 and top-5 accuracy."""

import warnings
from contextlib import closing
from pathlib import Path

import numpy as np

from npyolo.arrays import Array
from npyolo.engine.head import raw_maps
from npyolo.measure.losses import cross_entropy
from npyolo.measure.val.report import ClassificationReport
from npyolo.measure.val.walk import Walk
from npyolo.media.frame import Frame


class ClassWalk(Walk):
    def run(self, folders: dict[str, list[Path]]) -> ClassificationReport:
        predictor, nc = self.predictor, self.predictor.head.nc
        pictures, top1, top5 = np.zeros((3, nc), np.int64)
        loss_sum = 0.0
        with closing(self.readable(self._samples(folders), self._read, "Validating")) as walk:
            for (_, number), x in walk:
                with self.timed("inference"):
                    [logits] = raw_maps(predictor.runner, {predictor.network.input: x}, predictor.head)
                best = np.argsort(-logits, kind="stable")
                pictures[number] += 1
                top1[number] += number == best[0]
                top5[number] += number in best[:5]
                loss_sum += cross_entropy(logits, np.arange(nc) == number, logits=True)
        return ClassificationReport(
            **self.facts(int(pictures.sum())),
            names=predictor.names,
            nt_per_class=pictures,
            top1_hits=top1,
            top5_hits=top5,
            loss={"cls": loss_sum / int(pictures.sum())} if predictor.options.loss else None,
        )

    def _samples(self, folders: dict[str, list[Path]]) -> list[tuple[Path, int]]:
        """Each picture and its class: by its folder's name, or if the model knows none of those, by their order."""
        numbers = {name: number for number, name in self.predictor.names.items()}
        if numbers.keys().isdisjoint(folders):
            warnings.warn(
                "no folder has the name of one of the model's classes: they are taken in sorted order", stacklevel=2
            )
            numbers = dict(zip(folders, range(self.predictor.head.nc), strict=False))
        for name, paths in folders.items():
            if paths and name not in numbers:
                self.left_out.add(f"the model has no class {name!r}, which {paths[0]} is of", pictures=len(paths))
        return [(path, numbers[name]) for name, paths in folders.items() if name in numbers for path in paths]

    def _read(self, sample: tuple[Path, int]) -> Array:
        with self.timed("preprocess"):
            return self.predictor.input([Frame(self.picture(sample[0]), str(sample[0]))])
