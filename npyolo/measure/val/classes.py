"""Validation of a classifier: top-1 and top-5 accuracy."""

import warnings
from contextlib import closing
from pathlib import Path

import numpy as np

from npyolo.arrays import Array
from npyolo.engine.head import raw_maps
from npyolo.measure.confusion import LABEL, PREDICTION, Picture
from npyolo.measure.losses import cross_entropy
from npyolo.measure.val.dataset import class_folders
from npyolo.measure.val.report import ClassificationReport
from npyolo.measure.val.walk import Walk
from npyolo.media.frame import Frame
from npyolo_kernels.reference import softmax


class ClassWalk(Walk):
    def run(self, root: Path) -> ClassificationReport:
        predictor, nc = self.predictor, self.predictor.head.nc
        samples, ranks, loss_sum = self._samples(class_folders(root)), [], 0.0
        files = self.label_files([path for path, _ in samples]) if samples else None
        with closing(self.readable(samples, self._read, "Validating")) as walk:
            for (path, number), x in walk:
                with self.timed("inference"):
                    [logits] = raw_maps(predictor.runner, {predictor.network.input: x}, predictor.head)
                best, chances = np.argsort(-logits, kind="stable"), softmax(logits, 0)
                ranks.append(best.tolist().index(number))
                loss_sum += cross_entropy(logits, np.arange(nc) == number, logits=True)
                guess = np.array([(best[0], 0, chances[best[0]], 0)], PREDICTION)
                self.seen.append(Picture(path, np.array([(number, 0)], LABEL), guess))
                if files:
                    files.write(path, probs=chances)
        truth = np.concatenate([picture.labels["class"] for picture in self.seen])
        return ClassificationReport(
            **self.facts(str(root), predictor.names, np.bincount(truth, minlength=nc), conf=0),
            truth=truth,
            ranks=np.array(ranks),
            loss={"cls": loss_sum / len(ranks)} if predictor.options.loss else None,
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
