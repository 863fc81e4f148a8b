"""Validation: run a model over a labelled data set, one picture at a time, and tally what it gets right."""

import os
import warnings
from pathlib import Path

from npyolo.address import Address, as_typed
from npyolo.measure.val.classes import ClassWalk
from npyolo.measure.val.dataset import class_folders, open_dataset
from npyolo.measure.val.objects import ObjectWalk
from npyolo.measure.val.report import Report
from npyolo.predict.loaded import Loaded
from npyolo.predict.options import Options
from npyolo.predict.predictor import Predictor


def measure(model: Loaded, options: Options) -> Report:
    """The model's figures on one split of a data set. docs/val.md describes the arguments."""
    task = model.network.head.task
    if options.data is None:
        raise TypeError("val needs data=, the path of a data.yaml, or for a classifier that of a folder")
    if isinstance(address := as_typed(os.fspath(options.data)), Address):
        raise FileNotFoundError(f"a data set is a file or a folder, not an address: download {address} first")
    model.check_trained()
    if task == "classify" and (options.save_json or options.single_cls or options.classes is not None):
        raise ValueError("save_json, single_cls and classes are for models that find objects, not for a classifier")
    if options.plots:
        warnings.warn("plots=True has no effect: val draws no plots", stacklevel=3)

    single_cls = model.checkpoint.network.attrs.get("single_cls") is True
    defaults = {"conf": 0.01 if task == "obb" else 0.001, "batch": 16, "single_cls": single_cls, "name": "val"}
    predictor, place = Predictor(model, options.with_defaults(**defaults)), Path(options.data).expanduser()
    if task == "classify":
        return ClassWalk(predictor).run(class_folders(place, options.split))
    return ObjectWalk(predictor, open_dataset(place, options.split, task)).run()
