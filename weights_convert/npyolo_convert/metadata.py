"""Class names and the training size, in the forms that checkpoints have them."""

from typing import Any

from npyolo_convert.budget import is_count
from npyolo_convert.foreign import WHAT_WE_RUN
from npyolo_convert.limits import MAX_CLASSES
from npyolo_convert.tree import Checkpoint, ModelError, Module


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
