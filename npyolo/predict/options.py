"""The arguments of `predict`, checked before any picture is read."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from npyolo.vision.nms import check_count, check_flag, check_fraction
from npyolo_kernels.record import record

# Ultralytics' arguments for what npyolo does not do: an error when they are switched on.
UNSUPPORTED = {
    "augment": "npyolo has no test-time augmentation: for small objects, use tile= or a larger imgsz=",
    "visualize": "for feature maps, use model.trace(x) or `npyolo profile --html`",
    "embed": "for a layer's features, use model.trace(model.preprocess(picture))",
    "int8": "npyolo runs in float32 only: leave it out",
    "save_frames": "to keep each frame as a picture, call result.save(path) in a loop with stream=True",
    "save_json": "for JSON, use result.to_json() or --json",
}
# Those that say how torch should run, or repeat what the call or the model already says. None changes a result.
IGNORED = frozenset({"compile", "channels_last", "dnn", "workers", "amp", "seed", "data", "mode", "task"})
# The names of Ultralytics 8.0, which many tutorials still use.
RENAMED = {"line_thickness": "line_width", "boxes": "show_boxes"}
NEGATED = {"hide_labels": "show_labels", "hide_conf": "show_conf", "end2end": "nms"}


@record
class Options:
    """docs/predict.md says what each one does."""

    conf: float = 0.25
    iou: float = 0.7
    max_det: int = 300
    classes: Any = None
    agnostic_nms: bool = False
    nms: bool = True
    retina_masks: bool = False

    imgsz: Any = None
    rect: bool = True
    tile: int | None = None
    overlap: float = 0.2
    batch: int = 1
    device: object = None
    half: bool = False

    channels: str = "bgr"
    bits: int | None = None
    vid_stride: int = 1
    stream_buffer: bool = False

    verbose: bool = True
    show: bool = False
    save: bool = False
    save_txt: bool = False
    save_conf: bool = False
    save_crop: bool = False
    save_mot: bool = False
    project: str | os.PathLike[str] | None = None
    name: str | None = None
    exist_ok: bool = False
    show_labels: bool = True
    show_conf: bool = True
    show_boxes: bool = True
    show_trails: bool = True
    line_width: int | None = None
    font: str | os.PathLike[str] | None = None

    @staticmethod
    def parse(arguments: Mapping[str, Any]) -> "Options":
        """Check a user's keyword arguments. None stands for an argument's default."""
        given = {}
        for key, value in arguments.items():
            key = RENAMED.get(key, key)
            if not is_argument(key):
                raise TypeError(f"unknown argument {key!r}{_suggestion(key, DEFAULTS)}")
            if value is None:
                continue
            if key in DEFAULTS:
                _check(key, value)
                given[key] = value
            elif key in NEGATED:
                check_flag(key, value)
                given[NEGATED[key]] = not value
            elif key == "quantize":
                if value not in (16, 32):
                    raise ValueError(f"quantize={value!r} is not supported; {UNSUPPORTED['int8']}")
                given["half"] = value == 16
            elif key in UNSUPPORTED and value:
                raise ValueError(f"{key}={value!r} is not supported; {UNSUPPORTED[key]}")
        if (folder := arguments.get("save_dir")) is not None:
            given |= {"project": folder, "name": ".", "exist_ok": True}
        return Options(**given)


DEFAULTS = {field.name: field.default for field in fields(Options)}


def is_argument(name: str) -> bool:
    return any(name in known for known in (DEFAULTS, RENAMED, NEGATED, UNSUPPORTED, IGNORED, ("quantize", "save_dir")))


def _check(key: str, value: Any) -> None:
    if isinstance(DEFAULTS[key], bool):
        check_flag(key, value)
    elif key == "bits":
        check_count(key, value)
        if not 8 <= value <= 16:
            raise ValueError(f"bits must be from 8 to 16, not {value}")
    elif key in ("conf", "iou", "overlap"):
        check_fraction(key, value)
    elif key in ("max_det", "batch", "vid_stride", "tile", "line_width"):
        check_count(key, value)
    elif key in ("project", "name", "font") and not isinstance(value, str | os.PathLike):
        raise TypeError(f"{key} must be a string or a path, not {value!r}")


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
        raise ValueError(f"the model has no class {one!r}{_suggestion(one, names.values())}")
    return found


def _suggestion(word: str, known: Iterable[str]) -> str:
    from difflib import get_close_matches

    known = list(known)
    if close := get_close_matches(word, known, n=1):
        return f": did you mean {close[0]!r}?"
    return f": choose from {', '.join(map(repr, known[:12]))}{', ...' if len(known) > 12 else ''}"
