"""Read what torch.save wrote: a zip of one pickle and the storages that it refers to."""

from collections.abc import Collection, Iterable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npyolo_convert.archive import Archive
from npyolo_convert.foreign import WHAT_WE_RUN, refuse_foreign_archive, refuse_foreign_class
from npyolo_convert.limits import checked_name
from npyolo_convert.metadata import checked_checkpoint
from npyolo_convert.tensors import Tensors, is_tensor
from npyolo_convert.tree import Checkpoint, ModelError, Module
from npyolo_convert.unpickle import Call, unpickle

_OPAQUE = object()  # A value with no JSON form, such as a loss object or a bound method.
_WRAPPERS: dict[str | tuple[str, ...], str] = {  # What people save around a network, and its part that holds that.
    ("ultralytics.models.", "ultralytics.engine."): "model",
    "torch.nn.parallel.": "module",
    "ultralytics.nn.distill_model.": "student_model",
}
_SMALL = {bool, float, type(None)}
_NUMPY_NUMBERS = ("b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8")


class PtFile:
    def __init__(self, archive: Archive) -> None:
        refuse_foreign_archive(archive.sizes)
        pickle = next(name for name in archive.sizes if name.rpartition("/")[2] == "data.pkl")
        self._top = unpickle(archive.read_index(pickle).tobytes())
        self._tensors = Tensors(archive, pickle.removesuffix("data.pkl"))
        self._budget = archive.budget
        # Most of a module is torch's own bookkeeping, and modules of one class have the same keys.
        self._public = cache(lambda keys: [checked_name(key) for key in keys if not str(key).startswith("_")])
        # The average of the weights (ema) is the better network; a finished run moves it into "model".
        entries = self._top if isinstance(self._top, dict) else {}
        if _fields(_fields(self._top).get("ckpt", self._top)).get("modelopt"):
            raise ModelError(
                "it was trained with fake quantisation (QAT), whose modelopt state npyolo cannot apply: "
                "use the float checkpoint that it was tuned from, and `npyolo quantize` for int8"
            )
        found = (entries.get(key) for key in ("ema", "model", "state_dict", "model_state_dict"))
        self._network = next((entry for entry in found if isinstance(entry, dict | Call)), self._top)

    def state_dict(self) -> dict[str, NDArray[Any]] | None:
        """The tensors by name, if the file holds a bare state dict."""
        if not self._is_state_dict():
            return None
        return {key: self._tensors.array(value, key) for key, value in self._entries(self._network)}

    def checkpoint(self) -> Checkpoint:
        if self._is_state_dict():
            raise ModelError('it is a bare state dict, with no architecture. Use YOLO("yolov8n.yaml").load(path)')
        if not _is_module(self._network):
            raise ModelError(f"it is a PyTorch file with no network in it; {WHAT_WE_RUN}")
        network = self._module(_unwrapped(self._network), "", ())
        top = _fields(self._top)  # A checkpoint; or Ultralytics' YOLO object, which holds one; or a bare network.
        train_args = _fields(_fields(top.get("ckpt", top)).get("train_args", top.get("args")))
        [imgsz] = self._plain([train_args.get("imgsz")])
        if train_args.get("single_cls") is True:
            network.attrs["single_cls"] = True
        names = network.attrs.pop("names", None)
        return checked_checkpoint(network, names, imgsz)

    def _is_state_dict(self) -> bool:
        return isinstance(self._network, dict) and bool(self._network) and all(map(is_tensor, self._network.values()))

    def _module(self, source: Any, prefix: str, parents: tuple[Call, ...]) -> Module:
        if not _is_module(source):
            raise ModelError(f"{prefix[:-1]} is not a torch module")
        if source in parents:
            raise ModelError(f"its module tree has a cycle: {prefix[:-1]} contains itself")
        self._budget.module(len(parents))
        module, state = Module(_kind(source.path), {}, {}, {}), source.state
        refuse_foreign_class(module.kind)
        self._budget.settings(len(state))
        keys = self._public(tuple(state))
        for key, setting in zip(keys, self._plain([state[key] for key in keys]), strict=True):
            if setting is _OPAQUE and is_tensor(state[key]):
                module.arrays[key] = self._tensors.array(state[key], prefix + key)
            elif (setting := self._transforms(state[key]) if key == "transforms" else setting) is not _OPAQUE:
                module.attrs[key] = setting
        for group in ("_parameters", "_buffers"):
            for key, tensor in self._entries(state.get(group)):
                if tensor is not None:
                    module.arrays[key] = self._tensors.array(tensor, prefix + key)
        for key, child in self._entries(state["_modules"]):
            if child is not None:
                module.children[key] = self._module(child, f"{prefix}{key}.", (*parents, source))
        return module

    def _entries(self, source: object) -> Iterable[tuple[str, Any]]:
        if not source:
            return ()
        self._budget.check_names(fields := _fields(source))
        self._budget.settings(len(fields))
        return fields.items()

    def _plain(self, values: Collection[Any], depth: int = 0) -> list[Any]:
        """Each pickled value as a JSON value, or _OPAQUE. A dict loses only its opaque entries."""
        self._budget.settings(len(values), depth)
        return [
            v if (v.bit_length() <= 64 if type(v) is int else type(v) in _SMALL) else self._large(v, depth + 1)
            for v in values
        ]

    def _large(self, value: Any, depth: int) -> Any:
        if isinstance(value, (tuple, list)):
            items = self._plain(value, depth)
            return _OPAQUE if _OPAQUE in items else items
        match value:
            case str():
                self._budget.settings(len(value) // 8)
                return value
            case dict():
                pairs = zip(self._plain(value), self._plain(value.values(), depth), strict=True)
                return {str(key): item for key, item in pairs if item is not _OPAQUE}
            case Call("torch.Size" | "torchvision.transforms.functional.InterpolationMode", (content,)):
                return self._plain([content], depth)[0]
            case Call("numpy.core.multiarray.scalar" | "numpy._core.multiarray.scalar", (dtype, data)):
                return self._plain([_numpy_scalar(dtype, data)], depth)[0]
        return _OPAQUE

    def _transforms(self, compose: object) -> Any:
        """A classifier's preprocessing, as a list of {"kind": class name, **settings}."""
        steps = _fields(compose).get("transforms")
        if not isinstance(steps, list):
            return _OPAQUE
        self._budget.settings(len(steps))
        return [self._transform(step) for step in steps]

    def _transform(self, step: object) -> dict[str, Any]:
        settings = {}
        for key, value in self._entries(step):
            if is_tensor(value):
                array = self._tensors.array(value, f"transforms.{key}")
                self._budget.settings(array.size)
                value = array.ravel().tolist()
            if not key.startswith("_") and (setting := self._plain([value], depth=2)[0]) is not _OPAQUE:
                settings[key] = setting
        return settings | {"kind": _kind(step.path).rpartition(".")[2] if isinstance(step, Call) else "unnamed"}


def _fields(value: object) -> dict[Any, Any]:
    """A dict's entries, or an object's attributes."""
    fields = value.state if isinstance(value, Call) else value
    return fields if isinstance(fields, dict) else {}


def _is_module(value: object) -> bool:
    return isinstance(value, Call) and isinstance(value.state, dict) and isinstance(value.state.get("_modules"), dict)


def _unwrapped(module: Any) -> Any:
    for wrappers, part in _WRAPPERS.items():
        if module.path.startswith(wrappers) and _is_module(inner := module.state["_modules"].get(part)):
            module = inner
    return module


def _kind(path: str) -> str:
    """The last part of the path for torch's and Ultralytics' classes, whose homes vary by release."""
    known = path.startswith(("torch.nn.modules.", "ultralytics.nn."))
    return checked_name(path.rpartition(".")[2] if known else path or "unnamed")


def _numpy_scalar(dtype: object, data: object) -> Any:
    """A NumPy number or string, as a config that was computed with NumPy leaves them."""
    match data:
        case Call("_codecs.encode", (str(text), *_)) if len(text) <= 1024:  # How protocol 2 spells bytes.
            data = text.encode("latin-1", errors="replace")
    match dtype, data:
        case Call("numpy.dtype", (str(code), *_), (_, "<" | "|", *_)), bytes(raw) if len(raw) <= 1024:
            if code.startswith("U"):
                return raw.decode("utf-32-le", errors="replace")
            if code in _NUMPY_NUMBERS and len(raw) == int(code[1]):
                return np.frombuffer(raw, f"<{code}").item()
    return _OPAQUE
