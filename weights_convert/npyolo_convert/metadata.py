"""What training leaves in a checkpoint: the names and the size, which we need, and folders, which we never pass on."""

import re
from dataclasses import replace
from typing import Any

from npyolo_convert.foreign import WHAT_WE_RUN
from npyolo_convert.limits import MAX_CLASSES, is_count
from npyolo_convert.tree import Checkpoint, ModelError, Module

ROOT_SETTINGS = ("single_cls", "transforms")  # With the YAML's channel count, all that inference reads of the root.


def for_shipping(root: Module) -> Module:
    """The network without the record of its training run, in which any text may be the name of a folder."""
    attrs = {key: root.attrs[key] for key in ROOT_SETTINGS if key in root.attrs}
    if isinstance(config := root.attrs.get("yaml"), dict):
        attrs["yaml"] = {key: config[key] for key in ("channels", "ch") if key in config}
    return replace(root, attrs=attrs)


def without_paths(value: Any) -> Any:
    """A JSON value in which each text that has a letter and a slash of either kind is blanked."""
    if isinstance(value, dict):
        return {without_paths(key): without_paths(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(without_paths, value))
    is_path = isinstance(value, str) and re.search(r"[/\\]", value) and any(map(str.isalpha, value))
    return "<path>" if is_path else value


def checked_checkpoint(network: Module, names: object, imgsz: object) -> Checkpoint:
    """`names` and `imgsz` are JSON values, or None where the file has none."""
    layers = network.children.get("model")
    if layers is None or not layers.children:
        raise ModelError(f"it holds a {network.kind} with no list of layers; {WHAT_WE_RUN}")
    head = list(layers.children.values())[-1]
    return Checkpoint(network, _numbered(head) if names is None else _names(names), _size(imgsz))


def _numbered(head: Module) -> dict[int, str]:
    linear = head.children.get("linear")
    count = linear.attrs.get("out_features") if linear else head.attrs.get("nc")
    if not (isinstance(count, int) and 0 < count <= MAX_CLASSES):
        raise ModelError(f"it has no class names, and its last layer, a {head.kind}, gives no class count")
    return {index: f"class{index}" for index in range(count)}


def _names(names: object) -> dict[int, str]:
    """Names come as a list, or as a dict from 0, 1, ... A YAML reader turns some into numbers or booleans."""
    if isinstance(names, dict):
        names = [names.get(str(index), []) for index in range(len(names))]
    if not isinstance(names, list) or any(isinstance(name, list | dict) for name in names):
        raise ModelError("its class names are not a list of names numbered from 0")
    if len(names) > MAX_CLASSES:
        raise ModelError(f"it has more than {MAX_CLASSES:,} classes")
    return {index: str(name).encode(errors="replace").decode() for index, name in enumerate(names)}


def _size(imgsz: object) -> tuple[int, int]:
    sides: list[Any] = imgsz if isinstance(imgsz, list) else [640 if imgsz is None else imgsz]
    if not (len(sides) in (1, 2) and all(is_count(side) and side > 0 for side in sides)):
        raise ModelError("its imgsz is not one or two positive whole numbers")
    return sides[0], sides[-1]
