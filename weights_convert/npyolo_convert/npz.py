"""Our own format: an ordinary .npz with no pickle in it.

`npyolo.npy` holds a JSON manifest as bytes. Each other member, such as `float16.npy`, holds all the
arrays of one type end to end, in the order in which the manifest mentions them. So a model opens in
a few large reads, and no two arrays can overlap. docs/models.md has the manifest's fields.
"""

import json
import math
import zipfile
from collections.abc import Collection
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from npyolo_convert.archive import Archive
from npyolo_convert.foreign import refuse_foreign_class
from npyolo_convert.limits import MAX_INDEX, MIB, checked_finite, checked_name, checked_shape, is_finite
from npyolo_convert.metadata import checked_checkpoint, for_shipping, without_paths
from npyolo_convert.tree import Checkpoint, ModelError, Module

VERSION = 3  # The newest. A model is written in the oldest version that can hold it.
QUANTIZED = "QuantizedModel"  # The kind of a quantised model's root, which needs version 2.
BLOCKS = "blocks"  # The child that such a root has if some of its ops are Python's, which needs version 3.
MANIFEST = "npyolo.npy"

_FIELDS = ("kind", "attrs", "arrays", "children")
_TYPES = ("float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "bool")


def write(checkpoint: Checkpoint, file: BinaryIO) -> None:
    """The same checkpoint always gives the same bytes."""
    pools: dict[str, list[NDArray[Any]]] = {}
    root = checkpoint.network
    manifest = {
        "version": 1 if root.kind != QUANTIZED else 3 if BLOCKS in root.children else 2,
        "names": [checkpoint.names[index] for index in range(len(checkpoint.names))],
        "imgsz": list(checkpoint.imgsz),
        "network": _describe(for_shipping(root), pools),
    }
    text = json.dumps(manifest, separators=(",", ":")).encode()
    if len(text) > MAX_INDEX - 128:
        raise ModelError(f"the model's description is larger than {MAX_INDEX // MIB} MiB, so it could not be read back")
    with zipfile.ZipFile(file, "w") as archive:
        _write_member(archive, MANIFEST, [np.frombuffer(text, np.uint8)])
        for name, arrays in pools.items():
            _write_member(archive, f"{name}.npy", arrays)


def _describe(module: Module, pools: dict[str, list[NDArray[Any]]]) -> dict[str, Any]:
    for key, array in module.arrays.items():
        if array.dtype.name not in _TYPES:
            raise ModelError(f"cannot store {key!r} of a {module.kind}: its type is {array.dtype}")
        pools.setdefault(array.dtype.name, []).append(array)
    return {
        "kind": module.kind,
        "attrs": without_paths(module.attrs),
        "arrays": {key: [array.dtype.name, array.shape] for key, array in module.arrays.items()},
        "children": {key: _describe(child, pools) for key, child in module.children.items()},
    }


def _write_member(archive: zipfile.ZipFile, name: str, arrays: list[NDArray[Any]]) -> None:
    dtype = arrays[0].dtype.newbyteorder("<")
    header = {"descr": dtype.str, "fortran_order": False, "shape": (sum(array.size for array in arrays),)}
    with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
        np.lib.format.write_array_header_1_0(member, header)
        for array in arrays:
            member.write(array.astype(dtype, copy=False).tobytes())


def read(archive: Archive) -> Checkpoint:
    try:
        manifest = json.loads(_elements(archive.read_index(MANIFEST), "uint8").tobytes().decode())
    except ModelError:
        raise
    except (ValueError, RecursionError):
        raise ModelError("its manifest is damaged: it is not JSON") from None
    match manifest:
        case {"version": int(version)} if VERSION < version < 1 << 32:
            raise ModelError(
                f"its format version is {version}, newer than the {VERSION} that this npyolo reads. "
                "Upgrade npyolo, or convert the .pt again"
            )
        case {"version": version, "network": network, "names": names, "imgsz": imgsz} if version in (1, 2, 3):
            reader = _TreeReader(archive)
            root = reader.module(network, "", 0)
            reader.check_all_is_used()
            return checked_checkpoint(root, names, imgsz)
    raise ModelError("its manifest is damaged: the version, network, names or imgsz is missing")


def _elements(member: NDArray[np.uint8], name: str) -> NDArray[Any]:
    """The content of a .npy file, which must be a flat array of the type `name`."""
    dtype = np.dtype(name).newbyteorder("<")
    head = member[:256].tobytes()
    start = head.find(b"\n", 10) + 1
    count, rest = divmod(member.size - start, dtype.itemsize)
    header = f"{{'descr': '{dtype.str}', 'fortran_order': False, 'shape': ({count},), }}".encode().ljust(start - 11)
    if rest or head[:8] != b"\x93NUMPY\x01\x00" or head[10:start] != header + b"\n":
        raise ModelError(f"it is damaged: an entry is not the flat {name} array that it should be")
    return member[start:].view(dtype)


class _TreeReader:
    def __init__(self, archive: Archive) -> None:
        self._archive, self._budget = archive, archive.budget
        self._unread: dict[str, NDArray[Any]] = {}
        self._is_finite = True  # Each member is checked whole. If one fails, each array is, to name the culprit.

    def module(self, node: object, prefix: str, depth: int) -> Module:
        self._budget.module(depth)
        kind, attrs, arrays, children = map((node if isinstance(node, dict) else {}).get, _FIELDS)
        if kind is None or not (isinstance(attrs, dict) and isinstance(arrays, dict) and isinstance(children, dict)):
            raise ModelError(f"its manifest is damaged at {prefix[:-1] or 'the root'}")
        refuse_foreign_class(checked_name(kind))
        self._budget.check_names((*attrs, *arrays, *children))
        self._count(attrs.values(), 0)
        for key, entry in arrays.items():
            arrays[key] = self._array(entry, prefix + key)
        for key, child in children.items():
            children[key] = self.module(child, f"{prefix}{key}.", depth + 1)
        return Module(kind, attrs, children, arrays)

    def check_all_is_used(self) -> None:
        """Left-over values mean that a shape is wrong, and with it every later array."""
        for name, rest in self._unread.items():
            if rest.size:
                raise ModelError(f"its shapes do not fit its weights: {rest.size:,} {name} values are left over")

    def _count(self, values: Collection[Any], depth: int) -> None:
        self._budget.settings(len(values), depth)
        for value in values:
            if (kind := type(value)) is int and value.bit_length() > 64:
                raise ModelError("its manifest is damaged: a setting has more than 64 bits")
            if kind is str:
                self._budget.settings(len(value) // 8)
            elif kind is list or kind is dict:
                self._count(value if kind is list else value.values(), depth + 1)

    def _array(self, entry: object, where: str) -> NDArray[Any]:
        if not (isinstance(entry, list) and len(entry) == 2 and entry[0] in _TYPES):
            raise ModelError(f"{where} has an unknown type")
        name, shape = entry[0], checked_shape(entry[1], where)
        if name not in self._unread:
            self._unread[name] = _elements(self._archive.read(f"{name}.npy"), name)
            self._is_finite &= is_finite(self._unread[name])
        pool, size = self._unread[name], math.prod(shape)
        if size > pool.size:
            raise ModelError(f"{where} reaches past its storage: it needs {size:,} elements of {pool.size:,}")
        self._budget.array(size * pool.itemsize)
        array, self._unread[name] = pool[:size].reshape(shape), pool[size:]
        return array if self._is_finite else checked_finite(array, where)
