"""Validation: run a model over a labelled data set, one picture at a time, and tally what it gets right."""

import math
import os
from dataclasses import replace
from pathlib import Path

from npyolo.measure.val.classes import ClassWalk
from npyolo.measure.val.dataset import Dataset, class_root, open_dataset
from npyolo.measure.val.objects import ObjectWalk
from npyolo.measure.val.output import Output
from npyolo.measure.val.page import report_page, side_by_side_page
from npyolo.measure.val.predictions import Predictions
from npyolo.measure.val.report import Report
from npyolo.measure.val.side_by_side import SideBySide
from npyolo.page import write_page
from npyolo.predict.loaded import Loaded
from npyolo.predict.options import Options
from npyolo.web.address import Address, as_typed

__all__ = ["SideBySide", "checked_data", "measure", "measure_both", "report_page", "side_by_side_page"]


def measure(model: Loaded, options: Options) -> Report:
    """The model's figures on one split of a data set. docs/val.md describes the arguments."""
    task, place = model.network.head.task, checked_data(model, options)
    single_cls = model.checkpoint.network.attrs.get("single_cls") is True
    options = options.with_defaults(conf=0.01 if task == "obb" else 0.001, batch=16, single_cls=single_cls)
    output = Output(task, options)
    report: Report
    if task == "classify":
        report = ClassWalk(model, options, output).run(class_root(place, options.split))
    elif options.predictions is not None:
        report = _beside_the_model(model, options, output, open_dataset(place, options.split, task))
    else:
        report = ObjectWalk(model, options, output, open_dataset(place, options.split, task)).run()
    if page := output.page:
        write_page(page, report_page(report))
        report.saved["page"] = page
    report.save_dir = output.folder_if_made
    return report


def _beside_the_model(model: Loaded, options: Options, output: Output, dataset: Dataset) -> Report:
    """The figures of predictions from files. mAP falls with a higher `conf`, so the model runs at theirs."""
    path = Path(options.predictions or "").expanduser()
    files = Predictions(path, model.network.head, dataset)
    theirs = ObjectWalk(model, options, output, dataset, files).run()
    conf = max(options.conf, math.ceil(files.lowest * 1000 - 1) / 1000)
    matrix = theirs.confusion_matrix.at(conf)  # Nothing is known of lower thresholds.
    theirs = replace(
        theirs, model=Path(os.path.abspath(path)), imgsz=None, notes=files.remarks, confusion_matrix=matrix
    )
    ours = ObjectWalk(model, replace(options, conf=conf), output, dataset).run()
    notes = [*theirs.notes, f"Beside: {ours.model.name} at imgsz={ours.imgsz} and conf={conf:g}"]
    return replace(theirs, notes=notes, side_by_side=SideBySide(ours, theirs))


def measure_both(first: Loaded, second: Loaded, options: Options) -> SideBySide:
    """Two models on the same pictures. They share one page, and each saves its predictions in a folder of its own."""
    tasks = [model.network.head.task for model in (first, second)]
    if tasks[0] != tasks[1]:
        raise ValueError(f"{first.path} is a {tasks[0]} model and {second.path} a {tasks[1]} one: give two of one task")
    checked_data(first, options)
    if options.predictions is not None:
        raise ValueError("predictions are set beside one model: leave out the second")
    second.check_trained()
    output, own = Output(tasks[0], options), replace(options, html=None, plots=False)
    if options.save_json or options.save_txt:
        own = replace(own, project=output.folder, exist_ok=True)
    both = SideBySide(measure(first, replace(own, name="first")), measure(second, replace(own, name="second")))
    if page := output.page:
        write_page(page, side_by_side_page(both))
        both.saved["page"] = page
    return both


def checked_data(model: Loaded, options: Options) -> Path:
    """Where the data set is, once the model and the arguments are known to suit each other."""
    is_classifier = model.network.head.task == "classify"
    if options.data is None:
        what = "the folder that holds val/CLASS/PICTURE" if is_classifier else "the data.yaml of a labelled data set"
        raise TypeError(f"val needs data=, or --data in the command: {what}, such as the one that you trained with")
    if isinstance(address := as_typed(os.fspath(options.data)), Address):
        raise FileNotFoundError(f"a data set is a file or a folder, not an address: download {address} first")
    model.check_trained()
    if is_classifier and (options.save_json or options.single_cls or options.classes is not None):
        raise ValueError("save_json, single_cls and classes are for models that find objects, not for a classifier")
    if options.predictions is not None and (is_classifier or options.loss or options.save_json or options.save_txt):
        raise ValueError("predictions are read, not made: they go with no classifier, loss, save_json or save_txt")
    return Path(options.data).expanduser()
