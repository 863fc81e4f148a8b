"""From a kernel in Python to machine code for one kind of GPU. None of this needs a GPU or a driver.

Machine code, unlike PTX, also loads on a driver that is older than the compiler.
"""

import math
import re
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from cuda.bindings import nvjitlink
from numba import cuda
from numba.cuda import types

from npyolo_kernels.cuda.device import Launch, Memory

RESIDENT_THREADS = 384  # At least this many must fit on a processor, which limits a thread's registers.


class Binary(NamedTuple):
    name: str
    ptx: str
    cubin: bytes
    report: str  # The assembler's, with registers and spills.


def binary_for(launch: Launch, capability: tuple[int, int]) -> Binary:
    return _compile(launch.kernel, tuple(map(_type_of, launch.arguments)), math.prod(launch.block), capability)


def _type_of(value: Any) -> Any:
    if isinstance(value, Memory):
        return types.CPointer(getattr(types, value.dtype.name))
    if isinstance(value, tuple):
        return types.BaseTuple.from_types([_type_of(field) for field in value], type(value))
    return types.float32 if isinstance(value, float) else types.int32


@cache
def _compile(kernel: Callable[..., None], signature: tuple[Any, ...], threads: int, cc: tuple[int, int]) -> Binary:
    ptx, _ = cuda.compile_ptx(kernel, signature, cc=cc, launch_bounds=(threads, -(-RESIDENT_THREADS // threads)))
    (name,) = re.findall(r"\.entry\s+([^\s(]+)", ptx)
    options = [f"-arch=sm_{cc[0]}{cc[1]}", "-Xptxas=-v", "-verbose"]
    linker, text = nvjitlink.create(len(options), options), ptx.encode()
    try:
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, text, len(text), kernel.__name__)
        nvjitlink.complete(linker)
        cubin = bytearray(nvjitlink.get_linked_cubin_size(linker))
        nvjitlink.get_linked_cubin(linker, cubin)
        report = bytearray(nvjitlink.get_info_log_size(linker))
        nvjitlink.get_info_log(linker, report)
    finally:
        nvjitlink.destroy(linker)
    return Binary(name, ptx, bytes(cubin), report.decode())
