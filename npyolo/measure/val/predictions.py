"""A port's predictions for a data set, read from files in place of running the model."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from npyolo.arrays import Pair
from npyolo.graph.network import Head
from npyolo.measure.val.dataset import Dataset
from npyolo.measure.val.output import label_stems
from npyolo.measure.val.report import counted
from npyolo.predict.saved import Saved, from_records, numberings, picture_key, read_records, read_text


class Predictions:
    """A folder of YOLO text files, one for each picture that has detections, or one file of COCO's results."""

    def __init__(self, path: Path, head: Head, dataset: Dataset) -> None:
        self.path, self.head, self.lowest = path, head, 1.0  # `lowest` is of the scores that have been read.
        self.remarks = [f"Predictions from: {path}"]
        if path.is_dir():
            folder = path / "labels" if (path / "labels").is_dir() else path
            files = (file for file in folder.rglob("*.txt") if file.name[0] != "." and file.name != "classes.txt")
            self._files = {
                picture_key("_".join(file.relative_to(folder).with_suffix("").parts)): file for file in files
            }
            given = set(self._files)
        elif path.is_file():
            self._records = read_records(path)
            records = (record for some in self._records.values() for record in some)
            name, self._classes = next(iter(numberings(path, records, head.nc, dataset.coco).items()))
            self.remarks[0] += f", with categories numbered {name}"
            given = set(self._records)
        else:
            raise FileNotFoundError(f"no such folder of label files, or JSON file of COCO's results: {path}")
        self._keys = self._matched(dataset.pictures, given)

    def of(self, picture: Path, shape: Pair) -> list[Saved]:
        """The best first."""
        if (key := self._keys.get(picture)) is None:
            return []
        if self.path.is_dir():
            where, found = self._files[key], read_text(self._files[key], self.head)
        else:
            where, found = self.path, from_records(self.path, self._records[key], self._classes, self.head, shape)
        if any(np.isnan(one.score) for one in found):
            raise ValueError(f"{where} has no scores, which mAP needs: end each line with one, as save_conf=True does")
        if self.head.kpt_shape and any(one.keypoints is None for one in found):
            raise ValueError(f"{where} has no keypoints, which a pose model's figures need")
        if self.head.task == "segment" and not all(one.has_mask for one in found):
            raise ValueError(f"{where} has no masks, which a segmenter's figures need")
        self.lowest = min([self.lowest, *(one.score for one in found)])
        return sorted(found, key=lambda one: -one.score)

    def _matched(self, pictures: Sequence[Path], given: set[str]) -> dict[Path, str]:
        """A picture goes by the name that `save_txt` gives it, or by its stem if no other picture has that."""
        stems, keys = Counter(picture_key(picture.stem) for picture in pictures), {}
        for picture, name in label_stems(pictures).items():
            own, stem = picture_key(name), picture_key(picture.stem)
            if stem in given and stems[stem] > 1 and not (self.path.is_dir() and own in given):
                raise ValueError(f"{self.path} names '{picture.stem}', which could be any of {stems[stem]} pictures")
            if own in given or stem in given:
                keys[picture] = own if own in given else stem
        if not keys:
            raise ValueError(f"{self.path} names none of the {len(pictures)} pictures, such as {pictures[0].name}")
        if len(keys) < len(pictures):
            self.remarks.append(f"Without predictions: {counted(len(pictures) - len(keys), 'picture')}")
        if others := given - {*keys.values()}:
            self.remarks.append(
                f"Not in this split, so not counted: {counted(len(others), 'picture')} of {self.path.name}"
            )
        return keys
