"""Write torch's file format without torch, including what torch would never write."""

import io
import json
import pickle
import zipfile
from dataclasses import dataclass

import numpy as np

STORAGES = {"float16": "Half", "float32": "Float", "float64": "Double", "int64": "Long", "uint16": "BFloat16"}


@dataclass
class Named:
    """Pickled as a reference to this class or function."""

    path: str

    def __call__(self):
        """pickle wants a callable in a reduction."""


@dataclass(eq=False)
class Made:
    """Pickled as `path(*args)`, then given `state`."""

    path: str
    args: tuple = ()
    state: object = None

    def __reduce__(self):
        return Named(self.path), self.args, self.state


@dataclass(eq=False)
class Storage:
    values: np.ndarray


def tensor(values, offset=0, shape=None, strides=None):
    values = np.asarray(values)
    shape = values.shape if shape is None else shape
    strides = tuple(step // values.itemsize for step in values.strides) if strides is None else strides
    return Made("torch._utils._rebuild_tensor_v2", (Storage(values), offset, shape, strides, False, {}))


def module(path, children=None, parameters=None, **attrs):
    return Made(path, state={"_modules": children or {}, "_parameters": parameters or {}, "_buffers": {}, **attrs})


def network(weight=None, root="ultralytics.nn.tasks.DetectionModel", head="Detect", names=("cat", "dog"), **attrs):
    """A two-layer tree. `attrs` go to its convolution, whose weight is model.0.weight."""
    weight = tensor(np.arange(6, dtype=np.float16).reshape(2, 3)) if weight is None else weight
    conv = module("torch.nn.modules.conv.Conv2d", parameters={"weight": weight, "bias": None}, **attrs)
    layers = {"0": conv, "1": module(f"ultralytics.nn.modules.head.{head}", nc=2)}
    return module(root, {"model": module("torch.nn.modules.container.Sequential", layers)}, names=names)


class _Pickler(pickle._Pickler):
    def __init__(self, file, protocol):
        super().__init__(file, protocol)
        self.storages = []

    def persistent_id(self, value):
        if not isinstance(value, Storage):
            return None
        if value not in self.storages:
            self.storages.append(value)
        kind = Named(f"torch.{STORAGES[value.values.dtype.name]}Storage")
        return "storage", kind, str(self.storages.index(value)), "cuda:0", value.values.size

    def save(self, value, save_persistent_id=True):
        if isinstance(value, Named):
            self.write(pickle.GLOBAL + "{}\n{}\n".format(*value.path.rsplit(".", 1)).encode())
        else:
            super().save(value, save_persistent_id)


def pt_members(content, protocol=2):
    """The zip entries that torch.save(content) would write."""
    file = io.BytesIO()
    pickler = _Pickler(file, protocol)
    pickler.dump(content)
    storages = {f"best/data/{key}": storage.values.tobytes() for key, storage in enumerate(pickler.storages)}
    return {"best/data.pkl": file.getvalue(), **storages}


def write_zip(path, members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, compression)
    return path


def write_pt(folder, model, **entries):
    return write_zip(folder / "best.pt", pt_members({"model": model, **entries}))


def read_manifest(path):
    with np.load(path) as members:
        return json.loads(members["npyolo"].tobytes())


def rewrite_npz(path, manifest=None, **arrays):
    """Change a converted model as a user of NumPy would. `manifest` is a JSON value, or bytes."""
    with np.load(path) as members:
        arrays = dict(members) | arrays
    if manifest is not None:
        text = manifest if isinstance(manifest, bytes) else json.dumps(manifest).encode()
        arrays["npyolo"] = np.frombuffer(text, np.uint8)
    np.savez(path, **arrays)
    return path


def first_layer(checkpoint):
    return checkpoint.network.children["model"].children["0"]


def contents(module):
    """All that a tree holds, in order and bit for bit, in a form that `==` compares."""
    arrays = [(key, array.dtype, array.shape, array.tobytes()) for key, array in module.arrays.items()]
    children = [(key, contents(child)) for key, child in module.children.items()]
    return module.kind, repr(module.attrs), arrays, children
