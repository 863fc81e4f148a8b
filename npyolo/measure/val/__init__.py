"""Validation: run a model over a labelled data set, one picture at a time, and tally what it gets right."""

import os
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from npyolo.address import Address, as_typed
from npyolo.measure.val.classes import ClassWalk
from npyolo.measure.val.dataset import class_folders, open_dataset
from npyolo.measure.val.objects import ObjectWalk
from npyolo.measure.val.report import Report
from npyolo.predict.predictor import Predictor
from npyolo_convert import ModelError

if TYPE_CHECKING:
    from npyolo.model import YOLO

# The arguments that mean what they do to `predict`.
SHARED_ARGUMENTS = {
    *("conf", "iou", "max_det", "classes", "agnostic_nms", "nms", "end2end", "imgsz", "rect", "batch", "device"),
    "bits",
    *("half", "quantize", "int8", "augment", "workers", "verbose", "project", "name", "exist_ok", "task", "mode"),
}


def validate(model: "YOLO", **arguments: Any) -> Report:
    """`measure`, and print the table unless `verbose` is off."""
    report = measure(model, **arguments)
    if arguments.get("verbose", model.overrides.get("verbose", True)):
        print(report)
    return report


def measure(
    model: "YOLO",
    data: str | os.PathLike[str] | None = None,
    *,
    split: str = "val",
    loss: bool = False,
    save_json: bool = False,
    single_cls: bool | None = None,
    plots: bool = False,
    **arguments: Any,
) -> Report:
    """The model's figures on one split of a data set. docs/val.md describes the arguments."""
    if unknown := sorted(arguments.keys() - SHARED_ARGUMENTS):
        raise TypeError(f"val has no argument {unknown[0]!r}")
    if not isinstance(data, str | os.PathLike):
        raise TypeError("val needs data=, the path of a data.yaml, or for a classifier that of a folder")
    for name, switch in {"loss": loss, "save_json": save_json, "single_cls": single_cls}.items():
        if switch not in (True, False, None):
            raise TypeError(f"{name} must be True or False, not {switch!r}")
    if isinstance(address := as_typed(os.fspath(data)), Address):
        raise FileNotFoundError(f"a data set is a file or a folder, not an address: download {address} first")
    if not model.trained:
        raise ModelError(f"{model.path} has no trained weights to validate: give it some with .load(path)")
    if model.task == "classify" and (save_json or single_cls or arguments.get("classes") is not None):
        raise ValueError("save_json, single_cls and classes are for models that find objects, not for a classifier")
    if plots:
        warnings.warn("plots=True has no effect: val draws no plots", stacklevel=3)

    given = {key: value for key, value in arguments.items() if value is not None}
    defaults = {"conf": 0.01 if model.task == "obb" else 0.001, "batch": 16}
    options = model.options({key: value for key, value in defaults.items() if key not in model.overrides} | given)
    predictor, place = Predictor(model, options), Path(data).expanduser()
    if model.task == "classify":
        return ClassWalk(predictor).run(class_folders(place, split), loss)
    dataset = open_dataset(place, split, model.task)
    if single_cls is None:
        single_cls = model.checkpoint.network.attrs.get("single_cls") is True
    return ObjectWalk(predictor, dataset, single_cls).run(loss, save_json, "max_det" not in model.overrides | given)
