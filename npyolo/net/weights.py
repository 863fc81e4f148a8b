"""Filling a module tree with weights: random ones, or a file's, by the names of torch's state dict."""

import math
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from npyolo.arrays import Array, floats
from npyolo.net import head_makers
from npyolo.net.heads import HEADS, TRAINING_ONLY
from npyolo.net.makers import blank
from npyolo.net.scope import COUNTERS, kind_of
from npyolo_convert import Checkpoint, ModelError, Module, load, load_state_dict
from npyolo_convert.archive import name_of
from npyolo_kernels.activations import KINDS

ACTIVATIONS = {kind.module for kind in KINDS.values()}


def walk(module: Module, prefix: str = "") -> Iterator[tuple[str, Module]]:
    """The module and all within it, each with the prefix of its arrays' names, such as "model.2.cv1.conv."."""
    yield prefix, module
    for name, child in module.children.items():
        yield from walk(child, f"{prefix}{name}.")


def state_dict(root: Module, prefix: str = "") -> dict[str, Array]:
    """Every array that inference needs, under torch's name for it."""
    leaves = ((path, module) for path, module in walk(root, prefix) if not module.children)
    return _needed({path + name: array for path, module in leaves for name, array in module.arrays.items()})


def initialise(root: Module, seed: int) -> None:
    """Replace the makers' placeholders: kernels get He's uniform weights, which keep a signal's size."""
    random = np.random.default_rng(seed)
    for _, module in walk(root):
        for name, array in module.arrays.items():
            if array.flags.writeable:
                continue
            if array.ndim == 1:
                module.arrays[name] = array.copy()
            else:
                bound = math.sqrt(6 / array[0].size)
                module.arrays[name] = random.random(array.shape, np.float32) * (2 * bound) - bound


def load_weights(checkpoint: Checkpoint, given: str | os.PathLike[str] | bytes | Mapping[str, Any]) -> Checkpoint:
    """A copy of the checkpoint with the weights of a state dict or a file, and any class names and size in that."""
    source = None
    if isinstance(given, Mapping):
        name, state = "the state dict", copied(given)
    else:
        with suppress(ModelError):  # A bare state dict. If the file is damaged instead, the next line says so.
            source = load(given)
        name, state = name_of(given), load_state_dict(given) if source is None else state_dict(source.network)
    # Ultralytics' YOLO object and torch's data parallel wrapper each put a prefix of their own before the keys.
    state = {re.sub(r"^(model\.|module\.)+", "model.", key): array for key, array in state.items()}
    try:
        network = filled(checkpoint.network, state)
        if source is None:
            return replace(checkpoint, network=network)
        _check_same_functions(network, source.network)
    except ModelError as error:
        raise ModelError(f"{name} does not fit this network: {error}") from None
    network.attrs = source.network.attrs  # Such as a classifier's recipe for pictures.
    return replace(source, network=network)


def copied(state: Mapping[str, Any]) -> dict[str, Array]:
    """A state dict of arrays or torch tensors, as floats that share no memory with it."""
    return {key: floats(value).copy() for key, value in state.items()}


def filled(root: Module, state: Mapping[str, Array]) -> Module:
    """A copy of the tree that holds the state's arrays. Every key and every shape must fit."""
    root, state = _copy(root), _needed(state)
    for prefix, module in walk(root):
        _adapt(module, prefix, state)
    wanted = state_dict(root)
    problems = [
        f"{key} has the shape {state[key].shape}, but the network needs {array.shape}"
        for key, array in wanted.items()
        if key in state and state[key].shape != array.shape
    ]
    problems += [f"{key} is missing" for key in wanted if key not in state]
    problems += [f"{key[:200]!r} has no place in the network" for key in state if key not in wanted]
    if problems:
        raise ModelError("; ".join(problems[:6]) + (f"; and {len(problems) - 6} more" if len(problems) > 6 else ""))
    for prefix, module in walk(root):
        module.arrays = {name: state.get(prefix + name, array) for name, array in module.arrays.items()}
    return root


def _adapt(module: Module, prefix: str, state: Mapping[str, Array]) -> None:
    """Give a module the form that it has in the state, where one YAML has stood for several."""
    if "bn" in module.children and f"{prefix}conv.bias" in state and f"{prefix}bn.weight" not in state:
        channels = len(module.children.pop("bn").arrays["weight"])  # The file is fused.
        module.children["conv"].arrays["bias"] = blank(channels)
    if module.kind in HEADS and "cv3" in module.children:
        _adapt_class_branch(module, prefix, state)


def _adapt_class_branch(head: Module, prefix: str, state: Mapping[str, Array]) -> None:
    """Early releases put no cap of 100 on its width, and 8.3.0 made it depthwise even for YOLOv8."""
    nc, last = head.attrs["nc"], state.get(f"{prefix}cv3.0.2.weight")
    ours = state_dict(head.children["cv3"], f"{prefix}cv3.")
    fits = all(key in state and state[key].shape == array.shape for key, array in ours.items())
    if fits or last is None or last.ndim != 4:
        return
    channels = [next(iter(state_dict(unit).values())).shape[1] for unit in head.children["cv2"].children.values()]
    hidden = last.shape[1]
    if hidden not in (max(channels[0], nc), max(channels[0], min(nc, 100))):
        return
    levels = head_makers.Levels(channels, (), depthwise=f"{prefix}cv3.0.0.0.conv.weight" in state)
    sample = next(unit for _, unit in walk(head.children["cv3"]) if "act" in unit.children)
    head.children["cv3"] = head_makers.class_branch(levels, hidden, nc)
    for _, unit in walk(head.children["cv3"]):
        if "act" in unit.children:
            unit.children["act"] = sample.children["act"]
            unit.children["bn"].attrs = (sample.children.get("bn") or unit.children["bn"]).attrs


def _check_same_functions(ours: Module, theirs: Module) -> None:
    """Weights that fit in shape are still wrong under another activation or without their shortcut."""
    found = dict(walk(theirs))
    for prefix, module in walk(ours):
        other = found.get(prefix, module)
        if module.kind in ACTIVATIONS and other.kind != module.kind:
            raise ModelError(f"{prefix[:-1]} is {kind_of(other)} in the file, but {module.kind} here")
        for name in ("add", "negative_slope", "alpha", "eps"):
            if name in module.attrs and other.attrs.get(name, False) != module.attrs[name]:
                raise ModelError(f"{prefix}{name} is {module.attrs[name]} here, but not in the file")


def _needed(state: Mapping[str, Any]) -> dict[str, Array]:
    unused = {*COUNTERS, *TRAINING_ONLY}
    return {key: array for key, array in state.items() if unused.isdisjoint(key.split("."))}


def _copy(module: Module) -> Module:
    """New modules around the same arrays."""
    children = {name: _copy(child) for name, child in module.children.items()}
    return Module(module.kind, dict(module.attrs), children, dict(module.arrays))
