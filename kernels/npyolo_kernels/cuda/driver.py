"""A real GPU, through NVIDIA's driver: all that the simulator cannot run is in this file.

Work goes to the calling thread's own stream, in the GPU's primary context, which torch and others share.
The context is current only during a call, so the thread's choice of GPU is left as it was.
"""

import os
import struct
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from cuda.bindings import driver
from numpy.typing import DTypeLike, NDArray

from npyolo_kernels.cuda.compiler import ENTRY, OLDEST, machine_code
from npyolo_kernels.cuda.device import Launch, Memory

BUILT_FOR = driver.CUDA_VERSION // 1000  # 13 with the extra `cuda`, and 12 with `cuda12`.
STREAM = driver.CUstream(driver.CU_STREAM_PER_THREAD)


def _call(function: Callable[..., tuple[Any, ...]], *arguments: Any) -> Any:
    """Each of the driver's functions returns a status, and most of them one result."""
    status, *results = function(*arguments)
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise MemoryError("the GPU is out of memory: use a smaller batch or imgsz, or free some of its memory")
    if status != driver.CUresult.CUDA_SUCCESS:
        raise OSError(f"the NVIDIA driver's {function.__name__} failed with {status.name}")
    return results[0] if results else None


def _find(index: int) -> Any:
    try:
        (status,) = driver.cuInit(0)
    except RuntimeError as error:
        raise OSError('device "cuda" needs an NVIDIA driver, and none is installed') from error
    if status == driver.CUresult.CUDA_ERROR_NO_DEVICE:
        raise OSError('device "cuda" needs an NVIDIA GPU, and the driver finds none (see CUDA_VISIBLE_DEVICES)')
    if status != driver.CUresult.CUDA_SUCCESS:
        raise OSError(f'device "cuda" needs a working NVIDIA driver, and this one fails to start: {status.name}')
    if (version := _call(driver.cuDriverGetVersion)) < 1000 * BUILT_FOR:
        advice = ": install the extra npyolo[cuda12] in place of npyolo[cuda]" if version >= 12000 else ""
        raise OSError(
            f'device "cuda" needs an NVIDIA driver for CUDA {BUILT_FOR} or later, not CUDA {version // 1000}{advice}'
        )
    if index >= (count := _call(driver.cuDeviceGetCount)):
        raise ValueError(f"there is no GPU cuda:{index}: the driver finds {count}, numbered from 0")
    return _call(driver.cuDeviceGet, index)


def _words(value: Any) -> bytes:
    """A kernel's parameters, 8 bytes apart. Numba passes each field of a tuple as a parameter of its own."""
    if isinstance(value, tuple):
        return b"".join(map(_words, value))
    if isinstance(value, Memory):
        return struct.pack("<Q", value.handle)
    return struct.pack("<f4x" if isinstance(value, float) else "<i4x", value)


class Gpu:
    """A `device.Device`."""

    def __init__(self, index: int) -> None:
        device, attribute = _find(index), driver.CUdevice_attribute
        major, minor, self.processors = (
            int(_call(driver.cuDeviceGetAttribute, which, device))
            for which in (
                attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                attribute.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
            )
        )
        if (major, minor) < OLDEST:
            raise OSError(f"cuda:{index} has compute capability {major}.{minor}, and npyolo needs 7.5 or later")
        self.capability = major, minor
        self._context = _call(driver.cuDevicePrimaryCtxRetain, device)
        self._process = os.getpid()
        self._functions: dict[Callable[..., None], Any] = {}

    def allocate(self, count: int, dtype: DTypeLike) -> Memory:
        with self._current():
            address = _call(driver.cuMemAlloc, max(count, 1) * np.dtype(dtype).itemsize)
        memory = Memory(np.dtype(dtype), int(address))
        self._free_with(memory, driver.cuMemFree, address)
        return memory

    def upload(self, memory: Memory, array: NDArray[Any]) -> None:
        self._copy(driver.cuMemcpyHtoDAsync, memory.handle, array.ctypes.data, array.nbytes)

    def download(self, memory: Memory, array: NDArray[Any]) -> None:
        self._copy(driver.cuMemcpyDtoHAsync, array.ctypes.data, memory.handle, array.nbytes)

    def record(self, launches: Sequence[Launch]) -> Callable[[], None]:
        """A CUDA graph. It is built node by node, since other threads' calls can spoil a stream capture."""
        with self._current():
            graph = _call(driver.cuGraphCreate, 0)
            try:
                last: list[Any] = []
                for launch in launches:
                    last = [self._add_node(graph, last, launch)]
                ready = _call(driver.cuGraphInstantiate, graph, 0)
            finally:
                driver.cuGraphDestroy(graph)

        def replay() -> None:
            with self._current():
                _call(driver.cuGraphLaunch, ready, STREAM)

        self._free_with(replay, driver.cuGraphExecDestroy, ready)
        return replay

    def _add_node(self, graph: Any, after: list[Any], launch: Launch) -> Any:
        if launch.kernel not in self._functions:
            module = _call(driver.cuModuleLoadData, machine_code(launch, self.capability))
            self._functions[launch.kernel] = _call(driver.cuModuleGetFunction, module, ENTRY.encode())
        words = np.frombuffer(_words(launch.arguments), np.uint64)
        addresses = words.ctypes.data + 8 * np.arange(len(words), dtype=np.uint64)
        node = driver.CUDA_KERNEL_NODE_PARAMS()
        node.func = self._functions[launch.kernel]
        node.gridDimX, node.gridDimY, node.gridDimZ = launch.grid
        node.blockDimX, node.blockDimY, node.blockDimZ = launch.block
        node.kernelParams = addresses.ctypes.data  # The driver copies the values.
        return _call(driver.cuGraphAddKernelNode, graph, after, len(after), node)

    def _copy(self, function: Any, to: int, source: int, size: int) -> None:
        with self._current():
            if size:
                _call(function, to, source, size, STREAM)
            _call(driver.cuStreamSynchronize, STREAM)

    def _free_with(self, owner: object, function: Any, handle: Any) -> None:
        def free() -> None:
            with suppress(OSError), self._current():  # After a fork or a fault there is nothing left to free.
                function(handle)

        weakref.finalize(owner, free).atexit = False

    @contextmanager
    def _current(self) -> Iterator[None]:
        if os.getpid() != self._process:
            raise OSError('CUDA does not work in a forked process: start workers with the "spawn" method')
        _call(driver.cuCtxPushCurrent, self._context)
        try:
            yield
        finally:
            driver.cuCtxPopCurrent()
