"""How large a model may be, and the checks that hold a file to that as it is read.

Each limit lies well above YOLOv8x, and far below what would stall a machine. docs/limits.md lists them for users.
"""

import math
from collections.abc import Collection
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import NDArray

from npyolo_convert.tree import ModelError

MIB = 1 << 20

# A file
MAX_DOWNLOAD = 1024 * MIB  # The largest official model has about a quarter of that.
MAX_UNPACKED = 4096 * MIB  # An unstripped yolov8x-p6 with its optimizer is about 0.8 GB.
MAX_GROWTH = 4  # Compression and shared storages may make the weights this many times the file's size.
MAX_INDEX = 4 * MIB  # The zip's directory, the pickle and the manifest, each. yolov8n's pickle has 0.1 MiB.
MAX_OPCODES = 600_000  # An unstripped yolo26x-seg with two networks and an optimizer has about 320,000.
MAX_GLOBALS = 5_000  # Classes and functions that a pickle names.
MAX_MODULES = 10_000
MAX_DEPTH = 32
MAX_SETTINGS = 250_000  # Values in all attributes together. Eight letters count as one, a tensor as 16.
MAX_NAME = 200  # Characters in the name of a module, of its class or of an array.
MAX_RANK = 8
MAX_YAML_BYTES = 64 << 10  # Of a network or a tracker.
MAX_DATA_YAML_BYTES = 4 * MIB

# A network
MAX_LAYERS = 1_000
MAX_REPEATS = 100  # Of a YAML row, and of SPPF's pool.
MAX_OPS = 20_000  # Modules visited and ops recorded. YOLO11x has about 1,600.
MAX_PARAMETERS = 400_000_000
MAX_CHANNELS = MAX_CLASSES = 65_536  # A class is a channel of the head's maps.
MAX_WINDOW = 64  # A kernel's or pool's size, stride, padding and dilation, and an upsampling factor.
MAX_BINS = 256  # reg_max
MAX_LEVELS = 8  # Maps that a head reads.

# One picture of PROBE x PROBE pixels
PROBE = 640
MAX_FLOPS = 4e12
MAX_MAP_VALUES = 2**27  # In one map.
MAX_TOTAL_VALUES = 2**31  # In all maps together.

# One picture at its real size
MAX_IMGSZ = 8192
MAX_PLAN_BYTES = 4096 * MIB  # The maps that are alive at once.


# For floats of each size: the integers of that size, and the bits of the largest float that float32 holds too.
_LARGEST = {
    2: (np.int16, np.uint16, 0x7BFF),
    4: (np.int32, np.uint32, 0x7F7FFFFF),
    8: (np.int64, np.uint64, 0x47EFFFFFE0000000),
}


class Budget:
    """Counts what one file asks for. A few bytes can refer to a large thing many times over."""

    def __init__(self, file_size: int) -> None:
        self.max_bytes = min(MAX_GROWTH * file_size + MAX_INDEX, MAX_UNPACKED)
        self._modules = self._settings = self._bytes = 0
        self._names: set[str] = set()

    def module(self, depth: int) -> None:
        self._modules += 1
        if self._modules > MAX_MODULES:
            raise ModelError(f"it has more than {MAX_MODULES:,} modules")
        if depth > MAX_DEPTH:
            raise ModelError(f"its modules are nested more than {MAX_DEPTH} deep")

    def settings(self, count: int, depth: int = 0) -> None:
        self._settings += count
        if self._settings > MAX_SETTINGS:
            raise ModelError(f"its modules have too many settings and tensors (the limit is {MAX_SETTINGS:,} values)")
        if depth > MAX_DEPTH and count:
            raise ModelError(f"a setting is nested more than {MAX_DEPTH} deep, or contains itself")

    def check_names(self, names: Collection[Any]) -> None:
        if not self._names.issuperset(names):
            self._names.update(map(checked_name, names))

    def array(self, size: int) -> None:
        self.settings(16)
        self._bytes += size
        if self._bytes > self.max_bytes:
            raise ModelError(f"its tensors would take over {self.max_bytes // MIB:,} MiB, far more than the file holds")


def checked_name(name: object) -> str:
    """Names appear in errors and tables, so they must be short and free of control characters."""
    if not (isinstance(name, str) and 0 < len(name) <= MAX_NAME and name.isprintable()):
        raise ModelError(f"a module, class or tensor has a name that is not printable text of 1 to {MAX_NAME} letters")
    return name


def is_count(value: object) -> TypeGuard[int]:
    return type(value) is int and 0 <= value < 1 << 40


def checked_shape(shape: object, where: str) -> tuple[int, ...]:
    if not (isinstance(shape, (list, tuple)) and len(shape) <= MAX_RANK and all(map(is_count, shape))):
        raise ModelError(f"{where} has a damaged shape")
    if not is_count(math.prod(filter(None, shape))):
        raise ModelError(f"{where} has the impossible shape {tuple(shape)}")
    return tuple(shape)


def is_finite(array: NDArray[Any]) -> bool:
    """Floats of one sign order like their bits, and NumPy compares integers far quicker than float16."""
    if array.dtype.kind != "f" or not array.size:
        return True
    signed, unsigned, most = _LARGEST[array.itemsize]
    positive, negative, sign = array.view(signed), array.view(unsigned), 1 << (8 * array.itemsize - 1)
    return bool(positive.item(positive.argmax()) <= most and negative.item(negative.argmax()) <= sign + most)


def checked_finite(array: NDArray[Any], where: str) -> NDArray[Any]:
    """Refuse NaN, infinity, and a float64 that would become infinite in float32."""
    if not is_finite(array):
        raise ModelError(f"{where} holds non-finite weights (NaN or infinity): did its training diverge?")
    return array
