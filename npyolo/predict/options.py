"""The arguments of `predict`, `track` and `val`. The Python calls, the commands and the checks all come from here."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from npyolo.checks import (
    ANY,
    COUNT,
    FLAG,
    FRACTION,
    PATH,
    SIZE,
    WORDS,
    Kind,
    Option,
    StrPath,
    check_count,
    one_of,
    option,
    size,
    suggestion,
)
from npyolo.drawing.style import Style

ALL = "predict track val"

# Ultralytics' arguments for what npyolo does not do: an error when they are switched on.
UNSUPPORTED = {
    "augment": "npyolo has no test-time augmentation: for small objects, use tile= or a larger imgsz=",
    "visualize": "for feature maps, use model.trace(x) or `npyolo profile --html`",
    "embed": "use model.embed(source, embed=[...])",
    "save_frames": "to keep each frame as a picture, call result.save(path) in a loop with stream=True",
    "save_json": "for JSON, use result.to_json() or --json",
    "save_mot": "it writes tracks: use track, not predict",
}
# Those that say how torch should run, or repeat what the call or the model already says. None changes a result.
IGNORED = frozenset({"compile", "channels_last", "dnn", "workers", "amp", "seed", "data", "mode", "task", "tracker"})
IGNORED |= {"cache", "save", "show_labels", "show_conf"}  # In val.
# The names of Ultralytics 8.0, which many tutorials still use.
RENAMED = {"line_thickness": "line_width", "boxes": "show_boxes"}
NEGATED = {"hide_labels": "show_labels", "hide_conf": "show_conf", "end2end": "nms"}
# What `quantize` takes, and the bits that each stands for.
PRECISIONS = {"int8": 8, "fp16": 16, "fp32": 32} | {word: n for n in (8, 16, 32) for word in (str(n), f"w{n}a{n}")}


def _check_bits(name: str, value: Any) -> None:
    check_count(name, value)
    if not 8 <= value <= 16:
        raise ValueError(f"{name} must be from 8 to 16, not {value}")


def _check_persist(name: str, value: Any) -> None:
    is_name = isinstance(value, str) and value.strip().lower() not in ("", "true", "false")
    if not is_name and not isinstance(value, bool | np.bool_):
        raise TypeError(f'{name} must be True, False or a name such as "door", not {value!r}')


@dataclass(frozen=True, eq=False)
class Options:
    """docs/predict.md says more of each."""

    data: StrPath | None = option(None, PATH, "a data.yaml, or a classifier's folder with val/CLASS/PICTURE", "val")
    predictions: StrPath | None = option(None, PATH, "a port's label files or COCO JSON, to measure too", "val")
    split: str = option("val", ANY, "the part of the data set: val, test or train", "val")
    single_cls: bool | None = option(None, FLAG, "treat all classes as one (default: as in training)", "val")
    loss: bool = option(False, FLAG, "also report the training loss", "val")

    conf: float = option(0.25, FRACTION, "the score that a detection must exceed; 0.1 in track, 0.001 in val", ALL)
    iou: float = option(0.7, FRACTION, "the overlap above which the weaker box goes", ALL)
    max_det: int = option(300, COUNT, "the most detections in a picture", ALL)
    classes: Any = option(None, WORDS, "only these names or indices", ALL)
    agnostic_nms: bool = option(False, FLAG, "let boxes of different classes suppress each other", ALL)
    nms: bool = option(True, FLAG, "--no-nms uses the branches of YOLOv10 or 26 that need no NMS", ALL)
    retina_masks: bool = option(False, FLAG, "give masks at the picture's size")
    tile: int | None = option(None, COUNT, "also run on overlapping tiles of this size, for small objects")
    overlap: float = option(0.2, FRACTION, "the share by which tiles overlap")
    fixed_camera: bool = option(False, FLAG, "compute only what has changed since the last frame: an approximation")
    tracker: Any = option(None, ANY, "the tracker's settings, in the form of Ultralytics' bytetrack.yaml", "track")
    counters: Any = option(None, ANY, "", "track")  # Lines and zones. The command has --line and --zone.
    persist: bool | str = option(False, Kind(_check_persist), "", "track")

    imgsz: Any = option(None, SIZE, "the input's side, or HEIGHT,WIDTH (default: the model's)", ALL)
    rect: bool = option(True, FLAG, "--no-rect pads each picture to the whole of --imgsz", ALL)
    batch: int = option(1, COUNT, "pictures to run at once; in val, the 16 that share one padding", ALL)
    device: object = option(None, ANY, "cpu (the default), numpy, cuda or cuda:N", ALL)
    int8: bool = option(False, FLAG, "quantise the model to int8 first", ALL)
    half: bool = option(False, FLAG, "", ALL)
    channels: str = option("bgr", one_of("bgr", "rgb"), "")
    bits: int | None = option(None, Kind(_check_bits, int, "N"), "the bits in use in a 16-bit picture, such as 12", ALL)
    vid_stride: int = option(1, COUNT, "take every Nth frame of a video")
    stream_buffer: bool = option(False, FLAG, "keep every frame of a live source, not only the newest")
    forever: bool = option(False, FLAG, "try cameras again without end, also those that are down at the start")

    verbose: bool = option(True, FLAG, "--no-verbose prints no line for each picture", ALL)
    show: bool = option(False, FLAG, "show the results in a window")
    save: bool = option(False, FLAG, "save the pictures or the video with the results drawn")
    save_txt: bool = option(False, FLAG, "save labels in YOLO's text format", ALL)
    save_conf: bool = option(False, FLAG, "add the scores to those labels", ALL)
    save_crop: bool = option(False, FLAG, "save each object as a picture")
    save_mot: bool = option(False, FLAG, "save each video's tracks as MOTChallenge text", "track")
    save_json: bool = option(False, FLAG, "save the predictions in COCO's format, as predictions.json", "val")
    html: StrPath | None = option(None, PATH, "write a page: curves, confusion matrix and the worst pictures", "val")
    plots: bool = option(False, FLAG, "write that page as report.html in the output's folder", "val")
    project: StrPath | None = option(None, PATH, "where the output's folder goes (default: runs/TASK)", ALL)
    name: StrPath | None = option(None, PATH, "that folder's name (default: the command's, then with -2, ...)", ALL)
    exist_ok: bool = option(False, FLAG, "write into that folder even if it exists", ALL)
    save_dir: StrPath | None = option(None, PATH, "", ALL)

    style: Style = field(default=Style())
    given: frozenset[str] = frozenset()  # The names that are not left at their defaults.

    @staticmethod
    def parse(arguments: Mapping[str, Any], command: str = "predict", defaults: Mapping[str, Any] = {}) -> "Options":
        """Check a call's keyword arguments, on top of those `defaults` that the command has. None is no value."""
        known = DECLARED[command]
        given: dict[str, Any] = {}
        inherited = (pair for pair in defaults.items() if _own_name(pair[0]) in known or not is_argument(pair[0]))
        for key, value in (*inherited, *arguments.items()):
            if (name := _own_name(key)) not in known:
                _refuse(key, value, command)
            elif value is not None:
                if key == "quantize":
                    if (bits := PRECISIONS.get(str(value).lower())) is None:
                        raise ValueError(f"quantize={value!r} is not supported; npyolo runs in 32 bits, or in 8")
                    given["int8"], value = bits == 8, bits == 16
                value = size(value) if name == "imgsz" and isinstance(value, str) else value
                known[name].kind.check(key, value)
                given[name] = not value if key in NEGATED else value
        if "save_dir" in given:
            given |= {"project": given["save_dir"], "name": ".", "exist_ok": True}
        style = {own: given.pop(name) for name, own in _STYLE.items() if name in given}
        return Options(**given, style=Style(**style) if style else Options.style, given=frozenset(given))

    def with_defaults(self, **defaults: Any) -> "Options":
        return replace(self, **{name: value for name, value in defaults.items() if name not in self.given})


def _declared(owner: Any) -> dict[str, Option]:
    return {field.name: field.metadata["option"] for field in fields(owner) if field.metadata}


_STYLE = {option.argument: name for name, option in _declared(Style).items() if option.argument}
_EVERY = _declared(Options) | {argument: _declared(Style)[name] for argument, name in _STYLE.items()}
DECLARED = {command: {name: o for name, o in _EVERY.items() if command in o.commands} for command in ALL.split()}


def _own_name(key: str) -> str:
    return "half" if key == "quantize" else RENAMED.get(key) or NEGATED.get(key, key)


def is_argument(key: str) -> bool:
    """Of any command."""
    return _own_name(key) in _EVERY


def _refuse(key: str, value: Any, command: str) -> None:
    if key in UNSUPPORTED and value:
        raise ValueError(f"{key}={value!r} is not supported; {UNSUPPORTED[key]}")
    if key not in UNSUPPORTED and key not in IGNORED:
        raise TypeError(f"{command} has no argument {key!r}{suggestion(key, DECLARED[command])}")


def class_indices(classes: Any, names: Mapping[int, str]) -> list[int] | None:
    """The indices that `classes` means: an index or a name, or several."""
    if classes is None:
        return None
    if hasattr(classes, "tolist"):
        classes = classes.tolist()
    several = isinstance(classes, Iterable) and not isinstance(classes, str)
    return [index for one in (classes if several else [classes]) for index in _indices(one, names)]


def _indices(one: Any, names: Mapping[int, str]) -> list[int]:
    """A name is matched as it is, then as an index, then in any case. Two classes may share one."""
    if isinstance(one, bool) or not isinstance(one, str | int | float | np.number):
        raise TypeError(f"classes takes indices or names, not {one!r}")
    if not isinstance(one, str):
        if one not in names:  # 2.0 is in it too, and that is what `boxes.cls` holds.
            raise ValueError(f"the model has no class {one}: its classes are 0 to {len(names) - 1}")
        return [int(one)]
    found = (
        [index for index, name in names.items() if name == one]
        or [index for index in names if str(index) == one]
        or [index for index, name in names.items() if name.casefold() == one.casefold()]
    )
    if not found:
        raise ValueError(f"the model has no class {one!r}{suggestion(one, names.values())}")
    return found
