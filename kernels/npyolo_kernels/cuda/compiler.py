"""From a kernel in Python to PTX, and on to machine code for one kind of GPU. Neither needs a GPU or a driver.

Machine code, unlike PTX, also loads on a driver that is older than the compiler.
"""

import math
import re
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from typing import Any

from cuda.bindings import nvjitlink
from numba import cuda
from numba.cuda import types

from npyolo_kernels.cache import cached, modules_digest
from npyolo_kernels.cuda.device import Launch, Memory
from npyolo_kernels.steps import Pair

OLDEST = (7, 5)  # The compute capability that CUDA 13 starts at. Its PTX serves all later ones.
# The kernels need no later PTX. NVVM writes its own version, which an older linker, such as torch's, refuses.
PTX_VERSION = "8.0"
RESIDENT_THREADS = 384  # At least this many must fit on a processor, which limits a thread's registers.
ENTRY = "kernel"  # The name of the one function in each piece of code.

SOURCES = "npyolo_kernels.cuda", "npyolo_kernels.activations", "npyolo_kernels.steps"  # Of every kernel.


def machine_code(launch: Launch, capability: Pair) -> bytes:
    """The launch's kernel as a cubin. It is compiled once, and then comes from the user's cache."""
    name, target = launch.kernel.__name__, "sm_{}{}".format(*capability)
    return cached(
        f"{name}-{target}",
        f"{launch.block} {version('numba-cuda')} {nvjitlink.version()} {modules_digest(*SOURCES)}",
        lambda: assemble(ptx_for(launch), capability)[0],
        f"compiling the kernel {name} for this GPU ({target}); this is done once",
    )


def ptx_for(launch: Launch) -> str:
    return _compile(launch.kernel, tuple(map(_type_of, launch.arguments)), math.prod(launch.block))


def _type_of(value: Any) -> Any:
    if isinstance(value, Memory):
        return types.CPointer(getattr(types, value.dtype.name))
    if isinstance(value, tuple):
        return types.BaseTuple.from_types([_type_of(field) for field in value], type(value))
    return types.float32 if isinstance(value, float) else types.int32


@cache
def _compile(kernel: Callable[..., None], signature: tuple[Any, ...], threads: int) -> str:
    ptx, _ = cuda.compile_ptx(kernel, signature, cc=OLDEST, launch_bounds=(threads, -(-RESIDENT_THREADS // threads)))
    (name,) = re.findall(r"\.entry\s+([^\s(]+)", ptx)
    ptx = re.sub(r"(?m)^\.version .*", f".version {PTX_VERSION}", ptx)
    return re.sub(rf"(?<!\w){re.escape(name)}", ENTRY, ptx)


def assemble(ptx: str, capability: Pair) -> tuple[bytes, str]:
    """The cubin, and the assembler's report of registers and spills."""
    options = ["-arch=sm_{}{}".format(*capability), "-Xptxas=-v", "-verbose", "-no-cache"]
    linker, text = nvjitlink.create(len(options), options), ptx.encode()
    try:
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, text, len(text), ENTRY)
        nvjitlink.complete(linker)
        cubin = bytearray(nvjitlink.get_linked_cubin_size(linker))
        nvjitlink.get_linked_cubin(linker, cubin)
        report = bytearray(nvjitlink.get_info_log_size(linker))
        nvjitlink.get_info_log(linker, report)
    except nvjitlink.nvJitLinkError as error:
        log = bytearray(nvjitlink.get_error_log_size(linker))
        nvjitlink.get_error_log(linker, log)
        said, release = log.decode(errors="replace").strip("\0\n"), "{}.{}".format(*nvjitlink.version())
        raise OSError(f"NVIDIA's linker, nvJitLink {release}, failed with {error}:\n{said}") from None
    finally:
        nvjitlink.destroy(linker)
    return bytes(cubin), report.decode()
