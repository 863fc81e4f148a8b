"""Turn the tensors that a checkpoint's pickle describes into arrays."""

import math
import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npyolo_convert.archive import Archive
from npyolo_convert.limits import checked_finite, checked_name, checked_shape, is_count
from npyolo_convert.tree import ModelError
from npyolo_convert.unpickle import PERSISTENT, Call, Global

_BFLOAT16 = "torch.BFloat16Storage"
_PARAMETERS = ("torch._utils._rebuild_parameter", "torch._utils._rebuild_parameter_with_state")
_DTYPES = {
    "torch.HalfStorage": "f2",
    "torch.FloatStorage": "f4",
    "torch.DoubleStorage": "f8",
    _BFLOAT16: "u2",  # The upper half of a float32.
    "torch.LongStorage": "i8",
    "torch.IntStorage": "i4",
    "torch.ShortStorage": "i2",
    "torch.CharStorage": "i1",
    "torch.ByteStorage": "u1",
    "torch.BoolStorage": "?",
}


def is_tensor(value: object) -> bool:
    return isinstance(value, Call) and value.path.startswith(("torch._utils._rebuild_", "torch._tensor._rebuild_"))


class Tensors:
    """Reads a storage when a tensor first needs it, so an optimizer's state is never read."""

    def __init__(self, archive: Archive, folder: str) -> None:
        self._archive, self._folder = archive, folder
        self._storages: dict[str, NDArray[np.uint8]] = {}
        order = f"{folder}byteorder"
        sign = ">" if order in archive.sizes and archive.read_index(order).tobytes() == b"big" else "<"
        self._dtypes = {storage: np.dtype(sign + code) for storage, code in _DTYPES.items()}

    def array(self, tensor: object, where: str) -> NDArray[Any]:
        if type(tensor) is Call and tensor.path in _PARAMETERS and tensor.args:
            tensor = tensor.args[0]
        match tensor.args[:4] if type(tensor) is Call and tensor.path == "torch._utils._rebuild_tensor_v2" else None:
            case (mark, ("storage", Global(path=storage), str() as key, *_)), offset, shape, strides if (
                mark is PERSISTENT and storage in _DTYPES
            ):
                array = self._view(key, self._dtypes[storage], offset, shape, strides, where)
                if storage == _BFLOAT16:
                    array = (array.astype(np.uint32).ravel() << 16).view(np.float32).reshape(array.shape)
                return checked_finite(array, where)
        raise ModelError(f"{where} is not a plain tensor: it is quantised, sparse, of an unknown type or damaged")

    def _view(self, key: str, dtype: np.dtype[Any], offset: Any, shape: Any, strides: Any, where: str) -> NDArray[Any]:
        """A C-ordered array from the storage `key`. The offset and the strides count elements."""
        shape = checked_shape(shape, where)
        if not (isinstance(strides, tuple) and len(strides) == len(shape) and all(map(is_count, (offset, *strides)))):
            raise ModelError(f"{where} has a damaged offset or damaged strides")
        if checked_name(key) not in self._storages:
            self._storages[key] = self._archive.read(f"{self._folder}data/{key}")
        storage = self._storages[key]
        needed = 1 + offset + sum(map(operator.mul, shape, strides)) - sum(strides)
        if needed > (held := storage.size // dtype.itemsize) and 0 not in shape:
            raise ModelError(f"{where} reaches past its storage: it needs {needed:,} elements of {held:,}")
        self._archive.budget.array(math.prod(shape) * dtype.itemsize)
        if 0 in shape:
            return np.empty(shape, dtype.type)
        steps = [stride * dtype.itemsize for stride in strides]
        return np.asarray(np.ndarray(shape, dtype, storage, offset * dtype.itemsize, steps), dtype.type, "C")
