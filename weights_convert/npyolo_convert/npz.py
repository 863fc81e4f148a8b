"""Our own format: an ordinary .npz with no pickle in it.

`npyolo.npy` holds a JSON manifest as bytes. Each other member, such as `float16.npy`, holds all the
arrays of one type end to end, in the order in which the manifest mentions them. So a model opens in
a few large reads, and no two arrays can overlap. docs/models.md has the manifest's fields.
"""

import json
import math
import re
import struct
import zipfile
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from npyolo_convert.archive import Archive
from npyolo_convert.budget import checked_finite, checked_name, checked_shape
from npyolo_convert.foreign import refuse_foreign_class
from npyolo_convert.limits import MAX_INDEX, MIB
from npyolo_convert.metadata import checked_checkpoint
from npyolo_convert.tree import Checkpoint, ModelError, Module

VERSION = 2  # The newest. Only a quantised model needs it, so any other is written as version 1.
QUANTIZED = "QuantizedModel"  # The kind of its root.
MANIFEST = "npyolo.npy"

_LOCAL_HEADER = 50  # Bytes before a member, besides its name and our padding.
_TYPES = ("float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "bool")
_NPY_HEADER = re.compile(
    rb"\x93NUMPY\x01\x00..\{'descr': '(...)', 'fortran_order': False, 'shape': \((\d{1,12}),\), \} *\n", re.DOTALL
)


def write(checkpoint: Checkpoint, file: BinaryIO, mapped: bool = False) -> None:
    """The same checkpoint always gives the same bytes."""
    pools: dict[str, list[NDArray[Any]]] = {}
    manifest = {
        "version": 2 if checkpoint.network.kind == QUANTIZED else 1,
        "names": [checkpoint.names[index] for index in range(len(checkpoint.names))],
        "imgsz": list(checkpoint.imgsz),
        "network": _describe(checkpoint.network, pools),
        **({"mapped": True} if mapped else {}),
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
        "attrs": module.attrs,
        "arrays": {key: [array.dtype.name, array.shape] for key, array in module.arrays.items()},
        "children": {key: _describe(child, pools) for key, child in module.children.items()},
    }


def _write_member(archive: zipfile.ZipFile, name: str, arrays: list[NDArray[Any]]) -> None:
    dtype = arrays[0].dtype.newbyteorder("<")
    header = {"descr": dtype.str, "fortran_order": False, "shape": (sum(array.size for array in arrays),)}
    entry = zipfile.ZipInfo(name)
    if name == "int8.npy" and archive.fp:  # An extra field of zeros makes the values start on a cache line.
        padding = -(archive.fp.tell() + _LOCAL_HEADER + len(name) + 4) % 64
        entry.extra = struct.pack("<HH", 0xD935, padding) + bytes(padding)
    with archive.open(entry, "w", force_zip64=True) as member:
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
        case {"version": version, "network": network, "names": names, "imgsz": imgsz} if version in (1, 2):
            reader = _TreeReader(archive, manifest.get("mapped") is True)
            root = reader.module(network, "", 0)
            reader.check_all_is_used()
            checkpoint = checked_checkpoint(root, names, imgsz)
            checkpoint.checksum = archive.checksum
            return checkpoint
    raise ModelError("its manifest is damaged: the version, network, names or imgsz is missing")


def _elements(member: NDArray[np.uint8], name: str) -> NDArray[Any]:
    """The content of a .npy file, which must be a flat array of the type `name`."""
    dtype = np.dtype(name).newbyteorder("<")
    header = _NPY_HEADER.match(member[:256].tobytes())
    if not header or header[1] != dtype.str.encode() or header.end() + int(header[2]) * dtype.itemsize != member.size:
        raise ModelError(f"it is damaged: an entry is not the flat {name} array that it should be")
    return member[header.end() :].view(dtype)


class _TreeReader:
    def __init__(self, archive: Archive, is_mapped: bool) -> None:
        self._archive, self._is_mapped = archive, is_mapped
        self._unread: dict[str, NDArray[Any]] = {}

    def module(self, node: object, prefix: str, depth: int) -> Module:
        self._archive.budget.module(depth)
        match node:
            case {"kind": kind, "attrs": dict(attrs), "arrays": dict(arrays), "children": dict(children)}:
                module = Module(checked_name(kind), attrs)
                refuse_foreign_class(module.kind)
                for key, value in attrs.items():
                    checked_name(key)
                    self._count(value, 0)
                for key, entry in arrays.items():
                    module.arrays[key] = self._array(entry, prefix + checked_name(key))
                for key, child in children.items():
                    module.children[key] = self.module(child, f"{prefix}{checked_name(key)}.", depth + 1)
                return module
        raise ModelError(f"its manifest is damaged at {prefix[:-1] or 'the root'}")

    def check_all_is_used(self) -> None:
        """Left-over values mean that a shape is wrong, and with it every later array."""
        for name, rest in self._unread.items():
            if rest.size:
                raise ModelError(f"its shapes do not fit its weights: {rest.size:,} {name} values are left over")

    def _count(self, value: object, depth: int) -> None:
        self._archive.budget.setting(value, depth)
        if isinstance(value, list | dict):
            for item in value.values() if isinstance(value, dict) else value:
                self._count(item, depth + 1)
        elif isinstance(value, int) and value.bit_length() > 64:
            raise ModelError("its manifest is damaged: a setting has more than 64 bits")

    def _array(self, entry: object, where: str) -> NDArray[Any]:
        if not (isinstance(entry, list) and len(entry) == 2 and entry[0] in _TYPES):
            raise ModelError(f"{where} has an unknown type")
        name, shape = entry[0], checked_shape(entry[1], where)
        if name not in self._unread:
            read = self._archive.map if self._is_mapped and name == "int8" else self._archive.read
            self._unread[name] = _elements(read(f"{name}.npy"), name)
        pool, size = self._unread[name], math.prod(shape)
        if size > pool.size:
            raise ModelError(f"{where} reaches past its storage: it needs {size:,} elements of {pool.size:,}")
        self._archive.budget.array(size * pool.itemsize)
        self._unread[name] = pool[size:]
        return checked_finite(pool[:size].reshape(shape), where)
